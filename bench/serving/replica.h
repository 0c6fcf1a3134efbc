// A contender in the serving workload: a copy of a trained table that is read while it catches up.
#ifndef BENCH_SERVING_REPLICA_H
#define BENCH_SERVING_REPLICA_H

#include <vector>

#include "disk/store.h"
#include "serving/memory_limit.h"

namespace bench {

// It opens holding the first row of each id below the setup's `rows`. One thread gets while another
// applies.
class Replica {
  public:
    virtual ~Replica() = default;

    virtual void get(Keys keys, float *rows) = 0;
    // The keys are distinct, and rise as unsigned numbers.
    virtual void apply(Keys keys, const float *rows) = 0;

    // The numbers of threads that a get may be shared among, and the choice of one.
    [[nodiscard]] virtual std::vector<size_t> thread_counts() const {
        return {1};
    }
    virtual void use_threads(size_t /*count*/) {
    }
};

// With a limit the process enters it, with none of the database in the page cache.
std::unique_ptr<Replica> open_lmdb_replica(const StoreSetup &setup, const MemoryLimit *limit);
std::string lmdb_version();

// Starts from prepare_rocksdb's files. With `fits`, all rows are brought into memory.
std::unique_ptr<Replica> open_rocksdb_replica(const StoreSetup &setup, const std::string &overrides,
                                              bool fits);

} // namespace bench

#endif
