set(support checkpoint_editions checkpoint_test_support tensor_test_support table_test_support)

add_library(harm OBJECT harm.c)
target_link_libraries(harm PRIVATE tensor_test_support)

function(corruption_test victim)
  stepwell_test(corruption_${victim} test_${victim}.c LIBRARIES harm ${support} ${ARGN})
  checkpoint_spy(corruption_${victim})
  target_link_options(corruption_${victim} PRIVATE LINKER:--wrap=sw_os_file_create_nameless)
  stepwell_soak(corruption_${victim} BUILDS plain)
endfunction()

corruption_test(checkpoints command_shell)
corruption_test(table_swap)
corruption_test(tensor_swap)
