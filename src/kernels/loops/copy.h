/* The kernels that move values in and out of rows. */
#ifndef SW_KERNELS_LOOPS_COPY_H
#define SW_KERNELS_LOOPS_COPY_H

#include <stdbool.h>

#include "kernels/loops/access.h"
#include "kernels/loops/prefetch.h"

SW_INLINE void gather_rows(sw_dtype dtype, size_t dim, bool stream, const void *const *rows,
                           size_t row_count, float *out) {
    size_t bytes = dim * value_size(dtype);
    size_t ahead = prefetch_first_rows(rows, row_count, bytes);
    for (size_t i = 0; i < row_count; i++, out += dim) {
        prefetch_row(rows, i + ahead, row_count, bytes);
        const void *row = rows[i];
        if (stream)
            FOR_EACH_VECTOR(0, dim,
                            stream_floats(out + at, load_values(dtype, row, at, count), count));
        else
            FOR_EACH_VECTOR(0, dim,
                            store_floats(out + at, load_values(dtype, row, at, count), count));
    }
    if (stream)
        stream_fence();
}

static void gather(const sw_row_format *format, const void *const *rows, size_t count, bool stream,
                   float *out) {
    if (stream && format->dim % 4 == 0 && (uintptr_t)out % 16 == 0)
        WITH_DTYPE(format->dtype, gather_rows, format->dim, true, rows, count, out);
    else
        WITH_DTYPE(format->dtype, gather_rows, format->dim, false, rows, count, out);
}

SW_INLINE void scatter_rows(sw_dtype dtype, size_t dim, const float *values,
                            const uint32_t *sources, void *const *rows, size_t row_count) {
    const void *const *targets = (const void *const *)rows;
    size_t bytes = dim * value_size(dtype);
    size_t ahead = prefetch_first_rows(targets, row_count, bytes);
    for (size_t i = 0; i < row_count; i++) {
        prefetch_row(targets, i + ahead, row_count, bytes);
        if (i + ahead < row_count && rows[i + ahead])
            prefetch_bytes(values + sources[i + ahead] * dim, dim * sizeof(float));
        void *row = rows[i];
        if (!row)
            continue;
        const float *source = values + sources[i] * dim;
        FOR_EACH_VECTOR(0, dim,
                        store_values(dtype, row, at, load_floats(source + at, count), count));
    }
}

static void scatter(const sw_row_format *format, const float *values, const uint32_t *sources,
                    void *const *rows, size_t count) {
    WITH_DTYPE(format->dtype, scatter_rows, format->dim, values, sources, rows, count);
}

#endif
