# How Stepwell's own code is compiled. None of it reaches a project that includes Stepwell.
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)

add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wshadow
  $<$<COMPILE_LANGUAGE:C>:-Wstrict-prototypes> $<$<COMPILE_LANGUAGE:C>:-Wmissing-prototypes>)
if(STEPWELL_WERROR)
  add_compile_options(-Werror)
endif()

# Results must depend neither on the builder's flags nor, through fused multiply-adds, on the CPU.
add_compile_options(-ffp-contract=off -fno-fast-math -fno-math-errno)

if(STEPWELL_SANITIZE)
  # Line tables are all that a report needs, and are quicker to make than the rest of -g.
  add_compile_options(-fsanitize=${STEPWELL_SANITIZE} -fno-sanitize-recover=all
    $<$<CONFIG:Release>:-g1>)
  add_link_options(-fsanitize=${STEPWELL_SANITIZE})
endif()
set(fuzzer_coverage "")
if(STEPWELL_SANITIZE MATCHES address AND CMAKE_C_COMPILER_ID STREQUAL Clang)
  # Clang's check also stops at NULL + 0, which is the end of an empty list.
  add_compile_options(-fno-sanitize=pointer-overflow)
  # What libFuzzer steers by, for the code that reads files. Other programs call empty hooks.
  set(fuzzer_coverage -fsanitize-coverage=inline-8bit-counters,pc-table,trace-cmp)
endif()
