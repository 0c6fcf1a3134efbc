/* One optimizer step on the elements in a set of lanes. docs/numerics.md gives the formulas.
 *
 * A gradient here is a row's summed terms times the step's direction. */
#ifndef SW_KERNELS_MATH_STEPS_H
#define SW_KERNELS_MATH_STEPS_H

#include "kernels/math/lanes.h"
#include "kernels/math/power.h"
#include "kernels/row_format.h"

/* Row-wise Adagrad adds the square of element i, in order, to partial sum i % 32. It then adds the
 * upper half of the sums to the lower half until one is left. */
#define SW_PARTIAL_SUMS 32

/* Values with their state, in the order in which a row holds them. */
typedef struct sw_elements {
    sw_floats value;
    sw_floats first;
    sw_floats second;
} sw_elements;

/* How many of `first` and `second` the optimizer keeps. */
SW_INLINE uint32_t sw_states_per_element(sw_optimizer_kind optimizer) {
    if (optimizer == SW_OPTIMIZER_ADAM || optimizer == SW_OPTIMIZER_FTRL)
        return 2;
    return optimizer == SW_OPTIMIZER_ADAGRAD ? 1 : 0;
}

/* sw_row_format_make, for loops in which it folds to constants. */
SW_INLINE sw_row_format sw_row_layout(uint32_t dim, sw_dtype dtype, sw_optimizer_kind optimizer) {
    uint32_t value_bytes = dim * (dtype == SW_FLOAT32 ? 4 : 2);
    uint32_t state_offset = (value_bytes + 3) / 4 * 4;
    uint32_t states =
        optimizer == SW_OPTIMIZER_ROWWISE_ADAGRAD ? 1 : dim * sw_states_per_element(optimizer);
    sw_row_format format = {dim,   value_bytes, state_offset, state_offset + 4 * states,
                            dtype, optimizer};
    return format;
}

SW_INLINE void sw_step_adagrad(const sw_step *step, sw_floats gradient, sw_elements *at) {
    at->first += gradient * gradient;
    at->value -= step->rate * (gradient / (sw_sqrt(at->first) + step->eps));
}

SW_INLINE void sw_step_adam(const sw_step *step, sw_floats gradient, sw_elements *at) {
    at->first += (gradient - at->first) * step->first_gain;
    at->second += (gradient * gradient - at->second) * step->second_gain;
    at->value -= step->rate * (at->first / (sw_sqrt(at->second) + step->eps));
}

SW_INLINE void sw_step_ftrl(const sw_step *step, sw_floats gradient, sw_elements *at) {
    sw_floats before = sw_power(at->first, step->power);
    at->first += gradient * gradient;
    sw_floats after = sw_power(at->first, step->power);
    sw_floats shrunk = gradient + step->shrinkage * at->value;
    at->second += shrunk - (after - before) * step->rate * at->value;

    sw_floats excess = sw_with_sign(sw_splat(step->l1), at->second) - at->second;
    sw_floats quadratic = after * step->rate + step->l2;
    at->value = sw_select(SW_MASK(sw_abs(at->second) <= step->l1), sw_splat(0), excess / quadratic);
}

/* Row-wise Adagrad's first half: advances the row's one sum, and gives the row's rate. */
SW_INLINE float sw_step_row(const sw_step *step, float squares, uint32_t dim, float *sum) {
    *sum = sw_canonical_float(*sum + squares / (float)dim);
    return step->rate / (sw_sqrt_float(*sum) + step->eps);
}

/* Only row-wise Adagrad reads `row_rate`. The state comes out ready to store; the value is still to
 * be rounded or made canonical. */
SW_INLINE void sw_step_elements(sw_optimizer_kind optimizer, const sw_step *step,
                                sw_floats row_rate, sw_floats gradient, sw_elements *at) {
    switch (optimizer) {
    case SW_OPTIMIZER_NONE:
        break;
    case SW_OPTIMIZER_SGD:
        at->value -= step->rate * gradient;
        break;
    case SW_OPTIMIZER_ADAGRAD:
        sw_step_adagrad(step, gradient, at);
        break;
    case SW_OPTIMIZER_ROWWISE_ADAGRAD:
        at->value -= row_rate * gradient;
        break;
    case SW_OPTIMIZER_ADAM:
        sw_step_adam(step, gradient, at);
        break;
    case SW_OPTIMIZER_FTRL:
        sw_step_ftrl(step, gradient, at);
        break;
    }
    at->first = sw_canonical(at->first);
    at->second = sw_canonical(at->second);
}

#endif
