// A replica in a process of its own, under requests and increments. It is stopped between turns.
#ifndef BENCH_SERVING_TRAFFIC_H
#define BENCH_SERVING_TRAFFIC_H

#include "common/machine.h"
#include "disk/process.h"
#include "serving/replica.h"

namespace bench {

constexpr size_t request_keys = 256;
constexpr size_t increment_keys = 1000;
constexpr double seconds_between_increments = 0.1;

// What a turn's requests took, in seconds.
struct Latencies {
    double median;
    double p99;
    // With each request weighted by its time: a stall counts for all that would queue behind it.
    double p99_of_time;
};

struct Served {
    Latencies latencies;
    size_t requests;
    size_t threads;
    double increments_per_second;
    Usage usage;
    size_t peak_resident_bytes;
};

class Traffic {
  public:
    using Open = std::function<std::unique_ptr<Replica>()>;

    // Returns when the replica is open.
    Traffic(const std::string &name, const Open &open, size_t rows);

    // Serves for about that long, and lets the replica keep its quickest number of threads.
    void warm_up(Distribution distribution, double seconds);

    // One request follows another until that time has passed and its increments are applied.
    // Throws if a row is not as the increments before or during its request left it.
    Served take_turn(Distribution distribution, double seconds);

    struct Mailbox;

  private:
    std::shared_ptr<Mailbox> mailbox_;
    Process process_;
};

} // namespace bench

#endif
