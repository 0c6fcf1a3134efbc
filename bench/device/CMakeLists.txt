add_executable(device_bench batches.c bench.c copies.c rows.c step.c table.c)
target_include_directories(device_bench PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(device_bench PRIVATE stepwell_static m)
