/* The bits of rows: first values, storage formats, the order of sums, digests and string keys. */
#include <fenv.h>
#include <math.h>

#include "support/known.h"
#include "support/process.h"

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

static sw_context *context;

/* The rows that `count` keys get in a new table, which the caller frees. */
static float *first_values(sw_context *where, sw_table_options options, const int64_t *keys,
                           size_t count) {
    sw_table *table = open_table(where, options);
    float *rows = new_rows(count, dim_of(&options));
    OK(sw_table_get(table, keys, count, true, rows));
    sw_table_close(table);
    return rows;
}

typedef struct sample {
    double mean;
    double deviation;
    double least;
    double greatest;
    double correlation; /* Of the same element in neighbouring keys. */
} sample;

static sample sample_first_values(sw_table_options options) {
    const size_t count = 10000;
    size_t dim = dim_of(&options);
    size_t n = count * dim;
    int64_t *keys = NEW(int64_t, count);
    for (size_t i = 0; i < count; i++)
        keys[i] = (int64_t)i;
    float *values = first_values(context, options, keys, count);
    sample s = {.least = INFINITY, .greatest = -INFINITY};
    for (size_t i = 0; i < n; i++) {
        s.mean += values[i] / (double)n;
        s.least = fmin(s.least, values[i]);
        s.greatest = fmax(s.greatest, values[i]);
    }
    double variance = 0;
    for (size_t i = 0; i < n; i++) {
        variance += (values[i] - s.mean) * (values[i] - s.mean) / (double)n;
        s.correlation += (values[i] - s.mean) * (values[(i + dim) % n] - s.mean) / (double)n;
    }
    s.deviation = sqrt(variance);
    s.correlation /= variance;
    free(values);
    free(keys);
    return s;
}

TEST(normal_first_values_have_the_mean_and_spread_asked_for) {
    sw_table_options options = options_of(25, NULL);
    sample s = sample_first_values(options);
    AT_MOST(fabs(s.mean), 1e-4);
    AT_MOST(fabs(s.deviation - 0.01), 1e-4);
    AT_MOST(fabs(s.correlation), 0.01);
    AT_LEAST(s.greatest, 0.035);
    AT_MOST(s.least, -0.035);
    options.default_mean = -3;
    options.default_std = 2;
    s = sample_first_values(options);
    AT_MOST(fabs(s.mean + 3), 0.02);
    AT_MOST(fabs(s.deviation - 2), 0.02);
}

TEST(uniform_first_values_fill_their_range) {
    sw_table_options options = options_of(25, NULL);
    options.default_value = SW_DEFAULT_UNIFORM;
    options.default_low = -1;
    options.default_high = 5;
    sample s = sample_first_values(options);
    assert_true(s.least >= -1 && s.least < -0.99 && s.greatest > 4.99 && s.greatest <= 5);
    AT_MOST(fabs(s.mean - 2), 0.02);
    AT_MOST(fabs(s.deviation - sqrt(3)), 0.02);
    AT_MOST(fabs(s.correlation), 0.01);
}

TEST(key_has_one_first_value_in_any_order_and_process) {
    const size_t dim = 8;
    sw_table_options options = options_of(dim, NULL);
    options.seed = 7;
    float *forward = first_values(context, options, (int64_t[]){1, 2, 3}, 3);
    pid_t child = start_child();
    if (child == 0) {
        float *backward = first_values(open_context(TINY, 0), options, (int64_t[]){3, 2, 1}, 3);
        for (size_t i = 0; i < 3; i++)
            expect_floats(backward + i * dim, forward + (2 - i) * dim, dim);
        _Exit(0);
    }
    expect_child_succeeds(child);
    assert_memory_not_equal(forward, forward + dim, dim * sizeof(float));
    free(forward);
}

TEST(every_bit_of_the_seed_and_the_key_changes_the_first_value) {
    sw_table_options options = options_of(4, NULL);
    float *base = first_values(context, options, &(int64_t){0}, 1);
    for (int bit = 0; bit < 128; bit++) {
        uint64_t mask = UINT64_C(1) << bit % 64;
        options.seed = bit < 64 ? mask : 0;
        float *other = first_values(context, options, &(int64_t){bit < 64 ? 0 : (int64_t)mask}, 1);
        assert_memory_not_equal(base, other, 4 * sizeof(float));
        free(other);
    }
    free(base);
}

TEST(table_copies_its_default_row_and_optimizer) {
    float given[] = {1, 2, 3};
    sw_optimizer sgd = optimizer_of(SW_OPTIMIZER_SGD, 0.5);
    sw_table_options options = options_of(3, &sgd);
    options.default_value = SW_DEFAULT_ROW;
    options.default_row = given;
    sw_table *table = open_table(context, options);
    fill(given, 3, 9);
    sgd.lr = 100;
    float row[3];
    OK(sw_table_get(table, &(int64_t){1}, 1, true, row));
    OK(sw_table_apply_gradients(table, &(int64_t){1}, 1, (float[]){2, 2, 2}, NULL));
    OK(sw_table_get(table, &(int64_t){1}, 1, false, row));
    expect_floats(row, (float[]){0, 1, 2}, 3);
    sw_table_close(table);
}

static void expect_stored_as(sw_dtype dtype, const float *given, const float *wanted, size_t dim) {
    sw_table_options options = options_of(dim, NULL);
    options.value_dtype = dtype;
    sw_table *table = open_table(context, options);
    float *row = NEW(float, dim);
    OK(sw_table_put(table, &(int64_t){1}, 1, given, NULL));
    OK(sw_table_get(table, &(int64_t){1}, 1, false, row));
    expect_floats(row, wanted, dim);
    free(row);
    sw_table_close(table);
}

TEST(float32_rows_keep_every_bit) {
    const float odd[] = {-0.0F, 0x1p-149F,       INFINITY,       -INFINITY,
                         NAN,   -nanf("0x1234"), 0x1.fffffep127F};
    expect_stored_as(SW_FLOAT32, odd, odd, COUNT_OF(odd));
}

TEST(put_rounds_sixteen_bit_rows_to_nearest_even) {
    expect_stored_as(SW_FLOAT16, (float[]){2049, 2051, 2049.5F, 65519, 65520, 0x1p-25F, 0x1.8p-25F},
                     (float[]){2048, 2052, 2050, 65504, INFINITY, 0, 0x1p-24F}, 7);
    expect_stored_as(SW_BFLOAT16, (float[]){257, 259, -257.5F, 0x1.fffffep127F, -0.0F},
                     (float[]){256, 260, -258, INFINITY, -0.0F}, 5);
}

/* In float32, 1e8 swallows a 1 that follows it, so each order of these terms gives its own sum. */
TEST(sums_run_in_batch_order) {
    const float terms[] = {1, 1e8F, 1, -1e8F, 2, 4};
    sw_table_options options = known_options(1);
    options.default_value = SW_DEFAULT_CONSTANT;
    sw_table *table = open_table(context, options);
    const int64_t keys[] = {6, 1, 4, 2, 5, 3};
    const int64_t same[6] = {0};
    float sum;
    OK(sw_table_put(table, keys, 6, terms, NULL));
    OK(sw_table_pool(table, keys, 6, same, 1, SW_POOL_SUM, NULL, false, &sum));
    expect_filled(&sum, 1, 6);
    OK(sw_table_get(table, same, 1, true, &sum));
    OK(sw_table_apply_gradients(table, same, 6, terms, NULL));
    OK(sw_table_get(table, same, 1, false, &sum));
    expect_filled(&sum, 1, -6);
    sw_table_close(table);
}

static uint64_t digest_of_rows(const int64_t *keys, size_t count, const float *rows) {
    sw_table *table = open_table(context, options_of(2, NULL));
    OK(sw_table_put(table, keys, count, rows, NULL));
    uint64_t digest = digest_of(table);
    sw_table_close(table);
    return digest;
}

TEST(digest_tells_tables_apart) {
    const uint64_t digests[] = {
        digest_of_rows(NULL, 0, NULL),
        digest_of_rows((int64_t[]){0}, 1, (float[]){0, 0}),
        digest_of_rows((int64_t[]){0}, 1, (float[]){0, -0.0F}),
        digest_of_rows((int64_t[]){1, 2}, 2, (float[]){1, 2, 3, 4}),
        digest_of_rows((int64_t[]){2, 1}, 2, (float[]){1, 2, 3, 4}),
        digest_of_rows((int64_t[]){1, 3}, 2, (float[]){1, 2, 3, 4}),
        digest_of_rows((int64_t[]){1, 2}, 2, (float[]){2, 1, 3, 4}),
        digest_of_rows((int64_t[]){1, 2}, 2, (float[]){1, 2, 3, 0x1.000002p2F}),
        digest_of_rows((int64_t[]){1, 2}, 2, (float[]){1, 2, 1, 2}),
        digest_of_rows((int64_t[]){1, 2}, 2, (float[]){3, 4, 3, 4}),
    };
    for (size_t i = 0; i < COUNT_OF(digests); i++)
        for (size_t j = 0; j < i; j++)
            assert_int_not_equal(digests[i], digests[j]);
    assert_int_equal(digest_of_rows((int64_t[]){2, 1}, 2, (float[]){3, 4, 1, 2}), digests[3]);
}

/* The values are those of the reference implementation's Python binding. */
TEST(string_keys_are_xxh3) {
    char bytes[5000];
    for (size_t i = 0; i < sizeof bytes; i++)
        bytes[i] = (char)(i % 251);
    const char *texts[] = {"", "abc", "user=42", "na\xc3\xafve caf\xc3\xa9", "a\0b", bytes, bytes};
    const size_t lengths[] = {0, 3, 7, 12, 3, 200, 5000};
    const uint64_t wanted[] = {0x2d06800538d394c2, 0x78af5f94892f3950, 0xa9a2d0972ffca802,
                               0x6bf74e365f953d97, 0xd5a06cd078125351, 0xf42a8864feaf0703,
                               0xb418500fc42320ee};
    int64_t keys[COUNT_OF(texts)];
    OK(sw_hash_keys(texts, lengths, COUNT_OF(texts), keys));
    assert_memory_equal(keys, wanted, sizeof wanted);
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        assert_int_equal(sw_hash_key(texts[i], lengths[i]), wanted[i]);
    OK(sw_hash_keys(texts, NULL, 5, keys));
    assert_memory_equal(keys, wanted, 4 * sizeof *wanted);
    assert_int_equal(keys[4], 0xe6c632b61e964e1f); /* "a" */
}

static void flush_denormals_to_zero(void) {
#if defined(__x86_64__)
    _mm_setcsr(_mm_getcsr() | 0x8040);
#else
    uint64_t control;
    __asm__ volatile("mrs %0, fpcr" : "=r"(control));
    __asm__ volatile("msr fpcr, %0" : : "r"(control | 1U << 24));
#endif
}

static void round_upward(void) {
    fesetround(FE_UPWARD);
}

static void round_toward_zero(void) {
    fesetround(FE_TOWARDZERO);
}

/* Arithmetic whose bits show the rounding mode and whether denormals are flushed. */
static uint64_t probe_float_mode(void) {
    volatile float small = 0x1p-140F;
    volatile float three = 3;
    const float results[] = {small * three, 1 / three, -1 / three};
    return (uint64_t)sw_hash_key((const char *)results, sizeof results);
}

/* Changes the mode before the context starts, so that its threads inherit it too. */
static uint64_t train_in_mode(void (*change_mode)(void), sw_optimizer_kind kind, double scale) {
    const size_t count = 20000;
    const size_t dim = 12;
    int64_t *keys = keys_from(0, count);
    float *values = new_rows(count, dim);
    random_floats(&(rng){1}, values, count * dim);
    for (size_t i = 0; i < count * dim; i++)
        values[i] = (float)(values[i] * scale);
    sw_optimizer optimizer = optimizer_of(kind, 0.1);
    sw_table_options options = options_of(dim, &optimizer);
    options.default_std = scale;
    options.default_constant = scale;
    options.default_value = kind == SW_OPTIMIZER_SGD ? SW_DEFAULT_CONSTANT : SW_DEFAULT_NORMAL;
    const int64_t offsets[] = {0, 3, 10};

    fenv_t usual;
    fegetenv(&usual);
    if (change_mode)
        change_mode();
    uint64_t mode = probe_float_mode();
    sw_context *own = open_context_with((setup){.host = ROOMY, .threads = 2});
    sw_table *table = open_table(own, options);
    float pooled[3 * 12];
    OK(sw_table_pool(table, keys, count, offsets, 3, SW_POOL_MEAN, values, true, pooled));
    OK(sw_table_apply_gradients(table, keys, count, values, NULL));
    OK(sw_table_set_lr(table, 0.07));
    OK(sw_table_apply_pooled_gradients(table, keys, count, offsets, 3, SW_POOL_MEAN, NULL, values,
                                       NULL));
    uint64_t hash = (uint64_t)sw_hash_key((const char *)pooled, sizeof pooled);
    OK(sw_table_pool(table, keys, count, offsets, 3, SW_POOL_MEAN, NULL, false, pooled));
    hash += 3 * (uint64_t)sw_hash_key((const char *)pooled, sizeof pooled) + digest_of(table);
    uint64_t mode_after = probe_float_mode();
    fesetenv(&usual);

    assert_int_equal(mode_after, mode);
    assert_int_equal(mode != probe_float_mode(), change_mode != NULL);
    sw_table_close(table);
    close_context(own);
    free(values);
    free(keys);
    return hash;
}

TEST(callers_rounding_mode_changes_no_result) {
    for (sw_optimizer_kind kind = SW_OPTIMIZER_SGD; kind <= SW_OPTIMIZER_FTRL; kind++) {
        uint64_t usual = train_in_mode(NULL, kind, 0.3);
        assert_int_equal(train_in_mode(round_upward, kind, 0.3), usual);
        assert_int_equal(train_in_mode(round_toward_zero, kind, 0.3), usual);
    }
}

TEST(callers_flush_to_zero_changes_no_result) {
    for (sw_optimizer_kind kind = SW_OPTIMIZER_SGD; kind <= SW_OPTIMIZER_ADAGRAD; kind++)
        assert_int_equal(train_in_mode(flush_denormals_to_zero, kind, 1e-39),
                         train_in_mode(NULL, kind, 1e-39));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(normal_first_values_have_the_mean_and_spread_asked_for),
        cmocka_unit_test(uniform_first_values_fill_their_range),
        cmocka_unit_test(key_has_one_first_value_in_any_order_and_process),
        cmocka_unit_test(every_bit_of_the_seed_and_the_key_changes_the_first_value),
        cmocka_unit_test(table_copies_its_default_row_and_optimizer),
        cmocka_unit_test(float32_rows_keep_every_bit),
        cmocka_unit_test(put_rounds_sixteen_bit_rows_to_nearest_even),
        cmocka_unit_test(sums_run_in_batch_order),
        cmocka_unit_test(digest_tells_tables_apart),
        cmocka_unit_test(string_keys_are_xxh3),
        cmocka_unit_test(callers_rounding_mode_changes_no_result),
        cmocka_unit_test(callers_flush_to_zero_changes_no_result),
    };
    context = open_context(ROOMY, 0);
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    sw_context_close(context);
    return failures;
}
