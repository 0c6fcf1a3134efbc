/* Between float32 and the 16-bit storage types. */
#ifndef SW_KERNELS_MATH_ROUNDING_H
#define SW_KERNELS_MATH_ROUNDING_H

#include "kernels/math/float16.h"
#include "kernels/math/lanes.h"
#include "kernels/row_format.h"

SW_INLINE sw_floats sw_widen(sw_dtype dtype, sw_halves halves) {
    return dtype == SW_FLOAT16 ? sw_from_float16(halves) : sw_from_bits(sw_unpack(halves) << 16);
}

/* Ties go to even. */
SW_INLINE sw_halves sw_round_to_nearest(sw_dtype dtype, sw_floats x) {
    sw_words bits = sw_bits(sw_canonical(x));
    if (dtype == SW_FLOAT16)
        return sw_to_float16(sw_from_bits(bits));
    return sw_pack((bits + 0x7FFFU + (bits >> 16 & 1U)) >> 16);
}

/* Adds random bits below the last place that is kept, and cuts there. So the chance of rounding
 * away from zero is the fraction that is cut, and a representable value stays. */
SW_INLINE sw_halves sw_round_stochastically(sw_dtype dtype, sw_floats x, sw_words random) {
    if (dtype == SW_BFLOAT16)
        return sw_pack((sw_bits(sw_canonical(x)) + (random >> 16)) >> 16);

    /* Subnormal halves are spaced as those of the lowest binade, so they are rounded there. */
    sw_floats magnitude = sw_abs(x);
    sw_words subnormal = SW_MASK(magnitude < SW_FLOAT16_LEAST_NORMAL);
    sw_floats lift = sw_from_bits(subnormal & sw_bits(sw_splat(SW_FLOAT16_LEAST_NORMAL)));
    sw_floats cut = sw_from_bits((sw_bits(magnitude + lift) + (random >> 19)) & ~0x1FFFU);
    return sw_to_float16(sw_select(sw_is_nan(x), sw_nan(), sw_with_sign(cut - lift, x)));
}

#endif
