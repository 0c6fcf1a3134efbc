/* Train, save, load and train on: the result is that of training without a break. */
#include <float.h>
#include <math.h>

#include "support/training.h"

#define SAME(field) assert_memory_equal(&got->field, &wanted->field, sizeof got->field)

static const setup roomy = {.host = ROOMY};
static const setup tiny = {.host = TINY, .disk = GIB};

/* The fields that a kind uses show in training, and the others need not be kept. */
static void expect_same_optimizer(const sw_optimizer *got, const sw_optimizer *wanted) {
    assert_int_equal(got != NULL, wanted != NULL);
    if (!got || !wanted)
        return;
    assert_int_equal(got->kind, wanted->kind);
    assert_int_equal(got->maximize, wanted->maximize);
    SAME(lr);
}

static void expect_options_of(sw_table *table, const sw_table_options *got) {
    sw_table_options *wanted = &(sw_table_options){.size = sizeof *wanted};
    OK(sw_table_get_options(table, wanted));
    SAME(value_rank);
    assert_memory_equal(got->value_shape, wanted->value_shape, got->value_rank * sizeof(size_t));
    SAME(key_dtype);
    SAME(value_dtype);
    SAME(default_value);
    SAME(missing_value);
    SAME(permit_filter_value);
    SAME(evict_filter_value);
    SAME(seed);
    if (got->default_value == SW_DEFAULT_NORMAL) {
        SAME(default_mean);
        SAME(default_std);
    } else if (got->default_value == SW_DEFAULT_UNIFORM) {
        SAME(default_low);
        SAME(default_high);
    } else if (got->default_value == SW_DEFAULT_CONSTANT) {
        SAME(default_constant);
    } else {
        expect_floats(got->default_row, wanted->default_row, dim_of(got));
    }
    expect_same_optimizer(got->optimizer, wanted->optimizer);
}

/* Neither the table that was saved nor the one that is loaded may differ from one left alone. The
 * lesson ends between two sweeps, so that the next one depends on the saved ages. */
static void expect_resumes(const char *path, sw_table_options options, size_t keys, setup saving,
                           setup loading) {
    sw_context *contexts[] = {
        open_context_with(saving), open_context_with(loading),
        open_context_with((setup){.host = ROOMY, .block_size = saving.block_size})};
    sw_table *source = open_table(contexts[0], options);
    sw_table *unbroken = open_table(contexts[2], options);
    lesson l = {.steps = 10, .keys = keys};
    assert_int_equal(train(source, l), train(unbroken, l));
    OK(save(contexts[0], path, source, NULL));
    expect_saved(contexts[2], path, unbroken);

    sw_checkpoint *checkpoint = open_checkpoint(contexts[1], path);
    expect_options_of(unbroken, object_named(checkpoint, TABLE).options);
    sw_table *loaded = load_named(checkpoint, TABLE, NULL);
    sw_checkpoint_close(checkpoint);
    sw_table_options loaded_options = {.size = sizeof loaded_options};
    OK(sw_table_get_options(loaded, &loaded_options));
    expect_options_of(unbroken, &loaded_options);

    uint64_t trace = train(unbroken, next_lesson(l));
    assert_int_equal(train(loaded, next_lesson(l)), trace);
    assert_int_equal(train(source, next_lesson(l)), trace);
    close_team((team){3, {source, loaded, unbroken}});
    for (size_t i = 0; i < COUNT_OF(contexts); i++)
        close_context(contexts[i]);
}

static void expect_resumes_in_memory(const char *path, sw_table_options options) {
    expect_resumes(path, options, 400, roomy, roomy);
}

/* No field has its default, or a short decimal form. */
static sw_optimizer unusual_optimizer(sw_optimizer_kind kind) {
    sw_optimizer optimizer = optimizer_of(kind, 0.1 / 3);
    optimizer.maximize = true;
    optimizer.eps = 1e-3 / 7;
    optimizer.initial_accumulator_value = 1.0 / 9;
    optimizer.lr_decay = 0.1 / 11;
    optimizer.beta1 = 11.0 / 13;
    optimizer.beta2 = 16.0 / 17;
    optimizer.learning_rate_power = -9.0 / 19;
    optimizer.l1_regularization_strength = 0.01 / 23;
    optimizer.l2_regularization_strength = 0.1 / 29;
    optimizer.l2_shrinkage_regularization_strength = 0.1 / 31;
    optimizer.beta = 1.0 / 37;
    return optimizer;
}

TEST(every_optimizer_resumes_with_every_type_of_value) {
    for (sw_optimizer_kind kind = SW_OPTIMIZER_NONE; kind <= SW_OPTIMIZER_FTRL; kind++) {
        for (sw_dtype dtype = SW_FLOAT32; dtype <= SW_BFLOAT16; dtype++) {
            sw_optimizer optimizer = unusual_optimizer(kind ? kind : SW_OPTIMIZER_SGD);
            sw_table_options options = rich_options(5);
            options.optimizer = kind ? &optimizer : NULL;
            options.value_dtype = dtype;
            expect_resumes_in_memory(*state, options);
        }
    }
}

TEST(training_goes_on_admitting_and_expiring_rows_past_the_save) {
    sw_context *context = open_context_with(roomy);
    sw_table *table = open_table(context, rich_options(5));
    train(table, (lesson){.steps = 10, .keys = 400});
    sw_table_stats before = table_stats(table);
    train(table, (lesson){.first = 10, .steps = 2, .keys = 400});
    AT_LEAST(before.pending_keys, 20);
    AT_LEAST(table_stats(table).expired, before.expired + 5);
    AT_LEAST(table_stats(table).admitted, before.admitted + 5);
    sw_table_close(table);
    close_context(context);
}

TEST(counts_and_ages_resume_with_either_filter_alone_or_at_its_limit) {
    const uint64_t filters[][2] = {
        {1, 0}, {4, 0}, {1, 3}, {2, 1}, {SW_MAX_FILTER_VALUE, 6}, {2, SW_MAX_FILTER_VALUE}};
    for (size_t i = 0; i < COUNT_OF(filters); i++) {
        sw_table_options options = rich_options(3);
        options.permit_filter_value = filters[i][0];
        options.evict_filter_value = filters[i][1];
        expect_resumes_in_memory(*state, options);
    }
}

TEST(every_kind_of_default_value_resumes) {
    const float row[] = {-0.0F, FLT_TRUE_MIN, 1.0F / 3, -FLT_MAX};
    for (sw_default_value kind = SW_DEFAULT_NORMAL; kind <= SW_DEFAULT_ROW; kind++) {
        sw_table_options options = rich_options(COUNT_OF(row));
        options.default_value = kind;
        options.missing_value = kind % 2 ? SW_MISSING_DEFAULT : SW_MISSING_ZEROS;
        options.default_mean = -1.0 / 3;
        options.default_std = 1.0 / 7;
        options.default_low = -2;
        options.default_high = 1e10 / 9;
        options.default_constant = -0.0;
        options.default_row = kind == SW_DEFAULT_ROW ? row : NULL;
        expect_resumes_in_memory(*state, options);
    }
}

TEST(seeds_beyond_what_a_double_or_a_signed_integer_holds_resume) {
    const uint64_t seeds[] = {0, (UINT64_C(1) << 53) + 1, UINT64_C(1) << 63, UINT64_MAX};
    for (size_t i = 0; i < COUNT_OF(seeds); i++) {
        sw_table_options options = rich_options(4);
        options.value_dtype = SW_BFLOAT16;
        options.seed = seeds[i];
        expect_resumes_in_memory(*state, options);
    }
}

TEST(int32_keys_resume) {
    sw_table_options options = rich_options(7);
    options.key_dtype = SW_INT32;
    expect_resumes(*state, options, 401, roomy, tiny);
}

TEST(rows_of_any_rank_resume) {
    const size_t ranks[] = {0, 3, SW_MAX_VALUE_RANK};
    const size_t shape[SW_MAX_VALUE_RANK] = {3, 1, 5, 1, 1, 2, 1, 1};
    for (size_t i = 0; i < COUNT_OF(ranks); i++) {
        sw_table_options options = rich_options(1);
        options.value_dtype = SW_FLOAT16;
        options.value_rank = ranks[i];
        memcpy(options.value_shape, shape, sizeof shape);
        expect_resumes_in_memory(*state, options);
    }
}

TEST(rows_wider_than_any_request_resume) {
    const setup wide = {.host = 64 * MIB, .disk = GIB, .block_size = 2 * MIB};
    sw_optimizer adam = optimizer_of(SW_OPTIMIZER_ADAM, 0.1);
    expect_resumes(*state, options_of(100001, &adam), 12, wide, wide);
    expect_resumes(*state, options_of(1025, &adam), 200, tiny, tiny);
}

TEST(table_that_never_had_a_key_resumes_with_its_clock) {
    expect_resumes(*state, rich_options(3), 0, roomy, tiny);
}

static void expect_engine_resumes(const char *path, const char *engine) {
    const setup where = {.host = TINY, .disk = GIB, .engine = engine};
    expect_resumes(path, rich_options(65), 4000, where, where);
}

TEST(rows_on_disk_resume_through_io_uring) {
    expect_engine_resumes(*state, "io_uring");
}

TEST(rows_on_disk_resume_through_libaio) {
    expect_engine_resumes(*state, "libaio");
}

TEST(rows_on_disk_resume_through_threads) {
    expect_engine_resumes(*state, "threads");
}

TEST(rows_on_disk_resume_through_blocking_calls) {
    expect_engine_resumes(*state, "blocking");
}

TEST(smallest_requests_and_shallowest_queue_resume) {
    const setup slow = {.host = TINY, .disk = GIB, .aio_block_size = 4 * KIB, .queue_depth = 1};
    expect_resumes(*state, rich_options(129), 1200, slow, slow);
}

TEST(extreme_keys_and_values_keep_their_bits) {
    const int64_t keys[] = {0, -1, -2, -5, -7, INT64_MIN, INT64_MAX};
    const float rows[] = {-0.0F, NAN, INFINITY, -INFINITY, FLT_TRUE_MIN, FLT_MAX, 0};
    float got[COUNT_OF(rows)];
    store s = open_store(ROOMY, 1, 0);
    OK(sw_table_put(s.t.table, keys, COUNT_OF(keys), rows, NULL));
    OK(save(s.context, *state, s.t.table, NULL));
    sw_table *loaded = load(s.context, *state);
    assert_int_equal(table_stats(loaded).rows, COUNT_OF(keys));
    OK(sw_table_get(loaded, keys, COUNT_OF(keys), false, got));
    expect_floats(got, rows, COUNT_OF(rows));
    sw_table_close(loaded);
    close_store(s);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        IN_FOLDER(training_goes_on_admitting_and_expiring_rows_past_the_save),
        IN_BOTH_FORMATS(every_optimizer_resumes_with_every_type_of_value),
        IN_BOTH_FORMATS(counts_and_ages_resume_with_either_filter_alone_or_at_its_limit),
        IN_BOTH_FORMATS(every_kind_of_default_value_resumes),
        IN_BOTH_FORMATS(seeds_beyond_what_a_double_or_a_signed_integer_holds_resume),
        IN_BOTH_FORMATS(int32_keys_resume),
        IN_BOTH_FORMATS(rows_of_any_rank_resume),
        IN_BOTH_FORMATS(rows_wider_than_any_request_resume),
        IN_BOTH_FORMATS(table_that_never_had_a_key_resumes_with_its_clock),
        IN_BOTH_FORMATS(rows_on_disk_resume_through_io_uring),
        IN_BOTH_FORMATS(rows_on_disk_resume_through_libaio),
        IN_BOTH_FORMATS(rows_on_disk_resume_through_threads),
        IN_BOTH_FORMATS(rows_on_disk_resume_through_blocking_calls),
        IN_BOTH_FORMATS(smallest_requests_and_shallowest_queue_resume),
        IN_BOTH_FORMATS(extreme_keys_and_values_keep_their_bits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
