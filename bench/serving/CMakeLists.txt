pkg_check_modules(LMDB REQUIRED IMPORTED_TARGET GLOBAL lmdb)

target_sources(stepwell-bench PRIVATE
  memory_limit.cpp peers.cpp prefetch.cpp serving.cpp traffic.cpp)
target_link_libraries(stepwell-bench PRIVATE PkgConfig::LMDB)
