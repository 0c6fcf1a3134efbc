stepwell_test(format_fixture fixture_test.c story.c LIBRARIES table_test_support)
target_compile_definitions(format_fixture PRIVATE FIXTURE="${CMAKE_CURRENT_SOURCE_DIR}/version1")

add_executable(make_format_fixture make_fixture.c story.c)
target_include_directories(make_format_fixture PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(make_format_fixture PRIVATE
  table_test_support stepwell_static PkgConfig::CMOCKA)

add_test(NAME format_interchange COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run-interchange
  ${STEPWELL_TEST_PYTHON} $<TARGET_FILE:stepwell_shared>)
set_tests_properties(format_interchange PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600)
