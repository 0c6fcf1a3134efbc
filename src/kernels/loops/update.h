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
    bool constant_dim;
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

/* One copy for all the loops whose dim is not a constant. */
__attribute__((noinline)) static void sum_gradients(term_list terms, sum_range range, float *out) {
    terms.numbered = true;
    range.resume = false;
    sum_terms(SW_FLOAT32, &terms, &range, out);
}

/* A lone term is used where it lies. More are summed into `buffer`. */
SW_INLINE piece take_piece(const term_list *terms, const sw_step *step, const target *row,
                           size_t begin, float *buffer) {
    size_t elements = sw_min(row->dim - begin, PIECE_ELEMENTS);
    piece result = {begin, begin + elements, buffer, step->direction};
    sum_range range = {row->first_term, row->end_term, begin, elements, false};
    if (range.end_term == range.first_term + 1) {
        prefetch_term(SW_FLOAT32, terms, range.first_term + terms->ahead, begin, elements);
        result.values = (const float *)term_row(terms, range.first_term) + begin;
        if (terms->weights)
            result.factor *= terms->weights[range.first_term];
    } else if (row->constant_dim) {
        sum_terms(SW_FLOAT32, terms, &range, buffer);
    } else {
        sum_gradients(*terms, range, buffer);
    }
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

    float sum;
    __builtin_memcpy(&sum, row->state, sizeof sum);
    row->rate = sw_splat(sw_step_row(step, fold_lanes(partials[0]), (uint32_t)row->dim, &sum));
    __builtin_memcpy(row->state, &sum, sizeof sum);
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
SW_INLINE void update_rows(sw_dtype dtype, size_t dim, sw_optimizer_kind optimizer, sw_step step,
                           sw_gradient_groups groups) {
    _Alignas(LINE_BYTES) float buffer[PIECE_ELEMENTS];
    sw_row_format format = sw_row_layout((uint32_t)dim, dtype, optimizer);
    const void *const *rows = (const void *const *)groups.rows;
    size_t ahead = prefetch_first_rows(rows, groups.count, format.row_bytes);
    term_list terms = {.numbered = true,
                       .matrix = groups.gradients,
                       .numbers = groups.sources,
                       .weights = groups.scales,
                       .dim = dim,
                       .end = groups.starts[groups.count]};
    prefetch_first_terms(SW_FLOAT32, &terms, groups.starts[0]);

    for (size_t i = 0; i < groups.count; i++) {
        prefetch_later_rows(rows, i, groups.count, format.row_bytes, ahead);
        char *values = groups.rows[i];
        if (!values)
            continue;
        target row = {.values = values,
                      .state = values + format.state_offset,
                      .dim = dim,
                      .constant_dim = __builtin_constant_p(dim),
                      .first_term = groups.starts[i],
                      .end_term = groups.starts[i + 1]};
        if (dtype != SW_FLOAT32)
            row.stream = sw_random_stream(step.rounding_salt, groups.keys[i]);
        update_row(dtype, optimizer, &terms, &step, &row, buffer);
    }
}

/* Separate functions keep the compiler's work, and a sanitizer's stack frames, small. */
#define DEFINE_UPDATE(name, with_constants, optimizer)                  \
    static void name(const sw_row_format *format, const sw_step *step,  \
                     const sw_gradient_groups *groups) {                \
        with_constants(format, update_rows, optimizer, *step, *groups); \
    }

DEFINE_UPDATE(update_sgd, WITH_SHAPE, SW_OPTIMIZER_SGD)
DEFINE_UPDATE(update_adagrad, WITH_SHAPE, SW_OPTIMIZER_ADAGRAD)
DEFINE_UPDATE(update_rowwise_adagrad, WITH_SHAPE, SW_OPTIMIZER_ROWWISE_ADAGRAD)
DEFINE_UPDATE(update_adam, WITH_SHAPE, SW_OPTIMIZER_ADAM)
DEFINE_UPDATE(update_ftrl, WITH_DTYPE, SW_OPTIMIZER_FTRL)

static void update(const sw_row_format *format, const sw_step *step,
                   const sw_gradient_groups *groups) {
    static void (*const updates[])(const sw_row_format *, const sw_step *,
                                   const sw_gradient_groups *) = {
        [SW_OPTIMIZER_SGD] = update_sgd,
        [SW_OPTIMIZER_ADAGRAD] = update_adagrad,
        [SW_OPTIMIZER_ROWWISE_ADAGRAD] = update_rowwise_adagrad,
        [SW_OPTIMIZER_ADAM] = update_adam,
        [SW_OPTIMIZER_FTRL] = update_ftrl,
    };
    if (groups->count > 0 && format->optimizer != SW_OPTIMIZER_NONE)
        updates[format->optimizer](format, step, groups);
}

#endif
