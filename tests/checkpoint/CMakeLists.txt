add_library(checkpoint_test_support STATIC support/files.c support/saving.c support/training.c)
target_include_directories(checkpoint_test_support PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(checkpoint_test_support
  PRIVATE table_test_support PkgConfig::CMOCKA PkgConfig::DEPENDENCIES)

function(checkpoint_test topic)
  stepwell_test(checkpoint_${topic} test_${topic}.c ${ARGN}
    LIBRARIES checkpoint_test_support table_test_support)
endfunction()

foreach(topic budgets damage folders handles increments large objects restore resume shards)
  checkpoint_test(${topic})
endforeach()
checkpoint_test(threads LABELS threads)

checkpoint_test(durability support/spy.c)
checkpoint_test(tensors support/spy.c LABELS threads)
foreach(call allocate file_allocate file_bypass_page_cache file_create_new file_open file_read
        file_remove file_rename file_sync file_truncate file_write folder_create folder_list
        folder_open folder_sync)
  target_link_options(checkpoint_durability PRIVATE LINKER:--wrap=sw_os_${call})
  target_link_options(checkpoint_tensors PRIVATE LINKER:--wrap=sw_os_${call})
endforeach()

foreach(part files format mindspore)
  add_subdirectory(${part})
endforeach()
