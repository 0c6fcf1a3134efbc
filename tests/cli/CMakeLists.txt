pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson)

add_library(command_shell OBJECT shell.c)
target_compile_definitions(command_shell PRIVATE COMMAND_FOLDER="${PROJECT_BINARY_DIR}")
target_link_libraries(command_shell PUBLIC PkgConfig::JANSSON PkgConfig::CMOCKA m)
add_dependencies(command_shell stepwell_command)

foreach(name usage log_forms log_faults model real_logs resume kill predict upkeep tune doctor)
  stepwell_test(command_${name}_test ${name}_test.c LIBRARIES command_shell)
endforeach()
foreach(name placement interrupt)
  stepwell_test(command_${name}_test ${name}_test.c LIBRARIES command_shell LABELS threads)
endforeach()
target_compile_definitions(command_tune_test PRIVATE
  EXAMPLE_PLUGIN="$<TARGET_FILE:io_example_plugin>")
add_dependencies(command_tune_test io_example_plugin)
target_compile_definitions(command_doctor_test PRIVATE DOUBLES="${PROJECT_BINARY_DIR}/tests/device")
add_dependencies(command_doctor_test ascend_double cuda_double)
# A sanitizer's own memory would count in the command's peak.
string(COMPARE NOTEQUAL "${STEPWELL_SANITIZE}" "" sanitized)
target_compile_definitions(command_placement_test PRIVATE SANITIZED=${sanitized})
