/* Loads and stores of part of a 16-byte register, for the sets that have no fast masked access.
 * `bytes` is even and at most 16. It is the same for every row, so the branches predict. */
#ifndef SW_KERNELS_ISA_SHORT_RUNS_H
#define SW_KERNELS_ISA_SHORT_RUNS_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "kernels/math/lanes.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the first byte must be the lowest");

typedef uint64_t short_run __attribute__((vector_size(16)));

/* These two move `bytes % 8` bytes. */
SW_INLINE uint64_t load_remainder(const char *from, size_t bytes) {
    uint32_t four = 0;
    uint16_t two = 0;
    if (bytes & 2)
        memcpy(&two, from + (bytes & 4), sizeof two);
    if (!(bytes & 4))
        return two;
    memcpy(&four, from, sizeof four);
    return four | (uint64_t)two << 32;
}

SW_INLINE void store_remainder(char *to, uint64_t bits, size_t bytes) {
    if (bytes & 4) {
        memcpy(to, &bits, 4);
        bits >>= 32;
    }
    if (bytes & 2)
        memcpy(to + (bytes & 4), &bits, 2);
}

SW_INLINE short_run load_short_run(const char *from, size_t bytes) {
    if (bytes == 16) {
        short_run whole;
        memcpy(&whole, from, sizeof whole);
        return whole;
    }
    if (bytes < 8)
        return (short_run){load_remainder(from, bytes), 0};
    uint64_t low;
    memcpy(&low, from, sizeof low);
    return (short_run){low, load_remainder(from + 8, bytes)};
}

SW_INLINE void store_short_run(char *to, short_run run, size_t bytes) {
    if (bytes == 16) {
        memcpy(to, &run, sizeof run);
    } else if (bytes < 8) {
        store_remainder(to, run[0], bytes);
    } else {
        uint64_t low = run[0];
        memcpy(to, &low, sizeof low);
        store_remainder(to + 8, run[1], bytes);
    }
}

#endif
