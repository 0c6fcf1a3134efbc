stepwell_test(io_transfers_test transfers_test.c LIBRARIES queue_fixture LABELS threads)
target_link_options(io_transfers_test PRIVATE LINKER:--wrap=close,--wrap=sw_os_file_open_regular)
add_dependencies(io_transfers_test queue_watched_plugin)
