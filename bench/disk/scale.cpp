// Read-modify-write on ten times the keys, and on many tables in place of one.
#include "common/machine.h"
#include "disk/tables.h"
#include "workloads.h"

namespace bench {
namespace {

constexpr const char *times_title = "Scale: ns a key";
constexpr const char *misses_title = "Scale: % of keys read from disk";
constexpr const char *ratios_title = "Scale: time for a key";

constexpr size_t many_tables = 200;
constexpr size_t call_keys = Tables::step_keys / many_tables;

struct Shape {
    const char *label;
    size_t rows;
    size_t tables;
};

Settings settings_for(const Options &options, const Shape &shape, bool in_memory) {
    Settings settings = StoreSetup{shape.rows, options.folder}.stepwell_settings();
    if (in_memory) {
        const size_t bytes = shape.rows * disk_row_bytes * 3 / 2 + (shape.tables << 20);
        require_memory(bytes);
        settings["offload_cpu_size"] = std::to_string(bytes);
    }
    return settings;
}

struct Turns {
    Samples nanoseconds;
    Samples misses;

    // In memory, a first step fills the CPU's caches as a run on its own would have them.
    void take(Tables &tables, Distribution distribution, size_t keys_in_call, bool in_memory) {
        if (in_memory) {
            tables.read_and_write(distribution, keys_in_call);
        }
        const uint64_t before = tables.misses();
        nanoseconds.push_back(tables.read_and_write(distribution, keys_in_call) * 1e9 /
                              Tables::step_keys);
        if (!in_memory) {
            misses.push_back(static_cast<double>(tables.misses() - before) * 100 /
                             Tables::step_keys);
        }
    }

    void add_to(Report &report, const std::string &row, const std::string &column) const {
        report.add({times_title, row, column}, nanoseconds);
        report.add({misses_title, row, column}, misses);
    }

    [[nodiscard]] Samples over(const Turns &other) const {
        return {median(nanoseconds) / median(other.nanoseconds)};
    }
};

void compare(const Options &options, Report &report, bool in_memory, const Shape &base,
             const Shape &grown) {
    const std::string share = in_memory ? "all in memory" : "a tenth in memory";
    progress(std::string("Scale: ") + grown.label + ", " + share);
    Tables first(settings_for(options, base, in_memory), base.rows, base.tables);
    Tables second(settings_for(options, grown, in_memory), grown.rows, grown.tables);
    const auto write = [&](Distribution distribution, size_t halves) {
        first.write(distribution, base.rows * halves / 2);
        second.write(distribution, grown.rows * halves / 2);
    };
    if (!in_memory) {
        write(Distribution::uniform, 2); // So that the cleaner runs.
    }
    for (const Distribution distribution : options.distributions) {
        if (!in_memory && distribution != Distribution::uniform) {
            write(distribution, 3);
        }
        const bool also_larger_calls = grown.tables > 1 && !options.headline;
        Turns before;
        Turns after;
        Turns larger_calls;
        for (size_t repeat = 0; repeat < options.repeats; repeat++) {
            before.take(first, distribution, call_keys, in_memory);
            after.take(second, distribution, call_keys, in_memory);
            if (also_larger_calls) {
                larger_calls.take(first, distribution, disk_batch_size, in_memory);
            }
        }
        const std::string column = share + ", " + name_of(distribution);
        before.add_to(report, base.label, column);
        after.add_to(report, grown.label, column);
        report.add({ratios_title, grown.label, column}, after.over(before),
                   Target{Target::at_most, 1.3});
        if (also_larger_calls) {
            larger_calls.add_to(report, "One table, in calls 8 times as large", column);
            report.add({ratios_title, "200 tables, over one with calls 8 times as large", column},
                       after.over(larger_calls));
        }
    }
}

void run_scale(const Options &options, Report &report) {
    if (!options.includes("stepwell")) {
        return;
    }
    for (const bool in_memory : {true, false}) {
        const size_t few = options.shortened(1'000'000, 200'000);
        const size_t shared = options.shortened(4'000'000, 2'000'000);
        report.add_fact(in_memory ? "Scale, all in memory" : "Scale, a tenth in memory",
                        std::to_string(few) + " keys and ten times that; " +
                            std::to_string(shared) + " keys in one table and in 200");
        compare(options, report, in_memory, {"Few keys", few, 1},
                {"Ten times the keys", 10 * few, 1});
        compare(options, report, in_memory, {"One table", shared, 1},
                {"200 tables", shared, many_tables});
    }
}

const Registration registration("scale", run_scale);

} // namespace
} // namespace bench
