include(GNUInstallDirs)
pkg_check_modules(COMMAND_DEPENDENCIES REQUIRED IMPORTED_TARGET jansson zlib)
find_library(CSV_LIBRARY csv REQUIRED)

# Linked statically, so that the command runs from wherever it is copied. It sees only the public
# headers.
add_executable(stepwell_command
  main.c compact.c convert.c doctor.c inspect.c predict.c sample.c train.c tune.c verify.c
  allocate.c arithmetic.c batch.c feed.c flags.c interrupt.c json.c listing.c metrics.c model.c
  output.c problem.c progress.c relay.c saved.c text.c upkeep.c
  log/cell.c log/columns.c log/fit.c log/head.c log/log.c log/rows.c log/source.c log/stamp.c
  doctor/ascend.c train/folder.c train/options.c train/report.c train/resume.c tune/trial.c)
set_target_properties(stepwell_command PROPERTIES
  OUTPUT_NAME stepwell RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_include_directories(stepwell_command PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(stepwell_command PRIVATE
  stepwell_static PkgConfig::COMMAND_DEPENDENCIES ${CSV_LIBRARY} Threads::Threads m)
install(TARGETS stepwell_command RUNTIME DESTINATION ${CMAKE_INSTALL_BINDIR})
