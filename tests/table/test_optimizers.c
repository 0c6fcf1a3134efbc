/* Optimizers against double-precision references that run on their own for many steps, on rows
 * that go to disk and back with their state. */
#include <math.h>

#include "support/known.h"
#include "support/reference.h"

enum {
    DIM = 37,
    ROWS = 40,
    BATCH = 25,
    STEPS = 60,
    STEPS_BETWEEN_FLOODS = 20,
};

typedef struct trial {
    sw_optimizer optimizer;
    sw_table *table;
    rng random;
    element rows[ROWS][DIM];
} trial;

static void step_both(trial *t, uint64_t step) {
    size_t count = step % 7 == 3 ? 0 : BATCH;
    int64_t keys[BATCH];
    float gradients[BATCH][DIM];
    float sums[ROWS][DIM] = {0};
    bool touched[ROWS] = {0};
    for (size_t k = 0; k < count; k++) {
        keys[k] = (int64_t)random_below(&t->random, ROWS);
        touched[keys[k]] = true;
        random_floats(&t->random, gradients[k], DIM);
        for (size_t i = 0; i < DIM; i++)
            sums[keys[k]][i] += gradients[k][i];
    }
    OK(sw_table_apply_gradients(t->table, keys, count, gradients[0], NULL));
    for (size_t key = 0; key < ROWS; key++)
        if (touched[key])
            reference_update(&t->optimizer, step, sums[key], DIM, t->rows[key]);
}

/* Another table takes the memory, until none of the trial's rows is left there. */
static void flood(trial *t, sw_context *context) {
    known other = open_known(context, 256);
    for (size_t first = 0; table_stats(t->table).host_rows > 0; first += 500) {
        AT_MOST(first, 20000);
        put_range(other, first, 500, 0);
    }
    sw_table_close(other.table);
}

static void follow_reference(sw_optimizer optimizer) {
    sw_context *context = open_context(TINY, GIB);
    trial t = {optimizer, open_table(context, options_of(DIM, &optimizer)), .random = {1}};
    float row[DIM];
    for (int64_t key = 0; key < ROWS; key++) {
        random_floats(&t.random, row, DIM);
        OK(sw_table_put(t.table, &key, 1, row, NULL));
        for (size_t i = 0; i < DIM; i++)
            t.rows[key][i] = fresh_element(&optimizer, row[i]);
    }
    for (uint64_t step = 1; step <= STEPS; step++) {
        step_both(&t, step);
        if (step % STEPS_BETWEEN_FLOODS == 10) {
            flood(&t, context);
            OK(sw_table_put(t.table, NULL, 0, NULL, NULL)); /* A tick, but no optimizer step. */
            t.optimizer.lr /= 2;
            OK(sw_table_set_lr(t.table, t.optimizer.lr));
        }
    }
    for (int64_t key = 0; key < ROWS; key++) {
        OK(sw_table_get(t.table, &key, 1, false, row));
        for (size_t i = 0; i < DIM; i++)
            AT_MOST(fabs(row[i] - t.rows[key][i].value), 3e-6);
    }
    AT_LEAST(table_stats(t.table).misses, ROWS);
    sw_table_close(t.table);
    close_context(context);
}

static void follow_both_ways(sw_optimizer optimizer) {
    follow_reference(optimizer);
    optimizer.maximize = true;
    follow_reference(optimizer);
}

TEST(sgd_follows_torch) {
    follow_both_ways(optimizer_of(SW_OPTIMIZER_SGD, 0.1));
}

TEST(adagrad_follows_torch) {
    sw_optimizer optimizer = optimizer_of(SW_OPTIMIZER_ADAGRAD, 0.1);
    follow_reference(optimizer);
    optimizer.eps = 0.3;
    optimizer.lr_decay = 0.05;
    optimizer.initial_accumulator_value = 0.5;
    follow_both_ways(optimizer);
}

TEST(rowwise_adagrad_follows_fbgemm) {
    sw_optimizer optimizer = optimizer_of(SW_OPTIMIZER_ROWWISE_ADAGRAD, 0.1);
    follow_reference(optimizer);
    optimizer.eps = 0.3;
    optimizer.initial_accumulator_value = 0.5;
    follow_both_ways(optimizer);
}

TEST(adam_follows_torch_sparse_adam) {
    sw_optimizer optimizer = optimizer_of(SW_OPTIMIZER_ADAM, 0.1);
    follow_reference(optimizer);
    optimizer.eps = 0.3;
    optimizer.beta1 = 0.5;
    optimizer.beta2 = 0.8;
    follow_both_ways(optimizer);
}

TEST(ftrl_follows_keras) {
    sw_optimizer optimizer = optimizer_of(SW_OPTIMIZER_FTRL, 0.1);
    follow_reference(optimizer);
    optimizer.l1_regularization_strength = 0.8;
    optimizer.l2_regularization_strength = 0.4;
    optimizer.l2_shrinkage_regularization_strength = 0.2;
    optimizer.beta = 0.6;
    follow_both_ways(optimizer);
    optimizer.learning_rate_power = -0.3;
    follow_reference(optimizer);
    optimizer.learning_rate_power = 0;
    follow_reference(optimizer);
}

TEST(defaults_are_those_of_the_optimizers_followed) {
    sw_optimizer o[SW_OPTIMIZER_FTRL + 1];
    for (sw_optimizer_kind kind = SW_OPTIMIZER_SGD; kind <= SW_OPTIMIZER_FTRL; kind++) {
        OK(sw_optimizer_init(&o[kind], sizeof o[kind], kind));
        bool adagrad = kind == SW_OPTIMIZER_ADAGRAD || kind == SW_OPTIMIZER_ROWWISE_ADAGRAD;
        assert_true(o[kind].kind == kind && !o[kind].maximize);
        assert_true(o[kind].lr == (adagrad ? 0.01 : 0.001));
        assert_true(!adagrad || o[kind].initial_accumulator_value == 0);
    }
    const sw_optimizer *adam = &o[SW_OPTIMIZER_ADAM];
    const sw_optimizer *ftrl = &o[SW_OPTIMIZER_FTRL];
    assert_true(o[SW_OPTIMIZER_ADAGRAD].eps == 1e-10 && o[SW_OPTIMIZER_ADAGRAD].lr_decay == 0);
    assert_true(o[SW_OPTIMIZER_ROWWISE_ADAGRAD].eps == 1e-8);
    assert_true(adam->eps == 1e-8 && adam->beta1 == 0.9 && adam->beta2 == 0.999);
    assert_true(ftrl->initial_accumulator_value == 0.1 && ftrl->learning_rate_power == -0.5);
    assert_true(ftrl->l1_regularization_strength == 0 && ftrl->l2_regularization_strength == 0);
    assert_true(ftrl->l2_shrinkage_regularization_strength == 0 && ftrl->beta == 0);
}

/* Sets key 0's one value to 0, and tells how far a gradient then moves it. */
static float step_from_zero(sw_table *table, float gradient) {
    const int64_t key = 0;
    float value = 0;
    OK(sw_table_put(table, &key, 1, &value, NULL));
    OK(sw_table_apply_gradients(table, &key, 1, &gradient, NULL));
    OK(sw_table_get(table, &key, 1, false, &value));
    return -value;
}

TEST(put_keeps_optimizer_state_and_erase_forgets_it) {
    sw_context *context = open_context(TINY, 0);
    sw_optimizer adagrad = optimizer_of(SW_OPTIMIZER_ADAGRAD, 5);
    sw_table *table = open_table(context, options_of(1, &adagrad));
    assert_float_equal(step_from_zero(table, 3), 5, 1e-6);
    assert_float_equal(step_from_zero(table, 4), 4, 1e-6);
    OK(sw_table_erase(table, &(int64_t){0}, 1));
    assert_float_equal(step_from_zero(table, 4), 5, 1e-6);
    OK(sw_table_clear(table));
    assert_float_equal(step_from_zero(table, 4), 5, 1e-6);
    double lr = 0;
    OK(sw_table_set_lr(table, 0.3));
    OK(sw_table_get_lr(table, &lr));
    assert_true(lr == 0.3);
    sw_table_close(table);
    close_context(context);
}

/* Each step is an eighth of the format's spacing or less, which rounding to nearest would drop. */
static void expect_small_steps_add_up(sw_dtype dtype, double spacing) {
    const size_t dim = 1000;
    const int steps = 400;
    sw_context *context = open_context(ROOMY, 0);
    sw_optimizer sgd = optimizer_of(SW_OPTIMIZER_SGD, spacing / 8);
    sw_table_options options = options_of(dim, &sgd);
    options.value_dtype = dtype;
    options.default_value = SW_DEFAULT_CONSTANT;
    options.default_constant = 1;
    known t = {open_table(context, options), dim};
    const int64_t keys[] = {1, 2};
    float *rows = new_rows(2, dim);
    OK(sw_table_get(t.table, keys, 2, true, rows));
    for (int step = 0; step < steps; step++)
        OK(bump_keys(t, keys, 2, NULL));
    OK(sw_table_get(t.table, keys, 2, false, rows));
    double mean = 0;
    for (size_t i = 0; i < dim; i++) {
        double climbed = (rows[i] - 1) / spacing;
        AT_MOST(fabs(climbed - steps / 8.0), 40);
        mean += climbed / (double)dim;
    }
    AT_MOST(fabs(mean - steps / 8.0), 1);
    assert_memory_not_equal(rows, rows + dim, dim * sizeof(float));
    free(rows);
    sw_table_close(t.table);
    close_context(context);
}

TEST(stochastic_rounding_loses_no_small_updates) {
    expect_small_steps_add_up(SW_FLOAT16, 0x1p-10);
    expect_small_steps_add_up(SW_BFLOAT16, 0x1p-7);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sgd_follows_torch),
        cmocka_unit_test(adagrad_follows_torch),
        cmocka_unit_test(rowwise_adagrad_follows_fbgemm),
        cmocka_unit_test(adam_follows_torch_sparse_adam),
        cmocka_unit_test(ftrl_follows_keras),
        cmocka_unit_test(defaults_are_those_of_the_optimizers_followed),
        cmocka_unit_test(put_keeps_optimizer_state_and_erase_forgets_it),
        cmocka_unit_test(stochastic_rounding_loses_no_small_updates),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
