// Small read-only batches, while a trainer's increments arrive.
#include <list>
#include <optional>
#include <system_error>

#include <absl/strings/str_cat.h>

#include "serving/traffic.h"
#include "workloads.h"

namespace bench {
namespace {

constexpr const char *ratios_title = "Serving: the quicker peer's time over Stepwell's";
constexpr const char *costs_title = "Serving: what it takes";

// What a process may take beyond Stepwell's budget. LMDB's limit has it too.
constexpr size_t allowance_bytes = size_t{16} << 20;

struct Measure {
    const char *name;
    double Latencies::*seconds;
    std::optional<double> target;
};

constexpr Measure measures[] = {
    {"median", &Latencies::median, 1},
    {"99th percentile", &Latencies::p99, 1},
    {"99th percentile by time", &Latencies::p99_of_time, std::nullopt},
};

class StepwellReplica : public Replica {
  public:
    StepwellReplica(const StoreSetup &setup, bool fits)
        : table_(settings_for(setup, fits), table_options(disk_dim)) {
        table_.fill(setup.rows);
    }

    void get(Keys keys, float *rows) override {
        table_.get(keys, false, rows);
    }

    void apply(Keys keys, const float *rows) override {
        table_.import(keys, rows);
    }

  private:
    static Settings settings_for(const StoreSetup &setup, bool fits) {
        Settings settings = setup.stepwell_settings();
        if (fits) {
            settings["offload_cpu_size"] = std::to_string(2 * setup.rows * disk_row_bytes);
        }
        return settings;
    }

    StepwellTable table_;
};

struct Contender {
    Contender(const char *label, const Traffic::Open &open, size_t rows)
        : name(label), traffic(label, open, rows) {
    }

    template <typename Figure> [[nodiscard]] Samples each_turn(Figure figure) const {
        Samples samples;
        for (const Served &turn : turns) {
            samples.push_back(static_cast<double>(figure(turn)));
        }
        return samples;
    }

    std::string name;
    Traffic traffic;
    std::vector<Served> turns;
};

// The contenders at one size of memory.
class Heat {
  public:
    Heat(const Options &options, Report &report, const StoreSetup &setup, bool fits)
        : options_(options), report_(report), fits_(fits) {
        progress(absl::StrCat("Serving: loading, ", memory_name()));
        if (options.includes("stepwell")) {
            const auto open = [&] { return std::make_unique<StepwellReplica>(setup, fits); };
            contenders_.emplace_back("Stepwell", open, setup.rows);
        }
        if (options.includes("lmdb") && (fits || make_limit(setup))) {
            const auto open = [&] { return open_lmdb_replica(setup, fits ? nullptr : &*limit_); };
            contenders_.emplace_back("LMDB", open, setup.rows);
        }
        if (options.includes("rocksdb")) {
            const auto open = [&] {
                return open_rocksdb_replica(setup, options.rocksdb_options, fits);
            };
            contenders_.emplace_back("RocksDB", open, setup.rows);
        }
    }

    void run(Distribution distribution) {
        const std::string column = absl::StrCat(memory_name(), ", ", name_of(distribution));
        progress("Serving: " + column);
        const double seconds = std::max(0.1, (fits_ ? 0.2 : 0.5) * options_.scale);
        const double turn_seconds = options_.headline ? seconds : 3 * seconds;
        // Only skewed keys give a cache something to learn.
        const bool learns = !fits_ && distribution != Distribution::uniform;
        for (Contender &contender : contenders_) {
            contender.turns.clear();
            contender.traffic.warm_up(distribution, (learns ? 5 : 2) * seconds);
        }
        for (size_t repeat = 0; repeat < options_.repeats; repeat++) {
            for (Contender &contender : contenders_) {
                contender.turns.push_back(contender.traffic.take_turn(distribution, turn_seconds));
            }
        }
        for (const Measure &measure : measures) {
            report_times(measure, column, has_targets(distribution));
        }
        for (const Contender &contender : contenders_) {
            report_costs(contender, column);
        }
    }

  private:
    [[nodiscard]] const char *memory_name() const {
        return fits_ ? "all in memory" : "a tenth";
    }

    bool make_limit(const StoreSetup &setup) {
        try {
            limit_.emplace(setup.budget_bytes() + allowance_bytes);
        } catch (const std::system_error &error) {
            why_no_lmdb_ = absl::StrCat("its page cache cannot be bounded: ", error.what());
        }
        return limit_.has_value();
    }

    void report_times(const Measure &measure, const std::string &column, bool judged) {
        const std::string title = absl::StrCat("Serving: ", measure.name, ", µs");
        Samples stepwell;
        Samples quicker;
        for (const Contender &contender : contenders_) {
            const Samples times = contender.each_turn(
                [&](const Served &turn) { return turn.latencies.*measure.seconds * 1e6; });
            report_.add({title, contender.name, column}, times);
            if (contender.name == "Stepwell") {
                stepwell = times;
            } else if (quicker.empty() || median(times) < median(quicker)) {
                quicker = times;
            }
        }
        if (!why_no_lmdb_.empty()) {
            report_.add_missing({title, "LMDB", column}, why_no_lmdb_);
        }
        report_.add_ratio({ratios_title, measure.name, column}, quicker, stepwell,
                          judged ? measure.target : std::nullopt);
    }

    void report_costs(const Contender &contender, const std::string &column) {
        const auto add = [&](const char *cost, auto figure) {
            report_.add({costs_title, absl::StrCat(contender.name, ": ", cost), column},
                        contender.each_turn(figure));
        };
        const bool limited = limit_ && contender.name == "LMDB";
        add("MiB of memory", [&](const Served &turn) {
            const size_t bytes = limited ? limit_->used_bytes() : turn.peak_resident_bytes;
            return static_cast<double>(bytes) / mebibyte;
        });
        add("threads", [](const Served &turn) { return turn.threads; });
        add("increments a second", [](const Served &turn) { return turn.increments_per_second; });
        add("KiB read a request", [](const Served &turn) {
            return turn.usage.bytes_read / 1024 / static_cast<double>(turn.requests);
        });
    }

    const Options &options_;
    Report &report_;
    bool fits_;
    std::optional<MemoryLimit> limit_; // Outlasts the process that is in it.
    std::string why_no_lmdb_;
    std::list<Contender> contenders_;
};

void run_serving(const Options &options, Report &report) {
    const ScratchFolder folder(options.folder);
    const StoreSetup setup{options.shortened(2'000'000, 200'000), folder.path()};
    report.add_fact("LMDB", lmdb_version());
    report.add_fact("Serving", setup.description());
    // In a child, so that the parent starts no threads before it forks the contenders.
    const auto prepare = [&] { prepare_rocksdb(setup, options.rocksdb_options); };
    if (options.includes("rocksdb") && !Process("RocksDB", prepare).succeeded()) {
        throw std::runtime_error("cannot write RocksDB's files");
    }
    for (const bool fits : {false, true}) {
        Heat heat(options, report, setup, fits);
        for (const Distribution distribution : options.distributions) {
            heat.run(distribution);
        }
    }
}

const Registration registration("serving", run_serving);

} // namespace
} // namespace bench
