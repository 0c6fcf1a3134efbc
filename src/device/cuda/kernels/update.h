/* The kernels that apply gradients, once the long runs among them have been summed. */
#ifndef SW_DEVICE_CUDA_KERNELS_UPDATE_H
#define SW_DEVICE_CUDA_KERNELS_UPDATE_H

#include "device/cuda/kernels/sum.h"
#include "kernels/math/random.h"
#include "kernels/math/steps.h"

enum {
    PARTIAL_QUADS = SW_PARTIAL_SUMS / SW_CUDA_QUAD
};

/* The row that a team updates. */
typedef struct target {
    char *values; /* NULL if there is none. */
    run terms;
    uint64_t stream; /* For stochastic rounding. */
} target;

SW_INLINE target find_target(const sw_cuda_update_arguments *call) {
    target row = {NULL, {0, 0, 0}, 0};
    if (team_row() >= call->rows.count)
        return row;
    row.terms = run_at(&call->sums.runs, (uint32_t)team_row());
    row.values = selected_row(&call->rows, team_row());
    if (call->rows.pool.format.dtype != SW_FLOAT32)
        row.stream = sw_random_stream(call->step.rounding_salt, call->keys[team_row()]);
    return row;
}

SW_INLINE floats load_gradient(const sw_cuda_update_arguments *call, const target *row,
                               uint32_t at) {
    const sw_cuda_sum_arguments *sums = &call->sums;
    floats sum =
        is_long(row->terms)
            ? (floats)load_quad(sum_of(sums, row->terms), span_of(SW_FLOAT32, at, sums->terms.dim))
            : add_short_run(&sums->terms, SW_FLOAT32, row->terms, at, splat(NOTHING));
    return call->step.direction * sum;
}

OUTLINED quad stochastic_halves(sw_dtype dtype, floats x, uint64_t stream, uint32_t at) {
    quad halves = {0, 0, 0, 0};
    FOR_EACH_ELEMENT(i) {
        halves[i] = sw_round_stochastically(dtype, x[i], sw_random_words(stream, at + i));
    }
    return halves;
}

SW_INLINE void store_updated(const sw_row_format *format, const target *row, uint32_t at,
                             floats x) {
    quad stored = canonical(x);
    if (format->dtype != SW_FLOAT32)
        stored = join_halves(stochastic_halves(format->dtype, x, row->stream, at), at, format->dim);
    store_quad(row->values, span_of(format->dtype, at, format->dim), stored);
}

/* A quad of values with their state. */
typedef struct quads {
    floats value;
    floats first;
    floats second;
} quads;

SW_INLINE void step_quad(sw_optimizer_kind optimizer, const sw_step *step, float row_rate,
                         floats gradient, quads *at) {
    FOR_EACH_ELEMENT(i) {
        sw_elements element = {at->value[i], at->first[i], at->second[i]};
        sw_step_elements(optimizer, step, row_rate, gradient[i], &element);
        at->value[i] = element.value;
        at->first[i] = element.first;
        at->second[i] = element.second;
    }
}

KERNEL void sw_cuda_update(sw_cuda_update_arguments call) {
    const sw_row_format *format = &call.rows.pool.format;
    target row = find_target(&call);
    if (!row.values || format->optimizer == SW_OPTIMIZER_NONE)
        return;
    uint32_t states = sw_states_per_element(format->optimizer);
    char *first = row.values + format->state_offset;
    char *second = first + format->dim * sizeof(float);
    FOR_EACH_QUAD(at, format->dim) {
        quad_span span = span_of(SW_FLOAT32, at, format->dim);
        quad stored = load_quad(row.values, span_of(format->dtype, at, format->dim));
        quads now = {splat(0), states > 0 ? (floats)load_quad(first, span) : splat(0),
                     states > 1 ? (floats)load_quad(second, span) : splat(0)};
        floats gradient = load_gradient(&call, &row, at);
        now.value = widen(format->dtype, stored);
        step_quad(format->optimizer, &call.step, 0, gradient, &now);
        store_updated(format, &row, at, now.value);
        if (states > 0)
            store_quad(first, span, (quad)now.first);
        if (states > 1)
            store_quad(second, span, (quad)now.second);
    }
}

SW_INLINE floats squares_within_row(floats gradient, uint32_t at, uint32_t dim) {
    floats squares = gradient * gradient;
    FOR_EACH_ELEMENT(i) {
        squares[i] = at + i < dim ? squares[i] : 0;
    }
    return squares;
}

/* A small team has fewer partial sums; the others would be zero. */
SW_INLINE float fold_partials(const floats *partials) {
    floats sums[PARTIAL_QUADS];
    FOR_EACH_BELOW(i, PARTIAL_QUADS) {
        sums[i] = i < lane_count() ? partials[i] : splat(0);
    }
    floats sum =
        ((sums[0] + sums[4]) + (sums[2] + sums[6])) + ((sums[1] + sums[5]) + (sums[3] + sums[7]));
    return (sum[0] + sum[2]) + (sum[1] + sum[3]);
}

/* The sum of the squares of a row's gradient, in the order that SW_PARTIAL_SUMS describes. The
 * lanes hand their squares to the first few, which keep the partial sums. Leaves this lane's last
 * quad of the gradient in `gradient`. Teams without a row take part too, for the barriers. */
SW_INLINE float sum_squares(const sw_cuda_update_arguments *call, const target *row,
                            floats *gradient) {
    BLOCK_SHARED floats exchange[SW_CUDA_BLOCK_THREADS];
    floats *team = exchange + (size_t)team_index() * lane_count();
    uint32_t dim = call->rows.pool.format.dim;
    floats partial = splat(0);
    for (uint32_t turn = 0; turn < dim; turn += lane_count() * SW_CUDA_QUAD) {
        uint32_t at = turn + lane_index() * SW_CUDA_QUAD;
        if (row->values && at < dim)
            *gradient = load_gradient(call, row, at);
        team[lane_index()] = squares_within_row(*gradient, at, dim);
        block_barrier();
        if (lane_index() < PARTIAL_QUADS)
            for (uint32_t lane = lane_index(); lane < lane_count(); lane += PARTIAL_QUADS)
                partial += team[lane];
        block_barrier();
    }
    team[lane_index()] = partial;
    block_barrier();
    return fold_partials(team);
}

KERNEL void sw_cuda_update_rowwise(sw_cuda_update_arguments call) {
    const sw_row_format *format = &call.rows.pool.format;
    target row = find_target(&call);
    float *state = row.values ? (float *)(row.values + format->state_offset) : NULL;
    /* Every lane reads this before the barriers, and one writes it after them. */
    float sum = state ? *state : 0;
    floats last_gradient = splat(0);
    float squares = sum_squares(&call, &row, &last_gradient);
    if (!state)
        return;
    float rate = sw_step_row(&call.step, squares, format->dim, &sum);
    if (lane_index() == 0)
        *state = sum;
    FOR_EACH_QUAD(at, format->dim) {
        bool is_last = at + lane_count() * SW_CUDA_QUAD >= format->dim;
        quad stored = load_quad(row.values, span_of(format->dtype, at, format->dim));
        floats gradient = is_last ? last_gradient : load_gradient(&call, &row, at);
        quads now = {widen(format->dtype, stored), splat(0), splat(0)};
        step_quad(SW_OPTIMIZER_ROWWISE_ADAGRAD, &call.step, rate, gradient, &now);
        store_updated(format, &row, at, now.value);
    }
}

#endif
