/* The kernel that applies gradients. Each pair of a data type and an optimizer gets its own loop.
 */
#ifndef SW_KERNELS_LOOPS_UPDATE_H
#define SW_KERNELS_LOOPS_UPDATE_H

#include "kernels/kernels.h"
#include "kernels/loops/access.h"
#include "kernels/loops/prefetch.h"
#include "kernels/loops/sum.h"
#include "kernels/math/random.h"
#include "kernels/math/steps.h"

enum {
    /* A row is updated in pieces, each with its summed gradient on the stack. */
    PIECE_ELEMENTS = 1024,
    PARTIAL_VECTORS = SW_PARTIAL_SUMS / SW_LANES,
};

/* The row being updated. */
typedef struct target {
    char *values;
    char *state;
    size_t dim;
    size_t first_term;
    size_t end_term;
    uint64_t stream; /* For stochastic rounding. */
    sw_floats rate;  /* Row-wise Adagrad's. */
} target;

/* The gradient of the elements `begin` up to `end` is `factor` times `values`. */
typedef struct piece {
    size_t begin;
    size_t end;
    const float *values;
    float factor;
} piece;

/* Not inlined: all the loops share it. */
__attribute__((noinline)) static void sum_gradients(const term_list *shared, const sum_range *range,
                                                    float *out) {
    term_list terms = *shared;
    terms.numbered = true;
    sum_range local = *range;
    local.resume = false;
    sum_terms(SW_FLOAT32, &terms, &local, out);
}

/* A lone term is used where it lies. More are summed into `buffer`. */
SW_INLINE piece take_piece(const term_list *terms, const sw_step *step, const target *row,
                           size_t begin, float *buffer) {
    size_t elements = sw_min(row->dim - begin, PIECE_ELEMENTS);
    piece result = {begin, begin + elements, buffer, step->direction};
    if (row->end_term - row->first_term > 1) {
        sum_range range = {row->first_term, row->end_term, begin, elements, false};
        sum_gradients(terms, &range, buffer);
        return result;
    }
    prefetch_term(SW_FLOAT32, terms, row->first_term + terms->ahead, begin, elements);
    result.values = (const float *)term_row(terms, row->first_term) + begin;
    if (terms->weights)
        result.factor *= terms->weights[row->first_term];
    return result;
}

SW_INLINE sw_floats load_gradient(const piece *gradient, size_t at, size_t count) {
    return gradient->factor * load_floats(gradient->values + (at - gradient->begin), count);
}

SW_INLINE void add_squares(const piece *gradient, size_t at, size_t count, sw_floats *partials) {
    sw_floats x = load_gradient(gradient, at, count);
    /* An infinite factor turns the unused lanes' zeros into NaNs. */
    if (count < SW_LANES)
        x = sw_select(SW_MASK(element_indexes(0) < (uint32_t)count), x, sw_splat(0));
    partials[at / SW_LANES % PARTIAL_VECTORS] += x * x;
}

/* Row-wise Adagrad's pass over the whole gradient. Returns the last piece. */
SW_INLINE piece find_row_rate(const term_list *terms, const sw_step *step, target *row,
                              float *buffer) {
    sw_floats partials[PARTIAL_VECTORS];
    for (size_t v = 0; v < PARTIAL_VECTORS; v++)
        partials[v] = sw_splat(0);
    piece gradient = {0};
    while (gradient.end < row->dim) {
        gradient = take_piece(terms, step, row, gradient.end, buffer);
        FOR_EACH_VECTOR(gradient.begin, gradient.end, add_squares(&gradient, at, count, partials));
    }
    for (size_t half = PARTIAL_VECTORS / 2; half > 0; half /= 2)
        for (size_t v = 0; v < half; v++)
            partials[v] += partials[v + half];

    float stored;
    __builtin_memcpy(&stored, row->state, sizeof stored);
    sw_floats sum = sw_splat(stored);
    row->rate = sw_step_row(step, sw_splat(fold_lanes(partials[0])), (uint32_t)row->dim, &sum);
    store_floats(row->state, sum, 1);
    return gradient;
}

SW_INLINE void step_vector(sw_dtype dtype, sw_optimizer_kind optimizer, const sw_step *step,
                           const target *row, const piece *gradient, size_t at, size_t count) {
    uint32_t states = sw_states_per_element(optimizer);
    size_t first = at * sizeof(float);
    size_t second = (row->dim + at) * sizeof(float);
    sw_elements elements = {
        .value = load_values(dtype, row->values, at, count),
        .first = states > 0 ? load_floats(row->state + first, count) : sw_splat(0),
        .second = states > 1 ? load_floats(row->state + second, count) : sw_splat(0),
    };
    sw_step_elements(optimizer, step, row->rate, load_gradient(gradient, at, count), &elements);

    char *values = row->values + at * value_size(dtype);
    if (dtype == SW_FLOAT32) {
        store_floats(values, sw_canonical(elements.value), count);
    } else {
        sw_words random = sw_random_words(row->stream, element_indexes(at));
        store_halves(values, sw_round_stochastically(dtype, elements.value, random), count);
    }
    if (states > 0)
        store_floats(row->state + first, elements.first, count);
    if (states > 1)
        store_floats(row->state + second, elements.second, count);
}

SW_INLINE void update_row(sw_dtype dtype, sw_optimizer_kind optimizer, const term_list *terms,
                          const sw_step *step, target *row, float *buffer) {
    piece gradient = {0};
    if (optimizer == SW_OPTIMIZER_ROWWISE_ADAGRAD)
        gradient = find_row_rate(terms, step, row, buffer);
    for (size_t begin = 0; begin < row->dim; begin = gradient.end) {
        if (optimizer != SW_OPTIMIZER_ROWWISE_ADAGRAD || gradient.begin != begin)
            gradient = take_piece(terms, step, row, begin, buffer);
        FOR_EACH_VECTOR(gradient.begin, gradient.end,
                        step_vector(dtype, optimizer, step, row, &gradient, at, count));
    }
}

/* Takes its arguments by value, so that the compiler knows that no store to a row changes them. */
SW_INLINE void update_rows(sw_dtype dtype, sw_optimizer_kind optimizer, sw_row_format format,
                           sw_step step, sw_gradient_groups groups, float *buffer) {
    const void *const *rows = (const void *const *)groups.rows;
    size_t ahead = prefetch_first_rows(rows, groups.count, format.row_bytes);
    term_list terms = {.numbered = true,
                       .matrix = groups.gradients,
                       .numbers = groups.sources,
                       .weights = groups.scales,
                       .dim = format.dim,
                       .end = groups.starts[groups.count]};
    prefetch_first_terms(SW_FLOAT32, &terms, groups.starts[0]);

    for (size_t i = 0; i < groups.count; i++) {
        prefetch_row(rows, i + ahead, groups.count, format.row_bytes);
        char *values = groups.rows[i];
        if (!values)
            continue;
        target row = {.values = values,
                      .state = values + format.state_offset,
                      .dim = format.dim,
                      .first_term = groups.starts[i],
                      .end_term = groups.starts[i + 1]};
        if (dtype != SW_FLOAT32)
            row.stream = sw_random_stream(step.rounding_salt, groups.keys[i]);
        update_row(dtype, optimizer, &terms, &step, &row, buffer);
    }
}

static void update(const sw_row_format *format, const sw_step *step,
                   const sw_gradient_groups *groups) {
    if (groups->count == 0)
        return;
    _Alignas(LINE_BYTES) float buffer[PIECE_ELEMENTS];
    sw_dtype dtype = format->dtype;
    switch (format->optimizer) {
    case SW_OPTIMIZER_NONE:
        break;
    case SW_OPTIMIZER_SGD:
        WITH_DTYPE(dtype, update_rows, SW_OPTIMIZER_SGD, *format, *step, *groups, buffer);
        break;
    case SW_OPTIMIZER_ADAGRAD:
        WITH_DTYPE(dtype, update_rows, SW_OPTIMIZER_ADAGRAD, *format, *step, *groups, buffer);
        break;
    case SW_OPTIMIZER_ROWWISE_ADAGRAD:
        WITH_DTYPE(dtype, update_rows, SW_OPTIMIZER_ROWWISE_ADAGRAD, *format, *step, *groups,
                   buffer);
        break;
    case SW_OPTIMIZER_ADAM:
        WITH_DTYPE(dtype, update_rows, SW_OPTIMIZER_ADAM, *format, *step, *groups, buffer);
        break;
    case SW_OPTIMIZER_FTRL:
        WITH_DTYPE(dtype, update_rows, SW_OPTIMIZER_FTRL, *format, *step, *groups, buffer);
        break;
    }
}

#endif
