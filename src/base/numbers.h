/* Small arithmetic on sizes and counts. */
#ifndef SW_BASE_NUMBERS_H
#define SW_BASE_NUMBERS_H

#include <stdint.h>

#define SW_KIB UINT64_C(1024)
#define SW_MIB (1024 * SW_KIB)
#define SW_GIB (1024 * SW_MIB)

#define SW_COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

static inline uint64_t sw_min(uint64_t a, uint64_t b) {
    return a < b ? a : b;
}

static inline uint64_t sw_max(uint64_t a, uint64_t b) {
    return a > b ? a : b;
}

static inline uint64_t sw_clamp(uint64_t value, uint64_t low, uint64_t high) {
    return sw_max(low, sw_min(value, high));
}

/* a - b, or 0 if b is larger. */
static inline uint64_t sw_excess(uint64_t a, uint64_t b) {
    return a > b ? a - b : 0;
}

static inline uint64_t sw_divide_up(uint64_t value, uint64_t unit) {
    return (value + unit - 1) / unit;
}

static inline uint64_t sw_round_up(uint64_t value, uint64_t unit) {
    return sw_divide_up(value, unit) * unit;
}

static inline uint64_t sw_round_down(uint64_t value, uint64_t unit) {
    return value - value % unit;
}

/* The largest power of two that is at most `value`, or 1. */
static inline uint64_t sw_floor_power_of_two(uint64_t value) {
    return UINT64_C(1) << (63 - __builtin_clzll(value | 1));
}

/* The least n for which 2^n is at least `value`. */
static inline unsigned sw_ceil_log2(uint64_t value) {
    return value <= 1 ? 0 : 64 - (unsigned)__builtin_clzll(value - 1);
}

/* Maps a 64-bit hash onto [0, range), keeping the order of hashes. */
static inline uint64_t sw_scale_hash(uint64_t hash, uint64_t range) {
    return (uint64_t)(__extension__(unsigned __int128) hash * range >> 64);
}

#endif
