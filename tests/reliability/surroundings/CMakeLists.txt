set(parts command containers disks limits processes sandboxes users)
stepwell_test(surroundings main.c
  command.c container.c disks.c limits.c processes.c sandbox.c users.c
  support/cases.c support/control_group.c support/filter.c support/mounts.c support/scarcity.c
  support/user.c support/workload.c
  LIBRARIES command_shell checkpoint_test_support tensor_test_support table_test_support
  PARTS ${parts})
add_dependencies(surroundings cuda_double)
set(on_double LD_LIBRARY_PATH=${PROJECT_BINARY_DIR}/tests/device/cuda_double)
set_tests_properties(surroundings_processes PROPERTIES ENVIRONMENT ${on_double})
foreach(part IN LISTS parts)
  stepwell_soak(surroundings NAME surroundings_${part} BUILDS plain ARGUMENTS ${part}
    ENVIRONMENT ${on_double})
endforeach()

stepwell_test(surroundings_thread_data thread_data.c LIBRARIES table_test_support)
