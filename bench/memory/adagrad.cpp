// Adagrad updates of keys that are all present.
//
// A table for each contender would not fit in memory, so the absl loops share one while they are
// timed. Afterwards it starts afresh, and replays what Stepwell's tables were given.
#include <algorithm>
#include <random>
#include <stdexcept>

#include <absl/strings/str_format.h>

#include "memory/race.h"
#include "workloads.h"

namespace bench {
namespace {

using AbslLoop = void (AbslTable::*)(AdagradStep, Keys, const float *);

sw_optimizer adagrad() {
    sw_optimizer optimizer;
    check(sw_optimizer_init(&optimizer, sizeof optimizer, SW_OPTIMIZER_ADAGRAD));
    return optimizer;
}

sw_table_options shape_with(size_t dim, const sw_optimizer &optimizer) {
    sw_table_options shape = table_options(dim);
    shape.optimizer = &optimizer;
    return shape;
}

class Training {
  public:
    Training(const Options &options, size_t dim, const sw_optimizer &optimizer)
        : options_(options),
          dim_(dim), step_{static_cast<float>(optimizer.lr), static_cast<float>(optimizer.eps)},
          tables_(options, shape_with(dim, optimizer)),
          gradients_(make_huge_array<float>(memory_batch_size * dim)) {
        std::mt19937 random(static_cast<unsigned>(dim));
        std::uniform_real_distribution<float> draw(-1, 1);
        std::generate_n(gradients_.get(), memory_batch_size * dim, [&] { return draw(random); });
    }

    std::vector<Contender> contenders() {
        std::vector<Contender> field = {
            {"stepwell", "Stepwell, threads=1", turn_of(tables_.one_thread)},
            {"stepwell-threads", "Stepwell, threads=2", turn_of(tables_.two_threads)},
        };
        if (!options_.headline) {
            field.push_back({"absl-plain", "absl, plain loop, repeats not summed",
                             turn_of(&AbslTable::adagrad_plain)});
            field.push_back({"absl-prefetch", "absl, two prefetched passes, repeats not summed",
                             turn_of(&AbslTable::adagrad_prefetched)});
            field.push_back({"absl-sum", "absl, two prefetched passes, repeats summed",
                             turn_of(&AbslTable::adagrad_summed)});
        }
        return field;
    }

    // Whether there were tables of both kinds to compare. Throws if they differ.
    bool verify() {
        if (!tables_.absl || trained().empty()) {
            return false;
        }
        progress("Adagrad: comparing every row");
        replay();
        // Without repeats, one update for each occurrence is one for each key.
        const Batch distinct = most_popular_keys();
        for (const AbslLoop loop : {&AbslTable::adagrad_plain, &AbslTable::adagrad_prefetched}) {
            (*tables_.absl.*loop)(step_, distinct.keys, gradients_.get());
            for (StepwellTable *table : trained()) {
                table->apply_gradients(distinct.keys, gradients_.get());
            }
        }
        for (StepwellTable *table : trained()) {
            compare_rows(*table);
        }
        return true;
    }

  private:
    std::function<void(const Round &)> turn_of(std::optional<StepwellTable> &table) {
        return [this, &table](const Round &round) {
            for (const Batch &batch : round.batches) {
                table->apply_gradients(batch.keys, gradients_.get());
            }
        };
    }

    std::function<void(const Round &)> turn_of(AbslLoop loop) {
        return [this, loop](const Round &round) {
            for (const Batch &batch : round.batches) {
                (*tables_.absl.*loop)(step_, batch.keys, gradients_.get());
            }
        };
    }

    std::vector<StepwellTable *> trained() {
        std::vector<StepwellTable *> tables;
        if (options_.includes("stepwell")) {
            tables.push_back(&*tables_.one_thread);
        }
        if (options_.includes("stepwell-threads")) {
            tables.push_back(&*tables_.two_threads);
        }
        return tables;
    }

    void replay() {
        tables_.absl->fill();
        const auto turn = turn_of(&AbslTable::adagrad_summed);
        for (const Distribution distribution : options_.distributions) {
            for (size_t number = 0; number <= options_.repeats; number++) {
                turn(draw_round(options_, distribution, number));
            }
        }
    }

    [[nodiscard]] Batch most_popular_keys() const {
        std::vector<uint32_t> ids(memory_batch_size);
        for (size_t rank = 0; rank < ids.size(); rank++) {
            ids[rank] = id_of_rank(rank, memory_key_count(options_));
        }
        return batch_of(std::move(ids));
    }

    void compare_rows(StepwellTable &table) const {
        const size_t count = memory_key_count(options_);
        std::vector<float> got(memory_batch_size * dim_);
        std::vector<float> expected(got.size());
        for (size_t first = 0; first < count; first += memory_batch_size) {
            const Batch batch = consecutive_batch(first, count);
            table.get(batch.keys, false, got.data());
            tables_.absl->gather(batch.ids, expected.data());
            const auto [ours, theirs] = std::mismatch(got.begin(), got.end(), expected.begin());
            if (ours != got.end()) {
                throw std::runtime_error(absl::StrFormat(
                    "after Adagrad, key %d has %.9g in Stepwell and %.9g in absl",
                    batch.keys[static_cast<size_t>(ours - got.begin()) / dim_], *ours, *theirs));
            }
        }
    }

    const Options &options_;
    size_t dim_;
    AdagradStep step_;
    Tables tables_;
    HugeArray<float> gradients_;
};

void run_adagrad(const Options &options, Report &report) {
    for (const size_t dim :
         absl::MakeSpan(options.dims).first(options.headline ? 1 : options.dims.size())) {
        progress(absl::StrFormat("Adagrad: filling tables of dim %d", dim));
        Training training(options, dim, adagrad());
        const Race race{"Adagrad", dim, training.contenders(), nullptr};
        for (const Distribution distribution : options.distributions) {
            Rates rates = race.run(options, distribution, report);
            const Samples &stepwell = rates["stepwell"];
            race.compare(distribution, "Stepwell over the plain absl loop", stepwell,
                         rates["absl-plain"], {}, report);
            race.compare(distribution, "Stepwell over absl in two passes", stepwell,
                         rates["absl-prefetch"], {}, report);
            race.compare(distribution, "Two threads over one", rates["stepwell-threads"], stepwell,
                         1.8, report);
        }
        if (!training.verify()) {
            report.add_fact(absl::StrFormat("Adagrad, dim %d", dim),
                            "results not checked, which takes both Stepwell and absl");
        }
    }
}

const Registration registration("adagrad", run_adagrad);

} // namespace
} // namespace bench
