add_library(checkpoint_test_support STATIC support/files.c support/saving.c support/training.c)
target_include_directories(checkpoint_test_support PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(checkpoint_test_support
  PRIVATE table_test_support PkgConfig::CMOCKA PkgConfig::STEPWELL_DEPENDENCIES)

add_library(checkpoint_editions OBJECT support/editions.c)
target_link_libraries(checkpoint_editions PRIVATE tensor_test_support)

# Puts support/spy.c between a test program and the system.
function(checkpoint_spy program)
  target_sources(${program} PRIVATE ${PROJECT_SOURCE_DIR}/tests/checkpoint/support/spy.c)
  foreach(call allocate file_allocate file_bypass_page_cache file_create_new file_open file_read
          file_remove file_rename file_sync file_truncate file_write folder_create folder_list
          folder_open folder_sync)
    target_link_options(${program} PRIVATE LINKER:--wrap=sw_os_${call})
  endforeach()
endfunction()

function(checkpoint_test topic)
  stepwell_test(checkpoint_${topic} test_${topic}.c ${ARGN}
    LIBRARIES checkpoint_test_support table_test_support)
endfunction()

foreach(topic budgets damage folders handles increments large objects restore resume shards)
  checkpoint_test(${topic})
endforeach()
checkpoint_test(threads LABELS threads)

stepwell_test(checkpoint_races test_races.c
  LIBRARIES checkpoint_editions checkpoint_test_support tensor_test_support table_test_support)

checkpoint_test(durability)
checkpoint_spy(checkpoint_durability)
checkpoint_test(tensors LABELS threads)
checkpoint_spy(checkpoint_tensors)

foreach(part files format mindspore)
  add_subdirectory(${part})
endforeach()
