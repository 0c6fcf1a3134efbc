// What the in-memory workloads share: their sizes, their tables, and the taking of turns.
#ifndef BENCH_MEMORY_RACE_H
#define BENCH_MEMORY_RACE_H

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/options.h"
#include "common/report.h"
#include "common/stepwell_table.h"
#include "memory/absl_table.h"

namespace bench {

constexpr size_t memory_batch_size = 65536;

size_t memory_key_count(const Options &options);

struct Batch {
    std::vector<uint32_t> ids;
    std::vector<int64_t> keys;
};

Batch batch_of(std::vector<uint32_t> ids);

// The ids from `first` on, as many as fit in a batch and are below `count`.
Batch consecutive_batch(size_t first, size_t count);

// The batches that each contender runs in one turn. Round 0 is not timed.
struct Round {
    size_t number;
    std::vector<Batch> batches;
};

Round draw_round(const Options &options, Distribution distribution, size_t number);

// An empty table whose budget keeps all of the workload's rows in memory.
StepwellTable roomy_table(const Options &options, const sw_table_options &shape, int threads);

// The full tables that the chosen contenders need.
struct Tables {
    Tables(const Options &options, const sw_table_options &shape);

    std::optional<StepwellTable> one_thread;
    std::optional<StepwellTable> two_threads;
    std::optional<AbslTable> absl;
};

// Throws unless `table` has exactly `count` rows, all in memory.
void require_resident(const StepwellTable &table, size_t count);

struct Contender {
    std::string name; // As --only takes it.
    std::string label;
    std::function<void(const Round &)> run;
};

// Millions of keys a second, by contender's name.
using Rates = std::map<std::string, Samples>;

struct Race {
    std::string title;
    size_t dim;
    std::vector<Contender> contenders;
    // If set, runs untimed after each turn.
    std::function<void(const Contender &, const Round &)> check;

    // Gives each chosen contender a turn in each round, and reports their rates.
    Rates run(const Options &options, Distribution distribution, Report &report) const;

    // Reports a ratio of two contenders' rates, against its target if it has one.
    void compare(Distribution distribution, const std::string &label, const Samples &over,
                 const Samples &under, std::optional<double> target, Report &report) const;
};

} // namespace bench

#endif
