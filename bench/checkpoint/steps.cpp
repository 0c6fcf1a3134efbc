#include "checkpoint/steps.h"

#include <algorithm>
#include <stdexcept>
#include <vector>

#include "common/data.h"
#include "common/stopwatch.h"

namespace bench {

// Shared with the child. It belongs to the child while `busy`, and otherwise to the parent.
struct Source::Order {
    std::atomic<bool> busy{true};
    SaveKind kind = SaveKind::full;
    Cost cost;
    uint64_t digest = 0;
};

namespace {

// Small, since the benchmark's own arrays count towards the peak.
constexpr size_t batch_size = 2048;

// Measures from its making to `stop`.
class Meter {
  public:
    explicit Meter(const sw_context_stats &start = {}) : start_(start) {
    }

    [[nodiscard]] Cost stop(const sw_context_stats &end) const {
        return {stopwatch_.seconds(), static_cast<double>(end.bytes_read - start_.bytes_read),
                static_cast<double>(end.bytes_written - start_.bytes_written), usage_since(usage_),
                static_cast<double>(peak_resident_bytes())};
    }

  private:
    sw_context_stats start_;
    Usage usage_ = usage_since({});
    Stopwatch stopwatch_;
};

// The child's side of a Source.
class Trainer {
  public:
    Trainer(const StoreSetup &setup, std::filesystem::path checkpoint)
        : setup_(setup), checkpoint_(std::move(checkpoint)),
          table_(setup.stepwell_settings(), table_options(disk_dim)) {
        table_.fill(setup.rows);
    }

    [[noreturn]] void serve(Source::Order &order) {
        for (;;) {
            wait_for_turn(order.busy);
            order.cost = order.kind == SaveKind::full ? save(false) : save_increment(order.kind);
            order.digest = table_.digest();
        }
    }

  private:
    Cost save(bool incremental) {
        const Meter meter(table_.context_stats());
        table_.save(checkpoint_, incremental);
        return meter.stop(table_.context_stats());
    }

    Cost save_increment(SaveKind kind) {
        const std::vector<int64_t> keys = draw_one_percent();
        look_up(keys, true);
        if (kind == SaveKind::increment_from_disk) {
            push_out();
        }
        Cost cost = save(true);
        const uint64_t misses = table_.stats().misses;
        look_up(keys, false);
        cost.changed_on_disk =
            static_cast<double>(table_.stats().misses - misses) / static_cast<double>(keys.size());
        return cost;
    }

    // Distinct keys, scattered over the table, and others each time.
    std::vector<int64_t> draw_one_percent() {
        std::vector<int64_t> keys(setup_.rows / 100);
        for (int64_t &key : keys) {
            key = key_of(id_of_rank(next_rank_++ % setup_.rows, setup_.rows));
        }
        return keys;
    }

    void look_up(Keys keys, bool change) {
        std::vector<float> rows(batch_size * disk_dim);
        for (size_t first = 0; first < keys.size(); first += batch_size) {
            const Keys batch = keys.subspan(first, batch_size);
            table_.get(batch, true, rows.data());
            if (change) {
                std::for_each(rows.begin(), rows.end(), [](float &value) { value += row_quantum; });
                table_.put(batch, rows.data());
            }
        }
    }

    // Rows are taken in the order of the log, which is quick to read. Each is looked up several
    // times, since the cache keeps a written row in preference to one that is read once.
    void push_out() {
        constexpr size_t turnovers = 4;
        constexpr int uses = 3;
        std::vector<int64_t> keys(batch_size);
        for (size_t done = 0; done < turnovers * setup_.cached_rows(); done += batch_size) {
            for (int64_t &key : keys) {
                key = key_of(static_cast<uint32_t>(next_id_++ % setup_.rows));
            }
            for (int use = 0; use < uses; use++) {
                look_up(keys, false);
            }
        }
    }

    StoreSetup setup_;
    std::filesystem::path checkpoint_;
    StepwellTable table_;
    size_t next_rank_ = 0;
    size_t next_id_ = 0;
};

Cost in_child(const std::string &name, const std::function<Cost()> &step) {
    const std::shared_ptr<Cost> cost = share_with_children<Cost>();
    if (!Process(name, [&] { *cost = step(); }).succeeded()) {
        throw std::runtime_error(name + " failed");
    }
    return *cost;
}

} // namespace

Source::Source(const StoreSetup &setup, const std::filesystem::path &checkpoint)
    : order_(share_with_children<Order>()),
      process_("saving", [&] { Trainer(setup, checkpoint).serve(*order_); }) {
    process_.wait_until_idle(order_->busy);
}

Cost Source::save(SaveKind kind) {
    order_->kind = kind;
    process_.give_turn(order_->busy);
    return order_->cost;
}

uint64_t Source::digest() const {
    return order_->digest;
}

Cost load(const StoreSetup &setup, const std::filesystem::path &checkpoint, uint64_t digest) {
    return in_child("loading " + checkpoint.filename().string(), [&] {
        const Meter meter;
        const StepwellTable table(setup.stepwell_settings(), checkpoint);
        const Cost cost = meter.stop(table.context_stats());
        if (table.digest() != digest) {
            throw std::runtime_error("the table differs from the one that was saved");
        }
        return cost;
    });
}

Cost convert(const StoreSetup &setup, const std::filesystem::path &from,
             const std::filesystem::path &to) {
    return in_child("converting " + from.filename().string(), [&] {
        const Meter meter;
        const Handle<sw_context> context = create_context(setup.stepwell_settings());
        check(sw_checkpoint_convert(context.get(), from.c_str(), to.c_str(), nullptr));
        return meter.stop(stats_of(context.get()));
    });
}

} // namespace bench
