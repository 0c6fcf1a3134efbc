set(fuzz_targets logs manifest mindspore parts safetensors settings)
set(shared exercise.c fuzzer.c json_mutation.c saved_story.c)
include_directories(${PROJECT_SOURCE_DIR}/cli)

if(fuzzer_coverage)
  execute_process(OUTPUT_VARIABLE libfuzzer OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND
    ${CMAKE_C_COMPILER} -print-file-name=libclang_rt.fuzzer_no_main-${CMAKE_SYSTEM_PROCESSOR}.a)
  if(NOT EXISTS "${libfuzzer}")
    execute_process(OUTPUT_VARIABLE libfuzzer OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND
      ${CMAKE_C_COMPILER} -print-file-name=libclang_rt.fuzzer_no_main.a)
  endif()
endif()

if(NOT EXISTS "${libfuzzer}")
  # Never built. It gives the linter a command for each source.
  list(TRANSFORM fuzz_targets APPEND .c)
  add_library(fuzz_sources OBJECT EXCLUDE_FROM_ALL ${shared} ${fuzz_targets})
  target_link_libraries(fuzz_sources PRIVATE ${support})
  add_test(NAME fuzzers COMMAND sh -c "echo 'they need Clang and AddressSanitizer'; exit 77")
  set_tests_properties(fuzzers PROPERTIES SKIP_RETURN_CODE 77)
  if(this_build STREQUAL asan)
    set_tests_properties(fuzzers PROPERTIES LABELS soak)
  endif()
  return()
endif()

set(borrowed ${PROJECT_SOURCE_DIR}/tests/checkpoint)
add_library(fuzzer STATIC ${shared} ${borrowed}/format/story.c ${borrowed}/mindspore/hand.c)
target_link_libraries(fuzzer PUBLIC ${support} ${libfuzzer} stdc++)
target_link_options(fuzzer INTERFACE LINKER:--wrap=sw_os_entropy)

add_custom_target(fuzzers)
foreach(name IN LISTS fuzz_targets)
  stepwell_test(fuzz_${name} ${name}.c LIBRARIES fuzzer)
  stepwell_soak(fuzz_${name} BUILDS asan)
  add_dependencies(fuzzers fuzz_${name})
endforeach()

# The command's reader of logs, without the two names that the tests' support has too.
file(GLOB log_reader CONFIGURE_DEPENDS
  ${PROJECT_SOURCE_DIR}/cli/common/*.c ${PROJECT_SOURCE_DIR}/cli/logs/*.c)
add_library(fuzzed_log_reader STATIC ${log_reader})
target_compile_definitions(fuzzed_log_reader PRIVATE
  allocate=command_allocate scramble=command_scramble)
target_compile_options(fuzzed_log_reader PRIVATE ${fuzzer_coverage})
target_link_libraries(fuzzed_log_reader PRIVATE stepwell_static stepwell::csv)
target_link_libraries(fuzz_logs PRIVATE fuzzed_log_reader)
target_link_options(fuzz_logs PRIVATE LINKER:--wrap=print_warning)
