// Inserting lookups of keys that are all present, with the rows copied out.
#include <algorithm>
#include <future>
#include <stdexcept>

#include <absl/strings/str_format.h>
#include <xxhash.h>

#include "common/stopwatch.h"
#include "memory/gather.h"
#include "memory/race.h"
#include "workloads.h"

namespace bench {
namespace {

constexpr size_t small_batch_size = 256;
constexpr const char *two_passes_label = "absl, two prefetched passes";

using Lookup = std::function<void(const Batch &, float *rows)>;

// The output of a turn, kept as one hash for each batch.
class Output {
  public:
    explicit Output(size_t dim)
        : dim_(dim), buffers_{make_huge_array<float>(memory_batch_size * dim),
                              make_huge_array<float>(memory_batch_size * dim)} {
    }

    [[nodiscard]] float *buffer() const {
        return buffers_[0].get();
    }

    // Runs the round's batches from one or two threads, which take alternate batches.
    void produce(const Round &round, size_t callers, const Lookup &lookup) {
        hashes_.assign(round.batches.size(), 0);
        const auto call = [&](size_t caller) {
            float *rows = buffers_[caller].get();
            for (size_t batch = caller; batch < round.batches.size(); batch += callers) {
                lookup(round.batches[batch], rows);
                hashes_[batch] = hash(round, [&](size_t i) { return rows + i * dim_; });
            }
        };
        std::future<void> second;
        if (callers == 2) {
            second = std::async(std::launch::async, call, 1);
        }
        call(0);
        if (second.valid()) {
            second.get();
        }
    }

    void verify(const std::string &contender, const Round &round) const {
        std::vector<float> row(dim_);
        for (size_t batch = 0; batch < round.batches.size(); batch++) {
            const uint64_t expected = hash(round, [&](size_t i) {
                write_first_row(round.batches[batch].ids[i], dim_, row.data());
                return row.data();
            });
            if (hashes_[batch] != expected) {
                throw std::runtime_error(
                    absl::StrFormat("%s looked up a wrong row in batch %d of round %d", contender,
                                    batch, round.number));
            }
        }
    }

  private:
    // Hashing every row costs as much as a fast lookup, so timed rounds hash a sample.
    template <typename RowAt> [[nodiscard]] uint64_t hash(const Round &round, RowAt row_at) const {
        const size_t stride = round.number == 0 ? 1 : 1021;
        uint64_t chain = 0;
        for (size_t i = round.number % stride; i < memory_batch_size; i += stride) {
            chain = chain * 31 + XXH3_64bits(row_at(i), dim_ * sizeof(float));
        }
        return chain;
    }

    size_t dim_;
    HugeArray<float> buffers_[2];
    std::vector<uint64_t> hashes_;
};

using KeyLookup = std::function<void(Keys, float *rows)>;

// A batch in calls of `call_size` keys.
Lookup in_calls(size_t call_size, size_t dim, const KeyLookup &lookup) {
    return [=](const Batch &batch, float *rows) {
        for (size_t first = 0; first < batch.keys.size(); first += call_size) {
            lookup(Keys(batch.keys).subspan(first, call_size), rows + first * dim);
        }
    };
}

class Lookups {
  public:
    Lookups(const Options &options, size_t dim)
        : options_(options), dim_(dim), tables_(options, table_options(dim)), output_(dim),
          gather_(tables_.absl ? tables_.absl->row(0) : nullptr, dim) {
    }

    void race_large_batches(Distribution distribution, Report &report) {
        const Lookup gather = [this](const Batch &batch, float *rows) { gather_(batch.ids, rows); };
        const Lookup stepwell = get(tables_.one_thread, memory_batch_size);
        std::vector<Contender> field = {
            contender("stepwell", "Stepwell, threads=1", stepwell),
            contender("stepwell-threads", "Stepwell, threads=2",
                      get(tables_.two_threads, memory_batch_size)),
            contender("absl-prefetch", two_passes_label,
                      [this](const Batch &batch, float *rows) {
                          gather_(tables_.absl->find_numbers(batch.keys), rows);
                      }),
            contender("gather", "Best gather by known row number", gather),
            contender("gather-callers", "Best gather, two callers", gather, 2),
        };
        if (!options_.headline && has_targets(distribution)) {
            field.push_back(
                contender("stepwell-callers", "Stepwell, threads=1, two callers", stepwell, 2));
            field.push_back(plain_loop(memory_batch_size));
        }
        tune_gather(distribution);
        const Race race = race_of("Lookup", field);
        Rates rates = race.run(options_, distribution, report);
        const Samples &ours = rates["stepwell"];
        race.compare(distribution, "Stepwell over the best gather", ours, rates["gather"],
                     dim_ == 16 ? 0.4 : 0.7, report);
        race.compare(distribution, "Stepwell over absl in two passes", ours, rates["absl-prefetch"],
                     2, report);
        race.compare(distribution, "Two threads over one", rates["stepwell-threads"], ours, 1.8,
                     report);
        // The bounds: of any index, and of a second CPU when nothing is shared but the memory.
        race.compare(distribution, "Best gather over absl in two passes", rates["gather"],
                     rates["absl-prefetch"], {}, report);
        race.compare(distribution, "Best gather: two callers over one", rates["gather-callers"],
                     rates["gather"], {}, report);
    }

    void race_small_batches(Distribution distribution, Report &report) {
        const Lookup stepwell = get(tables_.one_thread, small_batch_size);
        const Lookup absl = in_calls(small_batch_size, dim_, [this](Keys keys, float *rows) {
            tables_.absl->lookup_prefetched(keys, rows);
        });
        race_of("Lookup in batches of 256", {contender("stepwell", "Stepwell, threads=1", stepwell),
                                             contender("absl-prefetch", two_passes_label, absl)})
            .run(options_, distribution, report);
    }

    // The same rows again and again fit the CPU's caches wherever they lie. So what scattering them
    // adds is the cost of looking up their pages, which huge pages would all but remove.
    void measure_page_walks(Report &report) {
        if (!tables_.absl) {
            return;
        }
        const std::pair<const char *, Gather::Numbers> sets[] = {
            {"Side by side", consecutive_batch(0, memory_batch_size).ids},
            {"Scattered", draw_round(options_, Distribution::uniform, 0).batches[0].ids}};
        for (auto [name, numbers] : sets) {
            std::sort(numbers.begin(), numbers.end(),
                      [](uint32_t a, uint32_t b) { return key_of(a) < key_of(b); });
            gather_.tune({numbers}, output_.buffer());
            Samples nanoseconds;
            for (size_t repeat = 0; repeat < options_.repeats; repeat++) {
                const Stopwatch stopwatch;
                gather_(numbers, output_.buffer());
                nanoseconds.push_back(stopwatch.seconds() * 1e9 / memory_batch_size);
            }
            report.add({"The same 65,536 rows of dim 16, gathered again", name, "ns a row"},
                       nanoseconds);
        }
    }

  private:
    Contender contender(const char *name, const char *label, const Lookup &lookup,
                        size_t callers = 1) {
        return {name, label, [this, callers, lookup](const Round &round) {
                    output_.produce(round, callers, lookup);
                }};
    }

    Lookup get(std::optional<StepwellTable> &table, size_t call_size) const {
        return in_calls(call_size, dim_,
                        [&table](Keys keys, float *rows) { table->get(keys, true, rows); });
    }

    Contender plain_loop(size_t call_size) {
        return contender("absl-plain", "absl, plain loop",
                         in_calls(call_size, dim_, [this](Keys keys, float *rows) {
                             tables_.absl->lookup_plain(keys, rows);
                         }));
    }

    Race race_of(const char *title, const std::vector<Contender> &field) const {
        return {title, dim_, field, [this](const Contender &contender, const Round &round) {
                    output_.verify(contender.name, round);
                }};
    }

    void tune_gather(Distribution distribution) {
        if (!tables_.absl) {
            return;
        }
        std::vector<Gather::Numbers> batches;
        for (Batch &batch : draw_round(options_, distribution, 0).batches) {
            batches.push_back(std::move(batch.ids));
        }
        gather_.tune(batches, output_.buffer());
        progress("Lookup: the best gather is " + gather_.describe());
    }

    const Options &options_;
    size_t dim_;
    Tables tables_;
    Output output_;
    Gather gather_;
};

void run_lookup(const Options &options, Report &report) {
    for (const size_t dim : options.dims) {
        progress(absl::StrFormat("Lookup: filling tables of dim %d", dim));
        Lookups lookups(options, dim);
        for (const Distribution distribution : options.all_distributions) {
            lookups.race_large_batches(distribution, report);
            if (!options.headline && has_targets(distribution)) {
                lookups.race_small_batches(distribution, report);
            }
        }
        if (!options.headline && dim == 16) {
            lookups.measure_page_walks(report);
        }
    }
}

const Registration registration("lookup", run_lookup);

} // namespace
} // namespace bench
