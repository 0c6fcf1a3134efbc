/* The kernel that draws the first values of rows. */
#ifndef SW_KERNELS_LOOPS_INITIALIZE_H
#define SW_KERNELS_LOOPS_INITIALIZE_H

#include "kernels/loops/access.h"
#include "kernels/loops/prefetch.h"
#include "kernels/math/random.h"

SW_INLINE void initialize_rows(sw_dtype dtype, size_t dim, sw_initializer initializer,
                               const int64_t *keys, void *const *rows, size_t row_count) {
    const void *const *targets = (const void *const *)rows;
    size_t bytes = dim * value_size(dtype);
    size_t ahead = prefetch_first_rows(targets, row_count, bytes);
    uint64_t salt = sw_initializer_salt(initializer.seed);
    for (size_t i = 0; i < row_count; i++) {
        prefetch_row(targets, i + ahead, row_count, bytes);
        uint64_t stream = sw_random_stream(salt, keys[i]);
        void *row = rows[i];
        FOR_EACH_VECTOR(0, dim,
                        store_values(dtype, row, at,
                                     sw_first_values(&initializer, stream, element_indexes(at)),
                                     count));
    }
}

static void initialize(const sw_row_format *format, const sw_initializer *initializer,
                       const int64_t *keys, void *const *rows, size_t count) {
    WITH_DTYPE(format->dtype, initialize_rows, format->dim, *initializer, keys, rows, count);
}

#endif
