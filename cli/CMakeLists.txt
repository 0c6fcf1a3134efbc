# From the bottom up: a layer includes only itself and those before it, and main.c is above them all.
set(layers common terminal logs model subcommands)
set(common_sources allocate.c arithmetic.c interrupt.c message.c problem.c relay.c text.c)
set(terminal_sources flags.c json.c output.c progress.c)
set(logs_sources advice.c batch.c cell.c columns.c feed.c fit.c head.c kept.c reader.c rows.c
  source.c stamp.c)
set(model_sources metrics.c model.c saved.c)
set(subcommands_sources predict.c sample.c
  doctor/ascend.c doctor/doctor.c
  train/folder.c train/options.c train/report.c train/resume.c train/train.c
  tune/trial.c tune/tune.c
  upkeep/compact.c upkeep/convert.c upkeep/inspect.c upkeep/listing.c upkeep/upkeep.c
  upkeep/verify.c)

# Linked statically, so that the command runs from wherever it is copied. It sees only the public
# headers.
add_executable(stepwell_command main.c)
foreach(layer IN LISTS layers)
  list(TRANSFORM ${layer}_sources PREPEND ${layer}/)
  target_sources(stepwell_command PRIVATE ${${layer}_sources})
endforeach()
set_target_properties(stepwell_command PROPERTIES
  OUTPUT_NAME stepwell RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_include_directories(stepwell_command PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(stepwell_command PRIVATE
  stepwell_static PkgConfig::STEPWELL_DEPENDENCIES stepwell::csv Threads::Threads m)
