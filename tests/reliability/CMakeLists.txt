add_custom_target(soak_tests)

if(STEPWELL_SANITIZE MATCHES thread)
  set(this_build tsan)
elseif(STEPWELL_SANITIZE)
  set(this_build asan)
else()
  set(this_build plain)
endif()

# Has scripts/soak run a program that stepwell_test has made, with STEPWELL_TEST_SOAK=1, in each of
# the BUILDS: plain, asan or tsan. The test is named <program>_soak, or <NAME>_soak.
function(stepwell_soak program)
  cmake_parse_arguments(SOAK "" NAME "BUILDS;ARGUMENTS;ENVIRONMENT" ${ARGN})
  if(NOT this_build IN_LIST SOAK_BUILDS)
    return()
  endif()
  if(NOT SOAK_NAME)
    set(SOAK_NAME ${program})
  endif()
  add_dependencies(soak_tests ${program})
  add_test(NAME ${SOAK_NAME}_soak COMMAND ${program} ${SOAK_ARGUMENTS} CONFIGURATIONS Soak)
  set_tests_properties(${SOAK_NAME}_soak PROPERTIES LABELS soak SKIP_RETURN_CODE 77 TIMEOUT 10800
    ENVIRONMENT "STEPWELL_TEST_SOAK=1;${SOAK_ENVIRONMENT}")
endfunction()

foreach(harness faults power corruption stress fuzz surroundings scenarios)
  add_subdirectory(${harness})
endforeach()
