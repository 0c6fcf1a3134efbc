/* IEEE half precision for one lane. Wider lanes use the processor's conversions. */
#ifndef SW_KERNELS_MATH_FLOAT16_H
#define SW_KERNELS_MATH_FLOAT16_H

#include "kernels/math/lanes.h"

#define SW_FLOAT16_LEAST_NORMAL 6.103515625e-5F /* 2^-14. */

#if SW_LANES == 1

/* The difference of the exponents' biases, 127 - 15, in a float32's exponent field. */
#define SW_FLOAT16_REBIAS (112U << 23)

/* Exact. A NaN keeps its sign and payload, and becomes quiet. */
SW_INLINE sw_floats sw_from_float16(sw_halves half) {
    uint32_t sign = (half & 0x8000U) << 16;
    uint32_t magnitude = half & 0x7FFFU;
    if (magnitude > 0x7C00U)
        return sw_from_bits(sign | SW_NAN_BITS | magnitude << 13);
    if (magnitude == 0x7C00U)
        return sw_from_bits(sign | SW_INFINITY_BITS);
    if (magnitude >= 0x0400U)
        return sw_from_bits(sign | ((magnitude << 13) + SW_FLOAT16_REBIAS));
    return sw_from_bits(sign | sw_bits((float)magnitude * (SW_FLOAT16_LEAST_NORMAL / 1024)));
}

/* Rounds to nearest, ties to even. A NaN must be canonical. */
SW_INLINE sw_halves sw_to_float16(sw_floats x) {
    uint32_t sign = (sw_bits(x) & SW_SIGN_BIT) >> 16;
    float magnitude = sw_abs(x);
    uint32_t bits = sw_bits(magnitude);
    if (bits > SW_INFINITY_BITS)
        return 0x7E00U;
    if (magnitude >= 65536.0F)
        return sw_pack(sign | 0x7C00U);
    /* Floats just above 0.5 are as far apart as the subnormal halves, so the sum does the
     * rounding. */
    if (magnitude < SW_FLOAT16_LEAST_NORMAL)
        return sw_pack(sign | (sw_bits(magnitude + 0.5F) - sw_bits(0.5F)));
    return sw_pack(sign | (bits - SW_FLOAT16_REBIAS + 0x0FFFU + (bits >> 13 & 1U)) >> 13);
}

#endif

#endif
