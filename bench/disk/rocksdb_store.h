// RocksDB as every workload on disk opens it, and the form that keys and rows have in it.
#ifndef BENCH_DISK_ROCKSDB_STORE_H
#define BENCH_DISK_ROCKSDB_STORE_H

#include <endian.h>

#include <rocksdb/db.h>

#include "disk/store.h"

namespace bench {

void require_ok(const rocksdb::Status &status);

// So that RocksDB's bytewise order is that of the keys as unsigned numbers.
inline uint64_t big_endian(int64_t key) {
    return htobe64(static_cast<uint64_t>(key));
}

inline rocksdb::Slice value_of(const float *row) {
    return {reinterpret_cast<const char *>(row), disk_row_bytes};
}

// Makes a database of prepare_rocksdb's files, in the setup's subfolder `name`. Its block cache
// gets what the memtables, indexes and filters leave of the budget.
std::unique_ptr<rocksdb::DB> open_prepared_rocksdb(const StoreSetup &setup,
                                                   const std::string &overrides,
                                                   const std::string &name);

} // namespace bench

#endif
