// The keys and rows that every contender is given.
//
// A key has three names. Its id is its place in the order of insertion, its rank is its place in
// the order of popularity, and the key itself is 64 random bits. Functions map one to the next, so
// no table of them takes memory or cache from a contender.
#ifndef BENCH_COMMON_DATA_H
#define BENCH_COMMON_DATA_H

#include <cstddef>
#include <cstdint>

#include <absl/types/span.h>

namespace bench {

enum class Distribution {
    uniform,
    zipf,
    // The keys that repeat in real click logs keep their shares. The share of those that occur
    // once is spread evenly over all other rows.
    clicks,
    // Each batch is Zipf. For every 32 keys drawn, the coldest key becomes the hottest, and all
    // others move down a rank.
    drifting
};

const char *name_of(Distribution distribution);

// Targets are set for uniform and Zipf keys.
bool has_targets(Distribution distribution);

// Distinct ids give distinct keys.
int64_t key_of(uint32_t id);

// One-to-one on [0, count).
uint32_t id_of_rank(size_t rank, size_t count);

// The elements of a first row are multiples of this in [0, 1), so adding it to them is exact.
constexpr float row_quantum = 1.0F / 4096;

void write_first_row(uint32_t id, size_t dim, float *row);

// Draws batch number `batch` from `count` keys. The same arguments give the same ids.
// Drifting counts `batch` earlier batches of this size.
void draw_ids(Distribution distribution, size_t count, uint64_t batch, absl::Span<uint32_t> ids);

// The reads for each key of a batch that a cache of the `cached` most popular rows still needs,
// when it reads a repeated key once. If they drift, it also reads each row that becomes popular.
double ideal_miss_rate(Distribution distribution, size_t count, size_t cached, size_t batch_size);

} // namespace bench

#endif
