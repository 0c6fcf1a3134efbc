/* The kernel that draws the first values of rows.
 *
 * sw_first_values is one long chain of dependent operations, longer than a processor looks ahead.
 * So its stages run one after another over a block of vectors, whose chains then overlap. */
#ifndef SW_KERNELS_LOOPS_INITIALIZE_H
#define SW_KERNELS_LOOPS_INITIALIZE_H

#include "kernels/loops/access.h"
#include "kernels/loops/prefetch.h"
#include "kernels/math/random.h"

enum {
    BLOCK_VECTORS = 32,
    BLOCK_ELEMENTS = BLOCK_VECTORS * SW_LANES,
};

/* Turns the bits of random words into standard normal or uniform numbers, in place. */
static void shape_draws(sw_default_value kind, sw_floats *draws, size_t count) {
    if (kind != SW_DEFAULT_NORMAL) {
        for (size_t v = 0; v < count; v++)
            draws[v] = sw_uniform(sw_bits(draws[v]));
        return;
    }
    sw_floats radii[BLOCK_VECTORS];
#pragma GCC unroll 2
    for (size_t v = 0; v < count; v++)
        draws[v] = sw_signed_uniform(sw_bits(draws[v]));
#pragma GCC unroll 2
    for (size_t v = 0; v < count; v++)
        radii[v] = sw_normal_radius(draws[v]);
#pragma GCC unroll 2
    for (size_t v = 0; v < count; v++)
        draws[v] = sw_normal_quantile(draws[v], radii[v]);
}

/* The elements `begin` up to `end` of some rows, which together fit in a block. */
SW_INLINE void initialize_block(sw_dtype dtype, const sw_initializer *initializer,
                                const int64_t *keys, void *const *rows, size_t row_count,
                                size_t begin, size_t end) {
    sw_floats draws[BLOCK_VECTORS];
    size_t vectors = 0;
    uint64_t salt = sw_initializer_salt(initializer->seed);
    for (size_t i = 0; i < row_count; i++) {
        prefetch_bytes((char *)rows[i] + begin * value_size(dtype),
                       (end - begin) * value_size(dtype));
        uint64_t stream = sw_random_stream(salt, keys[i]);
        for (size_t at = begin; at < end; at += SW_LANES)
            draws[vectors++] = sw_from_bits(sw_random_words(stream, element_indexes(at)));
    }
    shape_draws(initializer->kind, draws, vectors);
    const sw_floats *draw = draws;
    for (size_t i = 0; i < row_count; i++) {
        void *row = rows[i];
        FOR_EACH_VECTOR(begin, end,
                        store_values(dtype, row, at, sw_scale_draws(initializer, *draw++), count));
    }
}

SW_INLINE void initialize_rows(sw_dtype dtype, size_t dim, sw_initializer initializer,
                               const int64_t *keys, void *const *rows, size_t count) {
    size_t block_rows = sw_max(1, BLOCK_VECTORS / sw_divide_up(dim, SW_LANES));
    for (size_t i = 0; i < count; i += block_rows)
        for (size_t begin = 0; begin < dim; begin += BLOCK_ELEMENTS)
            initialize_block(dtype, &initializer, keys + i, rows + i, sw_min(block_rows, count - i),
                             begin, sw_min(begin + BLOCK_ELEMENTS, dim));
}

static void initialize(const sw_row_format *format, const sw_initializer *initializer,
                       const int64_t *keys, void *const *rows, size_t count) {
    WITH_SHAPE(format, initialize_rows, *initializer, keys, rows, count);
}

#endif
