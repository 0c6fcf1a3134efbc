// Runs one store in a process of its own, a turn at a time, and checks what it reads.
//
// The process is stopped between its turns, so its background threads work only in its own time.
// Keys are drawn, and results checked, in the parent; the child holds little besides the store.
#ifndef BENCH_DISK_RUNNER_H
#define BENCH_DISK_RUNNER_H

#include <functional>

#include "common/data.h"
#include "common/huge_pages.h"
#include "common/machine.h"
#include "disk/process.h"
#include "disk/store.h"

namespace bench {

struct Mailbox;

struct Turn {
    double keys;
    double seconds;
    Usage usage;
    double rows_fetched;
};

class Runner {
  public:
    using Open = std::function<std::unique_ptr<Store>()>;

    // Returns when the child has opened its store.
    Runner(const std::string &name, const Open &open, size_t rows, Distribution distribution);

    // Runs untimed turns until the store says that it is warm.
    void warm_up(double turn_seconds);

    // Runs the next batches for about this long, announcing each a batch ahead or not.
    Turn take_turn(double seconds, bool announces);

    [[nodiscard]] size_t peak_resident_bytes() const;
    // Of those, the keys and rows that any caller of the store would own.
    static size_t harness_bytes();

  private:
    void verify_turn();

    std::string name_;
    size_t rows_;
    Distribution distribution_;
    uint64_t next_batch_;
    std::shared_ptr<Mailbox> mailbox_;
    Process process_;
    // For each id, how many batches have changed its row. Untouched until all children are forked.
    HugeArray<uint32_t> changes_;
};

} // namespace bench

#endif
