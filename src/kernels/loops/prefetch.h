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
    PAGES_FURTHER = 3,
};

/* How many rows of `bytes` to stay ahead by. */
SW_INLINE size_t rows_ahead(size_t bytes) {
    return LINES_AHEAD / sw_divide_up(sw_min(bytes, PREFETCH_BYTES), LINE_BYTES);
}

/* Unless the bytes are whole lines, the last word may lie in one more. A needless request for it
 * would take the place of a useful one. */
SW_INLINE void prefetch_bytes(const void *start, size_t bytes) {
    const char *first = start;
    size_t last = sw_round_down(sw_min(bytes, PREFETCH_BYTES) - 1, sizeof(float));
    for (size_t at = 0; at < last; at += LINE_BYTES)
        __builtin_prefetch(first + at, 0, PREFETCH_LOCALITY);
    if (((uintptr_t)first | bytes) % LINE_BYTES != 0)
        __builtin_prefetch(first + last, 0, PREFETCH_LOCALITY);
}

/* A prefetch holds up the instructions behind it until its page has been looked up, which in a
 * virtual machine takes longer than the line. So the first line of a longer row is asked for well
 * before the rest, which then find the page known. */
SW_INLINE void prefetch_page(const void *const *rows, size_t index, size_t count, size_t bytes) {
    if (bytes > LINE_BYTES && index < count)
        __builtin_prefetch(rows[index], 0, PREFETCH_LOCALITY);
}

/* Does nothing for a NULL row or one past the last. */
SW_INLINE void prefetch_row(const void *const *rows, size_t index, size_t count, size_t bytes) {
    if (index < count && rows[index])
        prefetch_bytes(rows[index], bytes);
}

/* What a loop that is at `index` asks for. */
SW_INLINE void prefetch_later_rows(const void *const *rows, size_t index, size_t count,
                                   size_t bytes, size_t ahead) {
    prefetch_page(rows, index + PAGES_FURTHER * ahead, count, bytes);
    prefetch_row(rows, index + ahead, count, bytes);
}

/* Asks for the rows that a loop is too late to prefetch, and returns how far it is to be ahead. */
SW_INLINE size_t prefetch_first_rows(const void *const *rows, size_t count, size_t bytes) {
    size_t ahead = rows_ahead(bytes);
    for (size_t i = 0; i < sw_min(PAGES_FURTHER * ahead, count); i++)
        prefetch_page(rows, i, count, bytes);
    for (size_t i = 0; i < sw_min(ahead, count); i++)
        prefetch_row(rows, i, count, bytes);
    return ahead;
}

#endif
