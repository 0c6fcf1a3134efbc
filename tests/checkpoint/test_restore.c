/* Loading into an existing table, or without the optimizer. What does not fit changes nothing. */
#include "support/training.h"

enum {
    DIM = 6
};

static const lesson before_saving = {.steps = 10, .keys = 1000};
static const lesson after_saving = {.first = 10, .steps = 10, .keys = 1000};
static const lesson unrelated = {.first = 500, .steps = 23, .keys = 3000};

/* A table that has been trained and saved, to a folder with an increment. */
static store open_source(const char *path) {
    store s = {.context = open_context(ROOMY, 0)};
    s.t = (known){open_table(s.context, rich_options(DIM)), DIM};
    train(s.t.table, (lesson){.steps = 9, .keys = before_saving.keys});
    OK(save(s.context, path, s.t.table, NULL));
    train(s.t.table, (lesson){.first = 9, .steps = 1, .keys = 100});
    OK(save(s.context, path, s.t.table, INCREMENTAL));
    return s;
}

static sw_table_options current_options(sw_table *table) {
    sw_table_options options = {.size = sizeof options};
    OK(sw_table_get_options(table, &options));
    return options;
}

TEST(restore_replaces_rows_counts_clock_seed_and_optimizer_settings) {
    store s = open_source(*state);
    sw_optimizer adam = optimizer_of(SW_OPTIMIZER_ADAM, 3);
    adam.beta1 = 0.5;
    adam.maximize = true;
    sw_table_options options = rich_options(DIM);
    options.optimizer = &adam;
    options.seed = 99;
    team targets = open_team(s.context, options, 2);
    train(targets.tables[1], unrelated);
    uint64_t trace = train(s.t.table, after_saving);
    for (size_t i = 0; i < targets.shards; i++) {
        OK(restore(s.context, *state, NULL, targets.tables[i]));
        assert_int_equal(train(targets.tables[i], after_saving), trace);
    }
    OK(restore(s.context, *state, NULL, s.t.table));
    assert_int_equal(train(s.t.table, after_saving), trace);
    close_team(targets);
    close_store(s);
}

TEST(shards_are_restored_into_tables_of_another_context) {
    store s = open_source(*state);
    sw_context *other = open_context(TINY, GIB);
    team targets = open_team(other, rich_options(DIM), 3);
    train_team(targets, unrelated);
    for (uint32_t shard = 0; shard < targets.shards; shard++)
        OK(restore(s.context, *state, LOADING(.shard = shard, .shards = 3), targets.tables[shard]));
    assert_int_equal(train_team(targets, after_saving), train(s.t.table, after_saving));
    close_team(targets);
    close_context(other);
    close_store(s);
}

TEST(restored_table_keeps_its_default_value_and_filters) {
    store s = open_source(*state);
    sw_table_options options = rich_options(DIM);
    options.default_value = SW_DEFAULT_CONSTANT;
    options.default_constant = 5;
    options.permit_filter_value = 1;
    options.evict_filter_value = 0;
    sw_table *target = open_table(s.context, options);
    OK(restore(s.context, *state, NULL, target));
    assert_int_equal(digest_of(target), digest_of(s.t.table));
    const int64_t key = 123456789;
    float row[DIM];
    OK(sw_table_get(target, &key, 1, true, row));
    expect_filled(row, DIM, 5);
    assert_true(has_row(target, key));
    train(target, after_saving);
    assert_int_equal(table_stats(target).expired, 0);

    /* The checkpoint holds other settings, and ages that this table lacks. */
    OK(save(s.context, *state, target, INCREMENTAL));
    sw_table *loaded = load(s.context, *state);
    assert_int_equal(train(loaded, unrelated), train(target, unrelated));
    close_team((team){2, {target, loaded}});
    close_store(s);
}

TEST(rows_saved_without_ages_start_young_in_a_table_with_expiry) {
    store s = open_store(ROOMY, DIM, 100);
    for (int tick = 0; tick < 20; tick++)
        bump_range(s.t, 0, 1);
    OK(save(s.context, *state, s.t.table, NULL));
    sw_table_options options = known_options(DIM);
    options.evict_filter_value = 5;
    known target = {open_table(s.context, options), DIM};
    OK(restore(s.context, *state, NULL, target.table));
    OK(sw_table_evict(target.table, NULL));
    expect_summary(summary_of(target.table), summary_of(s.t.table));
    bump_range(target, 0, 1);
    OK(save(s.context, *state, target.table, INCREMENTAL));
    known loaded = {load(s.context, *state), DIM};
    for (int tick = 0; tick < 10; tick++) {
        bump_range(target, 0, 1);
        bump_range(loaded, 0, 1);
        expect_summary(summary_of(loaded.table), summary_of(target.table));
    }
    assert_int_equal(table_stats(target.table).rows, 1);
    close_team((team){2, {target.table, loaded.table}});
    close_store(s);
}

TEST(table_loads_without_its_optimizer) {
    store s = open_source(*state);
    sw_table *light = NULL;
    OK(try_load(s.context, *state, LOADING(.skip_optimizer = true), &light));
    assert_null(current_options(light).optimizer);
    assert_int_equal(table_stats(light).row_bytes, DIM * sizeof(float));
    expect_summary(summary_of(light), summary_of(s.t.table));

    /* The checkpoint's rows have state, and this table's have none. */
    train(light, (lesson){.first = 10, .steps = 1, .keys = 100});
    OK(save(s.context, *state, light, INCREMENTAL));
    expect_saved(s.context, *state, light);
    sw_table_close(light);
    close_store(s);
}

TEST(table_without_an_optimizer_is_restored_from_one_with) {
    store s = open_source(*state);
    sw_table_options options = rich_options(DIM);
    options.optimizer = NULL;
    sw_table *light = open_table(s.context, options);
    OK(restore(s.context, *state, NULL, light));
    assert_null(current_options(light).optimizer);
    expect_summary(summary_of(light), summary_of(s.t.table));
    sw_table_close(light);
    close_store(s);
}

/* The first step of Adagrad from fresh state moves each element by the rate. */
static void expect_fresh_adagrad(sw_table *table) {
    const int64_t key = 0;
    float row[DIM] = {0};
    assert_true(has_row(table, key));
    OK(sw_table_put(table, &key, 1, row, NULL));
    fill(row, DIM, -2);
    OK(sw_table_apply_gradients(table, &key, 1, row, NULL));
    OK(sw_table_get(table, &key, 1, false, row));
    expect_filled(row, DIM, 0.5F);
}

TEST(skipped_or_absent_optimizer_leaves_the_tables_own_with_fresh_state) {
    store s = open_store(ROOMY, DIM, 0);
    sw_optimizer adam = optimizer_of(SW_OPTIMIZER_ADAM, 0.1);
    sw_optimizer adagrad = optimizer_of(SW_OPTIMIZER_ADAGRAD, 0.5);
    sw_optimizer slower = optimizer_of(SW_OPTIMIZER_ADAGRAD, 0.1);
    const sw_optimizer *saved[] = {NULL, &adam, &slower};
    sw_table *target = open_table(s.context, options_of(DIM, &adagrad));
    const int64_t key = 0;
    float row[DIM];
    for (size_t i = 0; i < COUNT_OF(saved); i++) {
        sw_table *source = open_table(s.context, options_of(DIM, saved[i]));
        train(source, before_saving);
        OK(sw_table_get(source, &key, 1, true, row));
        OK(save(s.context, *state, source, NULL));
        OK(restore(s.context, *state, LOADING(.skip_optimizer = saved[i] != NULL), target));
        expect_summary(summary_of(target), summary_of(source));
        expect_fresh_adagrad(target);
        sw_table_close(source);
    }
    OK(save(s.context, *state, target, INCREMENTAL));
    sw_table *loaded = load(s.context, *state);
    assert_int_equal(train(loaded, after_saving), train(target, after_saving));
    close_team((team){2, {target, loaded}});
    close_store(s);
}

typedef struct refusal {
    sw_status status;
    const char *words[2];
} refusal;

/* The table must go on as its twin does, which was never asked. */
static void expect_refused(sw_context *context, const char *path, sw_table_options options,
                           refusal wanted) {
    team twins = open_team(context, options, 2);
    const lesson l = {.first = 500, .steps = 6, .keys = 200};
    assert_int_equal(train(twins.tables[0], l), train(twins.tables[1], l));
    FAILS(restore(context, path, NULL, twins.tables[0]), wanted.status, wanted.words[0]);
    expect_message(wanted.words[1]);
    assert_int_equal(train(twins.tables[0], next_lesson(l)),
                     train(twins.tables[1], next_lesson(l)));
    close_team(twins);
}

static void expect_mismatch(store s, const char *path, sw_table_options options, const char *saved,
                            const char *own) {
    expect_refused(s.context, path, options, (refusal){SW_ERROR_ARGUMENT, {saved, own}});
}

TEST(mismatch_names_both_sides_and_changes_nothing) {
    store s = open_source(*state);
    expect_mismatch(s, *state, rich_options(17), "[6]", "[17]");
    sw_table_options options = rich_options(2);
    options.value_rank = 2;
    options.value_shape[1] = 3;
    expect_mismatch(s, *state, options, "[6]", "[2, 3]");
    options = rich_options(DIM);
    options.key_dtype = SW_INT32;
    expect_mismatch(s, *state, options, "int64", "int32");
    options = rich_options(DIM);
    options.value_dtype = SW_BFLOAT16;
    expect_mismatch(s, *state, options, "float32", "bfloat16");
    sw_optimizer ftrl = optimizer_of(SW_OPTIMIZER_FTRL, 0.1);
    expect_mismatch(s, *state, options_of(DIM, &ftrl), "adam", "ftrl");
    close_store(s);
}

TEST(budget_that_is_too_small_is_named_and_changes_nothing) {
    const struct {
        size_t dim, rows;
        uint64_t disk;
        const char *remedy;
    } cases[] = {
        {1, 100000, GIB, "offload_cpu_size"},
        {DIM * 40, 4000, 0, "offload_cpu_size"},
        {DIM * 40, 8000, 4 * MIB, "offload_disk_size"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        store s = open_store(ROOMY, cases[i].dim, cases[i].rows);
        OK(save(s.context, *state, s.t.table, NULL));
        sw_context *small = open_context(TINY, cases[i].disk);
        sw_table *loaded = NULL;
        FAILS(try_load(small, *state, NULL, &loaded), SW_ERROR_BUDGET, cases[i].remedy);
        assert_null(loaded);
        expect_refused(small, *state, known_options(cases[i].dim),
                       (refusal){SW_ERROR_BUDGET, {"budget", cases[i].remedy}});
        close_context(small);
        close_store(s);
    }
}

TEST(restore_needs_no_room_for_the_rows_that_it_replaces) {
    sw_context *context = open_context(TINY, 8 * MIB);
    known t = open_known(context, 128);
    size_t rows = put_until(t, 0, 100, SW_ERROR_BUDGET) * 9 / 10;
    erase_range(t, rows, rows);
    OK(save(context, *state, t.table, NULL));
    bump_range(t, 0, rows);
    OK(restore(context, *state, NULL, t.table));
    expect_range(t, 0, rows, 0);
    close_store((store){context, t});
}

TEST(damage_in_any_file_changes_nothing) {
    store s = open_source(*state);
    listing files = list_files(*state);
    for (size_t i = 0; i < files.count; i++) {
        contents file = read_file(files.paths[i]);
        file.bytes[file.size - 5] ^= 4;
        write_file(files.paths[i], file.bytes, file.size);
        expect_refused(s.context, *state, rich_options(DIM),
                       (refusal){SW_ERROR_CORRUPT, {base_name(files.paths[i]), FOLDER}});
        file.bytes[file.size - 5] ^= 4;
        write_file(files.paths[i], file.bytes, file.size);
        free(file.bytes);
    }
    close_store(s);
}

TEST(cancelled_restore_leaves_the_table_unchanged_or_empty) {
    store s = open_store(ROOMY, 1024, 4000);
    OK(save(s.context, *state, s.t.table, NULL));
    for (watcher w = {.stop_at = 1};; w = (watcher){.stop_at = w.stop_at + 1}) {
        OK(sw_table_clear(s.t.table));
        put_range(s.t, 3990, 20, 7);
        sw_status status =
            restore(s.context, *state, LOADING(.progress = watch, .user = &w), s.t.table);
        if (w.calls < w.stop_at) {
            OK(status);
            AT_LEAST(w.calls, 3);
            break;
        }
        FAILS(status, SW_ERROR_CANCELLED, "");
        size_t rows = table_stats(s.t.table).rows;
        assert_true(rows == 0 || rows == 20);
        expect_range(s.t, 3990, rows, 7);
    }
    expect_range(s.t, 0, 4000, 0);
    expect_range(s.t, 4000, 10, NO_VERSION);
    close_store(s);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        IN_BOTH_FORMATS(restore_replaces_rows_counts_clock_seed_and_optimizer_settings),
        IN_BOTH_FORMATS(shards_are_restored_into_tables_of_another_context),
        IN_BOTH_FORMATS(restored_table_keeps_its_default_value_and_filters),
        IN_BOTH_FORMATS(rows_saved_without_ages_start_young_in_a_table_with_expiry),
        IN_BOTH_FORMATS(table_loads_without_its_optimizer),
        IN_BOTH_FORMATS(table_without_an_optimizer_is_restored_from_one_with),
        IN_BOTH_FORMATS(skipped_or_absent_optimizer_leaves_the_tables_own_with_fresh_state),
        IN_BOTH_FORMATS(mismatch_names_both_sides_and_changes_nothing),
        IN_BOTH_FORMATS(budget_that_is_too_small_is_named_and_changes_nothing),
        IN_BOTH_FORMATS(restore_needs_no_room_for_the_rows_that_it_replaces),
        IN_BOTH_FORMATS(damage_in_any_file_changes_nothing),
        IN_BOTH_FORMATS(cancelled_restore_leaves_the_table_unchanged_or_empty),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
