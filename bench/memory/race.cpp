#include "memory/race.h"

#include <algorithm>
#include <numeric>
#include <stdexcept>

#include <absl/strings/str_format.h>

#include "common/machine.h"
#include "common/stopwatch.h"

namespace bench {
namespace {

// Some contenders share a table, and all run the same batches, so each would otherwise find in the
// CPU's caches the rows that the one before it fetched.
class CacheSweeper {
  public:
    void sweep() {
        volatile char *memory = memory_.get();
        for (size_t offset = 0; offset < bytes; offset += 64) {
            memory[offset] = 1;
        }
        // Reading pushes the dirty lines out now, not in the next contender's time.
        for (size_t offset = 0; offset < bytes; offset += 64) {
            static_cast<void>(memory[offset]);
        }
    }

  private:
    static constexpr size_t bytes = size_t{256} << 20;
    HugeArray<char> memory_ = make_huge_array<char>(bytes);
};

size_t bytes_in_memory(const Options &options, const sw_table_options &shape) {
    sw_estimate estimate{};
    estimate.size = sizeof estimate;
    check(sw_table_estimate(&shape, memory_key_count(options), &estimate));
    return estimate.memory_only_bytes;
}

std::string column_of(size_t dim, Distribution distribution) {
    return absl::StrFormat("dim %d, %s", dim, name_of(distribution));
}

} // namespace

size_t memory_key_count(const Options &options) {
    return options.scaled(10'000'000, memory_batch_size);
}

Batch batch_of(std::vector<uint32_t> ids) {
    std::vector<int64_t> keys(ids.size());
    std::transform(ids.begin(), ids.end(), keys.begin(), key_of);
    return {std::move(ids), std::move(keys)};
}

Batch consecutive_batch(size_t first, size_t count) {
    std::vector<uint32_t> ids(std::min(memory_batch_size, count - first));
    std::iota(ids.begin(), ids.end(), static_cast<uint32_t>(first));
    return batch_of(std::move(ids));
}

Round draw_round(const Options &options, Distribution distribution, size_t number) {
    const size_t batches = options.scaled(32, 4);
    Round round{number, {}};
    for (size_t batch = 0; batch < batches; batch++) {
        std::vector<uint32_t> ids(memory_batch_size);
        draw_ids(distribution, memory_key_count(options), number * batches + batch,
                 absl::MakeSpan(ids));
        round.batches.push_back(batch_of(std::move(ids)));
    }
    return round;
}

StepwellTable roomy_table(const Options &options, const sw_table_options &shape, int threads) {
    const size_t budget = bytes_in_memory(options, shape) + (size_t{1} << 30);
    return StepwellTable({{"offload_cpu_size", std::to_string(budget)},
                          {"offload_path", options.folder},
                          {"threads", std::to_string(threads)}},
                         shape);
}

Tables::Tables(const Options &options, const sw_table_options &shape) {
    const size_t count = memory_key_count(options);
    const bool wants_one = options.includes("stepwell") || options.includes("stepwell-callers");
    const bool wants_two = options.includes("stepwell-threads");
    const bool wants_absl = options.includes("absl-plain") || options.includes("absl-prefetch") ||
                            options.includes("absl-sum") || options.includes("gather") ||
                            options.includes("gather-callers");
    require_memory((wants_one + wants_two + wants_absl) * bytes_in_memory(options, shape));
    if (wants_one) {
        one_thread.emplace(roomy_table(options, shape, 1)).fill(count);
        require_resident(*one_thread, count);
    }
    if (wants_two) {
        two_threads.emplace(roomy_table(options, shape, 2)).fill(count);
        require_resident(*two_threads, count);
    }
    if (wants_absl) {
        absl.emplace(count, shape.value_shape[0], shape.optimizer != nullptr).fill();
    }
}

void require_resident(const StepwellTable &table, size_t count) {
    const sw_table_stats stats = table.stats();
    if (stats.rows != count || stats.disk_rows != 0) {
        throw std::runtime_error(
            absl::StrFormat("Stepwell has %d rows, %d of them on disk; expected %d, all in memory",
                            stats.rows, stats.disk_rows, count));
    }
}

Rates Race::run(const Options &options, Distribution distribution, Report &report) const {
    progress(title + ": " + column_of(dim, distribution));
    CacheSweeper caches;
    Rates rates;
    for (size_t number = 0; number <= options.repeats; number++) {
        const Round round = draw_round(options, distribution, number);
        const auto keys = static_cast<double>(round.batches.size() * memory_batch_size);
        for (const Contender &contender : contenders) {
            if (!options.includes(contender.name)) {
                continue;
            }
            caches.sweep();
            const Stopwatch turn;
            contender.run(round);
            if (number != 0) {
                rates[contender.name].push_back(keys / turn.seconds() / 1e6);
            }
            if (check) {
                check(contender, round);
            }
        }
    }
    for (const Contender &contender : contenders) {
        report.add({title + ": M keys/s", contender.label, column_of(dim, distribution)},
                   rates[contender.name]);
    }
    return rates;
}

void Race::compare(Distribution distribution, const std::string &label, const Samples &over,
                   const Samples &under, std::optional<double> target, Report &report) const {
    report.add_ratio({title + ": ratios", label, column_of(dim, distribution)}, over, under,
                     has_targets(distribution) ? target : std::nullopt);
}

} // namespace bench
