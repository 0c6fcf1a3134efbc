// Rows that one or more Stepwell tables share, with a count of how often each has been changed.
#ifndef BENCH_DISK_TABLES_H
#define BENCH_DISK_TABLES_H

#include <vector>

#include "common/data.h"
#include "common/huge_pages.h"
#include "disk/store.h"

namespace bench {

class Tables {
  public:
    static constexpr size_t step_keys = 25 * disk_batch_size;

    // Starts with each id's first row, in table number id % `count`.
    Tables(const Settings &settings, size_t rows, size_t count);

    // Gets, checks, changes and puts the next step's rows, and returns the seconds of the calls
    // alone. A single table takes them in calls of `call_keys`; several take one call each.
    double read_and_write(Distribution distribution, size_t call_keys = disk_batch_size);
    // Takes steps of that many keys or more without the gets, which ages the cache and the log
    // alike in less time.
    void write(Distribution distribution, size_t keys);

    [[nodiscard]] sw_context_stats stats() const;
    // The rows that lookups have read from disk.
    [[nodiscard]] uint64_t misses() const;

  private:
    using Ids = absl::Span<const uint32_t>;

    std::vector<uint32_t> draw_step(Distribution distribution);
    double call(sw_table *table, Ids ids, bool reads);
    double deal(Ids ids, size_t call_keys, bool reads);

    size_t rows_;
    uint64_t steps_ = 0;
    Handle<sw_context> context_;
    std::vector<Handle<sw_table>> tables_;
    HugeArray<uint32_t> changes_;
    std::vector<int64_t> keys_;
    std::vector<uint32_t> changes_before_;
    std::vector<float> values_;
};

} // namespace bench

#endif
