/* Conformance: every row operation of a device gives the bits of the CPU's scalar kernels, or on
 * Ascend their values to rounding. */
#include <float.h>
#include <math.h>
#include <string.h>

#include "base/numbers.h"
#include "kernels/optimizer.h"
#include "twin_pool.h"

static const uint32_t DIMS[] = {1, 2, 3, 4, 6, 8, 13, 16, 31, 32, 33, 100, 128, 130, 1024, 2051};
static const sw_dtype DTYPES[] = {SW_FLOAT32, SW_FLOAT16, SW_BFLOAT16};
/* Around the sizes at which a device may change how it sums. */
static const uint32_t LONG_LENGTHS[] = {257, 127, 128, 1, 129, 255, 256, 256, 385, 3, 1100};

enum {
    GRADIENT_ROWS = 19
};

static const sw_kernels *cpu;
static bool only_least_workspace;

/* Every dim with every data type and flavour. The layouts take turns. */
static void for_each_pool(sw_optimizer_kind optimizer, void (*check)(twin_pool *twin)) {
    for (size_t dim = 0; dim < SW_COUNT_OF(DIMS); dim++) {
        for (size_t dtype = 0; dtype < SW_COUNT_OF(DTYPES); dtype++) {
            for (flavour kind = ORDINARY; kind < FLAVOURS; kind++) {
                sw_row_format format = sw_row_format_make(DIMS[dim], DTYPES[dtype], optimizer);
                twin_pool twin = twin_pool_make(format, kind, (dim + dtype + kind) % 2);
                check(&twin);
                rig_release(NULL);
            }
        }
    }
}

static void *zero_row(const twin_pool *twin) {
    return host_memory(twin->pool.format.row_bytes);
}

/* Runs of `least` to 9 terms; with `long_ones`, the first few have LONG_LENGTHS. */
static uint32_t *random_starts(uint32_t count, uint32_t least, bool long_ones) {
    uint32_t *starts = host_memory((count + 1) * sizeof *starts);
    starts[0] = random_below(3);
    for (uint32_t i = 0; i < count; i++) {
        bool is_long = long_ones && i < SW_COUNT_OF(LONG_LENGTHS);
        starts[i + 1] = starts[i] + (is_long ? LONG_LENGTHS[i] : least + random_below(10 - least));
    }
    return starts;
}

static sw_device_runs upload_runs(const twin_pool *twin, const uint32_t *starts, uint32_t count) {
    return (sw_device_runs){count, starts[count], upload_words(twin, starts, count + 1)};
}

static const sw_device_work *least_work(const sw_device_pool *pool, uint32_t terms) {
    return work_with(ops->workspace_bytes(&pool->format, terms));
}

/* Of any size, so that a device that works in pieces cuts them anywhere. */
static const sw_device_work *work_for(const twin_pool *twin, uint32_t terms) {
    size_t more = device_is_exact || only_least_workspace ? 0 : random_below(256 * SW_KIB);
    return work_with(ops->workspace_bytes(&twin->pool.format, terms) + more);
}

static void check_gather(twin_pool *twin) {
    uint32_t count = 2 * twin->pool.capacity + 1;
    size_t words = (size_t)count * twin->pool.format.dim;
    uint32_t *slots = random_indexes(twin->pool.capacity, count);
    float *expected = random_floats(twin, words);
    float *out = upload_words(twin, expected, words);
    assert_ok(ops->gather(device, work_for(twin, count), &twin->pool,
                          upload_words(twin, slots, count), count, out));
    const void *const *rows = (const void *const *)host_rows(twin, slots, count, zero_row(twin));
    cpu->gather(&twin->pool.format, rows, count, false, expected);
    assert_close_floats(twin, out, expected, words);
}

static void gather_matches_the_cpu(void **state) {
    (void)state;
    for_each_pool(SW_OPTIMIZER_ROWWISE_ADAGRAD, check_gather);
}

static void compare_pooling(twin_pool *twin, const uint32_t *starts, uint32_t count, bool weighted,
                            bool resume) {
    uint32_t terms = starts[count];
    size_t words = (size_t)count * twin->pool.format.dim;
    uint32_t *slots = random_indexes(twin->pool.capacity, terms);
    float *weights = weighted ? random_floats(twin, terms) : NULL;
    float *expected = random_floats(twin, words);
    float *out = upload_words(twin, expected, words);
    sw_device_bags bags = {upload_runs(twin, starts, count), upload_words(twin, slots, terms),
                           upload_words(twin, weights, terms), resume, starts};
    assert_ok(ops->pool(device, work_for(twin, terms), &twin->pool, &bags, out));
    const void *const *rows = (const void *const *)host_rows(twin, slots, terms, zero_row(twin));
    cpu->pool(&twin->pool.format, rows, weights, starts, count, resume, expected);
    assert_close_floats(twin, out, expected, words);
}

static void check_short_bags(twin_pool *twin) {
    uint32_t count = twin->pool.capacity;
    compare_pooling(twin, random_starts(count, 0, false), count, true, false);
    compare_pooling(twin, random_starts(count, 0, false), count, false, true);
}

static void pool_matches_the_cpu(void **state) {
    (void)state;
    for_each_pool(SW_OPTIMIZER_NONE, check_short_bags);
}

static void check_divide(twin_pool *twin) {
    uint32_t count = twin->pool.capacity;
    size_t dim = twin->pool.format.dim;
    float *divisors = random_floats(twin, count);
    float *expected = random_floats(twin, count * dim);
    float *values = upload_words(twin, expected, count * dim);
    assert_ok(ops->divide(device, work_for(twin, count), values, dim,
                          upload_words(twin, divisors, count), count));
    for (size_t i = 0; i < count; i++)
        cpu->divide(expected + i * dim, dim, divisors[i]);
    assert_close_floats(twin, values, expected, count * dim);
}

static void divide_matches_the_cpu(void **state) {
    (void)state;
    for_each_pool(SW_OPTIMIZER_NONE, check_divide);
}

/* The CPU's copy has one more row, of zeros, for the sources that are out of range. */
typedef struct twin_matrix {
    sw_device_matrix matrix;
    const uint32_t *sources;
    float *host;
    uint32_t *host_sources;
} twin_matrix;

static twin_matrix random_matrix(const twin_pool *twin, uint32_t terms) {
    size_t dim = twin->pool.format.dim;
    twin_matrix made = {.host = random_floats(twin, (GRADIENT_ROWS + 1) * dim),
                        .host_sources = random_indexes(GRADIENT_ROWS, terms)};
    memset(made.host + GRADIENT_ROWS * dim, 0, dim * sizeof(float));
    made.matrix =
        (sw_device_matrix){upload_words(twin, made.host, GRADIENT_ROWS * dim), GRADIENT_ROWS};
    made.sources = upload_words(twin, made.host_sources, terms);
    for (uint32_t i = 0; i < terms; i++)
        made.host_sources[i] = sw_min(made.host_sources[i], GRADIENT_ROWS);
    return made;
}

static void check_scatter(twin_pool *twin) {
    uint32_t count = twin->pool.capacity - 1;
    uint32_t *slots = shuffled_slots(twin);
    twin_matrix values = random_matrix(twin, count);
    assert_ok(ops->scatter(device, work_for(twin, count), &twin->pool, &values.matrix,
                           values.sources, upload_words(twin, slots, count), count));
    cpu->scatter(&twin->pool.format, values.host, values.host_sources,
                 host_rows(twin, slots, count, NULL), count);
    assert_twins_are_close(twin);
}

static void scatter_matches_the_cpu(void **state) {
    (void)state;
    for_each_pool(SW_OPTIMIZER_ADAGRAD, check_scatter);
}

static float random_finite(const twin_pool *twin) {
    float drawn = *random_floats(twin, 1);
    return isfinite(drawn) ? drawn : copysignf(FLT_MAX, drawn);
}

static void check_initialize(twin_pool *twin) {
    uint32_t count = twin->pool.capacity - 1;
    for (sw_default_value kind = SW_DEFAULT_NORMAL; kind <= SW_DEFAULT_UNIFORM; kind++) {
        sw_initializer initializer = {.seed = random_bits(), .kind = kind};
        initializer.offset = random_finite(twin);
        initializer.scale = random_finite(twin);
        uint32_t *slots = shuffled_slots(twin);
        int64_t *keys = random_keys(count);
        assert_ok(ops->initialize(device, work_for(twin, count), &twin->pool, &initializer,
                                  upload(keys, count * sizeof *keys, 0),
                                  upload_words(twin, slots, count), count));
        cpu->initialize(&twin->pool.format, &initializer, keys,
                        host_rows(twin, slots, count, zero_row(twin)), count);
        assert_twins_agree(twin);
    }
}

static void initialize_matches_the_cpu(void **state) {
    (void)state;
    if (!ops->initialize)
        skip();
    for_each_pool(SW_OPTIMIZER_ADAGRAD, check_initialize);
}

static sw_step random_step(sw_optimizer_kind kind) {
    sw_optimizer optimizer;
    assert_ok(sw_optimizer_init(&optimizer, sizeof optimizer, kind));
    optimizer.lr = 0.05;
    if (random_below(2)) {
        optimizer.maximize = true;
        optimizer.lr_decay = 0.01;
        optimizer.learning_rate_power = -0.25 * random_below(4);
        optimizer.l1_regularization_strength = 0.01;
        optimizer.l2_regularization_strength = 0.02;
        optimizer.l2_shrinkage_regularization_strength = 0.03;
        optimizer.beta = 0.5;
    }
    uint64_t seed = random_bits();
    return sw_step_make(&optimizer, 1 + random_below(100), seed, seed >> 40);
}

static void compare_update(twin_pool *twin, const uint32_t *starts, const uint32_t *slots,
                           uint32_t count) {
    uint32_t terms = starts[count];
    int64_t *keys = random_keys(count);
    float *scales = random_below(2) ? random_floats(twin, terms) : NULL;
    twin_matrix gradients = random_matrix(twin, terms);
    sw_step step = random_step(twin->pool.format.optimizer);
    bool reads_keys = twin->pool.format.dtype != SW_FLOAT32;
    sw_device_groups groups = {.runs = upload_runs(twin, starts, count),
                               .slots = upload_words(twin, slots, count),
                               .keys = reads_keys ? upload(keys, count * sizeof *keys, 0) : NULL,
                               .sources = gradients.sources,
                               .scales = upload_words(twin, scales, terms),
                               .gradients = gradients.matrix,
                               .host_starts = starts};
    assert_ok(ops->update(device, work_for(twin, terms), &twin->pool, &step, &groups));
    sw_gradient_groups on_host = {.count = count,
                                  .rows = host_rows(twin, slots, count, NULL),
                                  .keys = keys,
                                  .starts = starts,
                                  .sources = gradients.host_sources,
                                  .scales = scales,
                                  .gradients = gradients.host};
    cpu->update(&twin->pool.format, &step, &on_host);
    assert_twins_are_close(twin);
}

static void check_update(twin_pool *twin) {
    uint32_t count = twin->pool.capacity - 1;
    compare_update(twin, random_starts(count, 1, false), shuffled_slots(twin), count);
}

static void sgd_matches_the_cpu(void **state) {
    (void)state;
    for_each_pool(SW_OPTIMIZER_SGD, check_update);
}

static void adagrad_matches_the_cpu(void **state) {
    (void)state;
    for_each_pool(SW_OPTIMIZER_ADAGRAD, check_update);
}

static void rowwise_adagrad_matches_the_cpu(void **state) {
    (void)state;
    for_each_pool(SW_OPTIMIZER_ROWWISE_ADAGRAD, check_update);
}

static void adam_matches_the_cpu(void **state) {
    (void)state;
    for_each_pool(SW_OPTIMIZER_ADAM, check_update);
}

static void ftrl_matches_the_cpu(void **state) {
    (void)state;
    for_each_pool(SW_OPTIMIZER_FTRL, check_update);
}

static void long_runs_are_summed_in_order(void **state) {
    static const uint32_t dims[] = {1, 7, 16, 33, 128};
    uint32_t count = SW_COUNT_OF(LONG_LENGTHS) + 2;
    for (size_t i = 0; i < SW_COUNT_OF(dims) * SW_COUNT_OF(DTYPES); i++) {
        sw_optimizer_kind optimizer = i % 2 ? SW_OPTIMIZER_ADAM : SW_OPTIMIZER_ROWWISE_ADAGRAD;
        sw_row_format format = sw_row_format_make(dims[i / 3], DTYPES[i % 3], optimizer);
        twin_pool twin =
            twin_pool_make(format, i < 12 ? (flavour)(i % 4 % FLAVOURS) : ORDINARY, i % 2);
        uint32_t *starts = random_starts(count, 1, true);
        compare_pooling(&twin, starts, count, i % 4 < 2, i % 2);
        compare_update(&twin, starts, shuffled_slots(&twin), count);
        rig_release(state);
    }
}

static void one_row_may_own_a_hundred_thousand_terms(void **state) {
    (void)state;
    static const uint32_t starts[] = {0, 100000, 100001};
    static const uint32_t slots[] = {5, 2};
    twin_pool twin =
        twin_pool_make(sw_row_format_make(12, SW_FLOAT32, SW_OPTIMIZER_ADAM), ORDINARY, true);
    compare_pooling(&twin, starts, 2, true, false);
    compare_update(&twin, starts, slots, 2);
}

/* A gradient of -0 leaves a value of -0 as +0, and a gradient of +0 leaves it as -0. */
static void a_sum_of_negative_zeros_stays_negative(void **state) {
    (void)state;
    static const uint32_t starts[] = {0, 3, 303};
    static const uint32_t slots[] = {0, 1};
    static const uint32_t sources[303];
    static const float negative_zeros[] = {-0.0F, -0.0F};
    static const float zeros[] = {0, 0};
    sw_device_pool pool = {upload(negative_zeros, sizeof zeros, 0), 2, sizeof(float),
                           sw_row_format_make(1, SW_FLOAT32, SW_OPTIMIZER_SGD)};
    sw_device_groups groups = {.runs = {2, 303, upload(starts, sizeof starts, 0)},
                               .slots = upload(slots, sizeof slots, 0),
                               .sources = upload(sources, sizeof sources, 0),
                               .gradients = {upload(negative_zeros, sizeof zeros, 0), 1},
                               .host_starts = starts};
    sw_step step = {.direction = 1, .rate = 1};
    assert_ok(ops->update(device, least_work(&pool, 303), &pool, &step, &groups));
    assert_memory_equal(download(pool.base, sizeof zeros), zeros, sizeof zeros);
}

/* With no accumulator and no gradient, the new value would otherwise be 0 over 0. */
static void ftrl_gives_zero_to_a_row_that_has_learnt_nothing(void **state) {
    (void)state;
    static const uint32_t starts[] = {0, 1};
    static const float row[] = {5, 0, 0};
    static const float zeros[] = {0, 0, 0};
    sw_device_pool pool = {upload(row, sizeof row, 0), 1, sizeof row,
                           sw_row_format_make(1, SW_FLOAT32, SW_OPTIMIZER_FTRL)};
    const uint32_t *numbers = upload(starts, sizeof starts, 0);
    sw_device_groups groups = {.runs = {1, 1, numbers},
                               .slots = numbers,
                               .sources = numbers,
                               .gradients = {upload(zeros, sizeof zeros, 0), 1},
                               .host_starts = starts};
    sw_step step = {.direction = 1, .rate = 1, .power = 0.5F};
    assert_ok(ops->update(device, least_work(&pool, 1), &pool, &step, &groups));
    assert_memory_equal(download(pool.base, sizeof row), zeros, sizeof zeros);
}

static void runs_end_with_the_terms(void **state) {
    (void)state;
    static const uint32_t starts[] = {0, 2, 1000000, 2000000};
    static const uint32_t slots[] = {0, 0, 0};
    static const float one = 1;
    static const float expected[] = {2, 1, 0};
    sw_device_pool pool = {upload(&one, sizeof one, 0), 1, sizeof one,
                           sw_row_format_make(1, SW_FLOAT32, SW_OPTIMIZER_NONE)};
    sw_device_bags bags = {.runs = {3, 3, upload(starts, sizeof starts, 0)},
                           .slots = upload(slots, sizeof slots, 0),
                           .host_starts = starts};
    float *out = device_memory(sizeof expected);
    assert_ok(ops->pool(device, least_work(&pool, 3), &pool, &bags, out));
    assert_memory_equal(download(out, sizeof expected), expected, sizeof expected);
}

static void check_whole_rows(twin_pool *twin) {
    uint32_t count = twin->pool.capacity - 1;
    size_t bytes = twin->pool.format.row_bytes;
    size_t words = count * bytes / sizeof(uint32_t);
    uint32_t *from = random_indexes(twin->pool.capacity, count);
    void **sources = host_rows(twin, from, count, zero_row(twin));
    char *expected = (char *)random_floats(twin, words);
    void *packed = upload_words(twin, expected, words);
    assert_ok(ops->pack(device, work_for(twin, count), &twin->pool, upload_words(twin, from, count),
                        count, packed));
    for (size_t i = 0; i < count; i++)
        memcpy(expected + i * bytes, sources[i], bytes);
    assert_same_words(twin, packed, expected, words);

    uint32_t *to = shuffled_slots(twin);
    const uint32_t *slots = upload_words(twin, to, count);
    void **targets = host_rows(twin, to, count, zero_row(twin));
    assert_ok(ops->unpack(device, work_for(twin, count), &twin->pool, packed, slots, count));
    for (size_t i = 0; i < count; i++)
        memcpy(targets[i], expected + i * bytes, bytes);
    assert_twins_agree(twin);

    assert_ok(ops->fill(device, work_for(twin, count), &twin->pool, packed, slots, count / 2));
    for (size_t i = 0; i < count / 2; i++)
        memcpy(targets[i], expected, bytes);
    assert_twins_agree(twin);
}

static void whole_rows_move_with_their_state(void **state) {
    (void)state;
    for_each_pool(SW_OPTIMIZER_ADAM, check_whole_rows);
}

static void the_least_workspace_serves_every_call(void **state) {
    static const uint32_t dims[] = {1, 130, 2051};
    static void (*const checks[])(twin_pool *) = {check_gather, check_short_bags,
                                                  check_divide, check_scatter,
                                                  check_update, check_whole_rows};
    only_least_workspace = true;
    for (sw_optimizer_kind kind = SW_OPTIMIZER_SGD; kind <= SW_OPTIMIZER_FTRL; kind++) {
        for (size_t i = 0; i < SW_COUNT_OF(dims) * SW_COUNT_OF(DTYPES); i++) {
            sw_row_format format = sw_row_format_make(dims[i / 3], DTYPES[i % 3], kind);
            for (size_t check = 0; check < SW_COUNT_OF(checks); check++) {
                twin_pool twin = twin_pool_make_small(format);
                checks[check](&twin);
                rig_release(state);
            }
        }
    }
    only_least_workspace = false;
}

static void empty_batches_do_nothing(void **state) {
    (void)state;
    twin_pool twin =
        twin_pool_make(sw_row_format_make(8, SW_FLOAT32, SW_OPTIMIZER_ADAM), ORDINARY, true);
    const sw_device_pool *pool = &twin.pool;
    const sw_device_work *work = least_work(pool, 0);
    assert_ok(ops->gather(device, work, pool, NULL, 0, NULL));
    assert_ok(ops->pool(device, work, pool, &(sw_device_bags){0}, NULL));
    assert_ok(ops->divide(device, work, NULL, 8, NULL, 0));
    assert_ok(ops->scatter(device, work, pool, &(sw_device_matrix){0}, NULL, NULL, 0));
    if (ops->initialize)
        assert_ok(ops->initialize(device, work, pool, &(sw_initializer){0}, NULL, NULL, 0));
    assert_ok(ops->update(device, work, pool, &(sw_step){0}, &(sw_device_groups){0}));
    assert_ok(ops->pack(device, work, pool, NULL, 0, NULL));
    assert_ok(ops->unpack(device, work, pool, NULL, NULL, 0));
    assert_ok(ops->fill(device, work, pool, NULL, NULL, 0));
    assert_twins_agree(&twin);
}

/* One allocation serves as the pool and as the gradients, and its last row is used as both. */
static void rows_past_four_gibibytes_are_reached(void **state) {
    (void)state;
    static const float row[] = {2, 4, 6, 8};
    static const float halved[] = {1, 2, 3, 4};
    static const uint32_t starts[] = {0, 1};
    uint32_t rows = (uint32_t)(4 * SW_GIB / sizeof row) + 1000;
    uint32_t last = rows - 1;
    char *memory = device_memory(rows * sizeof row);
    sw_device_pool pool = {memory, rows, sizeof row,
                           sw_row_format_make(4, SW_FLOAT32, SW_OPTIMIZER_SGD)};
    const uint32_t *slot = upload(&last, sizeof last, 0);
    float *buffer = upload(row, sizeof row, 0);
    sw_device_groups groups = {.runs = {1, 1, upload(starts, sizeof starts, 0)},
                               .slots = slot,
                               .sources = slot,
                               .gradients = {pool.base, rows},
                               .host_starts = starts};
    sw_step step = {.direction = 1, .rate = 0.5F};
    assert_ok(ops->unpack(device, least_work(&pool, 1), &pool, buffer, slot, 1));
    assert_ok(ops->update(device, least_work(&pool, 1), &pool, &step, &groups));
    assert_ok(ops->gather(device, least_work(&pool, 1), &pool, slot, 1, buffer));
    assert_memory_equal(download(buffer, sizeof row), halved, sizeof row);
    assert_memory_equal(download(memory + last * sizeof row, sizeof row), halved, sizeof row);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        RIG_TEST(gather_matches_the_cpu),
        RIG_TEST(pool_matches_the_cpu),
        RIG_TEST(divide_matches_the_cpu),
        RIG_TEST(scatter_matches_the_cpu),
        RIG_TEST(initialize_matches_the_cpu),
        RIG_TEST(sgd_matches_the_cpu),
        RIG_TEST(adagrad_matches_the_cpu),
        RIG_TEST(rowwise_adagrad_matches_the_cpu),
        RIG_TEST(adam_matches_the_cpu),
        RIG_TEST(ftrl_matches_the_cpu),
        RIG_TEST(long_runs_are_summed_in_order),
        RIG_TEST(one_row_may_own_a_hundred_thousand_terms),
        RIG_TEST(a_sum_of_negative_zeros_stays_negative),
        RIG_TEST(ftrl_gives_zero_to_a_row_that_has_learnt_nothing),
        RIG_TEST(runs_end_with_the_terms),
        RIG_TEST(whole_rows_move_with_their_state),
        RIG_TEST(the_least_workspace_serves_every_call),
        RIG_TEST(empty_batches_do_nothing),
        RIG_TEST(rows_past_four_gibibytes_are_reached),
    };
    assert_ok(sw_kernels_select("scalar", &cpu));
    rig_open(argc, argv);
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    rig_close();
    return failed;
}
