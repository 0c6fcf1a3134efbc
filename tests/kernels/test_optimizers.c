/* The optimizers, against their published formulas in double precision. */
#include <float.h>

#include "support.h"

#include "kernels/math/power.h"

enum {
    MOST_DIM = 1100,
    UPDATES = 40,
};

typedef struct reference {
    sw_optimizer options;
    size_t dim;
    double w[MOST_DIM];
    double first[MOST_DIM];
    double second[MOST_DIM];
} reference;

static void adagrad(reference *r, size_t i, double g, double t) {
    const sw_optimizer *o = &r->options;
    r->first[i] += g * g;
    r->w[i] -= o->lr / (1 + (t - 1) * o->lr_decay) * g / (sqrt(r->first[i]) + o->eps);
}

static void sparse_adam(reference *r, size_t i, double g, double t) {
    const sw_optimizer *o = &r->options;
    r->first[i] = o->beta1 * r->first[i] + (1 - o->beta1) * g;
    r->second[i] = o->beta2 * r->second[i] + (1 - o->beta2) * g * g;
    double size = o->lr * sqrt(1 - pow(o->beta2, t)) / (1 - pow(o->beta1, t));
    r->w[i] -= size * r->first[i] / (sqrt(r->second[i]) + o->eps);
}

static void ftrl(reference *r, size_t i, double g) {
    const sw_optimizer *o = &r->options;
    double n = r->first[i] + g * g;
    double grown = pow(n, -o->learning_rate_power);
    double sigma = (grown - pow(r->first[i], -o->learning_rate_power)) / o->lr;
    double z = r->second[i] + g + (2 * o->l2_shrinkage_regularization_strength - sigma) * r->w[i];
    double clipped = fmax(-o->l1_regularization_strength, fmin(z, o->l1_regularization_strength));
    r->w[i] = (clipped - z) / ((o->beta + grown) / o->lr + 2 * o->l2_regularization_strength);
    r->first[i] = n;
    r->second[i] = z;
}

static void step_reference(reference *r, const float *gradient, double t) {
    const sw_optimizer *o = &r->options;
    for (size_t i = 0; o->kind == SW_OPTIMIZER_ROWWISE_ADAGRAD && i < r->dim; i++)
        r->first[0] += pow(gradient[i], 2) / (double)r->dim;
    for (size_t i = 0; i < r->dim; i++) {
        double g = o->maximize ? -gradient[i] : gradient[i];
        if (o->kind == SW_OPTIMIZER_SGD)
            r->w[i] -= o->lr * g;
        else if (o->kind == SW_OPTIMIZER_ADAGRAD)
            adagrad(r, i, g, t);
        else if (o->kind == SW_OPTIMIZER_ROWWISE_ADAGRAD)
            r->w[i] -= o->lr * g / (sqrt(r->first[0]) + o->eps);
        else if (o->kind == SW_OPTIMIZER_ADAM)
            sparse_adam(r, i, g, t);
        else
            ftrl(r, i, g);
    }
}

static void assert_close(const float *actual, const double *expected, size_t count) {
    double largest = 0;
    for (size_t i = 0; i < count; i++)
        largest = fmax(largest, fabs(expected[i]));
    for (size_t i = 0; i < count; i++)
        assert_near(actual[i], expected[i], 2e-5 * fmax(largest, 0.1));
}

/* Odd updates bring their gradient as one term, even ones as two halves. */
static void update_by_terms(const sw_row_format *format, const sw_step *step, uint64_t t,
                            const float *gradient, void *row) {
    const uint32_t starts[] = {0, 2};
    const uint32_t sources[] = {0, 0};
    const float scales[] = {0.5F, 0.5F};
    const int64_t key = 5;
    sw_gradient_groups groups = {1, &row, &key, starts, sources, scales, gradient};
    if (t % 2)
        update_row(format, step, key, gradient, row);
    else
        best_kernels()->update(format, step, &groups);
}

/* A 16-bit row must land beside the reference, which then goes on from the rounded values. */
static void follow_rounding(reference *r, sw_dtype dtype, const float *values) {
    double last_place = dtype == SW_FLOAT16 ? 0x1p-10 : 0x1p-7;
    for (size_t i = 0; i < r->dim; i++) {
        assert_near(values[i], r->w[i], last_place * fabs(r->w[i]) + 2e-5);
        r->w[i] = values[i];
    }
}

static void check_training(const sw_optimizer *options, uint32_t dim, sw_dtype dtype) {
    static reference r;
    static float row[3 * MOST_DIM];
    float values[MOST_DIM];
    float gradient[MOST_DIM];
    uint64_t random = dim;
    sw_row_format format = sw_row_format_make(dim, dtype, options->kind);
    fill_floats(values, dim, &random);
    write_row(&format, values, row);
    read_row(&format, row, values);
    sw_optimizer_reset_state(options, &format, row);
    r = (reference){.options = *options, .dim = dim};
    for (size_t i = 0; i < dim; i++) {
        r.w[i] = values[i];
        r.first[i] = options->initial_accumulator_value;
    }

    const float *state = row + format.state_offset / sizeof(float);
    size_t states = (format.row_bytes - format.state_offset) / sizeof(float);
    for (uint64_t t = 1; t <= UPDATES; t++) {
        fill_floats(gradient, dim, &random);
        sw_step step = sw_step_make(options, t, 0, 100 + t);
        update_by_terms(&format, &step, t, gradient, row);
        step_reference(&r, gradient, (double)t);
        read_row(&format, row, values);
        if (dtype != SW_FLOAT32)
            follow_rounding(&r, dtype, values);
        assert_close(values, r.w, dim);
        assert_close(state, r.first, sw_min(states, dim));
        assert_close(state + dim, r.second, sw_excess(states, dim));
    }
}

static void check_optimizer(sw_optimizer options) {
    static const uint32_t dims[] = {8, 9, 16, 21, 32, 64, MOST_DIM};
    assert_int_equal(sw_optimizer_check(&options), SW_OK);
    for (size_t d = 0; d < SW_COUNT_OF(dims); d++) {
        options.maximize = d % 2;
        for (size_t t = 0; t < SW_COUNT_OF(all_dtypes); t++)
            check_training(&options, dims[d], all_dtypes[t]);
    }
}

static void sgd_follows_torch(void **state) {
    (void)state;
    sw_optimizer options = default_optimizer(SW_OPTIMIZER_SGD);
    check_optimizer(options);
    options.lr = 0.3;
    check_optimizer(options);
}

static void check_adagrad(sw_optimizer_kind kind) {
    sw_optimizer options = default_optimizer(kind);
    check_optimizer(options);
    options.lr = 0.3;
    options.eps = 0.2;
    options.initial_accumulator_value = 0.7;
    options.lr_decay = 0.1;
    check_optimizer(options);
}

static void adagrad_follows_torch(void **state) {
    (void)state;
    check_adagrad(SW_OPTIMIZER_ADAGRAD);
}

static void rowwise_adagrad_follows_fbgemm(void **state) {
    (void)state;
    check_adagrad(SW_OPTIMIZER_ROWWISE_ADAGRAD);
}

static void adam_follows_torch_sparse_adam(void **state) {
    (void)state;
    sw_optimizer options = default_optimizer(SW_OPTIMIZER_ADAM);
    check_optimizer(options);
    options.lr = 0.1;
    options.eps = 0.05; /* Large enough to tell SparseAdam from Adam. */
    options.beta1 = 0.5;
    options.beta2 = 0.95;
    check_optimizer(options);
    options.beta1 = options.beta2 = 0;
    check_optimizer(options);
}

static void ftrl_follows_keras(void **state) {
    (void)state;
    const double powers[] = {-0.5, 0, -0.25, -1, -1.7};
    sw_optimizer options = default_optimizer(SW_OPTIMIZER_FTRL);
    check_optimizer(options);
    options.lr = 0.2;
    options.l1_regularization_strength = 0.8;
    options.l2_regularization_strength = 0.3;
    options.l2_shrinkage_regularization_strength = 0.1;
    options.beta = 0.4;
    for (size_t i = 0; i < SW_COUNT_OF(powers); i++) {
        options.learning_rate_power = powers[i];
        options.initial_accumulator_value = i % 2 ? 0.1 : 0;
        check_optimizer(options);
    }
}

static void ftrl_gives_zero_for_a_zero_accumulator_and_gradient(void **state) {
    (void)state;
    sw_optimizer options = default_optimizer(SW_OPTIMIZER_FTRL);
    sw_row_format format = sw_row_format_make(1, SW_FLOAT32, options.kind);
    sw_step step = sw_step_make(&options, 1, 0, 1);
    float row[] = {1, 0, 0};
    update_row(&format, &step, 0, &(float){0}, row);
    assert_int_equal(bits_of(row[0]), 0);
}

static void rowwise_adagrad_sums_squares_in_the_documented_order(void **state) {
    (void)state;
    static float row[MOST_DIM + 1];
    float gradient[MOST_DIM];
    sw_optimizer options = default_optimizer(SW_OPTIMIZER_ROWWISE_ADAGRAD);
    sw_step step = sw_step_make(&options, 1, 0, 1);
    for (uint32_t dim = 1; dim <= MOST_DIM; dim++) {
        uint64_t random = dim;
        fill_floats(gradient, dim, &random);
        float sums[32] = {0};
        for (size_t i = 0; i < dim; i++)
            sums[i % 32] += gradient[i] * gradient[i];
        for (size_t half = 16; half > 0; half /= 2)
            for (size_t i = 0; i < half; i++)
                sums[i] += sums[i + half];

        sw_row_format format = sw_row_format_make(dim, SW_FLOAT32, options.kind);
        sw_optimizer_reset_state(&options, &format, row);
        update_row(&format, &step, 0, gradient, row);
        assert_true(row[dim] == sums[0] / (float)dim);
    }
}

static void adam_is_corrected_for_bias_after_any_number_of_updates(void **state) {
    (void)state;
    sw_optimizer options = default_optimizer(SW_OPTIMIZER_ADAM);
    options.beta2 = 0.999999;
    for (uint64_t t = 1; t < UINT64_C(1) << 62; t = 3 * t + 1) {
        double expected = options.lr * sqrt(1 - pow(options.beta2, (double)t)) /
                          (1 - pow(options.beta1, (double)t));
        assert_near(sw_step_make(&options, t, 0, 0).rate, expected, 1e-7 * expected);
    }
}

static void powers_are_accurate_over_all_magnitudes(void **state) {
    (void)state;
    const float exponents[] = {0, 0.01F, 0.3F, 0.5F, 1, 2.5F, 1e30F};
    for (size_t e = 0; e < SW_COUNT_OF(exponents); e++) {
        float y = exponents[e];
        for (uint32_t bits = 1; bits < SW_INFINITY_BITS; bits += 1 + bits / 4096) {
            double expected = pow((double)float_of(bits), (double)y);
            double actual = sw_power(float_of(bits), y);
            if (expected > FLT_MAX)
                assert_true(actual > 0.9999 * FLT_MAX);
            else
                assert_near(actual, expected,
                            2e-7 * (1 + fabs(log2(expected + 1e-300))) * expected + FLT_TRUE_MIN);
        }
        assert_true(sw_power(0, y) == powf(0, y));
        assert_true(sw_power(1, y) == 1);
        assert_true(sw_power(INFINITY, y) == powf(INFINITY, y));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sgd_follows_torch),
        cmocka_unit_test(adagrad_follows_torch),
        cmocka_unit_test(rowwise_adagrad_follows_fbgemm),
        cmocka_unit_test(adam_follows_torch_sparse_adam),
        cmocka_unit_test(ftrl_follows_keras),
        cmocka_unit_test(ftrl_gives_zero_for_a_zero_accumulator_and_gradient),
        cmocka_unit_test(rowwise_adagrad_sums_squares_in_the_documented_order),
        cmocka_unit_test(adam_is_corrected_for_bias_after_any_number_of_updates),
        cmocka_unit_test(powers_are_accurate_over_all_magnitudes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
