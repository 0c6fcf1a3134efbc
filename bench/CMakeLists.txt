# C++ is for the peers' sake. Stepwell is linked as users link it, and is not compiled here.
enable_language(CXX)

find_package(absl REQUIRED)
pkg_check_modules(BENCH_DEPENDENCIES REQUIRED IMPORTED_TARGET rocksdb jansson libxxhash)

add_executable(stepwell-bench
  main.cpp
  common/data.cpp common/huge_pages.cpp common/machine.cpp common/options.cpp common/report.cpp
  common/stepwell_table.cpp
  memory/absl_table.cpp memory/adagrad.cpp memory/insert.cpp memory/lookup.cpp memory/race.cpp
  disk/fio.cpp disk/process.cpp disk/read_modify_write.cpp disk/rocksdb_store.cpp disk/runner.cpp
  disk/stepwell_store.cpp
  checkpoint/save_and_load.cpp checkpoint/steps.cpp)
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
