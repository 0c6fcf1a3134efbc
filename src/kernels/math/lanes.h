/* The types that all row arithmetic is written in: SW_LANES floats, words or 16-bit halves.
 *
 * An instruction set's file defines SW_LANES before it includes this. Without that there is one
 * lane, and every header in this folder also compiles as CUDA device code.
 *
 * The C operators work lane by lane, and take a scalar on either side. Each must be one correctly
 * rounded IEEE operation that keeps subnormals: compile with -ffp-contract=off (nvcc: -fmad=false)
 * and without fast-math options. */
#ifndef SW_KERNELS_MATH_LANES_H
#define SW_KERNELS_MATH_LANES_H

#include <stdint.h>

/* Callers pass constants for the data type and the optimizer, and inlining folds their tests away.
 * Unoptimised builds cannot fold, and a sanitizer takes minutes to instrument all the copies, so
 * those are left to call. */
#if defined(__CUDACC__) || defined(__CUDA__)
#define SW_INLINE static inline __attribute__((host, device, always_inline))
#elif defined(__OPTIMIZE__) && !defined(SW_SANITIZED)
#define SW_INLINE static inline __attribute__((always_inline))
#else
#define SW_INLINE static inline
#endif

#ifndef SW_LANES
#define SW_LANES 1
#endif

SW_INLINE float sw_sqrt_float(float x) {
#ifdef __CUDA_ARCH__
    asm("sqrt.rn.f32 %0, %0;" : "+f"(x));
    return x;
#else
    return __builtin_sqrtf(x);
#endif
}

#if SW_LANES == 1

typedef float sw_floats;
typedef uint32_t sw_words;
typedef int32_t sw_integers;
typedef uint16_t sw_halves;

/* Turns a comparison into a word of all ones or all zeros. */
#define SW_MASK(comparison) (0U - (sw_words)(comparison))
#define SW_CONVERT(value, type) ((type)(value))

SW_INLINE sw_words sw_splat_word(uint32_t word) {
    return word;
}

SW_INLINE sw_floats sw_sqrt(sw_floats x) {
    return sw_sqrt_float(x);
}

SW_INLINE sw_floats sw_select(sw_words mask, sw_floats if_set, sw_floats if_clear) {
    return mask ? if_set : if_clear;
}

SW_INLINE sw_words sw_unpack(sw_halves halves) {
    return halves;
}

/* Each word is below 2^16. */
SW_INLINE sw_halves sw_pack(sw_words words) {
    return (sw_halves)words;
}

#else

typedef float sw_floats __attribute__((vector_size(4 * SW_LANES)));
typedef uint32_t sw_words __attribute__((vector_size(4 * SW_LANES)));
typedef int32_t sw_integers __attribute__((vector_size(4 * SW_LANES)));
typedef uint16_t sw_halves __attribute__((vector_size(2 * SW_LANES)));

#define SW_MASK(comparison) ((sw_words)(comparison))
#define SW_CONVERT(value, type) __builtin_convertvector(value, type)

SW_INLINE sw_words sw_splat_word(uint32_t word) {
    return (sw_words){0} + word;
}

/* The instruction set's file defines these, to match the one-lane forms above and in float16.h. */
SW_INLINE sw_floats sw_sqrt(sw_floats x);
SW_INLINE sw_floats sw_select(sw_words mask, sw_floats if_set, sw_floats if_clear);
SW_INLINE sw_words sw_unpack(sw_halves halves);
SW_INLINE sw_halves sw_pack(sw_words words);
SW_INLINE sw_floats sw_from_float16(sw_halves halves);
SW_INLINE sw_halves sw_to_float16(sw_floats x);

#endif

#define SW_SIGN_BIT 0x80000000U
#define SW_INFINITY_BITS 0x7F800000U
#define SW_NAN_BITS 0x7FC00000U

SW_INLINE sw_words sw_bits(sw_floats x) {
    sw_words bits;
    __builtin_memcpy(&bits, &x, sizeof bits);
    return bits;
}

SW_INLINE sw_floats sw_from_bits(sw_words bits) {
    sw_floats x;
    __builtin_memcpy(&x, &bits, sizeof x);
    return x;
}

SW_INLINE sw_floats sw_splat(float value) {
    uint32_t bits;
    __builtin_memcpy(&bits, &value, sizeof bits);
    return sw_from_bits(sw_splat_word(bits));
}

/* The nearest floats to words that are read as signed integers. */
SW_INLINE sw_floats sw_from_integers(sw_words words) {
    return SW_CONVERT((sw_integers)words, sw_floats);
}

SW_INLINE sw_floats sw_abs(sw_floats x) {
    return sw_from_bits(sw_bits(x) & ~SW_SIGN_BIT);
}

/* `magnitude`, which is not negative, with the sign of `x`. */
SW_INLINE sw_floats sw_with_sign(sw_floats magnitude, sw_floats x) {
    return sw_from_bits(sw_bits(magnitude) | (sw_bits(x) & SW_SIGN_BIT));
}

SW_INLINE sw_words sw_is_nan(sw_floats x) {
    return SW_MASK(x != x); /* NOLINT(misc-redundant-expression) */
}

SW_INLINE sw_floats sw_nan(void) {
    return sw_from_bits(sw_splat_word(SW_NAN_BITS));
}

/* Processors agree on which results are NaN, but not on their sign and payload. */
SW_INLINE sw_floats sw_canonical(sw_floats x) {
    return sw_select(sw_is_nan(x), sw_nan(), x);
}

SW_INLINE float sw_canonical_float(float x) {
    return __builtin_isnan(x) ? __builtin_nanf("") : x;
}

#endif
