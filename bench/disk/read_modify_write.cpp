// Get, change and put, on a table ten times the memory that its rows are given.
#include <optional>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include "common/machine.h"
#include "disk/fio.h"
#include "disk/runner.h"
#include "workloads.h"

namespace bench {
namespace {

constexpr const char *rates_title = "Read-modify-write: thousand keys/s, or reads/s for fio";
constexpr const char *ratios_title = "Read-modify-write: ratios";
constexpr const char *costs_title = "Read-modify-write: cost of a key, over all timed turns";
constexpr const char *memory_title =
    "Read-modify-write: peak resident MiB, less the harness's arrays";

struct Contender {
    std::string name; // As --only takes it.
    std::string label;
    bool is_stepwell;
    Runner::Open open;
    std::shared_ptr<Runner> runner{}; // Stepwell's two contenders share theirs.
    std::vector<Turn> turns{};

    [[nodiscard]] Samples rates() const {
        Samples thousands;
        for (const Turn &turn : turns) {
            thousands.push_back(turn.keys / turn.seconds / 1e3);
        }
        return thousands;
    }

    [[nodiscard]] Samples fetched_percent() const {
        Samples shares;
        for (const Turn &turn : turns) {
            shares.push_back(100 * turn.rows_fetched / turn.keys);
        }
        return shares;
    }

    [[nodiscard]] double per_key(double Usage::*part) const {
        double used = 0;
        double keys = 0;
        for (const Turn &turn : turns) {
            used += turn.usage.*part;
            keys += turn.keys;
        }
        return used / keys;
    }
};

struct Probe {
    FioJob job;
    Samples rates{};
};

void keep_faster(Samples &best, const Samples &rates) {
    if (best.empty() || median(rates) > median(best)) {
        best = rates;
    }
}

std::vector<Contender> choose_contenders(const Options &options, const StoreSetup &setup,
                                         Distribution distribution) {
    std::vector<Contender> chosen;
    const auto offer = [&](Contender contender) {
        if (options.includes(contender.name)) {
            chosen.push_back(std::move(contender));
        }
    };
    const auto stepwell = [&setup, distribution] { return open_stepwell(setup, distribution); };
    offer({"stepwell", "Stepwell", true, stepwell});
    offer({"stepwell-prefetch", "Stepwell with prefetch", true, stepwell});
    for (const size_t threads : options.rocksdb_threads) {
        // A few threads cannot fill the disk's queue, so they are never RocksDB's best.
        const bool is_also_ran = threads < 16 && threads != options.rocksdb_threads.back();
        if (!has_targets(distribution) || (options.headline && is_also_ran)) {
            continue;
        }
        offer({"rocksdb", absl::StrCat("RocksDB, ", threads, threads == 1 ? " thread" : " threads"),
               false,
               [&, threads] { return open_rocksdb(setup, options.rocksdb_options, threads); }});
    }
    return chosen;
}

class Workload {
  public:
    Workload(const Options &options, Report &report)
        : options_(options), report_(report),
          folder_(options.folder), setup_{disk_rows(options), folder_.path()},
          turn_seconds_(std::max(0.1, (options.headline ? 0.6 : 1.2) * options.scale)) {
        report_.add_fact("Read-modify-write",
                         absl::StrFormat("%s; the harness's arrays take %.1f MiB",
                                         setup_.description(),
                                         static_cast<double>(Runner::harness_bytes()) / mebibyte));
        prepare_peers();
    }

    void run(Distribution distribution) {
        std::vector<Contender> contenders = choose_contenders(options_, setup_, distribution);
        std::vector<Probe> probes;
        for (const FioJob &job : fio_jobs_) {
            probes.push_back({job});
        }
        start(distribution, contenders);
        progress(absl::StrCat("Read-modify-write: ", name_of(distribution)));
        for (size_t repeat = 0; repeat < options_.repeats; repeat++) {
            for (Contender &contender : contenders) {
                contender.turns.push_back(contender.runner->take_turn(
                    turn_seconds_, contender.name == "stepwell-prefetch"));
            }
            for (Probe &probe : probes) {
                probe.rates.push_back(fio_->requests_per_second(probe.job, turn_seconds_ / 2) /
                                      1e3);
            }
        }
        for (const Contender &contender : contenders) {
            report_.add({rates_title, contender.label, name_of(distribution)}, contender.rates());
            if (contender.is_stepwell) {
                report_.add({rates_title, contender.label + ": rows read, % of keys",
                             name_of(distribution)},
                            contender.fetched_percent());
            }
        }
        report_ratios(distribution, contenders, report_ceiling(distribution, probes));
        report_memory(distribution, contenders);
        report_costs(distribution, contenders);
    }

  private:
    [[nodiscard]] double budget_mebibytes() const {
        return static_cast<double>(setup_.budget_bytes()) / mebibyte;
    }

    void prepare_peers() {
        if (options_.includes("rocksdb")) {
            progress("Read-modify-write: writing RocksDB's files");
            // In a child, so that the parent starts no threads before it forks the contenders.
            if (!Process("rocksdb", [&] {
                     prepare_rocksdb(setup_, options_.rocksdb_options);
                 }).succeeded()) {
                throw std::runtime_error("cannot write RocksDB's files");
            }
        }
        if (options_.includes("fio")) {
            progress("Read-modify-write: finding fio's fastest settings");
            fio_.emplace(setup_.folder, setup_.rows * disk_row_bytes);
            fio_jobs_ = fio_->fastest_jobs(FioPattern::random_reads, turn_seconds_ / 2);
            report_.add_fact("fio", fio_->version());
        }
    }

    void start(Distribution distribution, std::vector<Contender> &contenders) const {
        for (Contender &contender : contenders) {
            if (contender.is_stepwell && contenders.front().runner) {
                contender.runner = contenders.front().runner;
                continue;
            }
            progress("Read-modify-write: loading " + contender.label);
            contender.runner = std::make_shared<Runner>(contender.label, contender.open,
                                                        setup_.rows, distribution);
        }
        for (Contender &contender : contenders) {
            progress("Read-modify-write: warming " + contender.label);
            contender.runner->warm_up(turn_seconds_);
        }
    }

    Samples report_ceiling(Distribution distribution, const std::vector<Probe> &probes) {
        Samples ceiling;
        for (const Probe &probe : probes) {
            report_.add({rates_title, probe.job.label(), name_of(distribution)}, probe.rates);
            keep_faster(ceiling, probe.rates);
        }
        if (!ceiling.empty()) {
            const double miss_rate =
                ideal_miss_rate(distribution, setup_.rows, setup_.cached_rows(), disk_batch_size);
            for (double &rate : ceiling) {
                rate /= miss_rate;
            }
            report_.add({rates_title, "An ideal cache's miss rate, %", name_of(distribution)},
                        {100 * miss_rate});
            report_.add({rates_title, "Ceiling: fio's best over that rate", name_of(distribution)},
                        ceiling);
        }
        return ceiling;
    }

    void report_ratios(Distribution distribution, const std::vector<Contender> &contenders,
                       const Samples &ceiling) {
        Samples stepwell;
        Samples plain;
        Samples rocksdb;
        for (const Contender &contender : contenders) {
            keep_faster(contender.is_stepwell ? stepwell : rocksdb, contender.rates());
            if (contender.name == "stepwell") {
                plain = contender.rates();
            }
        }
        const auto add = [&](const char *row, const Samples &over, const Samples &under,
                             std::optional<double> target) {
            report_.add_ratio({ratios_title, row, name_of(distribution)}, over, under,
                              has_targets(distribution) ? target : std::nullopt);
        };
        add("Stepwell over the ceiling", stepwell, ceiling, 0.8);
        add("Stepwell over RocksDB's best", stepwell, rocksdb,
            distribution == Distribution::zipf ? 7 : 2);
        add("Without prefetch, over the ceiling", plain, ceiling, std::nullopt);
        add("Without prefetch, over RocksDB's best", plain, rocksdb, std::nullopt);
    }

    void report_memory(Distribution distribution, const std::vector<Contender> &contenders) {
        const Target limit{Target::at_most, budget_mebibytes() + 16};
        for (const Contender &contender : contenders) {
            const size_t peak = contender.runner->peak_resident_bytes() - Runner::harness_bytes();
            report_.add({memory_title, contender.label, name_of(distribution)},
                        {static_cast<double>(peak) / mebibyte},
                        contender.is_stepwell ? std::optional(limit) : std::nullopt);
        }
    }

    void report_costs(Distribution distribution, const std::vector<Contender> &contenders) {
        for (const Contender &contender : contenders) {
            const auto add = [&](const char *cost, double amount) {
                report_.add(
                    {costs_title, contender.label, absl::StrCat(cost, ", ", name_of(distribution))},
                    {amount});
            };
            add("CPU µs", contender.per_key(&Usage::cpu_seconds) * 1e6);
            add("bytes read", contender.per_key(&Usage::bytes_read));
            add("bytes written", contender.per_key(&Usage::bytes_written));
        }
    }

    const Options &options_;
    Report &report_;
    ScratchFolder folder_;
    StoreSetup setup_;
    double turn_seconds_;
    std::optional<Fio> fio_;
    std::vector<FioJob> fio_jobs_;
};

void run_disk(const Options &options, Report &report) {
    Workload workload(options, report);
    for (const Distribution distribution : options.all_distributions) {
        workload.run(distribution);
    }
}

const Registration registration("disk", run_disk);

} // namespace
} // namespace bench
