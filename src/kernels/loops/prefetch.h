/* Rows lie scattered over far more memory than the caches hold, so speed comes from the number of
 * cache misses in flight. Each loop asks for its rows a fixed number of cache lines ahead. */
#ifndef SW_KERNELS_LOOPS_PREFETCH_H
#define SW_KERNELS_LOOPS_PREFETCH_H

#include <stddef.h>
#include <stdint.h>

#include "base/numbers.h"
#include "kernels/math/lanes.h"

enum {
    LINE_BYTES = 64,
    LINES_AHEAD = 64,
    /* Into the second-level cache, which keeps more misses in flight than the first. */
    PREFETCH_LOCALITY = 2,
    /* Further into a row, the processor's own prefetcher has seen the run and keeps up. */
    PREFETCH_BYTES = 2048,
    BURST_ROWS = 16,
};

/* How many rows of `bytes` to stay ahead by. */
SW_INLINE size_t rows_ahead(size_t bytes) {
    return LINES_AHEAD / sw_divide_up(sw_min(bytes, PREFETCH_BYTES), LINE_BYTES);
}

/* Unless the bytes are whole lines, the last may lie in one more. A needless request for it would
 * take the place of a useful one. */
SW_INLINE void prefetch_bytes(const void *start, size_t bytes) {
    const char *first = start;
    size_t last = sw_min(bytes, PREFETCH_BYTES) - 1;
    for (size_t at = 0; at < last; at += LINE_BYTES)
        __builtin_prefetch(first + at, 0, PREFETCH_LOCALITY);
    if (((uintptr_t)first | bytes) % LINE_BYTES != 0)
        __builtin_prefetch(first + last, 0, PREFETCH_LOCALITY);
}

/* Does nothing for a NULL row or one past the last. */
SW_INLINE void prefetch_row(const void *const *rows, size_t index, size_t count, size_t bytes) {
    if (index < count && rows[index])
        prefetch_bytes(rows[index], bytes);
}

/* A prefetch holds up its loop until the page has been looked up, and in a virtual machine that
 * takes longer than the line. Lookups overlap only if they are a few instructions apart, so now and
 * then this asks for the first lines of many rows. */
SW_INLINE void prefetch_pages(const void *const *rows, size_t index, size_t count) {
    if (index % BURST_ROWS == 0)
        for (size_t i = index; i < sw_min(index + BURST_ROWS, count); i++)
            __builtin_prefetch(rows[i], 0, PREFETCH_LOCALITY);
}

/* Asks for the rows that a loop is too late to prefetch, and returns how many that is. */
SW_INLINE size_t prefetch_first_rows(const void *const *rows, size_t count, size_t bytes) {
    size_t ahead = rows_ahead(bytes);
    for (size_t i = 0; i < sw_min(ahead, count); i++)
        prefetch_row(rows, i, count, bytes);
    return ahead;
}

#endif
