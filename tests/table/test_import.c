/* Importing in both forms, in memory and in batches far beyond the budget. */
#include "support/delivery.h"

enum {
    DIM = 128,
    ROWS = 6000, /* Three times what the least budget holds. */
};

static const int FORMS[] = {0, PACKED};

static sw_context *context;
static known t;

static int open_exported_table(void **state) {
    context = open_context(*(uint64_t *)*state, GIB);
    t = open_known(context, DIM);
    put_range(t, 0, ROWS, 0);
    reset_statuses(t.table);
    return 0;
}

static int close_table(void **state) {
    (void)state;
    sw_table_close(t.table);
    close_context(context);
    return 0;
}

TEST(import_stores_and_erases_and_passes_both_on) {
    uint64_t clock = table_stats(t.table).clock;
    for (size_t form = 0; form < COUNT_OF(FORMS); form++) {
        size_t first = 1000 + form * 2000;
        OK(import_range(t, first, ROWS, 1000, 3, FORMS[form]));
        expect_range(t, 0, 1000, 0);
        expect_range(t, first, 1000, NO_VERSION);
        EXPECT_EXPORT(t, INCREMENT, ERASED(first, 1000), MODIFIED(first + 1000, ROWS - 1000, 3));
    }
    assert_int_equal(table_stats(t.table).clock, clock);
}

TEST(import_may_hold_only_erasures_or_nothing) {
    OK(sw_table_import(t.table, NULL, 0, NULL, 0, NULL, false));
    assert_false(is_dirty(t.table));
    const int64_t keys[] = {key_at(0), key_at(ROWS)};
    OK(sw_table_import(t.table, keys, 2, NULL, 0, (int32_t[]){2, 2}, false));
    EXPECT_EXPORT(t, INCREMENT, ERASED(0, 1));
    OK(sw_table_import(t.table, NULL, 0, NULL, 0, NULL, true));
    EXPECT_EXPORT(t, INCREMENT, ERASED(1, ROWS - 1));
}

TEST(replacing_erases_every_row_that_the_import_does_not_store) {
    OK(import_range(t, ROWS / 2, ROWS, 100, 2, REPLACE | PACKED));
    assert_int_equal(table_stats(t.table).rows, ROWS - 100);
    EXPECT_EXPORT(t, INCREMENT, ERASED(0, ROWS / 2 + 100), MODIFIED(ROWS / 2 + 100, ROWS - 100, 2));
}

/* Entry i holds version i + 1. Each key has about two entries, at any distance from each other. */
static void import_repeated_keys(bool packed) {
    const size_t count = 2 * (size_t)ROWS;
    int64_t *keys = NEW(int64_t, count);
    int32_t *statuses = NEW(int32_t, count);
    float *rows = new_rows(count, DIM);
    int wanted[ROWS] = {0};
    rng random = {chosen_seed()};
    for (size_t i = 0; i < count; i++) {
        size_t number = random_below(&random, random_below(&random, 8) ? ROWS : 10);
        keys[i] = key_at(number);
        statuses[i] = (int32_t)random_below(&random, 3);
        make_row(keys[i], (int)i + 1, DIM, rows + i * DIM);
        if (statuses[i] != SW_ROW_ERASED)
            wanted[number] = (int)i + 1;
        else if (!packed || wanted[number] == 0)
            wanted[number] = NO_VERSION;
    }
    size_t row_count = packed ? pack_rows(rows, DIM, statuses, count) : count;
    OK(sw_table_import(t.table, keys, count, rows, row_count, statuses, false));
    delivery d = open_delivery(t, INCREMENT, ROWS);
    take_rest(&d);
    for (size_t n = 0; n < ROWS; n++) {
        stretch changed = wanted[n] == NO_VERSION ? ERASED(n, 1) : MODIFIED(n, 1, wanted[n]);
        expect_given(&d, wanted[n] ? changed : (stretch){n, 1, NOT_GIVEN, 0});
    }
    finish_delivery(&d);
    free(rows);
    free(statuses);
    free(keys);
}

TEST(last_entry_of_a_repeated_key_wins) {
    import_repeated_keys(false);
}

/* MindSpore lists a key that was erased and put again as modified first, and as erased last. */
TEST(key_listed_both_ways_is_stored_when_erased_keys_have_no_row) {
    import_repeated_keys(true);
}

static float row_after_update(sw_table *table, int64_t key) {
    float row = 1;
    OK(sw_table_apply_gradients(table, &key, 1, &row, NULL));
    OK(sw_table_get(table, &key, 1, false, &row));
    return row;
}

/* Adagrad at a rate of 1 moves a row by 1 / sqrt(n) in its nth update. */
TEST(import_keeps_optimizer_state_unless_it_replaces) {
    sw_optimizer adagrad = optimizer_of(SW_OPTIMIZER_ADAGRAD, 1);
    sw_table *table = open_table(context, options_of(1, &adagrad));
    const int64_t key = 7;
    OK(sw_table_import(table, &key, 1, &(float){10}, 1, NULL, false));
    for (int update = 0; update < 3; update++)
        row_after_update(table, key);
    OK(sw_table_import(table, &key, 1, &(float){10}, 1, NULL, false));
    assert_float_equal(row_after_update(table, key), 9.5, 1e-5);
    OK(sw_table_import(table, &key, 1, &(float){10}, 1, NULL, true));
    assert_float_equal(row_after_update(table, key), 9, 1e-5);
    sw_table_close(table);
}

TEST(import_admits_renews_and_runs_no_sweep) {
    known filtered = open_known_with_filters(context, DIM, 5, 10);
    put_range(filtered, 0, 2, 0);
    tick(filtered, 11);
    OK(import_range(filtered, 1, 2, 0, 1, 0));
    assert_int_equal(table_stats(filtered.table).rows, 3);
    OK(sw_table_evict(filtered.table, NULL));
    EXPECT_EXPORT(filtered, FULL, MODIFIED(1, 2, 1));
    sw_table_close(filtered.table);
}

#define AT_BOTH_BUDGETS(test)                                                                 \
    cmocka_unit_test_prestate_setup_teardown(test, open_exported_table, close_table, &roomy), \
        cmocka_unit_test_prestate_setup_teardown(test, open_exported_table, close_table, &tiny)

int main(void) {
    uint64_t roomy = ROOMY;
    uint64_t tiny = TINY;
    const struct CMUnitTest tests[] = {
        AT_BOTH_BUDGETS(import_stores_and_erases_and_passes_both_on),
        AT_BOTH_BUDGETS(import_may_hold_only_erasures_or_nothing),
        AT_BOTH_BUDGETS(replacing_erases_every_row_that_the_import_does_not_store),
        AT_BOTH_BUDGETS(last_entry_of_a_repeated_key_wins),
        AT_BOTH_BUDGETS(key_listed_both_ways_is_stored_when_erased_keys_have_no_row),
        AT_BOTH_BUDGETS(import_keeps_optimizer_state_unless_it_replaces),
        AT_BOTH_BUDGETS(import_admits_renews_and_runs_no_sweep),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
