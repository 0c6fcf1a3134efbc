/* Seeded inputs that are the same on every platform, and the bits of floats. */
#ifndef SW_TESTS_KERNELS_INPUTS_H
#define SW_TESTS_KERNELS_INPUTS_H

#include <stdint.h>
#include <string.h>

#include <stepwell/table.h>

static const sw_dtype all_dtypes[] = {SW_FLOAT32, SW_FLOAT16, SW_BFLOAT16};

static inline uint32_t bits_of(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float float_of(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* The high half of a linear congruential generator. */
static inline uint32_t next_word(uint64_t *state) {
    *state = *state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return (uint32_t)(*state >> 32);
}

/* Either sign, with a magnitude from 2^-7 up to 2 and a full mantissa, so that sums depend on their
 * order. */
static inline float next_float(uint64_t *state) {
    return float_of((next_word(state) & 0x83FFFFFFU) | 0x3C000000U);
}

#endif
