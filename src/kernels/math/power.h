/* x^y from additions, multiplications and one division, so that it is the same everywhere. */
#ifndef SW_KERNELS_MATH_POWER_H
#define SW_KERNELS_MATH_POWER_H

#include "kernels/math/lanes.h"

/* For finite x > 0. With x = 2^e m and m near 1, log2 m is the series of 2 atanh(s) / ln 2 in
 * s = (m - 1) / (m + 1). */
SW_INLINE sw_floats sw_log2(sw_floats x) {
    const uint32_t root_half_bits = 0x3F3504F3U;
    sw_words subnormal = SW_MASK(x < 1.17549435e-38F);
    sw_words bits = sw_bits(sw_select(subnormal, x * 16777216.0F, x));
    sw_words biased = (bits + ((127U << 23) - root_half_bits)) >> 23;
    sw_floats m = sw_from_bits(bits - ((biased - 127U) << 23));
    sw_floats s = (m - 1.0F) / (m + 1.0F);
    sw_floats square = s * s;
    sw_floats series = 0.32059890F * square + 0.41219858F;
    series = series * square + 0.57707802F;
    series = series * square + 0.96179669F;
    series = series * square + 2.88539008F;
    return sw_from_integers(biased - 127U - (subnormal & 24U)) + s * series;
}

/* For y other than NaN. With y = n + f and |f| <= 1/2, 2^f is its Taylor series. */
SW_INLINE sw_floats sw_exp2(sw_floats y) {
    const float limit = 200;        /* Past the range of float32 on both sides. */
    const float rounder = 12582912; /* 1.5 * 2^23: a sum with it has an integer in its low bits. */
    y = sw_select(SW_MASK(sw_abs(y) < limit), y, sw_with_sign(sw_splat(limit), y));
    sw_floats rounded = y + rounder;
    sw_floats f = y - (rounded - rounder);
    sw_floats series = 1.5252734e-5F * f + 1.5403530e-4F;
    series = series * f + 1.3333558e-3F;
    series = series * f + 9.6181291e-3F;
    series = series * f + 5.5504109e-2F;
    series = series * f + 0.24022651F;
    series = series * f + 0.69314718F;
    series = series * f + 1.0F;
    /* 2^n comes in two factors, so that each is a normal float. */
    sw_words exponents = sw_bits(rounded) - sw_bits(sw_splat(rounder)) + 2 * 127U;
    sw_words half = exponents >> 1;
    return series * sw_from_bits(half << 23) * sw_from_bits((exponents - half) << 23);
}

/* For x >= 0 or NaN, and finite y >= 0. */
SW_INLINE sw_floats sw_power(sw_floats x, float y) {
    if (y == 0.5F)
        return sw_sqrt(x);
    if (y == 0)
        return sw_splat(1);
    sw_words ordinary = SW_MASK(x > 0.0F) & SW_MASK(x <= 3.40282347e38F);
    return sw_select(ordinary, sw_exp2(y * sw_log2(x)), x);
}

#endif
