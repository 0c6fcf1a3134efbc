/* Exports and imports stay inside the budgets, and erased keys take room only while they must. */
#include "support/delivery.h"

enum {
    DIM = 128,
    ROW_BYTES = DIM * sizeof(float),
};

static void close_both(known t, sw_context *context) {
    sw_table_close(t.table);
    close_context(context);
}

TEST(batch_eight_times_the_budget_is_all_in_the_increment) {
    const size_t rows = 8 * TINY / ROW_BYTES;
    sw_context *context = open_context(TINY, GIB);
    known t = open_known(context, DIM);
    put_range(t, 0, rows + 1000, 0);
    reset_statuses(t.table);
    int64_t *keys = keys_from(0, rows);
    OK(bump_keys(t, keys, rows, NULL));
    delivery d = open_delivery(t, INCREMENT, rows);
    assert_int_equal(take_slice(&d, 2 * rows), rows);
    expect_given(&d, MODIFIED(0, rows, 1));
    finish_delivery(&d);

    OK(sw_table_erase(t.table, keys, rows));
    EXPECT_EXPORT(t, INCREMENT, ERASED(0, rows));
    float *out = new_rows(rows, DIM);
    OK(sw_table_get(t.table, keys, rows, true, out));
    EXPECT_EXPORT(t, INCREMENT, MODIFIED(0, rows, NO_VERSION));
    free(out);
    free(keys);
    close_both(t, context);
}

TEST(rows_that_change_tiers_and_are_cleaned_between_slices_come_once) {
    const size_t rows = 6000;
    sw_context *context = open_context(TINY, 4 * MIB);
    known t = open_known(context, DIM);
    put_range(t, 0, rows, 0);
    reset_statuses(t.table);
    rng random = {chosen_seed()};
    delivery d = open_delivery(t, FULL, rows);
    uint64_t written = context_stats(context).bytes_written;
    while (take_slice(&d, 200) > 0) {
        int64_t keys[500];
        for (size_t i = 0; i < COUNT_OF(keys); i++)
            keys[i] = key_at(random_below(&random, rows / 2) * 2);
        OK(put_keys(t, keys, COUNT_OF(keys), 0, NULL));
        expect_range(t, random_below(&random, rows - 300), 300, 0);
        OK(sw_table_prefetch(t.table, keys, COUNT_OF(keys)));
    }
    AT_LEAST(context_stats(context).bytes_written - written, 4 * MIB);
    assert_int_equal(d.given, rows);
    for (size_t number = 0; number < rows; number += 2) {
        assert_int_equal(d.versions[number], 0);
        expect_given(&d, UNCHANGED(number + 1, 1, 0));
    }
    finish_delivery(&d);
    close_both(t, context);
}

TEST(export_and_erasure_work_with_both_budgets_spent) {
    spent s = spend_both_budgets();
    const size_t half = s.rows / 2;
    EXPECT_EXPORT(s.t, FULL, MODIFIED(0, s.rows, 0));
    bump_range(s.t, 0, half);
    EXPECT_LOOK(s.t, FULL, MODIFIED(0, half, 1), UNCHANGED(half, s.rows - half, 0));
    EXPECT_EXPORT(s.t, INCREMENT, MODIFIED(0, half, 1));
    erase_range(s.t, 0, half);
    EXPECT_LOOK(s.t, INCREMENT, ERASED(0, half));
    OK(sw_table_clear(s.t.table));
    EXPECT_EXPORT(s.t, INCREMENT, ERASED(0, s.rows));
    close_spent(s);
}

/* Each import erases and stores keys that have rows before it comes to the new ones. */
static void expect_imports_refused(known t, size_t rows) {
    reset_statuses(t.table);
    sw_table_stats before = table_stats(t.table);
    for (int how = 0; how <= (PACKED | REPLACE); how++)
        FAILS(import_range(t, 0, 3 * rows, 100, 9, how), SW_ERROR_BUDGET, "budget");
    sw_table_stats after = table_stats(t.table);
    assert_true(after.clock == before.clock && after.admitted == before.admitted);
    assert_int_equal(after.erased_keys, 0);
    assert_false(is_dirty(t.table));
    EXPECT_EXPORT(t, FULL, UNCHANGED(0, rows, 0));
}

static const struct {
    uint64_t disk;
    size_t dim;
} LIMITS[] = {{0, DIM}, {3 * MIB, DIM}, {GIB, 2}}; /* Memory, the disk, the index. */

TEST(refused_import_changes_nothing_even_if_it_replaces) {
    for (size_t i = 0; i < COUNT_OF(LIMITS); i++) {
        sw_context *context = open_context(TINY, LIMITS[i].disk);
        known t = open_known(context, LIMITS[i].dim);
        expect_imports_refused(t, fill_to_the_brim(t));
        close_both(t, context);
    }
    spent s = spend_both_budgets();
    expect_imports_refused(s.t, s.rows);
    close_spent(s);
}

/* The rows come before the erasures that make room for them. */
TEST(full_replica_takes_an_increment_that_erases_as_much_as_it_adds) {
    for (size_t i = 0; i < COUNT_OF(LIMITS); i++) {
        sw_context *context = open_context(TINY, LIMITS[i].disk);
        known t = open_known(context, LIMITS[i].dim);
        const size_t rows = fill_to_the_brim(t);
        const size_t moved = rows / 3;
        int64_t *keys = NEW(int64_t, 2 * moved);
        int32_t *statuses = NEW(int32_t, 2 * moved);
        float *values = new_rows(2 * moved, t.dim);
        for (size_t k = 0; k < moved; k++) {
            keys[k] = key_at(rows + k);
            make_row(keys[k], 0, t.dim, values + k * t.dim);
            keys[moved + k] = key_at(k);
            statuses[moved + k] = SW_ROW_ERASED;
        }
        FAILS(sw_table_import(t.table, keys, 2 * moved - 1, values, 2 * moved - 1, statuses, false),
              SW_ERROR_BUDGET, "budget");
        OK(sw_table_import(t.table, keys, 2 * moved, values, 2 * moved, statuses, false));
        assert_int_equal(table_stats(t.table).rows, rows);
        expect_range(t, moved, rows, 0);
        free(keys);
        free(statuses);
        free(values);
        close_both(t, context);
    }
}

TEST(export_of_keys_alone_reads_no_row) {
    const size_t rows = 6000;
    sw_context *context = open_context(TINY, GIB);
    known t = open_known(context, DIM);
    put_range(t, 0, rows, 0);
    uint64_t read = context_stats(context).bytes_read;
    sw_export *opened;
    OK(sw_export_open(t.table, false, &opened));
    int64_t *keys = NEW(int64_t, rows + 1);
    bool *seen = NEW(bool, rows);
    size_t count;
    OK(sw_export_next(opened, rows + 1, keys, NULL, NULL, &count));
    assert_int_equal(count, rows);
    for (size_t i = 0; i < rows; i++) {
        assert_true(number_of(keys[i]) < rows && !seen[number_of(keys[i])]);
        seen[number_of(keys[i])] = true;
    }
    assert_int_equal(context_stats(context).bytes_read, read);
    sw_export_close(opened);
    free(keys);
    free(seen);
    close_both(t, context);
}

typedef struct replacement {
    uint64_t disk;
    size_t dim;
    bool exported;
    bool has_neighbour;
} replacement;

static bool replacement_fits(replacement r, size_t count) {
    const size_t rows = 300;
    sw_context *context = open_context(TINY, r.disk);
    known neighbour = open_known(context, 50);
    put_range(neighbour, 0, r.has_neighbour ? 1000 : 0, 0);
    known t = open_known(context, r.dim);
    put_range(t, 0, rows, 0);
    if (r.exported)
        reset_statuses(t.table);
    sw_status status = import_range(t, rows / 2, count, 0, 1, REPLACE);
    if (status == SW_OK) {
        assert_int_equal(table_stats(t.table).rows, count);
    } else {
        FAILS(status, SW_ERROR_BUDGET, "budget");
        if (table_stats(t.table).rows != rows)
            fail_msg("a refused import of %zu rows of dim %zu changed the table", count, r.dim);
        expect_range(t, 0, rows, 0);
    }
    sw_table_close(neighbour.table);
    close_both(t, context);
    return status == SW_OK;
}

/* The decision has to fall before the table is cleared, so an error of one key would show here. */
TEST(replacement_at_the_very_limit_is_done_or_changes_nothing) {
    for (size_t i = 0; i < 4 * COUNT_OF(LIMITS); i++) {
        replacement r = {LIMITS[i / 4].disk, LIMITS[i / 4].dim, i & 1, i & 2};
        size_t fits = 0;
        size_t refused = r.dim == DIM ? 8192 : 65536;
        assert_false(replacement_fits(r, refused));
        while (fits + 1 < refused) {
            size_t middle = (fits + refused) / 2;
            *(replacement_fits(r, middle) ? &fits : &refused) = middle;
        }
        AT_LEAST(fits, 300);
    }
}

TEST(full_table_takes_an_import_that_does_not_grow_it) {
    for (size_t i = 0; i < COUNT_OF(LIMITS); i++) {
        sw_context *context = open_context(TINY, LIMITS[i].disk);
        known t = open_known(context, LIMITS[i].dim);
        size_t rows = fill_to_the_brim(t);
        OK(import_range(t, 0, rows, 10, 1, PACKED));
        expect_range(t, 10, rows - 10, 1);
        OK(import_range(t, rows, rows / 2, 0, 2, REPLACE));
        EXPECT_EXPORT(t, FULL, MODIFIED(rows, rows / 2, 2));
        close_both(t, context);
    }
}

/* Its keys do not fit in the index beside the erased ones, unless those have been exported. */
TEST(erased_keys_give_their_room_back_once_they_are_exported) {
    sw_context *context = open_context(TINY, GIB);
    known t = open_known(context, 2);
    size_t rows = fill_to_the_brim(t);
    size_t fresh = rows * 9 / 10;
    reset_statuses(t.table);
    FAILS(import_range(t, rows, fresh, 0, 1, REPLACE), SW_ERROR_BUDGET, "offload_cpu_size");
    expect_range(t, 0, rows, 0);
    erase_range(t, 0, rows);
    EXPECT_LOOK(t, INCREMENT, ERASED(0, rows));
    assert_int_equal(table_stats(t.table).erased_keys, rows);
    FAILS(import_range(t, rows, fresh, 0, 1, 0), SW_ERROR_BUDGET, "offload_cpu_size");

    EXPECT_EXPORT(t, INCREMENT, ERASED(0, rows));
    assert_int_equal(table_stats(t.table).erased_keys, 0);
    put_range(t, rows, fresh, 1);
    EXPECT_EXPORT(t, INCREMENT, MODIFIED(rows, fresh, 1));
    close_both(t, context);
}

TEST(erased_keys_return_to_the_places_that_they_kept) {
    sw_context *context = open_context(TINY, GIB);
    known t = open_known(context, 2);
    size_t rows = fill_to_the_brim(t);
    reset_statuses(t.table);
    erase_range(t, 0, rows / 2);
    put_range(t, 0, rows / 2, 1);
    assert_int_equal(table_stats(t.table).erased_keys, 0);
    EXPECT_EXPORT(t, INCREMENT, MODIFIED(0, rows / 2, 1));
    close_both(t, context);
}

typedef enum habit {
    NEVER_EXPORTS,
    ONLY_LOOKS,
    EXPORTS,
} habit;

/* Many times more keys pass through the table than its index could hold. */
static void turn_keys_over(habit of_user) {
    const size_t window = 2000;
    sw_context *context = open_context(TINY, GIB);
    known t = open_known(context, 2);
    put_range(t, 0, window, 0);
    for (size_t first = 0; first < SCALED(200) * window; first += window) {
        delivery d = {0};
        if (of_user != NEVER_EXPORTS)
            d = open_delivery(t, INCREMENT, first + 2 * window);
        erase_range(t, first, window);
        put_range(t, first + window, window, 0);
        if (of_user == EXPORTS) {
            take_rest(&d);
            OK(sw_export_finish(d.opened));
        }
        abandon_delivery(&d);
        assert_int_equal(table_stats(t.table).erased_keys, of_user == EXPORTS ? window : 0);
    }
    close_both(t, context);
}

TEST(erased_keys_do_not_pile_up_in_a_table_that_is_never_exported) {
    turn_keys_over(NEVER_EXPORTS);
}

TEST(erased_keys_do_not_pile_up_in_a_table_that_is_only_looked_at) {
    turn_keys_over(ONLY_LOOKS);
}

TEST(erased_keys_do_not_pile_up_in_a_table_that_changes_during_every_export) {
    turn_keys_over(EXPORTS);
}

TEST(erased_rows_give_their_disk_back_before_they_are_exported) {
    sw_context *context = open_context(TINY, 3 * MIB);
    known t = open_known(context, DIM);
    size_t rows = fill_to_the_brim(t);
    reset_statuses(t.table);
    OK(sw_table_clear(t.table));
    put_range(t, rows, rows / 2, 1);
    EXPECT_EXPORT(t, INCREMENT, ERASED(0, rows), MODIFIED(rows, rows / 2, 1));
    close_both(t, context);
}

TEST(keys_that_an_abandoned_first_export_gave_out_are_reported_when_erased) {
    sw_context *context = open_context(TINY, GIB);
    known t = open_known(context, DIM);
    put_range(t, 0, 20, 0);
    delivery d = open_delivery(t, INCREMENT, 20);
    take_slice(&d, 5);
    abandon_delivery(&d);
    erase_range(t, 0, 10);
    EXPECT_EXPORT(t, INCREMENT, ERASED(0, 10), MODIFIED(10, 10, 0));
    close_both(t, context);
}

TEST(export_that_only_looks_cannot_be_finished) {
    sw_context *context = open_context(TINY, GIB);
    known t = open_known(context, DIM);
    sw_export *opened;
    FAILS(sw_export_open(t.table, 4, &opened), SW_ERROR_ARGUMENT, "flags");
    OK(sw_export_open(t.table, SW_EXPORT_NO_RESET, &opened));
    FAILS(sw_export_finish(opened), SW_ERROR_STATE, "SW_EXPORT_NO_RESET");
    FAILS(sw_table_forget_exports(t.table), SW_ERROR_STATE, "open export");
    sw_export_close(opened);
    close_both(t, context);
}

TEST(table_that_forgets_its_exports_keeps_no_erased_keys) {
    sw_context *context = open_context(TINY, GIB);
    known t = open_known(context, DIM);
    put_range(t, 0, 30, 0);
    reset_statuses(t.table);
    erase_range(t, 0, 10);
    OK(sw_table_forget_exports(t.table));
    erase_range(t, 10, 10);
    assert_int_equal(table_stats(t.table).erased_keys, 0);
    sw_export *opened;
    FAILS(sw_export_open(t.table, SW_EXPORT_INCREMENTAL, &opened), SW_ERROR_STATE, "full export");
    EXPECT_EXPORT(t, FULL, MODIFIED(20, 10, 0));
    erase_range(t, 20, 1);
    EXPECT_EXPORT(t, INCREMENT, ERASED(20, 1));
    close_both(t, context);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(batch_eight_times_the_budget_is_all_in_the_increment),
        cmocka_unit_test(rows_that_change_tiers_and_are_cleaned_between_slices_come_once),
        cmocka_unit_test(export_and_erasure_work_with_both_budgets_spent),
        cmocka_unit_test(refused_import_changes_nothing_even_if_it_replaces),
        cmocka_unit_test(full_replica_takes_an_increment_that_erases_as_much_as_it_adds),
        cmocka_unit_test(export_of_keys_alone_reads_no_row),
        cmocka_unit_test(full_table_takes_an_import_that_does_not_grow_it),
        cmocka_unit_test(erased_keys_give_their_room_back_once_they_are_exported),
        cmocka_unit_test(erased_keys_return_to_the_places_that_they_kept),
        cmocka_unit_test(erased_keys_do_not_pile_up_in_a_table_that_is_never_exported),
        cmocka_unit_test(erased_keys_do_not_pile_up_in_a_table_that_is_only_looked_at),
        cmocka_unit_test(erased_keys_do_not_pile_up_in_a_table_that_changes_during_every_export),
        cmocka_unit_test(erased_rows_give_their_disk_back_before_they_are_exported),
        cmocka_unit_test(replacement_at_the_very_limit_is_done_or_changes_nothing),
        cmocka_unit_test(keys_that_an_abandoned_first_export_gave_out_are_reported_when_erased),
        cmocka_unit_test(export_that_only_looks_cannot_be_finished),
        cmocka_unit_test(table_that_forgets_its_exports_keeps_no_erased_keys),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
