# A sanitized library needs its runtime in every program, and exports that runtime's symbols.
if(STEPWELL_SANITIZE)
  return()
endif()

set(environment
  SOURCE_DIR=${PROJECT_SOURCE_DIR} BUILD_DIR=${PROJECT_BINARY_DIR} LIBDIR=${CMAKE_INSTALL_LIBDIR}
  CMAKE=${CMAKE_COMMAND} CC=${CMAKE_C_COMPILER} VERSION=${PROJECT_VERSION})

# Each further argument is a function of the script, and a test.
function(packaging_tests script)
  foreach(check IN LISTS ARGN)
    add_test(NAME ${check} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${script} ${check})
  endforeach()
  set_tests_properties(${ARGN} PROPERTIES ENVIRONMENT "${environment}" LABELS packaging TIMEOUT 300)
endfunction()

set(of_an_install
  install_has_the_licence_and_the_man_page
  each_header_compiles_alone_as_c_and_cpp
  exports_are_the_declared_functions
  static_library_defines_only_prefixed_names
  examples_build_with_pkg_config
  examples_build_with_cmake)
packaging_tests(check-install ${of_an_install})
# Every install rewrites the build folder's install_manifest.txt.
set_tests_properties(${of_an_install} PROPERTIES RESOURCE_LOCK install)

packaging_tests(check-configure
  missing_libraries_are_named_by_their_packages
  subproject_leaves_its_parent_alone)
