/* Which rows the device holds, what moves between the tiers, and how its budget is shared. */
#include <unistd.h>

#include "support/channels.h"
#include "support/known.h"
#include "support/process.h"
#include "support/saving.h"

enum {
    DIM = 64,
    ROW_BYTES = DIM * sizeof(float),
    BATCH = 200,
};

static sw_context *open_device_context(uint64_t device_bytes) {
    known_route = &DEVICE_CALLS;
    return open_context_with(with_device((setup){.host = 64 * MIB, .disk = GIB}, device_bytes));
}

static void put_on_host(known t, size_t first, size_t count, int version) {
    known_route = NULL;
    put_range(t, first, count, version);
    known_route = &DEVICE_CALLS;
}

static void expect_on_host(known t, size_t first, size_t count, int version) {
    known_route = NULL;
    expect_range(t, first, count, version);
    known_route = &DEVICE_CALLS;
}

static void look_up(known t, size_t first, size_t count, bool insert) {
    int64_t *keys = keys_from(first, count);
    float *rows = new_rows(count, t.dim);
    OK(DEVICE_CALLS.get(t.table, keys, count, insert, rows));
    free(rows);
    free(keys);
}

/* Returns how many rows had to be brought up. */
static uint64_t train(known t, size_t first, size_t count) {
    uint64_t before = table_stats(t.table).promoted;
    for (size_t at = first; at < first + count; at += BATCH) {
        look_up(t, at, smaller(BATCH, first + count - at), true);
        bump_range(t, at, smaller(BATCH, first + count - at));
    }
    return table_stats(t.table).promoted - before;
}

static void close_known(sw_context *context, known t) {
    sw_table_close(t.table);
    assert_int_equal(context_stats(context).device_bytes, 0);
    close_context(context);
}

/* Settings */

static sw_context *open_with_setting(const char *name, const char *value) {
    sw_settings *settings = make_settings(with_device((setup){.host = 64 * MIB}, 0));
    OK(sw_settings_set(settings, name, value));
    sw_context *context;
    OK(sw_context_create(settings, &context));
    sw_settings_close(settings);
    return context;
}

static uint64_t device_setting(sw_context *context) {
    const char *text;
    OK(sw_context_get_setting(context, "device_mem_size", &text));
    assert_int_equal(strtoull(text, NULL, 10), context_stats(context).device_budget_bytes);
    assert_int_equal(context_stats(context).device_bytes, 0);
    return strtoull(text, NULL, 10);
}

TEST(device_budget_is_a_share_of_the_free_memory_unless_it_is_given) {
    uint64_t unused;
    OK(accelerator->ops->free_bytes(accelerator, &unused));
    const struct {
        const char *name;
        const char *value;
        uint64_t budget;
    } cases[] = {{"threads", "1", unused / 2},
                 {"hbm_ratio", "0.125", unused / 8},
                 {"device_mem_size", "3MB", 3 * MIB}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        sw_context *context = open_with_setting(cases[i].name, cases[i].value);
        assert_in_range(device_setting(context), cases[i].budget - cases[i].budget / 50,
                        cases[i].budget + cases[i].budget / 50);
        close_context(context);
    }
}

TEST(bad_device_settings_name_the_remedy) {
    sw_context *context;
    FAILS(try_context(with_device((setup){.host = MIB}, 1000), &context), SW_ERROR_BUDGET,
          "raise device_mem_size or hbm_ratio");
    setup absent = {.host = MIB, .device = accelerator_is_exact() ? "cuda:999" : "ascend:999"};
    FAILS(try_context(absent, &context), SW_ERROR_UNAVAILABLE, "set device to none");
}

TEST(device_calls_need_a_device) {
    sw_context *context = open_context(TINY, 0);
    known t = open_known(context, DIM);
    int64_t key = 1;
    bool applied = true;
    float row[DIM] = {0};
    FAILS(sw_table_get_on_device(t.table, &key, 1, true, NULL, row), SW_ERROR_ARGUMENT,
          "the context has no device");
    FAILS(sw_table_put_on_device(t.table, &key, 1, row, NULL, &applied), SW_ERROR_ARGUMENT,
          "the context has no device");
    FAILS(sw_table_hold_device_bytes(t.table, 1), SW_ERROR_ARGUMENT, "the context has no device");
    assert_false(applied);
    assert_int_equal(table_stats(t.table).clock, 0);
    close_known(context, t);
}

TEST(small_table_takes_little_of_a_large_budget) {
    sw_context *context = open_with_setting("device_mem_size", "1GB");
    known t = open_known(context, DIM);
    known_route = &DEVICE_CALLS;
    put_range(t, 0, 100, 0);
    AT_MOST(context_stats(context).device_peak_bytes, 32 * MIB);
    AT_MOST(context_stats(context).host_peak_bytes, 2 * MIB);
    close_known(context, t);
}

TEST(row_too_wide_for_the_device_is_refused_with_a_budget_that_works) {
    sw_context *context = open_device_context(64 * KIB);
    known t = open_known(context, 8000);
    int64_t key = key_at(0);
    FAILS(put_keys(t, &key, 1, 0, NULL), SW_ERROR_BUDGET, "device budget of 64 KiB");
    uint64_t enough = size_after("device_mem_size to at least ");
    assert_int_equal(table_stats(t.table).clock + table_stats(t.table).rows, 0);
    close_known(context, t);

    context = open_device_context(enough);
    t = open_known(context, 8000);
    put_range(t, 0, 20, 0);
    bump_range(t, 0, 20);
    expect_range(t, 0, 20, 1);
    close_known(context, t);
}

/* What moves */

TEST(rows_that_fit_come_up_once_and_stay) {
    sw_context *context = open_device_context(8 * MIB);
    known t = open_known(context, DIM);
    put_on_host(t, 0, 4000, 0);
    assert_int_equal(train(t, 0, 4000), 4000);
    assert_int_equal(train(t, 0, 4000), 0);
    assert_int_equal(table_stats(t.table).device_rows, 4000);
    assert_int_equal(context_stats(context).bytes_from_device, 0);
    expect_range(t, 0, 4000, 2);
    close_known(context, t);
}

TEST(table_alone_fills_most_of_the_budget) {
    sw_context *context = open_device_context(4 * MIB);
    known t = open_known(context, DIM);
    put_on_host(t, 0, 30000, 0);
    train(t, 0, 30000);
    AT_LEAST(table_stats(t.table).device_rows * ROW_BYTES, 3 * MIB);
    expect_on_host(t, 0, 30000, 1);
    close_known(context, t);
}

TEST(keys_that_come_once_do_not_push_out_hot_rows) {
    sw_context *context = open_device_context(MIB);
    known t = open_known(context, DIM);
    put_on_host(t, 0, 20000, 0);
    for (int round = 0; round < 3; round++)
        train(t, 0, 1000);
    assert_int_equal(train(t, 1000, 19000), 19000);
    assert_int_equal(train(t, 0, 1000), 0);
    close_known(context, t);
}

TEST(rows_of_a_step_stay_from_its_lookup_to_its_update) {
    sw_context *context = open_device_context(MIB);
    known t = open_known(context, DIM);
    put_on_host(t, 0, 12000, 0);
    assert_int_equal(train(t, 0, 12000), 12000);
    close_known(context, t);
}

TEST(serving_lets_keys_that_come_once_pass_without_writing_back) {
    sw_context *context = open_device_context(MIB);
    known t = open_known(context, DIM);
    put_on_host(t, 0, 20000, 0);
    for (size_t first = 0; first < 20000; first += BATCH)
        expect_range(t, first, BATCH, 0);
    AT_MOST(context_stats(context).bytes_from_device, MIB / 2);
    for (int round = 0; round < 3; round++)
        look_up(t, 15000, BATCH, false);
    uint64_t before = context_stats(context).bytes_to_device;
    look_up(t, 15000, BATCH, false);
    AT_MOST(context_stats(context).bytes_to_device - before, BATCH * ROW_BYTES / 4);
    close_known(context, t);
}

TEST(prefetch_brings_rows_up_before_their_lookup) {
    sw_context *context = open_device_context(4 * MIB);
    known t = open_known(context, DIM);
    put_on_host(t, 8000, 22000, 0);
    train(t, 10000, 20000);
    int64_t *keys = keys_from(9000, BATCH);
    uint64_t before = table_stats(t.table).promoted;
    OK(sw_table_prefetch(t.table, keys, BATCH));
    for (int tries = 0; tries < 20000 && table_stats(t.table).promoted == before; tries++)
        usleep(1000);
    assert_int_equal(table_stats(t.table).promoted - before, BATCH);
    assert_int_equal(train(t, 9000, BATCH), 0);
    expect_range(t, 9000, BATCH, 1);
    free(keys);
    close_known(context, t);
}

TEST(host_buffers_read_rows_in_place_and_bring_down_those_they_change) {
    sw_context *context = open_device_context(8 * MIB);
    known t = open_known(context, DIM);
    put_range(t, 0, 1000, 0);
    bump_range(t, 0, 1000);
    expect_on_host(t, 0, 1000, 1);
    assert_int_equal(table_stats(t.table).device_rows, 1000);
    known_route = NULL;
    bump_range(t, 0, 300);
    assert_int_equal(table_stats(t.table).device_rows, 700);
    known_route = &DEVICE_CALLS;
    expect_range(t, 0, 300, 2);
    expect_range(t, 300, 700, 1);
    close_known(context, t);
}

TEST(rows_that_change_or_go_while_they_are_leaving_are_not_overwritten) {
    enum {
        ROWS = 6000
    };
    sw_context *context = open_device_context(MIB / 2);
    known t = open_known(context, DIM);
    put_on_host(t, 0, ROWS, 0);
    int *versions = NEW(int, ROWS);
    rng random = {1};
    for (size_t first = 0; first < ROWS; first += BATCH) {
        look_up(t, first, BATCH, true);
        /* The rows that are leaving came about a pool's worth before. */
        size_t oldest = first - smaller(first, table_stats(t.table).device_rows);
        size_t at = oldest + random_below(&random, 3 * BATCH);
        if (first / BATCH % 2) {
            erase_range(t, at, BATCH);
            put_range(t, at, BATCH, 7);
        } else {
            bump_range(t, at, BATCH);
        }
        for (size_t i = at; i < at + BATCH; i++)
            versions[i] = first / BATCH % 2 ? 7 : versions[i] + 1;
    }
    int *got = NEW(int, ROWS);
    int64_t *keys = keys_from(0, ROWS);
    OK(read_versions(t, keys, ROWS, got));
    assert_memory_equal(got, versions, ROWS * sizeof *got);
    free(keys);
    free(got);
    free(versions);
    close_known(context, t);
}

TEST(batch_of_many_times_the_pool_and_one_key_many_times_over_are_exact) {
    enum {
        REPEATS = 20000
    };
    sw_context *context = open_device_context(128 * KIB);
    known t = open_known(context, DIM);
    int64_t *keys = keys_from(0, REPEATS);
    OK(put_keys(t, keys, 4000, 0, NULL));
    for (size_t i = 4000; i < REPEATS; i++)
        keys[i] = keys[5];
    OK(bump_keys(t, keys, REPEATS, NULL));
    expect_range(t, 5, 1, REPEATS - 4000 + 1);
    expect_range(t, 6, 3994, 1);
    free(keys);
    close_known(context, t);
}

TEST(load_replaces_the_rows_on_the_device) {
    sw_context *context = open_device_context(MIB);
    known t = open_known(context, DIM);
    folder checkpoint = make_folder();
    put_range(t, 0, 5000, 0);
    save_table(context, t.table, checkpoint.path, false);
    bump_range(t, 0, 5000);
    OK(restore_table(context, checkpoint.path, t.table));
    expect_range(t, 0, 5000, 0);
    remove_folder_and_files(&checkpoint);
    close_known(context, t);
}

TEST(sums_taken_on_the_device_are_applied_there) {
    sw_context *context = open_device_context(8 * MIB);
    known t = open_known(context, DIM);
    known sums = open_known_sums(context, DIM);
    put_range(t, 0, 3000, 0);
    for (int step = 0; step < 2; step++) {
        add_to_sums(sums, 0, 2000);
        add_to_sums(sums, 0, 3000);
        OK(sw_table_apply_sums(t.table, sums.table, 3));
        OK(sw_table_clear(sums.table));
    }
    assert_int_equal(context_stats(context).bytes_from_device, 0);
    expect_range(t, 0, 2000, 12);
    expect_range(t, 2000, 1000, 6);
    sw_table_close(sums.table);
    close_known(context, t);
}

/* Sharing */

TEST(device_memory_flows_to_the_table_in_use) {
    sw_context *context = open_device_context(2 * MIB);
    known first = open_known(context, DIM);
    known second = open_known(context, DIM);
    put_on_host(first, 0, 10000, 0);
    put_on_host(second, 0, 4000, 0);
    train(first, 0, 10000);
    AT_LEAST(table_stats(first.table).device_bytes, 3 * MIB / 2);
    for (int round = 0; round < 6; round++)
        train(second, 0, 4000);
    AT_MOST(train(second, 0, 4000), 400);
    expect_range(first, 0, 10000, 1);
    expect_range(second, 0, 4000, 7);
    sw_table_close(second.table);
    close_known(context, first);
}

TEST(table_that_comes_and_goes_leaves_the_others_rows_alone) {
    sw_context *context = open_device_context(2 * MIB);
    known t = open_known(context, DIM);
    put_on_host(t, 0, 10000, 0);
    train(t, 0, 10000);
    uint64_t rows = table_stats(t.table).device_rows;
    for (int round = 0; round < 3; round++) {
        known guest = open_known(context, DIM);
        put_range(guest, 0, 1000, 0);
        expect_range(guest, 0, 1000, 0);
        sw_table_close(guest.table);
    }
    AT_LEAST(table_stats(t.table).device_rows, rows - rows / 4);
    close_known(context, t);
}

TEST(many_tables_take_turns_on_a_small_device) {
    enum {
        TABLES = 40
    };
    sw_context *context = open_device_context(256 * KIB);
    known tables[TABLES];
    for (size_t i = 0; i < TABLES; i++) {
        tables[i] = open_known(context, 1 + 3 * i);
        put_range(tables[i], 0, 50, (int)i);
    }
    for (size_t i = 0; i < TABLES; i++)
        train(tables[i], 0, 50);
    for (size_t i = 0; i < TABLES; i++) {
        expect_range(tables[i], 0, 50, (int)i + 1);
        sw_table_close(tables[i].table);
    }
    close_context(context);
}

TEST(tables_and_tensors_each_get_their_half) {
    sw_context *context = open_device_context(8 * MIB);
    known t = open_known(context, DIM);
    put_on_host(t, 0, 40000, 0);
    train(t, 0, 40000);
    AT_LEAST(table_stats(t.table).device_bytes, 6 * MIB);

    sw_tensor *tensor;
    void *data;
    OK(sw_tensor_create(context, SW_UINT8, 1, &(uint64_t){3 * MIB}, NULL, &tensor));
    OK(sw_tensor_acquire_on_device(tensor, 0, 3 * MIB, SW_ACCESS_READ, NULL, &data));
    train(t, 0, 40000);
    assert_in_range(table_stats(t.table).device_bytes, 2 * MIB, 5 * MIB);
    OK(sw_tensor_release_on_device(tensor, 0, 3 * MIB, NULL));
    sw_tensor_close(tensor);
    expect_on_host(t, 0, 40000, 2);
    sw_table_close(t.table);
    close_context(context);
}

TEST(callers_device_memory_is_charged_up_to_a_quarter) {
    sw_context *context = open_device_context(2 * MIB);
    known t = open_known(context, DIM);
    put_on_host(t, 0, 10000, 0);
    train(t, 0, 10000);
    FAILS(sw_table_hold_device_bytes(t.table, MIB / 2 + 1), SW_ERROR_BUDGET,
          "raise device_mem_size");
    OK(sw_table_hold_device_bytes(t.table, MIB / 2));
    train(t, 0, 10000);
    uint64_t used = context_stats(context).device_bytes;
    AT_LEAST(used, table_stats(t.table).device_bytes + MIB / 2);
    OK(sw_table_hold_device_bytes(t.table, MIB / 8));
    assert_int_equal(used - context_stats(context).device_bytes, MIB / 2 - MIB / 8);
    expect_range(t, 0, 10000, 2);
    close_known(context, t);
}

static known inherited;

static void use_in_child(void) {
    int64_t key = 1;
    FAILS(sw_table_get_on_device(inherited.table, &key, 1, false, NULL, (float[DIM]){0}),
          SW_ERROR_STATE, "fork");
    sw_table_close(inherited.table);
}

TEST(forked_child_is_refused_and_leaves_the_rows_alone) {
    sw_context *context = open_device_context(MIB);
    inherited = open_known(context, DIM);
    put_range(inherited, 0, 500, 3);
    run_in_child(use_in_child);
    expect_range(inherited, 0, 500, 3);
    close_known(context, inherited);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(device_budget_is_a_share_of_the_free_memory_unless_it_is_given),
        cmocka_unit_test(bad_device_settings_name_the_remedy),
        cmocka_unit_test(device_calls_need_a_device),
        cmocka_unit_test(small_table_takes_little_of_a_large_budget),
        cmocka_unit_test(row_too_wide_for_the_device_is_refused_with_a_budget_that_works),
        cmocka_unit_test(rows_that_fit_come_up_once_and_stay),
        cmocka_unit_test(table_alone_fills_most_of_the_budget),
        cmocka_unit_test(keys_that_come_once_do_not_push_out_hot_rows),
        cmocka_unit_test(rows_of_a_step_stay_from_its_lookup_to_its_update),
        cmocka_unit_test(serving_lets_keys_that_come_once_pass_without_writing_back),
        cmocka_unit_test(prefetch_brings_rows_up_before_their_lookup),
        cmocka_unit_test(host_buffers_read_rows_in_place_and_bring_down_those_they_change),
        cmocka_unit_test(rows_that_change_or_go_while_they_are_leaving_are_not_overwritten),
        cmocka_unit_test(batch_of_many_times_the_pool_and_one_key_many_times_over_are_exact),
        cmocka_unit_test(load_replaces_the_rows_on_the_device),
        cmocka_unit_test(sums_taken_on_the_device_are_applied_there),
        cmocka_unit_test(device_memory_flows_to_the_table_in_use),
        cmocka_unit_test(table_that_comes_and_goes_leaves_the_others_rows_alone),
        cmocka_unit_test(many_tables_take_turns_on_a_small_device),
        cmocka_unit_test(tables_and_tensors_each_get_their_half),
        cmocka_unit_test(callers_device_memory_is_charged_up_to_a_quarter),
        cmocka_unit_test(forked_child_is_refused_and_leaves_the_rows_alone),
    };
    open_accelerator(argc, argv);
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    close_accelerator();
    return failures;
}
