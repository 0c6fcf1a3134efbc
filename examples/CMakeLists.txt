# A project of its own, built against an installed Stepwell:
#   cmake -S examples -B build-examples -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build-examples
cmake_minimum_required(VERSION 3.18)
project(stepwell_examples LANGUAGES C)

find_package(stepwell 1.0 REQUIRED)

add_executable(table table.c)
target_link_libraries(table PRIVATE stepwell::stepwell)

add_executable(table_static table.c)
target_link_libraries(table_static PRIVATE stepwell::stepwell_static)

add_executable(tensor tensor.c)
target_link_libraries(tensor PRIVATE stepwell::stepwell)

find_package(Threads REQUIRED)
add_executable(server server.c)
target_link_libraries(server PRIVATE stepwell::stepwell Threads::Threads)

# A plugin needs Stepwell's header, and none of its libraries.
add_library(io_plugin MODULE io_plugin.c)
target_include_directories(io_plugin PRIVATE
  $<TARGET_PROPERTY:stepwell::stepwell,INTERFACE_INCLUDE_DIRECTORIES>)
target_link_libraries(io_plugin PRIVATE Threads::Threads)
