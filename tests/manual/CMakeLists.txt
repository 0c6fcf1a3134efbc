# A sanitized library needs its runtime in every program.
if(STEPWELL_SANITIZE)
  return()
endif()

file(GLOB pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/docs/*.md)
add_test(NAME manuals_c_compiles_and_its_programs_run
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check-c-blocks ${CMAKE_C_COMPILER}
    ${PROJECT_SOURCE_DIR}/include $<TARGET_FILE:stepwell_shared> ${pages})
set_tests_properties(manuals_c_compiles_and_its_programs_run PROPERTIES TIMEOUT 300)
