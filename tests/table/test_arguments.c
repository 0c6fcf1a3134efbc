/* Bad arguments are named and change nothing; structs of other releases' sizes are honoured. */
#include <math.h>

#include "support/delivery.h"

#define BAD(call, words) FAILS(call, SW_ERROR_ARGUMENT, words)

enum {
    DIM = 2
};

static const int64_t keys[] = {1, 2, 3};
static const int64_t one_bag[] = {0};
static float rows[3 * DIM];
static sw_context *context;
static sw_table *table;
static uint64_t digest;

static int open_table_of_one_row(void **state) {
    (void)state;
    context = open_context(4 * MIB, 0);
    sw_table_options options = known_options(DIM);
    options.key_dtype = SW_INT32;
    table = open_table(context, options);
    OK(sw_table_put(table, keys, 1, (float[]){5, 6}, NULL));
    fill(rows, COUNT_OF(rows), 1);
    digest = digest_of(table);
    reset_statuses(table);
    return 0;
}

static int expect_table_unchanged(void **state) {
    (void)state;
    sw_table_stats stats = table_stats(table);
    assert_int_equal(stats.clock, 1);
    assert_int_equal(stats.lookups + stats.pending_keys + stats.skipped, 0);
    assert_int_equal(digest_of(table), digest);
    assert_false(is_dirty(table));
    sw_table_close(table);
    close_context(context);
    return 0;
}

static void expect_pooling_refused(sw_table *target, const int64_t *batch, size_t count,
                                   const int64_t *offsets, size_t bags, const char *words) {
    BAD(sw_table_pool(target, batch, count, offsets, bags, SW_POOL_SUM, NULL, true, rows), words);
    BAD(sw_table_apply_pooled_gradients(target, batch, count, offsets, bags, SW_POOL_SUM, NULL,
                                        rows, NULL),
        words);
}

static void expect_batch_refused(sw_table *target, const int64_t *batch, size_t count,
                                 const char *words) {
    bool found[3];
    BAD(sw_table_get(target, batch, count, true, rows), words);
    BAD(sw_table_get(target, batch, count, false, rows), words);
    BAD(sw_table_put(target, batch, count, rows, NULL), words);
    BAD(sw_table_apply_gradients(target, batch, count, rows, NULL), words);
    BAD(sw_table_import(target, batch, count, rows, count, NULL, true), words);
    BAD(sw_table_erase(target, batch, count), words);
    BAD(sw_table_contains(target, batch, count, found), words);
    BAD(sw_table_prefetch(target, batch, count), words);
    expect_pooling_refused(target, batch, count, one_bag, 1, words);
}

TEST(null_handles_are_refused) {
    expect_batch_refused(NULL, keys, 3, "table");
    BAD(sw_table_clear(NULL), "table");
    BAD(sw_table_evict(NULL, NULL), "table");
    BAD(sw_table_digest(NULL, &(uint64_t){0}), "table");
    BAD(sw_export_open(NULL, false, &(sw_export *){NULL}), "table");
    BAD(sw_export_get_remaining(NULL, &(uint64_t){0}), "NULL");
    BAD(sw_export_next(NULL, 1, &(int64_t){0}, NULL, NULL, &(size_t){0}), "NULL");
    BAD(sw_export_finish(NULL), "NULL");
    BAD(sw_table_is_dirty(NULL, &(bool){false}), "table");
    BAD(sw_table_describe(NULL, NULL, 0, &(size_t){0}), "table");
    BAD(sw_table_get_options(NULL, &(sw_table_options){.size = sizeof(sw_table_options)}), "table");
    BAD(sw_table_set_lr(NULL, 1), "table");
    BAD(sw_table_get_lr(NULL, &(double){0}), "table");
    BAD(sw_table_get_stats(NULL, &(sw_table_stats){.size = sizeof(sw_table_stats)}), "table");
    sw_table_options options = options_of(DIM, NULL);
    BAD(sw_table_create(NULL, &options, &(sw_table *){NULL}), "context");
    BAD(sw_context_get_stats(NULL, &(sw_context_stats){.size = sizeof(sw_context_stats)}),
        "context");
    BAD(sw_context_get_setting(NULL, "threads", &(const char *){NULL}), "context");
}

TEST(null_arrays_and_outputs_are_refused) {
    expect_batch_refused(table, NULL, 3, "keys");
    expect_pooling_refused(table, keys, 3, NULL, 1, "offsets");
    BAD(sw_table_get(table, keys, 3, true, NULL), "rows");
    BAD(sw_table_pool(table, keys, 3, one_bag, 1, SW_POOL_SUM, NULL, true, NULL), "rows");
    BAD(sw_table_put(table, keys, 3, NULL, NULL), "rows");
    BAD(sw_table_apply_gradients(table, keys, 3, NULL, NULL), "gradients");
    BAD(sw_table_apply_pooled_gradients(table, keys, 3, one_bag, 1, SW_POOL_SUM, NULL, NULL, NULL),
        "gradients");
    BAD(sw_table_contains(table, keys, 3, NULL), "found");
    BAD(sw_table_digest(table, NULL), "digest");
    BAD(sw_export_open(table, false, NULL), "NULL");
    BAD(sw_table_import(table, keys, 3, NULL, 3, NULL, true), "rows");
    BAD(sw_table_is_dirty(table, NULL), "NULL");
    BAD(sw_table_describe(table, NULL, 10, NULL), "NULL");
    BAD(sw_table_get_options(table, NULL), "NULL");
    BAD(sw_table_get_lr(table, NULL), "NULL");
    BAD(sw_table_get_stats(table, NULL), "NULL");
    BAD(sw_context_get_stats(context, NULL), "NULL");
    BAD(sw_context_get_setting(context, NULL, &(const char *){NULL}), "NULL");
    BAD(sw_context_get_setting(context, "threads", NULL), "NULL");
    BAD(sw_context_create(NULL, NULL), "NULL");
    sw_table_options options = options_of(DIM, NULL);
    BAD(sw_table_create(context, NULL, &(sw_table *){NULL}), "NULL");
    BAD(sw_table_create(context, &options, NULL), "NULL");
    BAD(sw_table_options_init(NULL, sizeof options, DIM), "NULL");
    BAD(sw_table_estimate(NULL, 1, &(sw_estimate){.size = sizeof(sw_estimate)}), "NULL");
    BAD(sw_table_estimate(&options, 1, NULL), "NULL");
    BAD(sw_hash_keys(NULL, NULL, 1, &(int64_t){0}), "NULL");
    BAD(sw_hash_keys((const char *[]){NULL}, NULL, 1, &(int64_t){0}), "NULL");
    BAD(sw_hash_keys((const char *[]){"a"}, NULL, 1, NULL), "NULL");
    OK(sw_hash_keys(NULL, NULL, 0, NULL));
}

TEST(key_that_does_not_fit_int32_is_named) {
    expect_batch_refused(table, (int64_t[]){1, 2, INT64_C(2147483648)}, 3, "2147483648");
    expect_batch_refused(table, (int64_t[]){1, INT64_C(-2147483649), 2}, 3, "-2147483649");
    expect_batch_refused(table, (int64_t[]){INT64_MIN, 1, 2}, 3, "int32");
}

TEST(refused_write_flags_no_key_as_applied) {
    bool applied[] = {true, true, true};
    BAD(sw_table_put(table, (int64_t[]){1, 2, INT64_MAX}, 3, rows, applied), "int32");
    assert_null(memchr(applied, true, 3));
}

TEST(oversized_batch_is_refused_before_it_is_read) {
    expect_batch_refused(table, keys, (size_t)SW_MAX_BATCH + 1, "2,147,483,648");
    expect_batch_refused(table, keys, SIZE_MAX, "batch");
}

TEST(bad_bags_are_refused) {
    expect_pooling_refused(table, keys, 3, (int64_t[]){1, 2}, 2, "offsets");
    expect_pooling_refused(table, keys, 3, (int64_t[]){-1, 2}, 2, "offsets");
    expect_pooling_refused(table, keys, 3, (int64_t[]){0, 2, 1}, 3, "offsets");
    expect_pooling_refused(table, keys, 3, (int64_t[]){0, 4}, 2, "offsets");
    expect_pooling_refused(table, keys, 3, (int64_t[]){0, INT64_C(1) << 32}, 2, "offsets");
    expect_pooling_refused(table, keys, 3, one_bag, 0, "bag");
    BAD(sw_table_pool(table, keys, 3, one_bag, 1, (sw_pool_mode)7, NULL, true, rows), "mode");
    BAD(sw_table_apply_pooled_gradients(table, keys, 3, one_bag, 1, (sw_pool_mode)7, NULL, rows,
                                        NULL),
        "mode");
}

TEST(bad_slices_are_refused_and_use_up_no_key) {
    sw_export *opened = NULL;
    OK(sw_export_open(table, false, &opened));
    int64_t key = 0;
    size_t count = 0;
    BAD(sw_export_get_remaining(opened, NULL), "NULL");
    BAD(sw_export_next(opened, 1, NULL, rows, NULL, &count), "keys");
    BAD(sw_export_next(opened, 1, &key, rows, NULL, NULL), "count");
    /* Its count of 0 would read as the end. */
    BAD(sw_export_next(opened, 0, &key, rows, NULL, &count), "capacity");
    OK(sw_export_next(opened, SIZE_MAX, &key, rows, NULL, &count));
    assert_true(count == 1 && key == keys[0] && rows[0] == 5 && rows[1] == 6 && rows[2] == 1);
    sw_export_close(opened);
}

TEST(import_with_an_unknown_status_or_the_wrong_number_of_rows_is_refused) {
    for (int replace = 0; replace < 2; replace++) {
        BAD(sw_table_import(table, keys, 3, rows, 3, (int32_t[]){2, 1, 37}, replace), "37");
        BAD(sw_table_import(table, keys, 3, rows, 3, (int32_t[]){2, -1, 1}, replace), "-1");
        BAD(sw_table_import(table, keys, 3, rows, 2, NULL, replace), "row");
        BAD(sw_table_import(table, keys, 2, rows, 3, NULL, replace), "row");
        BAD(sw_table_import(table, keys, 3, rows, 2, (int32_t[]){2, 2, 1}, replace), "row");
        BAD(sw_table_import(table, keys, 3, rows, 1, (int32_t[]){2, 0, 1}, replace), "row");
        BAD(sw_table_import(table, (int64_t[]){1, INT64_MAX}, 2, NULL, 0, (int32_t[]){2, 2},
                            replace),
            "int32");
    }
}

TEST(sharding_needs_a_shard_and_its_arrays) {
    uint32_t owners[3];
    BAD(sw_shard_keys(keys, 3, 0, owners), "shards");
    BAD(sw_shard_keys(NULL, 3, 2, owners), "NULL");
    BAD(sw_shard_keys(keys, 3, 2, NULL), "NULL");
    OK(sw_shard_keys(NULL, 0, 2, NULL));
}

TEST(bad_learning_rate_keeps_the_old_one) {
    BAD(sw_table_set_lr(table, -1), "lr");
    BAD(sw_table_set_lr(table, NAN), "lr");
    BAD(sw_table_set_lr(table, INFINITY), "lr");
    double lr = 0;
    OK(sw_table_get_lr(table, &lr));
    assert_true(lr == 1);
}

TEST(table_without_an_optimizer_takes_no_gradients) {
    sw_table *plain = open_table(context, options_of(DIM, NULL));
    BAD(sw_table_apply_gradients(plain, keys, 3, rows, NULL), "optimizer");
    BAD(sw_table_apply_pooled_gradients(plain, keys, 3, one_bag, 1, SW_POOL_SUM, NULL, rows, NULL),
        "optimizer");
    BAD(sw_table_set_lr(plain, 1), "optimizer");
    BAD(sw_table_get_lr(plain, &(double){0}), "optimizer");
    assert_int_equal(table_stats(plain).clock, 0);
    sw_table_close(plain);
}

static void expect_options_refused(const sw_table_options *options, const char *words) {
    uint64_t held = context_stats(context).host_bytes;
    BAD(sw_table_create(context, options, &(sw_table *){NULL}), words);
    BAD(sw_table_estimate(options, 1, &(sw_estimate){.size = sizeof(sw_estimate)}), words);
    assert_int_equal(context_stats(context).host_bytes, held);
}

/* The message must name the field. */
#define BAD_OPTION(base, field, value)            \
    do {                                          \
        sw_table_options changed = base;          \
        changed.field = value;                    \
        expect_options_refused(&changed, #field); \
    } while (0)

TEST(bad_options_are_named) {
    sw_table_options options = options_of(DIM, NULL);
    BAD_OPTION(options, value_rank, SW_MAX_VALUE_RANK + 1);
    BAD_OPTION(options, key_dtype, SW_FLOAT32);
    BAD_OPTION(options, value_dtype, SW_INT32);
    BAD_OPTION(options, value_dtype, (sw_dtype)99);
    BAD_OPTION(options, default_value, (sw_default_value)99);
    BAD_OPTION(options, missing_value, (sw_missing_value)99);
    BAD_OPTION(options, permit_filter_value, 0);
    BAD_OPTION(options, permit_filter_value, SW_MAX_FILTER_VALUE + 1);
    BAD_OPTION(options, evict_filter_value, SW_MAX_FILTER_VALUE + 1);
}

TEST(bad_first_values_are_named) {
    sw_table_options options = options_of(DIM, NULL);
    BAD_OPTION(options, default_std, -1);
    BAD_OPTION(options, default_std, NAN);
    BAD_OPTION(options, default_mean, INFINITY);
    options.default_value = SW_DEFAULT_UNIFORM;
    BAD_OPTION(options, default_low, 2);
    BAD_OPTION(options, default_high, NAN);
    options.default_value = SW_DEFAULT_ROW;
    BAD_OPTION(options, default_row, NULL);
}

TEST(empty_and_overflowing_shapes_are_refused) {
    sw_table_options options = options_of(DIM, NULL);
    options.value_rank = 2;
    const size_t shapes[][2] = {
        {3, 0}, {SIZE_MAX, 1}, {(size_t)1 << 32, (size_t)1 << 32}, {((size_t)1 << 63) + 1, 2}};
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        memcpy(options.value_shape, shapes[i], sizeof shapes[i]);
        expect_options_refused(&options, "value_shape");
    }
}

TEST(row_wider_than_a_block_names_the_setting) {
    sw_optimizer adam = optimizer_of(SW_OPTIMIZER_ADAM, 1);
    sw_table_options options = options_of(20000, &adam);
    BAD(sw_table_create(context, &options, &(sw_table *){NULL}), "host_mem_block_size");
}

#define BAD_OPTIMIZER(of_kind, field, value)                    \
    do {                                                        \
        sw_optimizer optimizer = optimizer_of(of_kind, 0.1);    \
        optimizer.field = value;                                \
        sw_table_options with_it = options_of(DIM, &optimizer); \
        expect_options_refused(&with_it, #field);               \
    } while (0)

TEST(bad_optimizers_are_named) {
    BAD_OPTIMIZER(SW_OPTIMIZER_SGD, kind, (sw_optimizer_kind)99);
    BAD_OPTIMIZER(SW_OPTIMIZER_SGD, size, 0);
    BAD_OPTIMIZER(SW_OPTIMIZER_SGD, lr, -1);
    BAD_OPTIMIZER(SW_OPTIMIZER_ADAGRAD, eps, NAN);
    BAD_OPTIMIZER(SW_OPTIMIZER_ADAM, beta2, 1);
    BAD_OPTIMIZER(SW_OPTIMIZER_FTRL, learning_rate_power, 0.5);
}

TEST(estimate_that_would_overflow_is_refused) {
    sw_table_options options = options_of(1000, NULL);
    BAD(sw_table_estimate(&options, UINT64_MAX, &(sw_estimate){.size = sizeof(sw_estimate)}),
        "keys");
}

TEST(context_reports_its_settings_and_names_an_unknown_one) {
    const char *value = NULL;
    OK(sw_context_get_setting(context, "offload_cpu_size", &value));
    assert_string_equal(value, "4194304");
    BAD(sw_context_get_setting(context, "offload_cpu_sise", &value), "offload_cpu_size");
}

TEST(context_that_cannot_start_says_why) {
    sw_context *failed = NULL;
    BAD(try_context((setup){.host = TINY, .disk = GIB, .isa = "mmx"}, &failed), "mmx");
    FAILS(try_context((setup){.host = TINY, .disk = GIB, .folder = "/dev/null/swap"}, &failed),
          SW_ERROR_IO, "/dev/null");
    assert_int_not_equal(sw_last_errno(), 0);
    assert_null(failed);
}

TEST(options_start_at_their_documented_defaults) {
    sw_table_options o;
    memset(&o, 0xff, sizeof o);
    OK(sw_table_options_init(&o, sizeof o, 7));
    assert_true(o.size == sizeof o && o.value_rank == 1 && o.value_shape[0] == 7);
    assert_true(o.key_dtype == SW_INT64 && o.value_dtype == SW_FLOAT32);
    assert_true(o.default_value == SW_DEFAULT_NORMAL && o.missing_value == SW_MISSING_DEFAULT);
    assert_true(o.default_mean == 0 && o.default_std == 0.01 && o.default_constant == 0);
    assert_true(o.default_low == 0 && o.default_high == 1 && !o.default_row && !o.optimizer);
    assert_true(o.permit_filter_value == 1 && o.evict_filter_value == 0 && o.seed == 0);
}

TEST(a_dim_in_the_place_of_the_size_is_refused) {
    sw_table_options options;
    for (size_t dim = 8; dim <= 1024; dim *= 2)
        FAILS(sw_table_options_init(&options, dim, sizeof options), SW_ERROR_ARGUMENT,
              "before the dim");
}

TEST(shorter_options_take_defaults_for_what_they_lack) {
    sw_table_options options;
    OK(sw_table_options_init(&options, sizeof options, DIM));
    options.size = offsetof(sw_table_options, permit_filter_value);
    options.permit_filter_value = UINT64_MAX;
    sw_table *older = open_table(context, options);
    OK(sw_table_get(older, keys, 3, true, rows));
    assert_int_equal(table_stats(older).rows, 3);
    sw_table_close(older);
}

TEST(longer_or_unsized_options_are_refused) {
    struct {
        sw_table_options known;
        uint64_t later;
    } newer = {options_of(DIM, NULL), 1};
    newer.known.size = sizeof newer;
    expect_options_refused(&newer.known, "release");
    newer.known.size = 0;
    expect_options_refused(&newer.known, "sizeof(sw_table_options)");
}

static sw_status report_table(void *into) {
    return sw_table_get_stats(table, into);
}

static sw_status report_context(void *into) {
    return sw_context_get_stats(context, into);
}

static sw_status report_estimate(void *into) {
    sw_table_options options = options_of(DIM, NULL);
    return sw_table_estimate(&options, 1, into);
}

/* Each of these structs has a first field that is not zero here. */
static void expect_any_size_honoured(sw_status (*report)(void *), size_t size) {
    const size_t sizes[] = {16, size, size + 16};
    uint64_t *words = NEW(uint64_t, 64);
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        memset(words, 0xff, 64 * sizeof *words);
        words[0] = sizes[i];
        OK(report(words));
        assert_int_equal(words[0], sizes[i]);
        assert_in_range(words[1], 1, GIB);
        assert_int_equal(words[sizes[i] / 8], UINT64_MAX);
    }
    assert_int_equal(words[size / 8] | words[size / 8 + 1], 0);
    words[0] = 0;
    BAD(report(words), "sizeof");
    free(words);
}

TEST(reports_fill_as_much_as_the_callers_struct_holds) {
    expect_any_size_honoured(report_table, sizeof(sw_table_stats));
    expect_any_size_honoured(report_context, sizeof(sw_context_stats));
    expect_any_size_honoured(report_estimate, sizeof(sw_estimate));
}

#define CHANGES_NOTHING(test) \
    cmocka_unit_test_setup_teardown(test, open_table_of_one_row, expect_table_unchanged)

int main(void) {
    const struct CMUnitTest tests[] = {
        CHANGES_NOTHING(null_handles_are_refused),
        CHANGES_NOTHING(null_arrays_and_outputs_are_refused),
        CHANGES_NOTHING(key_that_does_not_fit_int32_is_named),
        CHANGES_NOTHING(refused_write_flags_no_key_as_applied),
        CHANGES_NOTHING(oversized_batch_is_refused_before_it_is_read),
        CHANGES_NOTHING(bad_bags_are_refused),
        CHANGES_NOTHING(bad_learning_rate_keeps_the_old_one),
        CHANGES_NOTHING(table_without_an_optimizer_takes_no_gradients),
        CHANGES_NOTHING(bad_options_are_named),
        CHANGES_NOTHING(bad_first_values_are_named),
        CHANGES_NOTHING(empty_and_overflowing_shapes_are_refused),
        CHANGES_NOTHING(row_wider_than_a_block_names_the_setting),
        CHANGES_NOTHING(bad_optimizers_are_named),
        CHANGES_NOTHING(estimate_that_would_overflow_is_refused),
        CHANGES_NOTHING(context_reports_its_settings_and_names_an_unknown_one),
        CHANGES_NOTHING(context_that_cannot_start_says_why),
        CHANGES_NOTHING(options_start_at_their_documented_defaults),
        CHANGES_NOTHING(a_dim_in_the_place_of_the_size_is_refused),
        CHANGES_NOTHING(shorter_options_take_defaults_for_what_they_lack),
        CHANGES_NOTHING(longer_or_unsized_options_are_refused),
        CHANGES_NOTHING(reports_fill_as_much_as_the_callers_struct_holds),
        CHANGES_NOTHING(bad_slices_are_refused_and_use_up_no_key),
        CHANGES_NOTHING(import_with_an_unknown_status_or_the_wrong_number_of_rows_is_refused),
        CHANGES_NOTHING(sharding_needs_a_shard_and_its_arrays),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
