set(table_tests ${PROJECT_SOURCE_DIR}/tests/table)
set(on_cuda_double LD_LIBRARY_PATH=${PROJECT_BINARY_DIR}/tests/device/cuda_double)
set(support checkpoint_test_support tensor_test_support table_test_support)

add_library(stress_world STATIC
  errands.c exports.c guests.c outcomes.c reads.c saves.c stripes.c tables.c world.c writes.c
  ${table_tests}/model/model.c ${table_tests}/model/script.c ${table_tests}/support/channels.c)
target_link_libraries(stress_world PUBLIC ${support} PRIVATE PkgConfig::CMOCKA)
target_link_options(stress_world INTERFACE LINKER:--wrap=sw_os_file_allocate,--wrap=sw_os_file_write)

stepwell_test(stress_mix test_mix.c LIBRARIES stress_world LABELS threads)
target_link_options(stress_mix PRIVATE LINKER:--wrap=sw_scan_image)
stepwell_test_on_doubles(stress_mix)
stepwell_soak(stress_mix BUILDS plain asan tsan)
stepwell_soak(stress_mix NAME stress_mix_on_cuda_double BUILDS asan tsan ARGUMENTS cuda ENVIRONMENT
  ${on_cuda_double} STEPWELL_TEST_SECONDS=40)

stepwell_test(stress_overtaking test_overtaking.c LIBRARIES table_test_support LABELS threads)
target_link_options(stress_overtaking PRIVATE LINKER:--wrap=sw_os_file_read)

# A sanitizer's own memory and mappings grow.
if(NOT STEPWELL_SANITIZE)
  stepwell_test(stress_level test_level.c LIBRARIES stress_world)
  stepwell_soak(stress_level BUILDS plain)
  # It takes longest, so it starts first.
  set_tests_properties(stress_level_soak PROPERTIES COST 1200)
endif()

stepwell_test(stress_kills test_kills.c LIBRARIES ${support})
stepwell_soak(stress_kills BUILDS plain)
stepwell_soak(command_kill_test BUILDS plain)
stepwell_soak(checkpoint_races BUILDS plain)

stepwell_soak(table_random_calls BUILDS asan)
stepwell_soak(table_random_exports BUILDS asan)
stepwell_soak(tensor_random_calls NAME tensor_random_calls_on_cuda_double BUILDS asan tsan
  ARGUMENTS cuda ENVIRONMENT ${on_cuda_double})
