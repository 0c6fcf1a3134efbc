// Read-modify-write on a log that has been cleaned five times over, beside one that is still fresh.
#include "disk/tables.h"
#include "workloads.h"

namespace bench {
namespace {

constexpr const char *title = "A long run";
constexpr uint64_t times_over = 5;

struct Run {
    explicit Run(const StoreSetup &setup) : tables(setup.stepwell_settings(), setup.rows, 1) {
    }

    void step(Distribution distribution, bool reads) {
        if (reads) {
            tables.read_and_write(distribution);
        } else {
            tables.write(distribution, Tables::step_keys);
        }
    }

    void timed_step(Distribution distribution) {
        const uint64_t before = tables.stats().bytes_written;
        rates.push_back(Tables::step_keys / tables.read_and_write(distribution) / 1e3);
        bytes_written.push_back(static_cast<double>(tables.stats().bytes_written - before) /
                                Tables::step_keys);
    }

    // The cleaner starts at 1.75 times the records, which another step should not reach.
    [[nodiscard]] bool is_young(const StoreSetup &setup) const {
        return tables.stats().bytes_written + Tables::step_keys * disk_row_bytes <
               setup.rows * disk_row_bytes * 7 / 4;
    }

    // All that was written, beyond what the log now holds, went where the cleaner had made room.
    [[nodiscard]] bool is_old() const {
        const sw_context_stats stats = tables.stats();
        return stats.bytes_written >= (times_over + 1) * stats.disk_bytes;
    }

    Tables tables;
    Samples rates;
    Samples bytes_written;
};

void run_one(const Options &options, Report &report, const StoreSetup &setup,
             Distribution distribution) {
    const std::string column = name_of(distribution);
    progress("A long run: " + column);
    Run old(setup);
    while (!old.is_old()) {
        old.step(distribution, !options.headline);
    }

    // The disk's speed drifts, so the run's start is made again, to take turns with its end.
    Run fresh(setup);
    const uint64_t warm_at = fresh.tables.stats().bytes_written + setup.budget_bytes();
    while (fresh.tables.stats().bytes_written < warm_at) {
        fresh.step(distribution, false);
    }
    for (size_t repeat = 0; repeat < options.repeats; repeat++) {
        if (repeat == 0 || fresh.is_young(setup)) {
            fresh.timed_step(distribution);
        }
        old.timed_step(distribution);
    }

    report.add({title, "At the start: thousand keys/s", column}, fresh.rates);
    report.add({title, "Cleaned five times over: thousand keys/s", column}, old.rates);
    report.add({title, "At the start: bytes written for a key", column}, fresh.bytes_written);
    report.add({title, "Cleaned five times over: bytes written for a key", column},
               old.bytes_written);
    report.add({title, "Time for a key, over that at the start", column},
               {median(fresh.rates) / median(old.rates)}, Target{Target::at_most, 1.25});
    report.add({title, "Most space, over the live bytes", column},
               {static_cast<double>(old.tables.stats().disk_peak_bytes) /
                static_cast<double>(setup.rows * disk_row_bytes)},
               Target{Target::at_most, 2});
}

void run_cleaning(const Options &options, Report &report) {
    if (!options.includes("stepwell")) {
        return;
    }
    const StoreSetup setup{options.scaled(options.headline ? 1'300'000 : 1'500'000, 200'000),
                           options.folder};
    report.add_fact(title, setup.description());
    for (const Distribution distribution : options.distributions) {
        run_one(options, report, setup, distribution);
    }
}

const Registration registration("cleaning", run_cleaning);

} // namespace
} // namespace bench
