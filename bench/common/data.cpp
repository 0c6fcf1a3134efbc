#include "common/data.h"

#include <algorithm>
#include <cmath>
#include <random>

#include <absl/numeric/bits.h>
#include <absl/random/zipf_distribution.h>

#include "common/clicks.h"

namespace bench {
namespace {

constexpr double zipf_exponent = 1.05;
constexpr uint64_t draws_for_one_rank = 32;

// Adding, multiplying by an odd number and folding the high bits down are each one-to-one.
uint64_t shuffle_bits(uint64_t value, unsigned bits) {
    const uint64_t mask = bits < 64 ? (uint64_t{1} << bits) - 1 : ~uint64_t{0};
    for (int round = 0; round < 3; round++) {
        value = (value + 0x632be59bd9b4e019) * 0xd1342543de82ef95 & mask;
        value ^= value >> (bits + 1) / 2;
    }
    return value;
}

double weight_of_rank(Distribution distribution, size_t rank, size_t count) {
    if (distribution == Distribution::clicks) {
        const auto &[repeated, seen_once] = click_counts();
        return rank < repeated.size() ? repeated[rank]
                                      : seen_once / static_cast<double>(count - repeated.size());
    }
    return distribution == Distribution::uniform
               ? 1
               : std::pow(static_cast<double>(rank + 1), -zipf_exponent);
}

// The last outcome stands for all the keys that occur once.
std::discrete_distribution<size_t> click_outcomes() {
    std::vector<double> weights = click_counts().repeated;
    weights.push_back(click_counts().seen_once);
    return {weights.begin(), weights.end()};
}

size_t draw_click_rank(std::mt19937_64 &random, size_t count) {
    static thread_local std::discrete_distribution<size_t> outcomes = click_outcomes();
    const size_t repeated = std::min(outcomes.max(), count - 1);
    const size_t rank = outcomes(random);
    return rank < repeated ? rank : std::uniform_int_distribution(repeated, count - 1)(random);
}

} // namespace

const char *name_of(Distribution distribution) {
    constexpr const char *names[] = {"uniform", "Zipf 1.05", "click logs", "drifting"};
    return names[static_cast<size_t>(distribution)];
}

bool has_targets(Distribution distribution) {
    return distribution == Distribution::uniform || distribution == Distribution::zipf;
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
    const size_t drift = distribution == Distribution::drifting
                             ? batch * ids.size() / draws_for_one_rank % count
                             : 0;
    for (uint32_t &id : ids) {
        const size_t rank = distribution == Distribution::uniform  ? uniform(random)
                            : distribution == Distribution::clicks ? draw_click_rank(random, count)
                                                                   : zipf(random);
        id = id_of_rank(rank >= drift ? rank - drift : rank + count - drift, count);
    }
}

double ideal_miss_rate(Distribution distribution, size_t count, size_t cached, size_t batch_size) {
    double total = 0;
    for (size_t rank = 0; rank < count; rank++) {
        total += weight_of_rank(distribution, rank, count);
    }
    const auto draws = static_cast<double>(batch_size);
    double reads = 0;
    for (size_t rank = cached; rank < count; rank++) {
        reads += 1 - std::pow(1 - weight_of_rank(distribution, rank, count) / total, draws);
    }
    return reads / draws + (distribution == Distribution::drifting ? 1.0 / draws_for_one_rank : 0);
}

} // namespace bench
