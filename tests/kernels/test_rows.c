/* Moving and summing rows, against plain loops. */
#include "support.h"

enum {
    ROWS = 200,
    MOST_DIM = 1100,
    TERMS = 600,
};

static const uint32_t dims[] = {1, 3, 8, 9, 16, 31, 32, 64, 100, 128, MOST_DIM};

static float storage[ROWS][MOST_DIM + 1];
static float values[ROWS * MOST_DIM];
static _Alignas(16) float out[ROWS * MOST_DIM];
static void *rows[ROWS];

/* Row i gets row i of `values`, which every data type holds exactly. */
static void make_rows(const sw_row_format *format) {
    uint64_t random = format->dim;
    for (size_t i = 0; i < ROWS * format->dim; i++)
        values[i] = float_of(bits_of(next_float(&random)) & 0xFFFF0000U);
    for (size_t i = 0; i < ROWS; i++) {
        rows[i] = storage[i * 7 % ROWS];
        write_row(format, values + i * format->dim, rows[i]);
    }
}

static void for_each_format(void (*check)(const sw_row_format *)) {
    for (size_t d = 0; d < SW_COUNT_OF(dims); d++) {
        for (size_t t = 0; t < SW_COUNT_OF(all_dtypes); t++) {
            sw_row_format format =
                sw_row_format_make(dims[d], all_dtypes[t], SW_OPTIMIZER_ROWWISE_ADAGRAD);
            make_rows(&format);
            check(&format);
        }
    }
}

static void check_gather(const sw_row_format *format) {
    for (int stream = 0; stream < 2; stream++) {
        memset(out, 0, sizeof out);
        best_kernels()->gather(format, (const void *const *)rows, ROWS, stream, out);
        assert_memory_equal(out, values, sizeof(float) * ROWS * format->dim);
    }
}

static void gather_returns_the_rows_in_order(void **state) {
    (void)state;
    for_each_format(check_gather);
}

static void check_scatter(const sw_row_format *format) {
    const uint32_t sources[] = {5, 6, 5, 0};
    const size_t expected[] = {5, 1, 5, 0};
    void *targets[] = {rows[0], NULL, rows[2], rows[3]};
    sw_optimizer optimizer = default_optimizer(format->optimizer);
    optimizer.initial_accumulator_value = 7;
    sw_optimizer_reset_state(&optimizer, format, rows[0]);

    best_kernels()->scatter(format, values, sources, targets, SW_COUNT_OF(targets));
    for (size_t i = 0; i < SW_COUNT_OF(targets); i++) {
        read_row(format, rows[i], out);
        assert_memory_equal(out, values + expected[i] * format->dim, format->dim * sizeof(float));
    }
    assert_true(((float *)rows[0])[format->state_offset / sizeof(float)] == 7);
}

static void scatter_follows_sources_skips_null_and_keeps_state(void **state) {
    (void)state;
    for_each_format(check_scatter);
}

static void check_pool(const sw_row_format *format) {
    const uint32_t starts[] = {2, 5, 5, 6, 150, ROWS, ROWS};
    const size_t bags = SW_COUNT_OF(starts) - 1;
    const float held = 0.3F;
    float weights[ROWS];
    uint64_t random = 1;
    fill_floats(weights, ROWS, &random);
    for (int flags = 0; flags < 4; flags++) {
        bool weighted = flags & 1;
        bool resume = flags & 2;
        for (size_t i = 0; i < bags * format->dim; i++)
            out[i] = held;
        best_kernels()->pool(format, (const void *const *)rows, weighted ? weights : NULL, starts,
                             bags, resume, out);
        for (size_t i = 0; i < bags * format->dim; i++) {
            size_t bag = i / format->dim;
            float sum = resume && bag == 0 ? held : 0;
            for (size_t row = starts[bag]; row < starts[bag + 1]; row++)
                sum += (weighted ? weights[row] : 1) * values[row * format->dim + i % format->dim];
            assert_int_equal(bits_of(out[i]), bits_of(sum));
        }
    }
}

static void pool_adds_weighted_rows_in_order(void **state) {
    (void)state;
    for_each_format(check_pool);
}

/* SGD at rate 1 leaves the negated gradient in a row of zeros. */
static void check_gradient_sums(uint32_t dim, bool scaled) {
    const uint32_t starts[] = {3, 4, 6, 9, TERMS};
    uint32_t sources[TERMS];
    float scales[TERMS];
    uint64_t random = dim;
    fill_floats(values, ROWS * dim, &random);
    fill_floats(scales, TERMS, &random);
    for (size_t term = 0; term < TERMS; term++)
        sources[term] = next_word(&random) % ROWS;
    memset(storage, 0, sizeof storage);
    void *targets[] = {storage[0], storage[1], NULL, storage[3]};

    sw_row_format format = sw_row_format_make(dim, SW_FLOAT32, SW_OPTIMIZER_SGD);
    sw_optimizer sgd = default_optimizer(SW_OPTIMIZER_SGD);
    sgd.lr = 1;
    sw_step step = sw_step_make(&sgd, 1, 0, 1);
    sw_gradient_groups groups = {4, targets, NULL, starts, sources, scaled ? scales : NULL, values};
    best_kernels()->update(&format, &step, &groups);

    for (size_t i = 0; i < groups.count * dim; i++) {
        size_t row = i / dim;
        float sum = 0;
        for (size_t term = starts[row]; targets[row] && term < starts[row + 1]; term++)
            sum += (scaled ? scales[term] : 1) * values[sources[term] * dim + i % dim];
        assert_true(storage[row][i % dim] == -sum);
    }
}

static void update_adds_scaled_gradients_in_order(void **state) {
    (void)state;
    for (size_t d = 0; d < SW_COUNT_OF(dims); d++) {
        check_gradient_sums(dims[d], false);
        check_gradient_sums(dims[d], true);
    }
}

static void divide_rounds_each_quotient_once(void **state) {
    (void)state;
    uint64_t random = 2;
    fill_floats(values, 1001, &random);
    memcpy(out, values, 1001 * sizeof(float));
    best_kernels()->divide(out, 1000, 7);
    for (size_t i = 0; i < 1000; i++)
        assert_true(out[i] == values[i] / 7);
    assert_true(out[1000] == values[1000]);
}

static void copies_keep_a_nan_and_arithmetic_makes_it_canonical(void **state) {
    (void)state;
    const uint32_t odd_nan = 0xFF812345U;
    const uint32_t starts[] = {0, 1};
    const float given = float_of(odd_nan);
    sw_row_format format = sw_row_format_make(1, SW_FLOAT32, SW_OPTIMIZER_ADAM);
    float row[3] = {0};
    write_row(&format, &given, row);
    read_row(&format, row, out);
    assert_int_equal(bits_of(out[0]), odd_nan);

    best_kernels()->divide(out, 1, 2);
    assert_int_equal(bits_of(out[0]), CANONICAL_NAN);
    best_kernels()->pool(&format, (const void *[]){row}, NULL, starts, 1, false, out + 1);
    assert_int_equal(bits_of(out[1]), CANONICAL_NAN);
    sw_optimizer adam = default_optimizer(SW_OPTIMIZER_ADAM);
    sw_step step = sw_step_make(&adam, 1, 0, 1);
    update_row(&format, &step, 0, &given, row);
    for (size_t i = 0; i < SW_COUNT_OF(row); i++)
        assert_int_equal(bits_of(row[i]), CANONICAL_NAN);
}

/* Any access would fault. */
static void empty_batches_touch_no_array(void **state) {
    (void)state;
    const sw_kernels *kernels = best_kernels();
    sw_row_format format = sw_row_format_make(16, SW_FLOAT32, SW_OPTIMIZER_SGD);
    kernels->gather(&format, NULL, 0, true, NULL);
    kernels->pool(&format, NULL, NULL, NULL, 0, true, NULL);
    kernels->divide(NULL, 0, 1);
    kernels->scatter(&format, NULL, NULL, NULL, 0);
    kernels->initialize(&format, &(sw_initializer){0}, NULL, NULL, 0);
    kernels->update(&format, &(sw_step){0}, &(sw_gradient_groups){0});
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(gather_returns_the_rows_in_order),
        cmocka_unit_test(scatter_follows_sources_skips_null_and_keeps_state),
        cmocka_unit_test(pool_adds_weighted_rows_in_order),
        cmocka_unit_test(update_adds_scaled_gradients_in_order),
        cmocka_unit_test(divide_rounds_each_quotient_once),
        cmocka_unit_test(copies_keep_a_nan_and_arithmetic_makes_it_canonical),
        cmocka_unit_test(empty_batches_touch_no_array),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
