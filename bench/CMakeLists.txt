# C++ is for the peers' sake. Stepwell is linked as users link it, and is not compiled here.
enable_language(CXX)

find_package(absl REQUIRED)
pkg_check_modules(BENCH_DEPENDENCIES REQUIRED IMPORTED_TARGET rocksdb jansson libxxhash)

add_executable(stepwell-bench main.cpp)
set_target_properties(stepwell-bench PROPERTIES
  CXX_STANDARD 17 CXX_STANDARD_REQUIRED ON CXX_EXTENSIONS OFF)
target_include_directories(stepwell-bench PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(stepwell-bench PRIVATE
  BENCH_BUILD="${CMAKE_C_COMPILER_ID} ${CMAKE_C_COMPILER_VERSION}, $<CONFIG>")
# The project's -ffp-contract=off stays: without it, absl's Adagrad would not give Stepwell's bits.
target_compile_options(stepwell-bench PRIVATE -march=native)
target_link_libraries(stepwell-bench PRIVATE
  stepwell_shared PkgConfig::BENCH_DEPENDENCIES Threads::Threads
  absl::flat_hash_map absl::random_distributions absl::str_format absl::strings)

# Each folder adds its sources and its peers' libraries. The tests build the device's benchmark.
file(GLOB lists CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */CMakeLists.txt)
list(REMOVE_ITEM lists device/CMakeLists.txt)
foreach(list IN LISTS lists)
  get_filename_component(folder ${list} DIRECTORY)
  add_subdirectory(${folder})
endforeach()
