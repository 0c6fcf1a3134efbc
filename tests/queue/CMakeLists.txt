function(queue_test_objects name)
  add_library(${name} OBJECT ${ARGN})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(${name} PRIVATE stepwell_static PkgConfig::CMOCKA PkgConfig::STEPWELL_DEPENDENCIES)
endfunction()

queue_test_objects(queue_fixture fixture.c plain.c spy.c)
foreach(call open pread pwrite fallocate io_submit io_getevents io_uring_submit_and_wait)
  target_link_options(queue_fixture INTERFACE LINKER:--wrap=${call})
endforeach()

function(queue_test_plugin name source)
  add_library(${name} MODULE ${source})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(${name} PRIVATE Threads::Threads)
endfunction()

queue_test_plugin(io_example_plugin ${PROJECT_SOURCE_DIR}/examples/io_plugin.c)
queue_test_plugin(queue_odd_plugins odd_plugins.c)
# The example again, with its system calls sent to the spy in the program that loads it.
queue_test_plugin(queue_watched_plugin ${PROJECT_SOURCE_DIR}/examples/io_plugin.c)
target_link_options(queue_watched_plugin PRIVATE LINKER:--wrap=pread,--wrap=pwrite)
target_link_options(queue_fixture INTERFACE LINKER:--export-dynamic)
target_compile_definitions(queue_fixture PRIVATE PLUGIN="$<TARGET_FILE:queue_watched_plugin>")

# One suite, and a program for each engine, so that each passes or is skipped on its own.
queue_test_objects(queue_conformance transfers.c concurrency.c faults.c files.c named_files.c)
if(STEPWELL_SANITIZE MATCHES thread)
  target_compile_definitions(queue_conformance PRIVATE THREAD_SANITIZER)
endif()
target_link_options(queue_conformance INTERFACE
  LINKER:--wrap=sw_os_file_sync,--wrap=sw_os_file_bypass_page_cache)
foreach(engine io_uring libaio threads plugin blocking)
  stepwell_test(queue_test_${engine} conformance.c LIBRARIES queue_conformance queue_fixture LABELS threads)
  target_compile_definitions(queue_test_${engine} PRIVATE ENGINE="${engine}")
endforeach()
add_dependencies(queue_test_plugin queue_watched_plugin)

stepwell_test(queue_start_test start_test.c LIBRARIES queue_fixture)
target_compile_definitions(queue_start_test PRIVATE ODD_PLUGINS="$<TARGET_FILE:queue_odd_plugins>")
add_dependencies(queue_start_test queue_odd_plugins)
