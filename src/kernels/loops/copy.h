/* The kernels that move values in and out of rows. */
#ifndef SW_KERNELS_LOOPS_COPY_H
#define SW_KERNELS_LOOPS_COPY_H

#include <stdbool.h>

#include "kernels/loops/access.h"
#include "kernels/loops/prefetch.h"

enum {
    LINE_FLOATS = LINE_BYTES / sizeof(float),
    OUTPUT_AHEAD_FLOATS = 32 * LINE_FLOATS,
};

/* About as many lines as a row fills. The processor's own prefetcher stops at each page's end. */
SW_INLINE void prefetch_output(const float *out, size_t dim, size_t floats_left) {
    if (OUTPUT_AHEAD_FLOATS + dim <= floats_left)
        for (size_t at = LINE_FLOATS / 2; at <= dim; at += LINE_FLOATS)
            __builtin_prefetch(out + OUTPUT_AHEAD_FLOATS + at, 0, PREFETCH_LOCALITY);
}

SW_INLINE void gather_rows(sw_dtype dtype, size_t dim, bool stream, const void *const *rows,
                           size_t row_count, float *out) {
    size_t bytes = dim * value_size(dtype);
    size_t ahead = prefetch_first_rows(rows, row_count, bytes);
    for (size_t i = 0; i < row_count; i++, out += dim) {
        prefetch_later_rows(rows, i, row_count, bytes, ahead);
        const void *row = rows[i];
        if (stream) {
            FOR_EACH_VECTOR(0, dim,
                            stream_floats(out + at, load_values(dtype, row, at, count), count));
        } else {
            prefetch_output(out, dim, (row_count - i) * dim);
            FOR_EACH_VECTOR(0, dim,
                            store_floats(out + at, load_values(dtype, row, at, count), count));
        }
    }
    if (stream)
        stream_fence();
}

static void gather(const sw_row_format *format, const void *const *rows, size_t count, bool stream,
                   float *out) {
    if (stream && format->dim % 4 == 0 && (uintptr_t)out % 16 == 0)
        WITH_SHAPE(format, gather_rows, true, rows, count, out);
    else
        WITH_SHAPE(format, gather_rows, false, rows, count, out);
}

/* Asks for both ends of one copy, unless it is skipped or past the last. */
SW_INLINE void prefetch_copy(sw_dtype dtype, size_t dim, const float *values,
                             const uint32_t *sources, void *const *rows, size_t index,
                             size_t count) {
    if (index < count && rows[index]) {
        prefetch_bytes(rows[index], dim * value_size(dtype));
        prefetch_bytes(values + sources[index] * dim, dim * sizeof(float));
    }
}

SW_INLINE void scatter_rows(sw_dtype dtype, size_t dim, const float *values,
                            const uint32_t *sources, void *const *rows, size_t row_count) {
    size_t ahead = rows_ahead(dim * sizeof(float));
    for (size_t i = 0; i < ahead; i++)
        prefetch_copy(dtype, dim, values, sources, rows, i, row_count);
    for (size_t i = 0; i < row_count; i++) {
        prefetch_copy(dtype, dim, values, sources, rows, i + ahead, row_count);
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
    WITH_SHAPE(format, scatter_rows, values, sources, rows, count);
}

#endif
