target_sources(stepwell-bench PRIVATE
  fio.cpp process.cpp read_modify_write.cpp rocksdb_store.cpp runner.cpp stepwell_store.cpp)
