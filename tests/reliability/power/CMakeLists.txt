stepwell_test(power_loss test_power_loss.c journal.c outage.c
  LIBRARIES checkpoint_editions checkpoint_test_support tensor_test_support table_test_support)
foreach(call fallocate fsync ftruncate mkdir open pwrite rename unlink sw_os_file_bypass_page_cache)
  target_link_options(power_loss PRIVATE LINKER:--wrap=${call})
endforeach()
stepwell_soak(power_loss BUILDS plain)
