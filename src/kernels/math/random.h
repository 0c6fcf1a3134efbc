/* Random numbers as pure functions of a salt, a key and an element's index.
 *
 * The first values of rows are a frozen format: every constant and the order of every operation
 * here is part of it. docs/numerics.md spells it out. */
#ifndef SW_KERNELS_MATH_RANDOM_H
#define SW_KERNELS_MATH_RANDOM_H

#include "kernels/math/lanes.h"
#include "kernels/row_format.h"

#define SW_GOLDEN_RATIO_64 0x9E3779B97F4A7C15ULL
#define SW_TWO_TO_MINUS_23 (1.0F / 8388608)
#define SW_TWO_TO_MINUS_24 (1.0F / 16777216)

/* SplitMix64's output function, a bijection. */
SW_INLINE uint64_t sw_mix64(uint64_t x) {
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9ULL;
    x = (x ^ x >> 27) * 0x94D049BB133111EBULL;
    return x ^ x >> 31;
}

SW_INLINE uint64_t sw_initializer_salt(uint64_t seed) {
    return sw_mix64(seed + SW_GOLDEN_RATIO_64);
}

SW_INLINE uint64_t sw_rounding_salt(uint64_t seed, uint64_t clock) {
    return sw_mix64(sw_mix64(sw_initializer_salt(seed)) + clock * SW_GOLDEN_RATIO_64);
}

/* Under one salt, no two keys have the same stream. */
SW_INLINE uint64_t sw_random_stream(uint64_t salt, int64_t key) {
    return sw_mix64(salt + (uint64_t)key * SW_GOLDEN_RATIO_64);
}

/* The words of a stream, whose top 24 bits are the ones to use. The low half of the stream enters
 * twice: as a mere offset, it would make some streams shifted copies of others. */
SW_INLINE sw_words sw_random_words(uint64_t stream, sw_words elements) {
    uint32_t low = (uint32_t)stream;
    uint32_t high = (uint32_t)(stream >> 32);
    sw_words x = elements * 0x9E3779B9U + low;
    x = (x ^ x >> 16) * 0x7FEB352DU + high;
    x = (x ^ x >> 15) * 0x846CA68BU + low;
    return (x ^ x >> 16) * 0x9E3779B9U;
}

/* A multiple of 2^-24 in [0, 1). */
SW_INLINE sw_floats sw_uniform(sw_words random) {
    return sw_from_integers(random >> 8) * SW_TWO_TO_MINUS_24;
}

/* An odd multiple of 2^-24 in (-1, 1). */
SW_INLINE sw_floats sw_signed_uniform(sw_words random) {
    return sw_from_integers((random >> 7 | 1U) - (1U << 24)) * SW_TWO_TO_MINUS_24;
}

/* sqrt(1 - log2(1 - u^2)). A float's bits are its logarithm but for a bulge in each binade. */
SW_INLINE sw_floats sw_normal_radius(sw_floats u) {
    sw_words bits = sw_bits((1.0F - u) * (1.0F + u));
    sw_floats f = sw_from_integers(bits & 0x7FFFFFU) * SW_TWO_TO_MINUS_23;
    sw_floats bulge = (f * (1.0F - f)) * ((0.08213066F * f - 0.2390582F) * f + 0.43872574F);
    return sw_sqrt(sw_from_integers(0x40000000U - bits) * SW_TWO_TO_MINUS_23 - bulge);
}

/* The normal quantile sqrt(2) erfinv(u). Over u, it is so smooth a function of the radius that one
 * minimax polynomial serves the centre and the tails. */
SW_INLINE sw_floats sw_normal_quantile(sw_floats u, sw_floats radius) {
    sw_floats square = radius * radius;
    sw_floats high = -0.0014242642F * square + (0.026819525F * radius - 0.1941395F);
    sw_floats low =
        (0.6450643F * radius - 0.799939F) * square + (0.77767533F * radius + 0.7990674F);
    return u * (high * (square * square) + low);
}

SW_INLINE sw_floats sw_normal(sw_words random) {
    sw_floats u = sw_signed_uniform(random);
    return sw_normal_quantile(u, sw_normal_radius(u));
}

SW_INLINE sw_floats sw_scale_draws(const sw_initializer *initializer, sw_floats x) {
    return initializer->offset + initializer->scale * x;
}

/* The first values of some elements, before rounding. The stream is the key's under
 * sw_initializer_salt. */
SW_INLINE sw_floats sw_first_values(const sw_initializer *initializer, uint64_t stream,
                                    sw_words elements) {
    sw_words random = sw_random_words(stream, elements);
    return sw_scale_draws(initializer, initializer->kind == SW_DEFAULT_NORMAL ? sw_normal(random)
                                                                              : sw_uniform(random));
}

#endif
