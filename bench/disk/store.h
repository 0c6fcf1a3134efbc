// A contender in the read-modify-write workload, and the sizes that it is given.
#ifndef BENCH_DISK_STORE_H
#define BENCH_DISK_STORE_H

#include <filesystem>
#include <memory>
#include <string>

#include "common/options.h"
#include "common/stepwell_table.h"

namespace bench {

constexpr size_t disk_dim = 64;
constexpr size_t disk_row_bytes = disk_dim * sizeof(float);
constexpr size_t disk_batch_size = 8192;

inline size_t disk_rows(const Options &options) {
    return options.shortened(4'000'000, 400'000);
}

struct StoreSetup {
    size_t rows;
    std::filesystem::path folder;

    [[nodiscard]] size_t cached_rows() const {
        return rows / 10;
    }
    [[nodiscard]] size_t budget_bytes() const {
        return cached_rows() * disk_row_bytes + rows * 20;
    }
    [[nodiscard]] std::string description() const {
        return std::to_string(rows) + " rows of " + std::to_string(disk_row_bytes) +
               " bytes; budget " + std::to_string((budget_bytes() + (1 << 19)) >> 20) + " MiB";
    }
    [[nodiscard]] Settings stepwell_settings() const {
        return {{"offload_cpu_size", std::to_string(budget_bytes())}, {"offload_path", folder}};
    }
};

// A store opens holding the first row of each id below `rows`.
class Store {
  public:
    virtual ~Store() = default;

    virtual void get(Keys keys, float *rows) = 0;
    // Tells the keys of a get to come; the store may ignore them.
    virtual void announce(Keys keys) = 0;
    // Takes the keys of the latest get. A repeated key's last row wins.
    virtual void put(Keys keys, const float *rows) = 0;
    // Whether its caches have turned over, so that timing may start. Asked between turns.
    virtual bool warmed_up() = 0;
    // How many rows it has read from disk, or 0 if it does not tell.
    virtual uint64_t rows_fetched() {
        return 0;
    }
};

// The number of the first batch that a store is asked for.
inline uint64_t first_batch(size_t rows) {
    return 6 * rows / disk_batch_size;
}

// Its cache has learnt from the batches before the first.
std::unique_ptr<Store> open_stepwell(const StoreSetup &setup, Distribution distribution);

// Writes the sorted files that every open_rocksdb in this folder starts from. `overrides` is in the
// syntax of rocksdb::GetOptionsFromString.
void prepare_rocksdb(const StoreSetup &setup, const std::string &overrides);
std::unique_ptr<Store> open_rocksdb(const StoreSetup &setup, const std::string &overrides,
                                    size_t threads);

} // namespace bench

#endif
