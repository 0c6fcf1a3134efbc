#include "common/data.h"

#include <cmath>
#include <random>

#include <absl/numeric/bits.h>
#include <absl/random/zipf_distribution.h>

namespace bench {
namespace {

constexpr double zipf_exponent = 1.05;

// Adding, multiplying by an odd number and folding the high bits down are each one-to-one.
uint64_t shuffle_bits(uint64_t value, unsigned bits) {
    const uint64_t mask = bits < 64 ? (uint64_t{1} << bits) - 1 : ~uint64_t{0};
    for (int round = 0; round < 3; round++) {
        value = (value + 0x632be59bd9b4e019) * 0xd1342543de82ef95 & mask;
        value ^= value >> (bits + 1) / 2;
    }
    return value;
}

double weight_of_rank(Distribution distribution, size_t rank) {
    return distribution == Distribution::zipf
               ? std::pow(static_cast<double>(rank + 1), -zipf_exponent)
               : 1;
}

} // namespace

const char *name_of(Distribution distribution) {
    return distribution == Distribution::zipf ? "Zipf 1.05" : "uniform";
}

int64_t key_of(uint32_t id) {
    return static_cast<int64_t>(shuffle_bits(id, 64));
}

uint32_t id_of_rank(size_t rank, size_t count) {
    // Following a permutation until it returns to a subset gives a permutation of that subset.
    const auto bits = static_cast<unsigned>(absl::bit_width(count));
    uint64_t id = rank;
    do {
        id = shuffle_bits(id, bits);
    } while (id >= count);
    return static_cast<uint32_t>(id);
}

void write_first_row(uint32_t id, size_t dim, float *row) {
    const auto bits = static_cast<uint32_t>(shuffle_bits(id, 32));
    for (uint32_t element = 0; element < dim; element++) {
        const uint32_t quanta = bits * (element * 0x3c6ef372 + 1) >> 20;
        row[element] = static_cast<float>(static_cast<int32_t>(quanta)) * row_quantum;
    }
}

void draw_ids(Distribution distribution, size_t count, uint64_t batch, absl::Span<uint32_t> ids) {
    std::mt19937_64 random(batch);
    std::uniform_int_distribution<size_t> uniform(0, count - 1);
    absl::zipf_distribution<size_t> zipf(count - 1, zipf_exponent);
    for (uint32_t &id : ids) {
        id = id_of_rank(distribution == Distribution::zipf ? zipf(random) : uniform(random), count);
    }
}

double ideal_miss_rate(Distribution distribution, size_t count, size_t cached, size_t batch_size) {
    double total = 0;
    for (size_t rank = 0; rank < count; rank++) {
        total += weight_of_rank(distribution, rank);
    }
    const auto draws = static_cast<double>(batch_size);
    double reads = 0;
    for (size_t rank = cached; rank < count; rank++) {
        reads += 1 - std::pow(1 - weight_of_rank(distribution, rank) / total, draws);
    }
    return reads / draws;
}

} // namespace bench
