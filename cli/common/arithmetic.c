#include "common/arithmetic.h"

#include <math.h>
#include <string.h>

#include "common/text.h"

enum {
    MANTISSA_BITS = 52,
    EXPONENT_BIAS = 1023,
};

/* The polynomial with these coefficients, highest power first. */
static double polynomial(const double *coefficients, size_t count, double x) {
    double sum = coefficients[0];
    for (size_t i = 1; i < count; i++)
        sum = sum * x + coefficients[i];
    return sum;
}

/* With x = m * 2^n and m within a factor of sqrt(2) of 1, ln x = n ln 2 + 2 atanh((m-1)/(m+1)). */
double logarithm(double x) {
    static const double atanh_series[] = {1.0 / 19, 1.0 / 17, 1.0 / 15, 1.0 / 13, 1.0 / 11,
                                          1.0 / 9,  1.0 / 7,  1.0 / 5,  1.0 / 3,  1};
    const uint64_t sqrt_half_mantissa = UINT64_C(0x6A09E667F3BCD);
    uint64_t bits;
    memcpy(&bits, &x, sizeof bits);
    int64_t n = (int64_t)((bits - sqrt_half_mantissa) >> MANTISSA_BITS) - (EXPONENT_BIAS - 1);
    bits -= (uint64_t)n << MANTISSA_BITS;
    double m;
    memcpy(&m, &bits, sizeof m);
    double s = (m - 1) / (m + 1);
    return (double)n * M_LN2 + 2 * s * polynomial(atanh_series, COUNT_OF(atanh_series), s * s);
}

/* For |x| up to 700. With x = n ln 2 + r and |r| at most ln(2) / 2, e^x = 2^n e^r. */
static double exponential(double x) {
    static const double taylor_series[] = {
        1.0 / 3628800, 1.0 / 362880, 1.0 / 40320, 1.0 / 5040, 1.0 / 720, 1.0 / 120,
        1.0 / 24,      1.0 / 6,      1.0 / 2,     1,          1};
    int64_t biased_n = (int64_t)(x * M_LOG2E + (EXPONENT_BIAS + 0.5));
    uint64_t bits = (uint64_t)biased_n << MANTISSA_BITS;
    double power;
    memcpy(&power, &bits, sizeof power);
    double r = x - (double)(biased_n - EXPONENT_BIAS) * M_LN2;
    return power * polynomial(taylor_series, COUNT_OF(taylor_series), r);
}

double sigmoid(double x) {
    const double limit = 700;
    if (fabs(x) > limit)
        x = copysign(limit, x);
    return 1 / (1 + exponential(-x));
}
