add_library(reader_test_support STATIC support/outside.c support/sealing.c)
target_link_libraries(reader_test_support PUBLIC
  checkpoint_test_support table_test_support PkgConfig::CMOCKA PkgConfig::STEPWELL_DEPENDENCIES)
set(support reader_test_support checkpoint_test_support table_test_support)

add_subdirectory(targets)

foreach(topic confinement crafted)
  stepwell_test(reader_${topic} test_${topic}.c LIBRARIES ${support})
endforeach()

add_library(decoy_library MODULE support/decoy.c)
stepwell_test(process_privacy test_privacy.c LIBRARIES ${support})
target_compile_definitions(process_privacy PRIVATE DECOY="$<TARGET_FILE:decoy_library>")
target_link_options(process_privacy PRIVATE LINKER:--wrap=open)
add_dependencies(process_privacy decoy_library)

# A sanitizer takes more addresses and memory than these allow.
if(NOT STEPWELL_SANITIZE)
  stepwell_test(reader_json_limits test_json_limits.c support/capped.c LIBRARIES ${support})
  stepwell_test(reader_object_limits test_object_limits.c support/capped.c
    ${PROJECT_SOURCE_DIR}/tests/checkpoint/mindspore/hand.c LIBRARIES ${support})
  stepwell_soak(reader_json_limits BUILDS plain)
  stepwell_soak(reader_object_limits BUILDS plain)
  stepwell_test(reader_log_limits test_log_limits.c LIBRARIES command_shell)
endif()
