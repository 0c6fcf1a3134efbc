/* How the CPU's loops reach memory. `count` is a number of lanes, from 1 to SW_LANES: the other
 * lanes load as zero, and their memory is not touched. Addresses need no alignment. */
#ifndef SW_KERNELS_LOOPS_ACCESS_H
#define SW_KERNELS_LOOPS_ACCESS_H

#include <stddef.h>
#include <stdint.h>

#include "kernels/math/lanes.h"
#include "kernels/math/rounding.h"

/* Each instruction set's file defines these. */
SW_INLINE sw_floats load_floats(const void *from, size_t count);
SW_INLINE void store_floats(void *to, sw_floats x, size_t count);
SW_INLINE sw_halves load_halves(const void *from, size_t count);
SW_INLINE void store_halves(void *to, sw_halves halves, size_t count);
/* Stores past the cache, where the set can. `to` is a multiple of 16, and `count` of 4 unless it is
 * SW_LANES. Other threads see the values after stream_fence. */
SW_INLINE void stream_floats(float *to, sw_floats x, size_t count);
SW_INLINE void stream_fence(void);
/* Adds the upper half of the lanes to the lower half until one is left. */
SW_INLINE float fold_lanes(sw_floats x);

/* Runs `statement` on each vector of the elements `begin` up to `end`, with `at` its first element
 * and `count` its lanes in use. Whole vectors get their own copy, in which `count` is constant. */
#define FOR_EACH_VECTOR(begin, end, statement)           \
    do {                                                 \
        size_t at = (begin);                             \
        for (; at + SW_LANES <= (end); at += SW_LANES) { \
            const size_t count = SW_LANES;               \
            statement;                                   \
        }                                                \
        if (SW_LANES > 1 && at < (end)) {                \
            const size_t count = ((end)-at) % SW_LANES;  \
            statement;                                   \
        }                                                \
    } while (0)

/* Calls `function` with a format's data type, as a constant, and its dim as the first arguments. */
#define WITH_DTYPE(format, function, ...)                      \
    do {                                                       \
        if ((format)->dtype == SW_FLOAT32)                     \
            function(SW_FLOAT32, (format)->dim, __VA_ARGS__);  \
        else if ((format)->dtype == SW_FLOAT16)                \
            function(SW_FLOAT16, (format)->dim, __VA_ARGS__);  \
        else                                                   \
            function(SW_BFLOAT16, (format)->dim, __VA_ARGS__); \
    } while (0)

/* The same, but the dim is a constant too for the commonest short rows, where steering the loops
 * would cost more than the arithmetic. 9 is a factorization machine's 8 factors and bias. */
#define WITH_SHAPE(format, function, ...)                                            \
    do {                                                                             \
        switch (SW_LANES > 1 && (format)->dtype == SW_FLOAT32 ? (format)->dim : 0) { \
        case 8:                                                                      \
            function(SW_FLOAT32, 8, __VA_ARGS__);                                    \
            break;                                                                   \
        case 9:                                                                      \
            function(SW_FLOAT32, 9, __VA_ARGS__);                                    \
            break;                                                                   \
        case 16:                                                                     \
            function(SW_FLOAT32, 16, __VA_ARGS__);                                   \
            break;                                                                   \
        case 32:                                                                     \
            function(SW_FLOAT32, 32, __VA_ARGS__);                                   \
            break;                                                                   \
        case 64:                                                                     \
            function(SW_FLOAT32, 64, __VA_ARGS__);                                   \
            break;                                                                   \
        default:                                                                     \
            WITH_DTYPE(format, function, __VA_ARGS__);                               \
        }                                                                            \
    } while (0)

SW_INLINE size_t value_size(sw_dtype dtype) {
    return dtype == SW_FLOAT32 ? 4 : 2;
}

/* at, at + 1, ... */
SW_INLINE sw_words element_indexes(size_t at) {
    static const uint32_t lane_indexes[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return sw_bits(load_floats(lane_indexes, SW_LANES)) + (uint32_t)at;
}

SW_INLINE sw_floats load_values(sw_dtype dtype, const void *row, size_t at, size_t count) {
    const char *from = (const char *)row + at * value_size(dtype);
    if (dtype == SW_FLOAT32)
        return load_floats(from, count);
    return sw_widen(dtype, load_halves(from, count));
}

/* Rounds to nearest. */
SW_INLINE void store_values(sw_dtype dtype, void *row, size_t at, sw_floats x, size_t count) {
    char *to = (char *)row + at * value_size(dtype);
    if (dtype == SW_FLOAT32)
        store_floats(to, x, count);
    else
        store_halves(to, sw_round_to_nearest(dtype, x), count);
}

#endif
