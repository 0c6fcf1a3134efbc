/* The kernels that take each row by itself. */
#ifndef SW_DEVICE_CUDA_KERNELS_COPY_H
#define SW_DEVICE_CUDA_KERNELS_COPY_H

#include "device/cuda/kernels/quad.h"
#include "kernels/math/random.h"

KERNEL void sw_cuda_gather(sw_cuda_gather_arguments call) {
    const sw_cuda_terms *terms = &call.terms;
    uint64_t first = (uint64_t)block_index() * team_count() * SW_CUDA_DEPTH + team_index();
    uint64_t rows[SW_CUDA_DEPTH];
    uint32_t slots[SW_CUDA_DEPTH];
    FOR_EACH_IN_FLIGHT(i) {
        rows[i] = first + (uint64_t)i * team_count();
        slots[i] = rows[i] < call.count ? terms->indexes[rows[i]] : SW_DEVICE_NO_SLOT;
    }
    FOR_EACH_QUAD(at, terms->dim) {
        quad stored[SW_CUDA_DEPTH];
        FOR_EACH_IN_FLIGHT(i) {
            stored[i] = load_term(terms, slots[i], span_of(terms->dtype, at, terms->dim));
        }
        FOR_EACH_IN_FLIGHT(i) {
            if (rows[i] < call.count)
                store_quad(call.out + rows[i] * terms->dim, span_of(SW_FLOAT32, at, terms->dim),
                           (quad)widen(terms->dtype, stored[i]));
        }
    }
}

KERNEL void sw_cuda_divide(sw_cuda_divide_arguments call) {
    if (team_row() >= call.count)
        return;
    float *row = call.values + team_row() * call.dim;
    float divisor = call.divisors[team_row()];
    FOR_EACH_QUAD(at, call.dim) {
        quad_span span = span_of(SW_FLOAT32, at, call.dim);
        store_quad(row, span, canonical((floats)load_quad(row, span) / divisor));
    }
}

KERNEL void sw_cuda_scatter(sw_cuda_scatter_arguments call) {
    char *row = selected_row(&call.rows, team_row());
    if (!row)
        return;
    uint32_t source = call.values.indexes[team_row()];
    FOR_EACH_QUAD(at, call.values.dim) {
        quad values = load_term(&call.values, source, span_of(SW_FLOAT32, at, call.values.dim));
        store_nearest(&call.rows.pool.format, row, at, (floats)values);
    }
}

KERNEL void sw_cuda_initialize(sw_cuda_initialize_arguments call) {
    char *row = selected_row(&call.rows, team_row());
    if (!row)
        return;
    uint64_t stream =
        sw_random_stream(sw_initializer_salt(call.initializer.seed), call.keys[team_row()]);
    FOR_EACH_QUAD(at, call.rows.pool.format.dim) {
        floats values = splat(0);
        FOR_EACH_ELEMENT(i) {
            values[i] = sw_first_values(&call.initializer, stream, at + i);
        }
        store_nearest(&call.rows.pool.format, row, at, values);
    }
}

KERNEL void sw_cuda_pack(sw_cuda_pack_arguments call) {
    if (team_row() >= call.rows.count)
        return;
    const char *row = selected_row(&call.rows, team_row());
    uint32_t words = call.rows.pool.format.row_bytes / sizeof(uint32_t);
    uint32_t *packed = (uint32_t *)call.packed + team_row() * words;
    FOR_EACH_QUAD(at, words) {
        quad_span span = span_of(SW_FLOAT32, at, words);
        store_quad(packed, span, row ? load_quad(row, span) : (quad)splat(0));
    }
}

KERNEL void sw_cuda_unpack(sw_cuda_unpack_arguments call) {
    char *row = selected_row(&call.rows, team_row());
    if (!row)
        return;
    uint32_t words = call.rows.pool.format.row_bytes / sizeof(uint32_t);
    const char *packed = (const char *)call.packed + team_row() * call.packed_pitch;
    FOR_EACH_QUAD(at, words) {
        quad_span span = span_of(SW_FLOAT32, at, words);
        store_quad(row, span, load_quad(packed, span));
    }
}

#endif
