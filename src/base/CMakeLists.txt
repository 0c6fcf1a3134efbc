stepwell_layer(base
  error.c
  logger.c
  os_file.c
  os_library.c
  os_machine.c
  os_memory.c
  os_thread.c
  sized.c
)
target_compile_definitions(stepwell_base PRIVATE SW_VERSION="${PROJECT_VERSION}")
