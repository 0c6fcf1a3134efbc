include(GNUInstallDirs)
pkg_check_modules(COMMAND_DEPENDENCIES REQUIRED IMPORTED_TARGET jansson zlib)
find_library(CSV_LIBRARY csv REQUIRED)

# Linked statically, so that the command runs from wherever it is copied. It sees only the public
# headers.
add_executable(stepwell_command
  main.c doctor.c sample.c train.c
  allocate.c arithmetic.c batch.c feed.c flags.c json.c metrics.c model.c problem.c progress.c
  relay.c text.c
  log/cell.c log/columns.c log/head.c log/log.c log/rows.c log/source.c log/stream.c)
set_target_properties(stepwell_command PROPERTIES
  OUTPUT_NAME stepwell RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_include_directories(stepwell_command PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(stepwell_command PRIVATE
  stepwell_static PkgConfig::COMMAND_DEPENDENCIES ${CSV_LIBRARY} Threads::Threads m)
install(TARGETS stepwell_command RUNTIME DESTINATION ${CMAKE_INSTALL_BINDIR})
