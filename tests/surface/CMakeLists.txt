# A sanitized library exports its runtime's symbols too. The other records are checked by
# tests/python/surface.
if(NOT STEPWELL_SANITIZE)
  add_test(NAME abi_is_kept
    COMMAND ${PROJECT_SOURCE_DIR}/scripts/api/abi $<TARGET_FILE:stepwell_shared> check)
  set_tests_properties(abi_is_kept PROPERTIES ENVIRONMENT CC=${CMAKE_C_COMPILER})
endif()
