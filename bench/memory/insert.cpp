// Inserting lookups of new keys, from an empty table that is not told its final size.
#include <algorithm>
#include <stdexcept>

#include "common/stopwatch.h"
#include "memory/race.h"
#include "workloads.h"

namespace bench {
namespace {

constexpr size_t dim = 16;
constexpr const char *title = "Insert while growing, dim 16";

using Insert = std::function<void(Keys, float *rows)>;

struct Growth {
    Samples rates;
    Samples slowest_over_median;
    Samples slowest_milliseconds;
};

// A virtual machine's host may take free pages back, and their next touch is then over ten times
// slower. Touching more than a turn needs, just before it, gives every contender pages that it has.
void touch_free_memory(size_t count) {
    const size_t bytes = 3 * count * dim * sizeof(float);
    std::fill_n(make_huge_array<char>(bytes).get(), bytes, 1);
}

void grow(const std::string &contender, size_t count, const Insert &insert, Growth &growth) {
    const HugeArray<float> rows = make_huge_array<float>(memory_batch_size * dim);
    touch_free_memory(count);
    Samples times;
    double total = 0;
    for (size_t first = 0; first < count; first += memory_batch_size) {
        const Batch batch = consecutive_batch(first, count);
        float *end = rows.get() + batch.keys.size() * dim;
        std::fill(rows.get(), end, 0.0F);
        const Stopwatch stopwatch;
        insert(batch.keys, rows.get());
        times.push_back(stopwatch.seconds());
        total += times.back();
        if (std::any_of(rows.get(), end, [](float value) { return value != new_row_value; })) {
            throw std::runtime_error(contender + " gave a new key a wrong row");
        }
    }
    const double slowest = *std::max_element(times.begin(), times.end());
    growth.rates.push_back(static_cast<double>(count) / total / 1e6);
    growth.slowest_over_median.push_back(slowest / median(times));
    growth.slowest_milliseconds.push_back(slowest * 1e3);
}

void grow_stepwell(const Options &options, Growth &growth) {
    sw_table_options shape = table_options(dim);
    shape.default_value = SW_DEFAULT_CONSTANT;
    shape.default_constant = new_row_value;
    StepwellTable table = roomy_table(options, shape, 1);
    const size_t count = memory_key_count(options);
    const auto insert = [&](Keys keys, float *rows) { table.get(keys, true, rows); };
    grow("stepwell", count, insert, growth);
    require_resident(table, count);
}

void grow_absl(const Options &options, decltype(&AbslTable::lookup_plain) lookup, Growth &growth) {
    const size_t count = memory_key_count(options);
    AbslTable table(count, dim, false);
    const auto insert = [&](Keys keys, float *rows) { (table.*lookup)(keys, rows); };
    grow("absl", count, insert, growth);
    if (table.size() != count) {
        throw std::runtime_error("absl did not keep one row for each key");
    }
}

void report_growth(const std::string &label, const Growth &growth, std::optional<Target> evenness,
                   Report &report) {
    report.add({title, label, "M keys/s"}, growth.rates);
    report.add({title, label, "slowest batch over the median"}, growth.slowest_over_median,
               evenness);
    report.add({title, label, "slowest batch, ms"}, growth.slowest_milliseconds);
}

void run_insert(const Options &options, Report &report) {
    progress("Insert while growing");
    Growth stepwell;
    Growth absl;
    Growth two_passes;
    for (size_t repeat = 0; repeat < options.repeats; repeat++) {
        if (options.includes("stepwell")) {
            grow_stepwell(options, stepwell);
        }
        if (options.includes("absl-plain")) {
            grow_absl(options, &AbslTable::lookup_plain, absl);
        }
        if (options.includes("absl-prefetch") && !options.headline) {
            grow_absl(options, &AbslTable::lookup_prefetched, two_passes);
        }
    }
    report_growth("Stepwell, threads=1", stepwell, Target{Target::at_most, 5}, report);
    report_growth("absl, plain loop", absl, {}, report);
    report_growth("absl, two prefetched passes", two_passes, {}, report);
    report.add_ratio({title, "Stepwell over absl's plain loop", "M keys/s"}, stepwell.rates,
                     absl.rates, 2.5);
}

const Registration registration("insert", run_insert);

} // namespace
} // namespace bench
