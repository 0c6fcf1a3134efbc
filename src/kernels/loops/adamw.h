/* AdamW on dense arrays, in one pass. */
#ifndef SW_KERNELS_LOOPS_ADAMW_H
#define SW_KERNELS_LOOPS_ADAMW_H

#include "kernels/kernels.h"
#include "kernels/loops/access.h"

/* The master weights, except where the values have been set to something else. */
SW_INLINE sw_floats load_weights(sw_dtype dtype, const sw_adamw_arrays *arrays, size_t at,
                                 size_t count) {
    sw_floats values = load_values(dtype, arrays->values, at, count);
    if (dtype == SW_FLOAT32)
        return values;
    sw_floats master = load_floats(arrays->master + at, count);
    sw_floats rounded = sw_widen(dtype, sw_round_to_nearest(dtype, master));
    return sw_select(SW_MASK(rounded == values), master, values);
}

SW_INLINE void adamw_vector(sw_dtype dtype, sw_dtype gradient_dtype, const sw_adamw_factors *by,
                            const sw_adamw_arrays *arrays, size_t at, size_t count) {
    sw_floats gradient = load_values(gradient_dtype, arrays->gradient, at, count) * by->gradient;
    sw_floats first = load_floats(arrays->first + at, count);
    sw_floats second = load_floats(arrays->second + at, count);
    sw_floats weights = load_weights(dtype, arrays, at, count) * by->decay;

    first += (gradient - first) * by->first_gain;
    second = second * by->beta2 + gradient * by->second_gain * gradient;
    weights -= first * by->rate / (sw_sqrt(second) * by->root_correction + by->eps);
    weights = sw_canonical(weights);

    store_floats(arrays->first + at, sw_canonical(first), count);
    store_floats(arrays->second + at, sw_canonical(second), count);
    store_values(dtype, arrays->values, at, weights, count);
    if (dtype != SW_FLOAT32)
        store_floats(arrays->master + at, weights, count);
}

/* Takes copies, which no store can alias. */
SW_INLINE void adamw_typed(sw_dtype dtype, sw_adamw_factors by, sw_adamw_arrays arrays) {
    if (arrays.gradient_dtype == dtype)
        FOR_EACH_VECTOR(0, arrays.count, adamw_vector(dtype, dtype, &by, &arrays, at, count));
    else
        FOR_EACH_VECTOR(0, arrays.count,
                        adamw_vector(dtype, arrays.gradient_dtype, &by, &arrays, at, count));
}

static inline void adamw(const sw_adamw_factors *factors, const sw_adamw_arrays *arrays) {
    if (arrays->values_dtype == SW_FLOAT32)
        adamw_typed(SW_FLOAT32, *factors, *arrays);
    else if (arrays->values_dtype == SW_FLOAT16)
        adamw_typed(SW_FLOAT16, *factors, *arrays);
    else
        adamw_typed(SW_BFLOAT16, *factors, *arrays);
}

#endif
