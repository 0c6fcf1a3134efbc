set(support queue_fixture PkgConfig::STEPWELL_DEPENDENCIES)

foreach(engine io_uring libaio threads blocking)
  stepwell_test(streams_test_${engine} streams_test.c LIBRARIES ${support} LABELS threads)
  target_compile_definitions(streams_test_${engine} PRIVATE ENGINE="${engine}")
endforeach()

stepwell_test(place_test place_test.c LIBRARIES ${support})
target_link_options(place_test PRIVATE LINKER:--wrap=sw_os_folder_sync)

stepwell_test(safetensors_read_test safetensors_read_test.c LIBRARIES ${support})
stepwell_test(safetensors_write_test safetensors_write_test.c LIBRARIES ${support})
target_link_options(safetensors_write_test PRIVATE LINKER:--wrap=sw_os_allocate)
