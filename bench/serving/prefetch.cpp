// How much of a training step's wait for the disk a prefetch hides, when the step computes for as
// long as it would wait.
#include <algorithm>
#include <numeric>

#include <absl/strings/str_cat.h>
#include <xxhash.h>

#include "common/huge_pages.h"
#include "common/stopwatch.h"
#include "disk/process.h"
#include "disk/store.h"
#include "workloads.h"

namespace bench {
namespace {

constexpr const char *steps_title = "Prefetch: ms a step";
constexpr const char *ratios_title = "Prefetch: ratios";

struct Shape {
    const char *name;
    size_t tables;
    size_t batch_size; // For each table.
};

constexpr Shape shapes[] = {{"1 table", 1, 8192}, {"26 tables", 26, 512}};

// The keys of all tables, one batch after another.
using Step = std::vector<int64_t>;

// Aligned alike in every trainer, so that computing takes each the same time.
using Rows = std::vector<float, HugeAllocator<float>>;

// Puts `count` rows through a dense layer, going round them as often as that takes.
float compute(const Rows &rows, size_t count) {
    const float *weights = rows.data();
    float total[disk_dim] = {};
    for (size_t done = 0; done < count; done++) {
        const float *row = &rows[done * disk_dim % rows.size()];
        float sums[disk_dim] = {};
        for (size_t i = 0; i < disk_dim; i++) {
            for (size_t j = 0; j < disk_dim; j++) {
                sums[j] += row[i] * weights[i * disk_dim + j];
            }
        }
        for (size_t j = 0; j < disk_dim; j++) {
            total[j] += std::max(sums[j], 0.0F);
        }
    }
    return std::accumulate(total, total + disk_dim, 0.0F);
}

struct Trained {
    double step_seconds = 0;
    double compute_seconds = 0;
    std::vector<uint64_t> hashes; // Of each step's rows.

    [[nodiscard]] double call_seconds() const {
        return step_seconds - compute_seconds;
    }
};

class Trainer {
  public:
    Trainer(const Settings &settings, const Shape &shape, size_t table_rows)
        : batch_size_(shape.batch_size), context_(create_context(settings)),
          rows_(shape.tables * batch_size_ * disk_dim), gradients_(rows_.size(), row_quantum) {
        sw_optimizer optimizer;
        check(sw_optimizer_init(&optimizer, sizeof optimizer, SW_OPTIMIZER_SGD));
        optimizer.lr = 1;
        sw_table_options options = table_options(disk_dim);
        options.optimizer = &optimizer;
        while (tables_.size() < shape.tables) {
            sw_table *table = nullptr;
            check(sw_table_create(context_.get(), &options, &table));
            tables_.emplace_back(table, sw_table_close);
        }
        fill(table_rows);
    }

    // The first and the last step fill and drain the pipeline, and are not timed.
    Trained train(const std::vector<Step> &steps, bool prefetches, size_t computed_rows) {
        Trained trained;
        for (size_t number = 0; number < steps.size(); number++) {
            const Stopwatch step;
            const bool timed = number > 0 && number + 1 < steps.size();
            for (size_t ahead = number == 0 ? 0 : 1; prefetches && ahead < 2; ahead++) {
                if (number + ahead < steps.size()) {
                    announce(steps[number + ahead]);
                }
            }
            look_up(steps[number]);
            trained.hashes.push_back(XXH3_64bits(rows_.data(), rows_.size() * sizeof(float)));
            const Stopwatch computing;
            loss_ = compute(rows_, timed || (prefetches && number == 0) ? computed_rows : 0);
            trained.compute_seconds += timed ? computing.seconds() : 0;
            update(steps[number]);
            trained.step_seconds += timed ? step.seconds() : 0;
        }
        trained.step_seconds /= static_cast<double>(steps.size() - 2);
        trained.compute_seconds /= static_cast<double>(steps.size() - 2);
        return trained;
    }

  private:
    // If rows leave memory, as many again are put at random, so that the cleaner runs.
    void fill(size_t table_rows) {
        std::vector<uint32_t> ids;
        for (size_t first = 0; first < table_rows; first += batch_size_) {
            ids.resize(std::min(batch_size_, table_rows - first));
            std::iota(ids.begin(), ids.end(), static_cast<uint32_t>(first));
            put_first_rows(ids);
        }
        const bool spills = stats_of(context_.get()).bytes_written > 0;
        ids.resize(batch_size_);
        for (size_t done = 0; spills && done < table_rows; done += batch_size_) {
            draw_ids(Distribution::uniform, table_rows, ~done, absl::MakeSpan(ids));
            put_first_rows(ids);
        }
    }

    void put_first_rows(const std::vector<uint32_t> &ids) {
        std::vector<int64_t> keys;
        for (const uint32_t id : ids) {
            write_first_row(id, disk_dim, &rows_[keys.size() * disk_dim]);
            keys.push_back(key_of(id));
        }
        for (const Handle<sw_table> &table : tables_) {
            check(sw_table_put(table.get(), keys.data(), keys.size(), rows_.data(), nullptr));
        }
    }

    void announce(const Step &step) {
        for (size_t i = 0; i < tables_.size(); i++) {
            check(sw_table_prefetch(tables_[i].get(), &step[i * batch_size_], batch_size_));
        }
    }

    void look_up(const Step &step) {
        for (size_t i = 0; i < tables_.size(); i++) {
            check(sw_table_get(tables_[i].get(), &step[i * batch_size_], batch_size_, true,
                               &rows_[i * batch_size_ * disk_dim]));
        }
    }

    void update(const Step &step) {
        for (size_t i = 0; i < tables_.size(); i++) {
            check(sw_table_apply_gradients(tables_[i].get(), &step[i * batch_size_], batch_size_,
                                           &gradients_[i * batch_size_ * disk_dim], nullptr));
        }
    }

    size_t batch_size_;
    Handle<sw_context> context_;
    std::vector<Handle<sw_table>> tables_;
    Rows rows_;
    std::vector<float> gradients_;
    volatile float loss_ = 0;
};

// A trainer with a tenth of its rows in memory, and a twin with all. Both take every step.
class Pair {
  public:
    Pair(const StoreSetup &setup, const Shape &shape)
        : shape_(shape), table_rows_(setup.rows / shape.tables),
          tenth_(setup.stepwell_settings(), shape, table_rows_),
          whole_({{"offload_cpu_size", std::to_string(2 * setup.rows * disk_row_bytes)}}, shape,
                 table_rows_) {
    }

    void run(const Options &options, Distribution distribution, Report &report) {
        const std::string column = absl::StrCat(shape_.name, ", ", name_of(distribution));
        progress("Prefetch: " + column);
        // Skewed keys need fewer reads a step, and give the cache something to learn.
        const size_t steps = distribution == Distribution::uniform ? 6 : 18;
        const size_t warming_keys = distribution == Distribution::uniform ? 0 : table_rows_ / 3;
        take_steps(distribution, steps + warming_keys / shape_.batch_size, false, 0, 0);
        Samples calibrations{
            calibrate(take_steps(distribution, steps, false, 20000, 20000), 20000)};

        Samples memory;
        Samples waiting;
        Samples prefetching;
        Samples computing;
        Samples hidden;
        Samples hidden_in_calls;
        Samples balance;
        for (size_t repeat = 0; repeat < options.repeats; repeat++) {
            const auto computed = static_cast<size_t>(median(calibrations));
            const auto both = take_steps(distribution, steps, false, computed, computed);
            const Trained ahead = take_steps(distribution, steps, true, computed, 0).first;
            const double wait = both.first.step_seconds - both.second.step_seconds;
            memory.push_back(both.second.step_seconds * 1e3);
            waiting.push_back(both.first.step_seconds * 1e3);
            prefetching.push_back(ahead.step_seconds * 1e3);
            computing.push_back(ahead.compute_seconds * 1e3);
            hidden.push_back(100 * (both.first.step_seconds - ahead.step_seconds) / wait);
            hidden_in_calls.push_back(100 * (both.first.call_seconds() - ahead.call_seconds()) /
                                      (both.first.call_seconds() - both.second.call_seconds()));
            balance.push_back(both.second.compute_seconds / wait);
            calibrations.push_back(calibrate(both, computed));
        }
        report.add({steps_title, "All in memory", column}, memory);
        report.add({steps_title, "A tenth in memory", column}, waiting);
        report.add({steps_title, "A tenth, with prefetch", column}, prefetching);
        report.add({steps_title, "Of that, computing", column}, computing);
        report.add({ratios_title, "Compute over the wait", column}, balance);
        report.add({ratios_title, "% of the wait hidden", column}, hidden,
                   has_targets(distribution) ? std::optional(Target{Target::at_least, 85})
                                             : std::nullopt);
        // Reading takes processor time too, which can slow the computing beside it.
        report.add({ratios_title, "The same, in the tables' calls alone", column}, hidden_in_calls);
    }

  private:
    // How many rows take as long to compute as those steps waited.
    static double calibrate(const std::pair<Trained, Trained> &both, size_t computed) {
        const auto &[tenth, whole] = both;
        const double wait = tenth.call_seconds() - whole.call_seconds();
        return std::max(1.0, static_cast<double>(computed) * wait / whole.compute_seconds);
    }

    std::pair<Trained, Trained> take_steps(Distribution distribution, size_t count, bool prefetches,
                                           size_t computed, size_t computed_by_twin) {
        std::vector<Step> steps(count);
        std::vector<uint32_t> ids(shape_.tables * shape_.batch_size);
        for (Step &step : steps) {
            draw_ids(distribution, table_rows_, steps_drawn_++, absl::MakeSpan(ids));
            std::transform(ids.begin(), ids.end(), std::back_inserter(step), key_of);
        }
        const Trained tenth = tenth_.train(steps, prefetches, computed);
        const Trained whole = whole_.train(steps, false, computed_by_twin);
        if (tenth.hashes != whole.hashes) {
            throw std::runtime_error("Prefetch: the rows differ between the budgets");
        }
        return {tenth, whole};
    }

    Shape shape_;
    size_t table_rows_;
    Trainer tenth_;
    Trainer whole_;
    uint64_t steps_drawn_ = 0;
};

void run_prefetch(const Options &options, Report &report) {
    if (!options.includes("stepwell")) {
        return;
    }
    const ScratchFolder folder(options.folder);
    const StoreSetup setup{options.shortened(2'000'000, 400'000), folder.path()};
    report.add_fact("Prefetch", setup.description());
    for (const Shape &shape :
         absl::MakeSpan(shapes).first(options.headline ? 1 : std::size(shapes))) {
        Pair pair(setup, shape);
        for (const Distribution distribution : options.distributions) {
            pair.run(options, distribution, report);
        }
    }
}

const Registration registration("prefetch", run_prefetch);

} // namespace
} // namespace bench
