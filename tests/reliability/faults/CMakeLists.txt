stepwell_test(faults sweep.c trial.c
  checkpoint_work.c table_work.c tensor_work.c transfer_work.c
  device.c disorder.c fuse.c system.c ../../queue/spy.c ../../table/support/channels.c
  LIBRARIES checkpoint_test_support tensor_test_support table_test_support
    PkgConfig::STEPWELL_DEPENDENCIES)
foreach(call
    calloc eventfd fallocate fchmod fcntl flock fopen fstat fsync ftruncate iconv_open mkdir mmap mprotect
    mremap munmap open opendir pread pthread_create pthread_join pwrite readdir rename stat unlink
    io_destroy io_getevents io_setup io_submit io_uring_queue_init_params io_uring_submit_and_wait
    sw_device_open sw_engine_named sw_os_allocate sw_os_free)
  target_link_options(faults PRIVATE LINKER:--wrap=${call})
endforeach()
add_dependencies(faults cuda_double ascend_double)

set(doubles ${PROJECT_BINARY_DIR}/tests/device)
set(cuda LD_LIBRARY_PATH=${doubles}/cuda_double)
set(ascend ASCEND_HOME_PATH=${doubles}/ascend_double)
add_test(NAME faults_on_cuda_double COMMAND faults cuda "*device")
set_tests_properties(faults_on_cuda_double PROPERTIES ENVIRONMENT ${cuda} TIMEOUT 600)

stepwell_soak(faults BUILDS plain asan)
stepwell_soak(faults NAME faults_on_cuda_double BUILDS plain asan ARGUMENTS cuda ENVIRONMENT ${cuda})
stepwell_soak(faults NAME faults_on_ascend_double BUILDS plain ARGUMENTS ascend *device
  ENVIRONMENT ${ascend})
if(this_build STREQUAL plain)
  # They take longest, so they start first.
  set_tests_properties(faults_soak faults_on_cuda_double_soak PROPERTIES COST 1800)
endif()

# Work that was queued and then fails.
stepwell_soak(device_faults NAME device_faults_on_cuda_double BUILDS plain ARGUMENTS cuda
  ENVIRONMENT ${cuda})
stepwell_soak(device_faults NAME device_faults_on_ascend_double BUILDS plain ARGUMENTS ascend
  ENVIRONMENT ${ascend})
