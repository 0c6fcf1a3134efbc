/* Functions that give the same bits on every machine. libm's differ between versions and CPUs, so
 * whatever reaches the table or a generated log is computed here, from IEEE 754's basic
 * operations. */
#ifndef CLI_COMMON_ARITHMETIC_H
#define CLI_COMMON_ARITHMETIC_H

#include <stdint.h>

/* 2^64 divided by the golden ratio: its multiples lie far apart. */
#define GOLDEN_STEP UINT64_C(0x9E3779B97F4A7C15)

/* SplitMix64's finaliser: a bijection in which every bit depends on every other. */
static inline uint64_t scramble(uint64_t bits) {
    bits = (bits ^ bits >> 30) * UINT64_C(0xBF58476D1CE4E5B9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94D049BB133111EB);
    return bits ^ bits >> 31;
}

/* The natural logarithm of a positive normal number, to about 15 digits. */
double logarithm(double x);

/* 1 / (1 + e^-x) for a finite x, to about 12 digits. Never 0. */
double sigmoid(double x);

#endif
