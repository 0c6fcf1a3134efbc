/* Keys and batches at their extremes. Most are cases that broke other embedding stores. */
#include <pthread.h>

#include <math.h>

#include "support/known.h"

static void close_both(sw_table *table, sw_context *context) {
    sw_table_close(table);
    close_context(context);
}

static void expect_versions(known t, const int64_t *keys, size_t count, int version) {
    int *versions = NEW(int, count);
    OK(read_versions(t, keys, count, versions));
    for (size_t i = 0; i < count; i++)
        assert_int_equal(versions[i], version);
    free(versions);
}

TEST(negative_and_extreme_keys_get_rows_of_their_own) {
    const int64_t keys[] = {0, -1, -2, -5, -7, INT64_MIN, INT64_MAX};
    for (uint64_t threads = 1; threads <= 4; threads += 3) {
        sw_context *context =
            open_context_with((setup){.host = TINY, .disk = GIB, .threads = threads});
        known t = open_known(context, 128);
        OK(put_keys(t, keys, COUNT_OF(keys), 0, NULL));
        for (size_t i = 0; i < COUNT_OF(keys); i++)
            OK(bump_keys(t, keys + i, COUNT_OF(keys) - i, NULL));
        assert_int_equal(table_stats(t.table).rows, COUNT_OF(keys));
        put_range(t, 0, 6000, 0);
        for (size_t i = 0; i < COUNT_OF(keys); i++)
            expect_versions(t, keys + i, 1, (int)i + 1);
        close_both(t.table, context);
    }
}

TEST(keys_that_others_use_as_markers_can_be_erased_and_return) {
    sw_context *context = open_context(TINY, 0);
    known t = open_known(context, 2);
    const int64_t keys[] = {-1, -2, -3, -4};
    OK(put_keys(t, keys, 4, 0, NULL));
    uint64_t digest = digest_of(t.table);
    assert_int_equal(table_stats(t.table).rows, 4);
    OK(sw_table_erase(t.table, &keys[1], 1));
    assert_int_equal(table_stats(t.table).rows, 3);
    assert_false(has_row(t.table, -2) || has_row(t.table, 0));
    OK(put_keys(t, &keys[1], 1, 0, NULL));
    assert_int_equal(table_stats(t.table).rows, 4);
    assert_int_equal(digest_of(t.table), digest);
    close_both(t.table, context);
}

/* Adagrad's first step does not show the gradient's size unless the accumulator starts above 0. */
static void repeat_one_key(size_t count, uint64_t host) {
    const size_t dim = 4;
    sw_context *context = open_context(host, GIB);
    sw_optimizer adagrad = optimizer_of(SW_OPTIMIZER_ADAGRAD, 1);
    adagrad.initial_accumulator_value = 3 * (double)count * (double)count;
    known t = {open_table(context, options_of(dim, &adagrad)), dim};
    int64_t *keys = NEW(int64_t, count);
    float *rows = new_rows(count, dim);
    OK(sw_table_get(t.table, keys, count, true, rows));
    expect_floats(rows + dim, rows, (count - 1) * dim);
    assert_int_equal(table_stats(t.table).rows, 1);

    float row[4];
    OK(bump_keys(t, keys, count, NULL));
    OK(sw_table_get(t.table, keys, 1, false, row));
    for (size_t i = 0; i < dim; i++)
        assert_float_equal(row[i], rows[i] + 0.5F, 1e-6);
    adagrad.lr = (double)count * sqrt(5);
    OK(sw_table_set_lr(t.table, adagrad.lr));
    OK(sw_table_apply_pooled_gradients(t.table, keys, count, keys, 1, SW_POOL_SUM, NULL,
                                       (float[]){-1, -1, -1, -1}, NULL));
    OK(sw_table_get(t.table, keys, 1, false, row));
    AT_MOST(fabs(row[0] - rows[0] - 0.5 - (double)count), 1e-6 * (double)count);

    fill(rows + (count - 1) * dim, dim, 7);
    OK(sw_table_put(t.table, keys, count, rows, NULL));
    OK(sw_table_pool(t.table, keys, count, keys, 1, SW_POOL_SUM, NULL, true, row));
    expect_filled(row, dim, 7 * (float)count);
    OK(sw_table_prefetch(t.table, keys, count));
    OK(sw_table_erase(t.table, keys, count));
    assert_int_equal(table_stats(t.table).rows, 0);
    free(rows);
    free(keys);
    close_both(t.table, context);
}

TEST(repeated_key_gets_one_row_and_one_update) {
    repeat_one_key(10000, ROOMY);
}

TEST(repeats_of_a_key_may_outweigh_the_budget) {
    repeat_one_key(300000, TINY);
}

TEST(evaluating_unknown_keys_and_empty_bags_changes_nothing) {
    sw_context *context = open_context(TINY, GIB);
    sw_table_options options = options_of(3, NULL);
    options.default_value = SW_DEFAULT_CONSTANT;
    options.default_constant = 2;
    sw_table *table = open_table(context, options);
    float rows[9];
    OK(sw_table_get(table, (int64_t[]){1, 2, 3}, 3, false, rows));
    expect_filled(rows, 9, 2);
    OK(sw_table_get(table, NULL, 0, false, NULL));
    OK(sw_table_pool(table, NULL, 0, NULL, 0, SW_POOL_SUM, NULL, false, NULL));
    OK(sw_table_contains(table, NULL, 0, NULL));
    OK(sw_table_prefetch(table, NULL, 0));
    OK(sw_table_erase(table, NULL, 0));
    for (sw_pool_mode mode = SW_POOL_SUM; mode <= SW_POOL_MEAN; mode++) {
        fill(rows, 9, 2);
        OK(sw_table_pool(table, NULL, 0, (int64_t[]){0, 0, 0}, 3, mode, NULL, false, rows));
        expect_filled(rows, 9, 0);
    }
    sw_table_stats stats = table_stats(table);
    assert_int_equal(stats.rows + stats.pending_keys + stats.clock, 0);
    close_both(table, context);
}

TEST(every_element_survives_at_any_width) {
    const size_t dims[] = {1, 3, 1025, 2048};
    int64_t *keys = keys_from(0, 8192);
    for (size_t i = 0; i < 2 * COUNT_OF(dims); i++) {
        size_t count = i % 2 ? 1500 : SCALED(8192);
        sw_context *context = open_context(i % 2 ? 4 * MIB : ROOMY, GIB);
        known t = open_known(context, dims[i / 2]);
        OK(put_keys(t, keys, count, 3, NULL));
        expect_versions(t, keys, count, 3);
        close_both(t.table, context);
    }
    free(keys);
}

TEST(very_wide_rows_read_alike_missing_and_present) {
    const size_t dim = 20000;
    const size_t count = 150;
    sw_context *context =
        open_context_with((setup){.host = 4 * MIB, .disk = GIB, .block_size = 128 * KIB});
    sw_table_options options = known_options(dim);
    options.missing_value = SW_MISSING_DEFAULT;
    known t = {open_table(context, options), dim};
    int64_t *keys = keys_from(0, count);
    float *missing = new_rows(count + 1, dim);
    float *present = new_rows(count + 1, dim);
    for (int inserted = 0; inserted <= 1; inserted++) {
        float *rows = inserted ? present : missing;
        OK(sw_table_pool(t.table, keys, count, &(int64_t){0}, 1, SW_POOL_MEAN, NULL, inserted,
                         rows + count * dim));
        OK(sw_table_get(t.table, keys, count, false, rows));
        assert_int_equal(table_stats(t.table).rows, inserted ? count : 0);
    }
    expect_floats(present, missing, (count + 1) * dim);
    assert_true(missing[count * dim - 1] != 0);
    put_range(t, 0, count, 0);
    bump_range(t, 0, count);
    expect_range(t, 0, count, 1);
    AT_LEAST(table_stats(t.table).disk_rows, count / 2);
    free(present);
    free(missing);
    free(keys);
    close_both(t.table, context);
}

/* Every key comes twice, far apart, so a batch done in pieces meets it in two of them. */
static uint64_t train_on_one_large_batch(uint64_t host, bool pooled) {
    const size_t dim = 256;
    const size_t distinct = 8 * TINY / (2 * dim * sizeof(float));
    const size_t count = 2 * distinct;
    sw_context *context = open_context(host, GIB);
    sw_optimizer adagrad = optimizer_of(SW_OPTIMIZER_ADAGRAD, 0.1);
    sw_table_options options = options_of(dim, &adagrad);
    options.permit_filter_value = 2;
    options.missing_value = SW_MISSING_ZEROS;
    sw_table *table = open_table(context, options);
    int64_t *keys = keys_from(0, count);
    memcpy(keys + distinct, keys, distinct * sizeof *keys);
    float *rows = new_rows(count, dim);
    const int64_t bag = 0;
    uint64_t hash = 0;
    for (int step = 0; step < 2; step++) {
        OK(pooled ? sw_table_pool(table, keys, count, &bag, 1, SW_POOL_MEAN, NULL, true, rows)
                  : sw_table_get(table, keys, count, true, rows));
        hash += (uint64_t)sw_hash_key((const char *)rows, count * dim * sizeof(float));
        OK(pooled ? sw_table_apply_pooled_gradients(table, keys, count, &bag, 1, SW_POOL_MEAN, NULL,
                                                    rows, NULL)
                  : sw_table_apply_gradients(table, keys, count, rows, NULL));
    }
    hash += digest_of(table);
    sw_table_stats stats = table_stats(table);
    assert_int_equal(stats.rows, distinct);
    assert_int_equal(stats.skipped, 0);
    assert_int_equal(stats.disk_rows > 0, host == TINY);
    free(rows);
    free(keys);
    close_both(table, context);
    return hash;
}

TEST(batch_eight_times_the_budget_trains_as_in_memory) {
    assert_int_equal(train_on_one_large_batch(TINY, false), train_on_one_large_batch(ROOMY, false));
}

TEST(bag_longer_than_the_cache_pools_as_in_memory) {
    assert_int_equal(train_on_one_large_batch(TINY, true), train_on_one_large_batch(ROOMY, true));
}

/* Batches large enough to be split between threads, on an index that grows meanwhile. */
static uint64_t train_on_wide_batches(uint64_t host, uint64_t threads) {
    const size_t dim = 16;
    const size_t count = SCALED(100000);
    const size_t bags = count / 10;
    sw_context *context = open_context_with((setup){.host = host, .disk = GIB, .threads = threads});
    sw_optimizer adam = optimizer_of(SW_OPTIMIZER_ADAM, 0.1);
    sw_table_options options = options_of(dim, &adam);
    options.value_dtype = SW_BFLOAT16;
    options.permit_filter_value = 2;
    options.evict_filter_value = 3;
    options.missing_value = SW_MISSING_ZEROS;
    sw_table *table = open_table(context, options);
    int64_t *keys = NEW(int64_t, count);
    int64_t *offsets = NEW(int64_t, bags);
    float *rows = new_rows(count, dim);
    for (size_t bag = 0; bag < bags; bag++)
        offsets[bag] = (int64_t)(bag * bag / bags * 10);
    rng random = {1};
    uint64_t hash = 0;
    for (int step = 0; step < 3; step++) {
        for (size_t i = 0; i < count; i++)
            keys[i] = (int64_t)random_below(&random, 2 * count >> random_below(&random, 3) * 5);
        OK(sw_table_get(table, keys, count / 2, true, rows));
        OK(sw_table_apply_gradients(table, keys, count, rows, NULL));
        OK(sw_table_pool(table, keys, count, offsets, bags, SW_POOL_MEAN, NULL, true, rows));
        OK(sw_table_apply_pooled_gradients(table, keys, count, offsets, bags, SW_POOL_SUM, NULL,
                                           rows, NULL));
        OK(sw_table_put(table, keys + count / 2, count / 2, rows, NULL));
        OK(sw_table_erase(table, keys, count / 4));
        sw_table_stats stats = table_stats(table);
        hash = scramble(hash + digest_of(table) + stats.skipped) + stats.pending_keys +
               (uint64_t)sw_hash_key((const char *)rows, count * dim * sizeof(float));
    }
    assert_int_equal(context_stats(context).bytes_read > 0, host < ROOMY);
    free(rows);
    free(offsets);
    free(keys);
    close_both(table, context);
    return hash;
}

TEST(wide_batches_give_the_same_bits_on_any_number_of_threads) {
    uint64_t wanted = train_on_wide_batches(ROOMY, 1);
    assert_int_equal(train_on_wide_batches(ROOMY, 2), wanted);
    assert_int_equal(train_on_wide_batches(ROOMY, 5), wanted);
    assert_int_equal(train_on_wide_batches(SCALED(6 * MIB), 5), wanted);
}

/* The bags' lengths are 0, 1, 4, 9 and so on, so they begin and end anywhere in a chunk. */
static void pool_new_keys(uint64_t host, uint64_t permit) {
    enum {
        DIM = 40,
        BAGS = 42,
        COUNT = (BAGS - 1) * BAGS * (2 * BAGS - 1) / 6
    };
    sw_context *context = open_context_with((setup){.host = host, .disk = GIB, .threads = 1});
    sw_table_options options = options_of(DIM, NULL);
    options.permit_filter_value = permit;
    options.missing_value = SW_MISSING_ZEROS;
    sw_table *table = open_table(context, options);
    /* The index keeps its size, so that it need not grow for the bags. */
    int64_t *keys = keys_from(0, COUNT);
    float *rows = new_rows(COUNT, DIM);
    OK(sw_table_put(table, keys, COUNT, rows, NULL));
    OK(sw_table_erase(table, keys, COUNT));
    for (size_t i = 0; i < COUNT; i++)
        keys[i] = (int64_t)(scramble(i) % COUNT);
    int64_t offsets[BAGS + 1] = {0};
    for (int64_t bag = 0; bag < BAGS; bag++)
        offsets[bag + 1] = offsets[bag] + bag * bag;
    float *means = new_rows(BAGS, DIM);
    OK(sw_table_pool(table, keys, COUNT, offsets, BAGS, SW_POOL_MEAN, NULL, true, means));

    OK(sw_table_get(table, keys, COUNT, false, rows));
    for (size_t bag = 0; bag < BAGS; bag++) {
        float wanted[DIM] = {0};
        for (size_t at = (size_t)offsets[bag] * DIM; at < (size_t)offsets[bag + 1] * DIM; at++)
            wanted[at % DIM] += rows[at];
        for (size_t i = 0; bag > 0 && i < DIM; i++)
            wanted[i] /= (float)(bag * bag);
        expect_floats(means + bag * DIM, wanted, DIM);
    }
    free(rows);
    free(means);
    free(keys);
    close_both(table, context);
}

TEST(bags_of_new_keys_pool_the_rows_that_the_whole_batch_admits) {
    pool_new_keys(ROOMY, 1);
    pool_new_keys(ROOMY, 2);
    pool_new_keys(2 * MIB, 1);
}

/* New keys, then keys on disk, through the deepest of the calls. */
static void *train_on_new_keys(void *table) {
    enum {
        COUNT = 20000
    };
    known t = {table, 64};
    int64_t *keys = keys_from(0, COUNT);
    float *rows = new_rows(COUNT, t.dim);
    sw_status status = SW_OK;
    for (size_t count = COUNT / 10; count <= COUNT && status == SW_OK; count += COUNT / 10) {
        status = sw_table_get(table, keys, count, true, rows);
        if (status == SW_OK)
            status = bump_keys(t, keys, count, NULL);
    }
    free(rows);
    free(keys);
    return status == SW_OK ? table : NULL;
}

TEST(calls_fit_the_stack_that_is_documented) {
    if (SANITIZED)
        skip();
    sw_context *context = open_context_with((setup){.host = 2 * MIB, .disk = GIB, .threads = 1});
    known t = open_known(context, 64);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    assert_int_equal(pthread_attr_setstacksize(&attributes, 128 * KIB), 0);
    assert_int_equal(pthread_attr_setguardsize(&attributes, MIB), 0);
    pthread_t thread;
    void *trained;
    assert_int_equal(pthread_create(&thread, &attributes, train_on_new_keys, t.table), 0);
    assert_int_equal(pthread_join(thread, &trained), 0);
    assert_non_null(trained);
    pthread_attr_destroy(&attributes);
    close_both(t.table, context);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(negative_and_extreme_keys_get_rows_of_their_own),
        cmocka_unit_test(keys_that_others_use_as_markers_can_be_erased_and_return),
        cmocka_unit_test(repeated_key_gets_one_row_and_one_update),
        cmocka_unit_test(repeats_of_a_key_may_outweigh_the_budget),
        cmocka_unit_test(evaluating_unknown_keys_and_empty_bags_changes_nothing),
        cmocka_unit_test(every_element_survives_at_any_width),
        cmocka_unit_test(very_wide_rows_read_alike_missing_and_present),
        cmocka_unit_test(batch_eight_times_the_budget_trains_as_in_memory),
        cmocka_unit_test(bag_longer_than_the_cache_pools_as_in_memory),
        cmocka_unit_test(wide_batches_give_the_same_bits_on_any_number_of_threads),
        cmocka_unit_test(bags_of_new_keys_pool_the_rows_that_the_whole_batch_admits),
        cmocka_unit_test(calls_fit_the_stack_that_is_documented),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
