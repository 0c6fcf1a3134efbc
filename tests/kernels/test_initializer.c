/* The first values of rows: their frozen bits, their distribution and their independence. */
#include <stdlib.h>

#include "support.h"

#include "kernels/math/random.h"

enum {
    KEYS = 1 << 15,
    DIM = 16,
    DRAWS = KEYS * DIM,
    BINS = 256,
};

static int64_t keys[KEYS];
static float draws[DRAWS];
static float others[DRAWS];

static void draw_row(const sw_initializer *initializer, sw_dtype dtype, uint32_t dim, int64_t key,
                     void *row) {
    sw_row_format format = sw_row_format_make(dim, dtype, SW_OPTIMIZER_NONE);
    best_kernels()->initialize(&format, initializer, &key, &row, 1);
}

/* The rows of the keys first, first + stride, ... */
static void draw_table(sw_default_value kind, uint64_t seed, uint64_t first, uint64_t stride,
                       float *out) {
    static void *rows[KEYS];
    for (size_t i = 0; i < KEYS; i++) {
        keys[i] = (int64_t)(first + i * stride);
        rows[i] = out + i * DIM;
    }
    sw_row_format format = sw_row_format_make(DIM, SW_FLOAT32, SW_OPTIMIZER_NONE);
    best_kernels()->initialize(&format, &(sw_initializer){seed, kind, 0, 1}, keys, rows, KEYS);
}

static double normal_cdf(double x) {
    return erfc(-x / sqrt(2)) / 2;
}

/* Pearson's statistic over equally likely bins must lie within five standard deviations. */
static void assert_even(const double *counts, double total) {
    double statistic = 0;
    for (size_t bin = 0; bin < BINS; bin++)
        statistic += pow(counts[bin] - total / BINS, 2) / (total / BINS);
    assert_near(statistic, BINS - 1, 5 * sqrt(2 * (BINS - 1)));
}

/* Both arrays are uniform in [0, 1). */
static void assert_independent(const float *a, const float *b, size_t count) {
    double counts[BINS] = {0};
    for (size_t i = 0; i < count; i++)
        counts[16 * (int)(16 * a[i]) + (int)(16 * b[i])]++;
    assert_even(counts, (double)count);
}

/* Tables that were saved or trained earlier depend on these bits. */
static void first_values_are_frozen(void **state) {
    (void)state;
    static const struct {
        uint64_t seed;
        int64_t key;
        uint32_t element;
        uint32_t uniform;
        uint32_t normal;
    } pinned[] = {
        {0, 0, 0, 0x3F09B592, 0x3DC2F7D7},
        {0, 0, 1, 0x3F00BD27, 0x3BED092D},
        {0, 1, 0, 0x3F0C82AD, 0x3DFB78E9},
        {0, -1, 15, 0x3F219B04, 0x3EABA437},
        {42, 1234567890123, 63, 0x3F2F55A6, 0x3EF68A08},
        {UINT64_MAX, INT64_MIN, 1024, 0x3EA3EB02, 0xBEEF476D},
        {1, INT64_MAX, 70000, 0x3E4A7B88, 0xBF5986C4},
    };
    for (size_t i = 0; i < SW_COUNT_OF(pinned); i++) {
        uint32_t element = pinned[i].element;
        sw_initializer initializer = {pinned[i].seed, SW_DEFAULT_UNIFORM, 0, 1};
        draw_row(&initializer, SW_FLOAT32, element + 1, pinned[i].key, draws);
        assert_int_equal(bits_of(draws[element]), pinned[i].uniform);
        initializer.kind = SW_DEFAULT_NORMAL;
        draw_row(&initializer, SW_FLOAT32, element + 1, pinned[i].key, draws);
        assert_int_equal(bits_of(draws[element]), pinned[i].normal);
    }

    draw_table(SW_DEFAULT_NORMAL, 7, 0, 1, draws);
    uint32_t checksum = 0;
    for (size_t i = 0; i < DRAWS; i++)
        checksum = 31 * checksum + bits_of(draws[i]);
    assert_int_equal(checksum, 0xE40D82FFU);
}

/* The device kernels call sw_first_values; the CPU's run its stages apart. */
static void a_value_depends_on_neither_dim_nor_batch(void **state) {
    (void)state;
    for (sw_default_value kind = SW_DEFAULT_NORMAL; kind <= SW_DEFAULT_UNIFORM; kind++) {
        sw_initializer initializer = {3, kind, 0, 1};
        draw_table(kind, 3, 100, 1, draws);
        for (size_t i = 0; i < 100; i++) {
            uint32_t dim = DIM + 13 * (uint32_t)i;
            draw_row(&initializer, SW_FLOAT32, dim, keys[i], others);
            assert_memory_equal(others, draws + i * DIM, DIM * sizeof(float));
            uint64_t stream = sw_random_stream(sw_initializer_salt(3), keys[i]);
            for (uint32_t element = 0; element < dim; element++)
                assert_true(others[element] == sw_first_values(&initializer, stream, element));
        }
    }
}

static void values_are_scaled_then_rounded_to_nearest(void **state) {
    (void)state;
    draw_row(&(sw_initializer){1, SW_DEFAULT_NORMAL, 0, 1}, SW_FLOAT32, 500, -4, draws);
    for (size_t i = 0; i < 500; i++)
        draws[i] = 0.3F + 0.01F * draws[i];
    for (size_t t = 0; t < SW_COUNT_OF(all_dtypes); t++) {
        float actual[500];
        sw_row_format format = sw_row_format_make(500, all_dtypes[t], SW_OPTIMIZER_NONE);
        write_row(&format, draws, others);
        draw_row(&(sw_initializer){1, SW_DEFAULT_NORMAL, 0.3F, 0.01F}, format.dtype, 500, -4,
                 actual);
        assert_memory_equal(actual, others, format.value_bytes);
    }
}

static void uniform_draws_fill_zero_up_to_one(void **state) {
    (void)state;
    assert_true(sw_uniform(0) == 0);
    assert_true(sw_uniform(UINT32_MAX) < 1);
    draw_table(SW_DEFAULT_UNIFORM, 0, 0, 1, draws);
    double leading[BINS] = {0};
    double trailing[BINS] = {0};
    for (size_t i = 0; i < DRAWS; i++) {
        leading[(int)(draws[i] * BINS)]++;
        trailing[(int)ldexpf(draws[i], 24) % BINS]++;
    }
    assert_even(leading, DRAWS);
    assert_even(trailing, DRAWS);
}

static void normal_draws_have_the_normal_distribution(void **state) {
    (void)state;
    draw_table(SW_DEFAULT_NORMAL, 0, 0, 1, draws);
    double counts[BINS] = {0};
    double mean = 0;
    double variance = 0;
    double kurtosis = 0;
    for (size_t i = 0; i < DRAWS; i++) {
        double x = draws[i];
        counts[(int)(normal_cdf(x) * BINS)]++;
        mean += x / DRAWS;
        variance += x * x / DRAWS;
        kurtosis += x * x * x * x / DRAWS;
    }
    assert_even(counts, DRAWS);
    assert_near(mean, 0, 5 * sqrt(1.0 / DRAWS));
    assert_near(variance, 1, 5 * sqrt(2.0 / DRAWS));
    assert_near(kurtosis, 3, 5 * sqrt(96.0 / DRAWS));
}

static void the_quantile_is_accurate_out_to_its_last_level(void **state) {
    (void)state;
    for (uint32_t level = 0; level < 1U << 23; level += level < 50000 ? 1 : 37) {
        double x = sw_normal(level << 8);
        double chance = ldexp(level + 0.5, -24);
        assert_true(normal_cdf(x * (1 + 2.5e-4)) < chance && chance < normal_cdf(x * (1 - 2.5e-4)));
        assert_true(sw_normal(~(level << 8)) == -x);
    }
}

static void neighbouring_elements_and_keys_are_independent(void **state) {
    (void)state;
    const uint64_t strides[] = {1, UINT64_MAX, 1 << 16, UINT64_C(1) << 32, UINT64_C(1) << 48};
    for (size_t s = 0; s < SW_COUNT_OF(strides); s++) {
        draw_table(SW_DEFAULT_UNIFORM, 0, 0, strides[s], draws);
        for (size_t lag = 1; lag <= DIM + 1; lag++)
            assert_independent(draws, draws + lag, DRAWS - lag);
    }
}

static void every_bit_of_the_seed_and_the_key_matters(void **state) {
    (void)state;
    draw_table(SW_DEFAULT_UNIFORM, 0, 0, 1, draws);
    for (int bit = 0; bit < 64; bit++) {
        draw_table(SW_DEFAULT_UNIFORM, UINT64_C(1) << bit, 0, 1, others);
        assert_independent(draws, others, DRAWS);
        if (UINT64_C(1) << bit < KEYS)
            continue;
        draw_table(SW_DEFAULT_UNIFORM, 0, UINT64_C(1) << bit, 1, others);
        assert_independent(draws, others, DRAWS);
    }
}

static int compare_pairs(const void *a, const void *b) {
    return memcmp(a, b, 2 * sizeof(float));
}

/* A generator with 32 bits of state would repeat some of these pairs of draws. */
static void no_row_repeats_a_stretch_of_another(void **state) {
    (void)state;
    draw_table(SW_DEFAULT_UNIFORM, 0, 0, 1, draws);
    qsort(draws, DRAWS / 2, 2 * sizeof(float), compare_pairs);
    for (size_t i = 2; i < DRAWS; i += 2)
        assert_int_not_equal(compare_pairs(draws + i - 2, draws + i), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(first_values_are_frozen),
        cmocka_unit_test(a_value_depends_on_neither_dim_nor_batch),
        cmocka_unit_test(values_are_scaled_then_rounded_to_nearest),
        cmocka_unit_test(uniform_draws_fill_zero_up_to_one),
        cmocka_unit_test(normal_draws_have_the_normal_distribution),
        cmocka_unit_test(the_quantile_is_accurate_out_to_its_last_level),
        cmocka_unit_test(neighbouring_elements_and_keys_are_independent),
        cmocka_unit_test(every_bit_of_the_seed_and_the_key_matters),
        cmocka_unit_test(no_row_repeats_a_stretch_of_another),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
