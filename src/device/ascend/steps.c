#include "device/ascend/steps.h"

#include "device/ascend/rounding.h"

enum {
    MOST_STATES = 2,
    /* The values, a spare, and two copies that an operator may make. */
    COMMON_ARRAYS = 4,
    /* What FTRL takes beyond its state, and later rounding in their place. */
    FURTHER_ARRAYS = 4,
    /* The sums and random streams of a row. */
    ROW_BYTES = 32,
};

/* Contiguous float32 matrices, with a row for each that is updated. */
typedef struct operands {
    sw_view gradient;
    sw_view value;
    sw_view first;
    sw_view second;
    sw_view spare;
} operands;

static void square_root(sw_piece *piece, sw_view x, sw_view out) {
    SW_ENQUEUE(piece, "aclnnSqrt", SW_TENSOR(x), SW_TENSOR(out));
}

static void add_real(sw_piece *piece, sw_view x, float term) {
    SW_ENQUEUE(piece, "aclnnAdds", SW_TENSOR(x), SW_REAL(term), SW_REAL(1), SW_TENSOR(x));
}

static void square_gradient(sw_piece *piece, const operands *at) {
    sw_piece_combine(piece, "aclnnMul", at->gradient, at->gradient, at->spare);
}

/* value -= rate * direction / (sqrt(squares) + eps) */
static void descend(sw_piece *piece, const sw_step *step, const operands *at, sw_view direction,
                    sw_view squares, sw_view root) {
    square_root(piece, squares, root);
    add_real(piece, root, step->eps);
    sw_piece_combine(piece, "aclnnDiv", direction, root, at->spare);
    sw_piece_add(piece, at->value, -step->rate, at->spare, at->value);
}

static void step_adagrad(sw_piece *piece, const sw_step *step, const operands *at) {
    square_gradient(piece, at);
    sw_piece_add(piece, at->first, 1, at->spare, at->first);
    descend(piece, step, at, at->gradient, at->first, at->spare);
}

static void step_rowwise_adagrad(sw_piece *piece, const sw_step *step, const operands *at) {
    static const int64_t last_axis = 1;
    sw_view squares = at->spare;
    sw_view total = sw_piece_take_like(piece, SW_FLOAT32, at->first);
    square_gradient(piece, at);
    SW_ENQUEUE(piece, "aclnnReduceSum", SW_TENSOR(squares),
               {.kind = SW_ASCEND_INT_ARRAY, .values = &last_axis, .count = 1},
               SW_NUMBER(SW_BOOL, true), {.kind = SW_ASCEND_DTYPE, .dtype = SW_FLOAT32},
               SW_TENSOR(total));
    sw_piece_add(piece, at->first, 1 / (float)squares.shape[1], total, at->first);
    descend(piece, step, at, at->gradient, at->first, total);
}

static void step_adam(sw_piece *piece, const sw_step *step, const operands *at) {
    sw_piece_add(piece, at->gradient, -1, at->first, at->spare);
    sw_piece_add(piece, at->first, step->first_gain, at->spare, at->first);
    square_gradient(piece, at);
    sw_piece_add(piece, at->spare, -1, at->second, at->spare);
    sw_piece_add(piece, at->second, step->second_gain, at->spare, at->second);
    descend(piece, step, at, at->first, at->second, at->spare);
}

static sw_view take_power(sw_piece *piece, sw_view x, float exponent) {
    sw_view power = sw_piece_take_like(piece, SW_FLOAT32, x);
    if (exponent == 0.5F)
        square_root(piece, x, power);
    else
        sw_piece_combine_real(piece, "aclnnPowTensorScalar", x, exponent, power);
    return power;
}

static void step_ftrl(sw_piece *piece, const sw_step *step, const operands *at) {
    sw_view change = take_power(piece, at->first, step->power);
    square_gradient(piece, at);
    sw_piece_add(piece, at->first, 1, at->spare, at->first);
    sw_view quadratic = take_power(piece, at->first, step->power);
    sw_piece_add(piece, quadratic, -1, change, change);
    sw_piece_combine_real(piece, "aclnnMuls", change, step->rate, change);
    sw_piece_combine(piece, "aclnnMul", change, at->value, change);
    sw_piece_add(piece, at->gradient, step->shrinkage, at->value, at->spare);
    sw_piece_add(piece, at->spare, -1, change, change);
    sw_piece_add(piece, at->second, 1, change, at->second);

    sw_view linear = at->second;
    sw_view excess = at->spare;
    SW_ENQUEUE(piece, "aclnnClamp", SW_TENSOR(linear), SW_REAL(-step->l1), SW_REAL(step->l1),
               SW_TENSOR(excess));
    sw_piece_add(piece, excess, -1, linear, excess);
    sw_piece_combine_real(piece, "aclnnMuls", quadratic, step->rate, quadratic);
    add_real(piece, quadratic, step->l2);
    sw_piece_combine(piece, "aclnnDiv", excess, quadratic, at->value);

    /* No excess gives 0, even over a quadratic term of 0. */
    sw_view value = at->value;
    sw_view within = sw_piece_take_like(piece, SW_BOOL, value);
    sw_piece_combine_real(piece, "aclnnEqScalar", excess, 0, within);
    SW_ENQUEUE(piece, "aclnnInplaceMaskedFillScalar", SW_TENSOR(value), SW_TENSOR(within),
               SW_REAL(0));
}

static void step_values(sw_piece *piece, sw_optimizer_kind optimizer, const sw_step *step,
                        const operands *at) {
    if (step->direction != 1)
        sw_piece_combine_real(piece, "aclnnMuls", at->gradient, step->direction, at->gradient);
    switch (optimizer) {
    case SW_OPTIMIZER_NONE:
        break;
    case SW_OPTIMIZER_SGD:
        sw_piece_add(piece, at->value, -step->rate, at->gradient, at->value);
        break;
    case SW_OPTIMIZER_ADAGRAD:
        step_adagrad(piece, step, at);
        break;
    case SW_OPTIMIZER_ROWWISE_ADAGRAD:
        step_rowwise_adagrad(piece, step, at);
        break;
    case SW_OPTIMIZER_ADAM:
        step_adam(piece, step, at);
        break;
    case SW_OPTIMIZER_FTRL:
        step_ftrl(piece, step, at);
        break;
    }
}

static sw_view take_copy(sw_piece *piece, sw_view stored) {
    sw_view copy = sw_piece_take_like(piece, SW_FLOAT32, stored);
    sw_piece_copy(piece, stored, copy);
    return copy;
}

uint64_t sw_ascend_step_bytes(const sw_row_format *format) {
    bool takes_more = format->optimizer == SW_OPTIMIZER_FTRL || format->dtype != SW_FLOAT32;
    uint64_t arrays = COMMON_ARRAYS + (takes_more ? FURTHER_ARRAYS : 0);
    return arrays * format->dim * sizeof(float) + (format->row_bytes - format->state_offset) +
           ROW_BYTES;
}

void sw_ascend_step(sw_piece *piece, const sw_row_format *format, const sw_step *step,
                    const int64_t *keys, sw_view gradients, sw_view slots) {
    size_t columns = format->optimizer == SW_OPTIMIZER_ROWWISE_ADAGRAD ? 1 : format->dim;
    size_t state_bytes = columns * sizeof(float);
    size_t states = sw_min((format->row_bytes - format->state_offset) / state_bytes, MOST_STATES);
    sw_view values = sw_view_columns(slots, 0, format->dtype, format->dim);
    operands at = {.gradient = gradients, .value = take_copy(piece, values)};
    uintptr_t after_values = piece->next;

    sw_view *copies[MOST_STATES] = {&at.first, &at.second};
    sw_view stored[MOST_STATES];
    for (size_t i = 0; i < states; i++) {
        stored[i] =
            sw_view_columns(slots, format->state_offset + i * state_bytes, SW_FLOAT32, columns);
        *copies[i] = take_copy(piece, stored[i]);
    }
    at.spare = sw_piece_take_like(piece, SW_FLOAT32, gradients);
    step_values(piece, format->optimizer, step, &at);
    for (size_t i = 0; i < states; i++)
        sw_piece_copy(piece, *copies[i], stored[i]);

    piece->next = after_values;
    if (format->dtype != SW_FLOAT32)
        sw_ascend_round(piece, format->dtype, step->rounding_salt, keys, at.value);
    sw_piece_copy(piece, at.value, values);
}
