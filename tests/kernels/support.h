/* What the cmocka tests of the kernels share. They run the best kernels that this CPU has;
 * compare_kernels shows that all the others agree with those. */
#ifndef SW_TESTS_KERNELS_SUPPORT_H
#define SW_TESTS_KERNELS_SUPPORT_H

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/numbers.h"
#include "inputs.h"
#include "kernels/kernels.h"
#include "kernels/optimizer.h"

#define CANONICAL_NAN 0x7FC00000U

static inline const sw_kernels *best_kernels(void) {
    const sw_kernels *kernels = NULL;
    assert_int_equal(sw_kernels_select(NULL, &kernels), SW_OK);
    return kernels;
}

static inline sw_optimizer default_optimizer(sw_optimizer_kind kind) {
    sw_optimizer optimizer;
    assert_int_equal(sw_optimizer_init(&optimizer, sizeof optimizer, kind), SW_OK);
    return optimizer;
}

static inline void fill_floats(float *values, size_t count, uint64_t *random) {
    for (size_t i = 0; i < count; i++)
        values[i] = next_float(random);
}

static inline void write_row(const sw_row_format *format, const float *values, void *row) {
    const uint32_t source = 0;
    best_kernels()->scatter(format, values, &source, &row, 1);
}

static inline void read_row(const sw_row_format *format, const void *row, float *values) {
    best_kernels()->gather(format, &row, 1, false, values);
}

/* Updates a row with a gradient of one term. */
static inline void update_row(const sw_row_format *format, const sw_step *step, int64_t key,
                              const float *gradient, void *row) {
    const uint32_t starts[] = {0, 1};
    const uint32_t source = 0;
    sw_gradient_groups groups = {1, &row, &key, starts, &source, NULL, gradient};
    best_kernels()->update(format, step, &groups);
}

#define assert_near(actual, expected, tolerance) \
    check_near(actual, expected, tolerance, #actual, __LINE__)

static inline void check_near(double actual, double expected, double tolerance, const char *what,
                              int line) {
    if (!(fabs(actual - expected) <= tolerance))
        fail_msg("line %d: %s is %.9g, not within %.3g of %.9g", line, what, actual, tolerance,
                 expected);
}

#endif
