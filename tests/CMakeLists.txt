pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

# To shorten the sanitizers' builds. The library keeps its own level.
if(STEPWELL_SANITIZE)
  add_compile_options(-O1)
endif()

add_custom_target(threaded_tests)
add_custom_target(gpu_check)

# A cmocka program that ctest runs. Exit status 77 is a skip. Tests labelled "threads" also run
# under ThreadSanitizer, for which only threaded_tests is built. With PARTS, it is run once with each
# as its argument, as <name>_<part>.
function(stepwell_test name)
  cmake_parse_arguments(TEST "" "" "LABELS;LIBRARIES;PARTS" ${ARGN})
  add_executable(${name} ${TEST_UNPARSED_ARGUMENTS})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${name} PRIVATE
    ${TEST_LIBRARIES} stepwell_static PkgConfig::CMOCKA Threads::Threads m)
  set(tests)
  foreach(part IN LISTS TEST_PARTS)
    add_test(NAME ${name}_${part} COMMAND ${name} ${part})
    list(APPEND tests ${name}_${part})
  endforeach()
  if(NOT tests)
    add_test(NAME ${name} COMMAND ${name})
    set(tests ${name})
  endif()
  set_tests_properties(${tests} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600 LABELS "${TEST_LABELS}")
  if(threads IN_LIST TEST_LABELS)
    add_dependencies(threaded_tests ${name})
  endif()
endfunction()

# Has scripts/gpu-check run a program that stepwell_test has made, with the argument `cuda`.
function(stepwell_test_on_gpu name)
  add_dependencies(gpu_check ${name})
  set_property(GLOBAL APPEND_STRING PROPERTY gpu_checks "$<TARGET_FILE:${name}>\n")
endfunction()

# Runs a program that stepwell_test has made once on each double of an accelerator's runtime. Its
# argument is the device; on a machine that has one, the same program tests the real thing. The
# tiers' threads are the same on either, so on Ascend it keeps its labels only with LABELLED_TWICE.
function(stepwell_test_on_doubles name)
  cmake_parse_arguments(TEST LABELLED_TWICE "" "" ${ARGN})
  get_test_property(${name} LABELS labels)
  if(NOT labels)
    set(labels "")
  endif()
  set(doubles ${PROJECT_BINARY_DIR}/tests/device)
  stepwell_test_on_gpu(${name})
  add_dependencies(${name} cuda_double ascend_double)
  add_test(NAME ${name}_on_cuda_double COMMAND ${name} cuda)
  set_tests_properties(${name}_on_cuda_double PROPERTIES
    ENVIRONMENT LD_LIBRARY_PATH=${doubles}/cuda_double TIMEOUT 600 LABELS "${labels}")
  if(NOT TEST_LABELLED_TWICE)
    set(labels "")
  endif()
  add_test(NAME ${name}_on_ascend_double COMMAND ${name} ascend)
  set_tests_properties(${name}_on_ascend_double PROPERTIES
    ENVIRONMENT ASCEND_HOME_PATH=${doubles}/ascend_double TIMEOUT 600 LABELS "${labels}")
endfunction()

foreach(part base config kernels queue device context io table tensor checkpoint cli reliability
    manual packaging surface)
  add_subdirectory(${part})
endforeach()

add_dependencies(gpu_check device_bench device_guest stepwell_shared)
get_property(gpu_checks GLOBAL PROPERTY gpu_checks)
file(GENERATE OUTPUT gpu-checks CONTENT "${gpu_checks}")
