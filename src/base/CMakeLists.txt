stepwell_layer(base
  dtype.c
  error.c
  fair_lock.c
  float_mode.c
  gate.c
  logger.c
  os_file.c
  os_folder.c
  os_library.c
  os_machine.c
  os_memory.c
  os_thread.c
  sized.c
  workers.c
)
target_compile_definitions(stepwell_base PRIVATE SW_VERSION="${PROJECT_VERSION}")
