# A sanitized library needs its runtime in every program, and exports that runtime's symbols.
if(STEPWELL_SANITIZE)
  return()
endif()

set(environment
  SOURCE_DIR=${PROJECT_SOURCE_DIR} BUILD_DIR=${PROJECT_BINARY_DIR} LIBDIR=${CMAKE_INSTALL_LIBDIR}
  CMAKE=${CMAKE_COMMAND} CC=${CMAKE_C_COMPILER} VERSION=${PROJECT_VERSION})

foreach(check
    each_header_compiles_alone_as_c_and_cpp
    exports_are_the_declared_functions
    static_library_defines_only_prefixed_names
    example_builds_with_pkg_config
    example_builds_with_cmake)
  add_test(NAME ${check} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check-install ${check})
  # Every install rewrites the build folder's install_manifest.txt.
  set_tests_properties(${check} PROPERTIES
    ENVIRONMENT "${environment}" LABELS packaging RESOURCE_LOCK install TIMEOUT 300)
endforeach()
