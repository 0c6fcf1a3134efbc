add_library(ascend_installation OBJECT installation.c ../rig.c)
target_include_directories(ascend_installation PRIVATE
  ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(ascend_installation PUBLIC
  ASCEND_DOUBLE="${PROJECT_BINARY_DIR}/tests/device/ascend_double")
target_link_libraries(ascend_installation PRIVATE PkgConfig::CMOCKA)
add_dependencies(ascend_installation ascend_double)

foreach(name double libraries operators workspace)
  stepwell_test(device_ascend_${name} test_${name}.c LIBRARIES ascend_installation)
endforeach()
foreach(name loading sharing)
  stepwell_test(device_ascend_${name} test_${name}.c LIBRARIES ascend_installation LABELS threads)
endforeach()

# The headers must be of a CANN that has every optional function; torch_npu's wheel has such.
set(STEPWELL_CANN_HEADERS "" CACHE PATH "The folder above CANN's acl/acl.h, to check prototypes")
add_library(device_ascend_prototypes OBJECT prototypes.c)
target_include_directories(device_ascend_prototypes PRIVATE ${PROJECT_SOURCE_DIR}/src)
if(STEPWELL_CANN_HEADERS)
  target_include_directories(device_ascend_prototypes SYSTEM PRIVATE ${STEPWELL_CANN_HEADERS})
  target_compile_definitions(device_ascend_prototypes PRIVATE HAS_CANN_HEADERS)
  target_compile_options(device_ascend_prototypes PRIVATE -O1 -Wno-deprecated-declarations)
else()
  add_test(NAME device_checks_that_need_cann_headers COMMAND sh -c "exit 77")
  set_tests_properties(device_checks_that_need_cann_headers PROPERTIES SKIP_RETURN_CODE 77)
endif()
