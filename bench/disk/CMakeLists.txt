target_sources(stepwell-bench PRIVATE
  cleaning.cpp fio.cpp process.cpp read_modify_write.cpp rocksdb_store.cpp runner.cpp scale.cpp
  stepwell_store.cpp tables.cpp)
