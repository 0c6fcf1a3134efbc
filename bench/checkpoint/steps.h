// Saves, loads and conversions, in child processes whose peak memory is their own.
#ifndef BENCH_CHECKPOINT_STEPS_H
#define BENCH_CHECKPOINT_STEPS_H

#include "common/machine.h"
#include "disk/process.h"
#include "disk/store.h"

namespace bench {

// What one step took. A save's time includes its syncs.
struct Cost {
    double seconds = 0;
    double bytes_read = 0; // By the context's count, of the swap file and the checkpoint alike.
    double bytes_written = 0;
    Usage usage;
    double peak_resident_bytes = 0; // Since the process began.
    // For an increment: the share of the changed rows that a lookup then had to fetch.
    double changed_on_disk = 0;
};

enum class SaveKind {
    full,
    increment,          // Changes 1% of the rows, and saves at once.
    increment_from_disk // Changes 1% of the rows, and first looks others up to push them out.
};

// A table that lives from one save to the next. Its process is stopped between them.
class Source {
  public:
    // Returns when the table is filled.
    Source(const StoreSetup &setup, const std::filesystem::path &checkpoint);

    Cost save(SaveKind kind);
    // The table's digest at the latest save.
    [[nodiscard]] uint64_t digest() const;

    struct Order;

  private:
    std::shared_ptr<Order> order_;
    Process process_;
};

// Throws unless the loaded table has this digest.
Cost load(const StoreSetup &setup, const std::filesystem::path &checkpoint, uint64_t digest);

Cost convert(const StoreSetup &setup, const std::filesystem::path &from,
             const std::filesystem::path &to);

} // namespace bench

#endif
