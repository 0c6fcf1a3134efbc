# What `cmake --install` installs. The tree holds no absolute path to itself, so `--prefix` works,
# and so does moving it.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

install(DIRECTORY include/stepwell TYPE INCLUDE)
install(TARGETS stepwell_shared stepwell_static EXPORT stepwell
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
# Not TYPE DOC, which inside another project is that project's folder.
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DATAROOTDIR}/doc/stepwell)
if(STEPWELL_COMMAND)
  install(TARGETS stepwell_command)
  install(FILES man/stepwell.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
endif()

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/stepwell)
install(EXPORT stepwell NAMESPACE stepwell:: FILE stepwellConfig.cmake DESTINATION ${package_dir})
write_basic_package_version_file(stepwellConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/stepwellConfigVersion.cmake DESTINATION ${package_dir})

set(prefix ${CMAKE_INSTALL_PREFIX})
file(RELATIVE_PATH prefix_from_pkgconfig ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${prefix})
string(REGEX REPLACE "/$" "" prefix_from_pkgconfig ${prefix_from_pkgconfig})
file(RELATIVE_PATH libdir_from_prefix ${prefix} ${CMAKE_INSTALL_FULL_LIBDIR})
file(RELATIVE_PATH includedir_from_prefix ${prefix} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
list(JOIN dependency_flags " " private_flags)
configure_file(cmake/stepwell.pc.in stepwell.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/stepwell.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
