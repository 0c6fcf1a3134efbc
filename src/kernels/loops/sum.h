/* Weighted sums of rows, in order: the pooling kernel, and the sums of a row's gradients.
 *
 * A sum is taken one tile of its elements at a time, so that it stays in registers however many
 * terms it has. */
#ifndef SW_KERNELS_LOOPS_SUM_H
#define SW_KERNELS_LOOPS_SUM_H

#include <stdbool.h>

#include "kernels/loops/access.h"
#include "kernels/loops/prefetch.h"

enum {
    TILE_VECTORS = 8,
    TILE_ELEMENTS = TILE_VECTORS * SW_LANES,
};

/* The terms of all the sums in a call. Each use of a term prefetches the same elements of a later
 * one, whichever sum that belongs to. */
typedef struct term_list {
    bool numbered; /* Term t is row numbers[t] of `matrix`, instead of rows[t]. */
    const void *const *rows;
    const float *matrix;
    const uint32_t *numbers;
    const float *weights; /* NULL for all 1. */
    size_t dim;
    size_t end;
    size_t ahead;
} term_list;

/* The part of one sum that is to be taken. */
typedef struct sum_range {
    size_t first_term;
    size_t end_term;
    size_t first_element;
    size_t elements;
    bool resume; /* Start from what the output holds, instead of from 0. */
} sum_range;

SW_INLINE const void *term_row(const term_list *terms, size_t term) {
    return terms->numbered ? terms->matrix + terms->numbers[term] * terms->dim : terms->rows[term];
}

SW_INLINE void prefetch_term(sw_dtype dtype, const term_list *terms, size_t term, size_t at,
                             size_t elements) {
    if (term < terms->end)
        prefetch_bytes((const char *)term_row(terms, term) + at * value_size(dtype),
                       elements * value_size(dtype));
}

SW_INLINE void prefetch_first_terms(sw_dtype dtype, term_list *terms, size_t first) {
    size_t bytes = terms->dim * value_size(dtype);
    if (!terms->numbered) {
        terms->ahead = prefetch_first_rows(terms->rows + first, terms->end - first, bytes);
        return;
    }
    terms->ahead = rows_ahead(bytes);
    for (size_t term = first; term < sw_min(first + terms->ahead, terms->end); term++)
        prefetch_term(dtype, terms, term, 0, terms->dim);
}

/* A tile of a constant number of vectors, of which the last has `last_count` lanes in use. */
SW_INLINE void sum_tile(sw_dtype dtype, size_t vectors, size_t last_count, const term_list *terms,
                        const sum_range *range, size_t at, float *out) {
    /* Adding to -0 changes nothing, so a sum of gradients starts from its first term. */
    sw_floats sums[TILE_VECTORS];
#pragma GCC unroll 8
    for (size_t v = 0; v < vectors; v++) {
        size_t count = v + 1 < vectors ? SW_LANES : last_count;
        sums[v] = range->resume ? load_floats(out + v * SW_LANES, count)
                                : sw_splat(terms->numbered ? -0.0F : 0.0F);
    }
    for (size_t term = range->first_term; term < range->end_term; term++) {
        if (!terms->numbered && at == 0)
            prefetch_page(terms->rows, term + PAGES_FURTHER * terms->ahead, terms->end,
                          terms->dim * value_size(dtype));
        prefetch_term(dtype, terms, term + terms->ahead, at, (vectors - 1) * SW_LANES + last_count);
        const void *row = term_row(terms, term);
        sw_floats weight = sw_splat(terms->weights ? terms->weights[term] : 1);
#pragma GCC unroll 8
        for (size_t v = 0; v < vectors; v++) {
            size_t count = v + 1 < vectors ? SW_LANES : last_count;
            sums[v] += weight * load_values(dtype, row, at + v * SW_LANES, count);
        }
    }
#pragma GCC unroll 8
    for (size_t v = 0; v < vectors; v++) {
        size_t count = v + 1 < vectors ? SW_LANES : last_count;
        store_floats(out + v * SW_LANES, sw_canonical(sums[v]), count);
    }
}

SW_INLINE void sum_terms(sw_dtype dtype, const term_list *terms, const sum_range *range,
                         float *out) {
    size_t at = range->first_element;
    size_t left = range->elements;
    for (; left >= TILE_ELEMENTS; left -= TILE_ELEMENTS, at += TILE_ELEMENTS, out += TILE_ELEMENTS)
        sum_tile(dtype, TILE_VECTORS, SW_LANES, terms, range, at, out);
#pragma GCC unroll 3
    for (size_t vectors = TILE_VECTORS / 2; vectors > 0; vectors /= 2) {
        size_t elements = vectors * SW_LANES;
        if (left >= elements) {
            sum_tile(dtype, vectors, SW_LANES, terms, range, at, out);
            left -= elements;
            at += elements;
            out += elements;
        }
    }
    if (SW_LANES > 1 && left > 0)
        sum_tile(dtype, 1, left, terms, range, at, out);
}

SW_INLINE void pool_bags(sw_dtype dtype, size_t dim, const void *const *rows, const float *weights,
                         const uint32_t *starts, size_t bags, bool resume, float *out) {
    term_list terms = {.rows = rows, .weights = weights, .dim = dim, .end = starts[bags]};
    prefetch_first_terms(dtype, &terms, starts[0]);
    for (size_t bag = 0; bag < bags; bag++, out += dim) {
        sum_range range = {starts[bag], starts[bag + 1], 0, dim, resume && bag == 0};
        sum_terms(dtype, &terms, &range, out);
    }
}

static void pool(const sw_row_format *format, const void *const *rows, const float *weights,
                 const uint32_t *starts, size_t bags, bool resume, float *out) {
    if (bags > 0)
        WITH_SHAPE(format, pool_bags, rows, weights, starts, bags, resume, out);
}

static void divide(float *values, size_t length, float divisor) {
    FOR_EACH_VECTOR(
        0, length,
        store_floats(values + at, sw_canonical(load_floats(values + at, count) / divisor), count));
}

#endif
