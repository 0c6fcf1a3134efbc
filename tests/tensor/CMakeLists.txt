add_library(tensor_test_support STATIC
  support/optimum.c support/patterns.c support/queues.c support/spy.c support/trainee.c)
target_include_directories(tensor_test_support PUBLIC
  ${PROJECT_SOURCE_DIR}/tests ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(tensor_test_support PUBLIC table_test_support PRIVATE PkgConfig::CMOCKA)

function(tensor_test topic)
  stepwell_test(tensor_${topic} test_${topic}.c ${ARGN} LIBRARIES tensor_test_support table_test_support)
endfunction()

foreach(topic adamw large lifetime planner remedies settings sharing surroundings values)
  tensor_test(${topic})
endforeach()
tensor_test(failing_memory ../table/support/shortage.c)
# The library's own threads work beside the caller in these two.
tensor_test(failing_disk LABELS threads)
tensor_test(random_calls LABELS threads)
tensor_test(threads LABELS threads)
stepwell_test_on_doubles(tensor_random_calls)

# Each runs on the real CUDA driver, or is skipped, and again on the doubles.
function(tensor_device_test topic)
  tensor_test(device_${topic} ${ARGN})
  set_tests_properties(tensor_device_${topic} PROPERTIES RESOURCE_LOCK gpu)
  stepwell_test_on_doubles(tensor_device_${topic})
endfunction()

foreach(topic adamw order planner threads)
  tensor_device_test(${topic} LABELS threads)
endforeach()
tensor_device_test(checkpoints)
target_link_options(tensor_device_checkpoints PRIVATE LINKER:--wrap=sw_os_file_write)
tensor_device_test(failures ../table/support/shortage.c)
target_link_options(tensor_device_failures PRIVATE
  LINKER:--wrap=sw_os_allocate,--wrap=sw_os_reserve,--wrap=sw_os_commit,--wrap=sw_os_thread_start
  LINKER:--wrap=sw_os_file_write)

target_link_options(tensor_random_calls PRIVATE LINKER:--wrap=sw_os_file_write)
target_link_options(tensor_surroundings PRIVATE LINKER:--wrap=mremap)
target_link_options(tensor_failing_disk PRIVATE
  LINKER:--wrap=sw_os_file_allocate,--wrap=sw_os_file_read,--wrap=sw_os_file_write)
target_link_options(tensor_failing_memory PRIVATE
  LINKER:--wrap=sw_os_allocate,--wrap=sw_os_reserve,--wrap=sw_os_commit,--wrap=sw_os_open_up
  LINKER:--wrap=sw_os_hand_over,--wrap=sw_os_thread_start)

add_executable(tensor_example ${PROJECT_SOURCE_DIR}/examples/tensor.c)
target_link_libraries(tensor_example PRIVATE stepwell_static)
add_test(NAME tensor_example COMMAND tensor_example)
# By hand: under a steady gradient, AdamW without decay moves each weight by its rate.
set_tests_properties(tensor_example PROPERTIES TIMEOUT 600 PASS_REGULAR_EXPRESSION
  "weight 0.10\n.*weight 0.20\n.*weight 0.30\n32 MiB of tensors in 8 MiB of memory\n$")
