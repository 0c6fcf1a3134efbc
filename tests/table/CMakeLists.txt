if(STEPWELL_SANITIZE)
  set(sanitized 1)
else()
  set(sanitized 0)
endif()

add_library(table_test_support STATIC
  support/accelerator.c support/basics.c support/delivery.c support/known.c support/process.c
  support/reference.c support/saving.c)
target_include_directories(table_test_support
  PUBLIC ${PROJECT_SOURCE_DIR}/include PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(table_test_support PUBLIC SANITIZED=${sanitized})
target_link_libraries(table_test_support PRIVATE stepwell_static PkgConfig::CMOCKA)

function(table_test topic)
  stepwell_test(table_${topic} test_${topic}.c ${ARGN} LIBRARIES table_test_support)
endfunction()

foreach(topic arguments batches capabilities damage description export export_and_saves
        export_budgets failing_disk footprint import index large lifetime optimizers
        placement rules spent_budgets values waiting)
  table_test(${topic})
endforeach()
table_test(failing_memory support/shortage.c)
table_test(random_calls model/model.c model/script.c)
table_test(random_exports model/model.c model/script.c model/tracker.c support/channels.c)
stepwell_test_on_doubles(table_random_exports)
table_test(crowding LABELS threads)
table_test(prefetch LABELS threads)
table_test(threads LABELS threads)

function(table_device_test topic)
  table_test(device_${topic} support/channels.c ${ARGN})
  stepwell_test_on_doubles(table_device_${topic} LABELLED_TWICE)
endfunction()

table_device_test(calls model/model.c model/script.c)
table_device_test(faults)
table_device_test(threads LABELS threads)
table_device_test(tier)

target_link_options(table_device_faults PRIVATE
  LINKER:--wrap=sw_os_file_allocate,--wrap=sw_os_file_write,--wrap=sw_device_open)
target_link_options(table_failing_disk PRIVATE
  LINKER:--wrap=sw_os_file_allocate,--wrap=sw_os_file_read,--wrap=sw_os_file_write)
target_link_options(table_failing_memory PRIVATE
  LINKER:--wrap=sw_os_allocate,--wrap=sw_os_reserve,--wrap=sw_os_commit,--wrap=sw_os_move
  LINKER:--wrap=sw_os_thread_start)
