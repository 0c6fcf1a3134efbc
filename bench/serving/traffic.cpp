#include "serving/traffic.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <future>
#include <numeric>
#include <thread>

#include "common/stopwatch.h"

namespace bench {

// It belongs to the child while `busy`, and otherwise to the parent.
struct Traffic::Mailbox {
    std::atomic<bool> busy{true};
    Distribution distribution = Distribution::uniform;
    double seconds = 0;
    bool warming = false;
    Served served{};
};

namespace {

Latencies summarize(std::vector<double> seconds) {
    std::sort(seconds.begin(), seconds.end());
    double slowest_time = std::accumulate(seconds.begin(), seconds.end(), 0.0) / 100;
    size_t slowest = seconds.size();
    do {
        slowest_time -= seconds[--slowest];
    } while (slowest_time > 0);
    return {seconds[seconds.size() / 2], seconds[(seconds.size() - 1) * 99 / 100],
            seconds[slowest]};
}

// Increments are numbered from 1, and each adds its number of quanta to the first rows of its ids.
void write_row(uint32_t id, size_t version, float *row) {
    write_first_row(id, disk_dim, row);
    std::for_each(row, row + disk_dim,
                  [&](float &value) { value += static_cast<float>(version) * row_quantum; });
}

bool is_version(uint32_t id, size_t version, const float *row) {
    float expected[disk_dim];
    write_row(id, version, expected);
    return std::equal(expected, expected + disk_dim, row);
}

// Distinct ids, as training on such keys would have changed them, in the order of their keys.
std::vector<uint32_t> draw_increment(Distribution distribution, size_t rows, size_t number) {
    constexpr uint64_t unused_batches = uint64_t{1} << 40;
    std::vector<uint32_t> ids;
    for (uint64_t batch = unused_batches + (number << 10); ids.size() < increment_keys; batch++) {
        const size_t drawn = ids.size();
        ids.resize(increment_keys);
        draw_ids(distribution, rows, batch, absl::MakeSpan(ids).subspan(drawn));
        std::sort(ids.begin(), ids.end(), [](uint32_t a, uint32_t b) {
            return static_cast<uint64_t>(key_of(a)) < static_cast<uint64_t>(key_of(b));
        });
        ids.erase(std::unique(ids.begin(), ids.end()), ids.end());
    }
    return ids;
}

class Server {
  public:
    Server(const Traffic::Open &open, size_t rows) : versions_(rows), replica_(open()) {
    }

    void warm_up(Distribution distribution, double seconds) {
        const std::vector<size_t> counts = replica_->thread_counts();
        const double trial = seconds / 2 / static_cast<double>(counts.size());
        use_threads(counts.back());
        take_turn(distribution, seconds / 2);
        std::pair<double, size_t> best(INFINITY, 0);
        for (const size_t count : counts) {
            use_threads(count);
            best = std::min(best, {take_turn(distribution, trial).latencies.median, count});
        }
        use_threads(best.second);
    }

    Served take_turn(Distribution distribution, double seconds) {
        const auto due = static_cast<size_t>(std::lround(seconds / seconds_between_increments));
        const size_t last = applied_ + due;
        increments_.resize(last + 1);
        for (size_t number = applied_ + 1; number <= last; number++) {
            increments_[number] = draw_increment(distribution, versions_.size(), number);
        }
        const Usage before = usage_since({});
        const Stopwatch turn;
        std::future<void> writer = std::async(std::launch::async, [&] { apply_increments(turn); });
        std::vector<double> times;
        do {
            times.push_back(serve_request(distribution));
        } while (turn.seconds() < seconds ||
                 writer.wait_for(std::chrono::seconds(0)) != std::future_status::ready);
        writer.get();
        const double rate = static_cast<double>(due) / turn.seconds();
        const Usage usage = usage_since(before);
        const size_t own_bytes = versions_.size() * sizeof versions_[0];
        return {summarize(times),
                times.size(),
                threads_,
                rate,
                usage,
                peak_resident_bytes() - own_bytes};
    }

  private:
    void use_threads(size_t count) {
        replica_->use_threads(threads_ = count);
    }

    void apply_increments(const Stopwatch &turn) {
        std::vector<int64_t> keys(increment_keys);
        std::vector<float> rows(increment_keys * disk_dim);
        for (size_t done = 0; applied_ + 1 < increments_.size(); done++, applied_++) {
            const std::vector<uint32_t> &ids = increments_[applied_ + 1];
            for (size_t i = 0; i < increment_keys; i++) {
                keys[i] = key_of(ids[i]);
                write_row(ids[i], applied_ + 1, &rows[i * disk_dim]);
            }
            const double due = (static_cast<double>(done) + 0.25) * seconds_between_increments;
            std::this_thread::sleep_for(std::chrono::duration<double>(due - turn.seconds()));
            replica_->apply(keys, rows.data());
        }
    }

    double serve_request(Distribution distribution) {
        uint32_t ids[request_keys];
        int64_t keys[request_keys];
        draw_ids(distribution, versions_.size(), requests_++, absl::MakeSpan(ids));
        std::transform(ids, ids + request_keys, keys, key_of);
        const size_t earliest = applied_;
        const Stopwatch request;
        replica_->get(keys, rows_);
        const double seconds = request.seconds();
        check_rows(ids, earliest, std::min(applied_ + 1, increments_.size() - 1));
        return seconds;
    }

    // The increments up to `earliest` must show, and those up to `latest` may.
    void check_rows(const uint32_t *ids, size_t earliest, size_t latest) {
        while (noted_ < earliest) {
            for (const uint32_t id : increments_[++noted_]) {
                versions_[id] = static_cast<uint16_t>(noted_);
            }
            increments_[noted_] = std::vector<uint32_t>();
        }
        for (size_t i = 0; i < request_keys; i++) {
            const float *row = rows_ + i * disk_dim;
            bool right = is_version(ids[i], versions_[ids[i]], row);
            for (size_t number = earliest + 1; !right && number <= latest; number++) {
                const std::vector<uint32_t> &changed = increments_[number];
                right = is_version(ids[i], number, row) &&
                        std::find(changed.begin(), changed.end(), ids[i]) != changed.end();
            }
            if (!right) {
                throw std::runtime_error("a wrong row in request " + std::to_string(requests_));
            }
        }
    }

    std::vector<uint16_t> versions_; // Of each id, after the increments up to `noted_`.
    std::unique_ptr<Replica> replica_;
    std::vector<std::vector<uint32_t>> increments_;
    std::atomic<size_t> applied_ = 0;
    size_t noted_ = 0;
    uint64_t requests_ = 0;
    size_t threads_ = 1;
    alignas(64) float rows_[request_keys * disk_dim]{};
};

[[noreturn]] void serve(const Traffic::Open &open, size_t rows, Traffic::Mailbox &mailbox) {
    for (Server server(open, rows);;) {
        wait_for_turn(mailbox.busy);
        if (mailbox.warming) {
            server.warm_up(mailbox.distribution, mailbox.seconds);
        } else {
            mailbox.served = server.take_turn(mailbox.distribution, mailbox.seconds);
        }
    }
}

} // namespace

Traffic::Traffic(const std::string &name, const Open &open, size_t rows)
    : mailbox_(share_with_children<Mailbox>()),
      process_(name, [&] { serve(open, rows, *mailbox_); }) {
    process_.wait_until_idle(mailbox_->busy);
}

void Traffic::warm_up(Distribution distribution, double seconds) {
    mailbox_->warming = true;
    take_turn(distribution, seconds);
    mailbox_->warming = false;
}

Served Traffic::take_turn(Distribution distribution, double seconds) {
    mailbox_->distribution = distribution;
    mailbox_->seconds = seconds;
    process_.give_turn(mailbox_->busy);
    return mailbox_->served;
}

} // namespace bench
