# The installed tree holds no absolute path to itself, so `cmake --install --prefix` works, and so
# does moving it.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

install(DIRECTORY include/stepwell TYPE INCLUDE)
install(TARGETS stepwell_shared stepwell_static EXPORT stepwell
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/stepwell)
install(EXPORT stepwell NAMESPACE stepwell:: FILE stepwellConfig.cmake DESTINATION ${package_dir})
write_basic_package_version_file(stepwellConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/stepwellConfigVersion.cmake DESTINATION ${package_dir})

file(RELATIVE_PATH headers_from_libdir
  ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
list(JOIN required_modules " " private_modules)
list(JOIN required_libraries " -l" private_libraries)
configure_file(cmake/stepwell.pc.in stepwell.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/stepwell.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
