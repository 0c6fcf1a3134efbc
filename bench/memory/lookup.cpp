// Inserting lookups of keys that are all present, with the rows copied out.
#include <future>
#include <stdexcept>

#include <absl/strings/str_format.h>
#include <xxhash.h>

#include "memory/race.h"
#include "workloads.h"

namespace bench {
namespace {

using Lookup = std::function<void(const Batch &, float *rows)>;

// The output of a turn, kept as one hash for each batch.
class Output {
  public:
    explicit Output(size_t dim)
        : dim_(dim), buffers_{make_huge_array<float>(memory_batch_size * dim),
                              make_huge_array<float>(memory_batch_size * dim)} {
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

std::vector<Contender> contenders(Tables &tables, Output &output) {
    const auto from = [&output](size_t callers, const Lookup &lookup) {
        return [&output, callers, lookup](const Round &round) {
            output.produce(round, callers, lookup);
        };
    };
    const auto get = [](std::optional<StepwellTable> &table) {
        return [&table](const Batch &batch, float *rows) { table->get(batch.keys, true, rows); };
    };
    const auto plain = [&tables](const Batch &batch, float *rows) {
        tables.absl->lookup_plain(batch.keys, rows);
    };
    const auto prefetched = [&tables](const Batch &batch, float *rows) {
        tables.absl->lookup_prefetched(batch.keys, rows);
    };
    const auto gather = [&tables](const Batch &batch, float *rows) {
        tables.absl->gather(batch.ids, rows);
    };
    return {
        {"stepwell", "Stepwell, threads=1", from(1, get(tables.one_thread))},
        {"stepwell-threads", "Stepwell, threads=2", from(1, get(tables.two_threads))},
        {"stepwell-callers", "Stepwell, threads=1, two callers", from(2, get(tables.one_thread))},
        {"absl-plain", "absl, plain loop", from(1, plain)},
        {"absl-prefetch", "absl, two prefetched passes", from(1, prefetched)},
        {"gather", "Gather by known row number", from(1, gather)},
        {"gather-callers", "Gather by known row number, two callers", from(2, gather)},
    };
}

void run_lookup(const Options &options, Report &report) {
    for (const size_t dim : options.dims) {
        progress(absl::StrFormat("Lookup: filling tables of dim %d", dim));
        Tables tables(options, table_options(dim));
        Output output(dim);
        const Race race{"Lookup", dim, contenders(tables, output),
                        [&output](const Contender &contender, const Round &round) {
                            output.verify(contender.name, round);
                        }};
        for (const Distribution distribution : options.distributions) {
            Rates rates = race.run(options, distribution, report);
            const Samples &stepwell = rates["stepwell"];
            race.compare(distribution, "Stepwell over the plain absl loop", stepwell,
                         rates["absl-plain"], 4, report);
            race.compare(distribution, "Stepwell over absl in two passes", stepwell,
                         rates["absl-prefetch"], 1.5, report);
            race.compare(distribution, "Two threads over one", rates["stepwell-threads"], stepwell,
                         1.6, report);
            race.compare(distribution, "Two callers over one", rates["stepwell-callers"], stepwell,
                         {}, report);
            // What a second CPU is worth on this machine when nothing is shared but the memory.
            race.compare(distribution, "Gather: two callers over one", rates["gather-callers"],
                         rates["gather"], {}, report);
        }
    }
}

const Registration registration("lookup", run_lookup);

} // namespace
} // namespace bench
