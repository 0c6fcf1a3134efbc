/* The rules for statuses, slices and the dirty flag, each on a case that can be followed by eye. */
#include "support/delivery.h"

enum {
    DIM = 4,
    ROWS = 100,
};

static sw_context *context;

/* Rows at version 0, all of them exported. */
static known open_exported(size_t rows) {
    known t = open_known(context, DIM);
    put_range(t, 0, rows, 0);
    EXPECT_EXPORT(t, FULL, MODIFIED(0, rows, 0));
    return t;
}

static void look_up(known t, size_t number, bool insert) {
    float row[DIM];
    OK(sw_table_get(t.table, &(int64_t){key_at(number)}, 1, insert, row));
}

TEST(empty_table_exports_nothing) {
    known t = open_known(context, DIM);
    assert_false(is_dirty(t.table));
    EXPECT_EXPORT(t, INCREMENT, NOTHING);
    EXPECT_EXPORT(t, FULL, NOTHING);
    sw_table_close(t.table);
}

TEST(first_export_has_every_row_as_modified_and_no_erasure) {
    for (export_kind kind = FULL; kind <= INCREMENT; kind++) {
        known t = open_known(context, DIM);
        put_range(t, 0, ROWS, 0);
        erase_range(t, 0, 10);
        EXPECT_EXPORT(t, kind, MODIFIED(10, ROWS - 10, 0));
        sw_table_close(t.table);
    }
}

TEST(either_kind_of_export_resets_statuses_and_forgets_erasures) {
    for (export_kind kind = FULL; kind <= INCREMENT; kind++) {
        known t = open_exported(ROWS);
        erase_range(t, 0, 10);
        bump_range(t, 10, 5);
        put_range(t, ROWS, 5, 7);
        EXPECT_EXPORT(t, kind, kind == FULL ? UNCHANGED(15, ROWS - 15, 0) : ERASED(0, 10),
                      MODIFIED(10, 5, 1), MODIFIED(ROWS, 5, 7));
        EXPECT_EXPORT(t, INCREMENT, NOTHING);
        EXPECT_EXPORT(t, FULL, UNCHANGED(10, 5, 1), UNCHANGED(15, ROWS - 15, 0),
                      UNCHANGED(ROWS, 5, 7));
        sw_table_close(t.table);
    }
}

TEST(increment_may_hold_only_erasures) {
    known t = open_exported(ROWS);
    erase_range(t, 5, 1);
    EXPECT_EXPORT(t, INCREMENT, ERASED(5, 1));
    OK(sw_table_clear(t.table));
    EXPECT_LOOK(t, FULL, NOTHING);
    EXPECT_EXPORT(t, INCREMENT, ERASED(0, 5), ERASED(6, ROWS - 6));
    sw_table_close(t.table);
}

TEST(key_comes_once_with_the_last_of_its_changes) {
    known t = open_exported(ROWS);
    erase_range(t, 0, 20);
    put_range(t, 0, 30, 3);
    erase_range(t, 10, 20);
    erase_range(t, 10, 20);
    EXPECT_EXPORT(t, INCREMENT, MODIFIED(0, 10, 3), ERASED(10, 20));
    sw_table_close(t.table);
}

TEST(erased_key_that_waits_for_an_export_has_no_row) {
    known t = open_exported(ROWS);
    known twin = open_known(context, DIM);
    put_range(twin, 10, ROWS - 10, 0);
    erase_range(t, 0, 10);
    bump_range(t, 0, 10);
    sw_table_stats stats = table_stats(t.table);
    assert_true(stats.rows == ROWS - 10 && stats.pending_keys == 0);
    assert_true(stats.erased_keys == 10 && stats.skipped == 10);
    assert_false(has_row(t.table, key_at(0)));
    expect_range(t, 0, 10, NO_VERSION);
    assert_int_equal(digest_of(t.table), digest_of(twin.table));
    sw_table_close(twin.table);
    sw_table_close(t.table);
}

TEST(no_key_is_reserved) {
    const int64_t keys[] = {-1, -2, -3, -4, 0, INT64_MIN, INT64_MAX};
    known t = open_exported(0);
    OK(put_keys(t, keys, COUNT_OF(keys), 0, NULL));
    OK(sw_table_erase(t.table, keys + 1, 2));
    OK(put_keys(t, keys + 1, 1, 0, NULL));
    sw_export *opened = NULL;
    OK(sw_export_open(t.table, true, &opened));
    int64_t given[10];
    int32_t statuses[10];
    size_t count = 0;
    OK(sw_export_next(opened, 10, given, NULL, statuses, &count));
    assert_int_equal(count, COUNT_OF(keys));
    for (size_t k = 0; k < COUNT_OF(keys); k++) {
        int32_t status = NOT_GIVEN;
        for (size_t i = 0; i < count; i++)
            status = given[i] == keys[k] ? statuses[i] : status;
        assert_int_equal(status, keys[k] == -3 ? SW_ROW_ERASED : SW_ROW_MODIFIED);
    }
    sw_export_close(opened);
    sw_table_close(t.table);
}

TEST(key_is_exported_once_a_lookup_admits_it_and_not_before) {
    known t = open_known_with_filters(context, DIM, 2, 0);
    reset_statuses(t.table);
    for (size_t number = 0; number < 3; number++)
        look_up(t, number, true);
    erase_range(t, 2, 1);
    assert_false(is_dirty(t.table));
    EXPECT_EXPORT(t, FULL, NOTHING);
    look_up(t, 1, true);
    assert_true(is_dirty(t.table));
    EXPECT_EXPORT(t, INCREMENT, MODIFIED(1, 1, NO_VERSION));
    sw_table_close(t.table);
}

TEST(erased_key_that_is_counted_again_is_reported_and_keeps_its_count) {
    known t = open_known_with_filters(context, DIM, 2, 0);
    put_range(t, 0, 2, 0);
    reset_statuses(t.table);
    erase_range(t, 0, 2);
    look_up(t, 0, true);
    look_up(t, 1, true);
    erase_range(t, 1, 1);
    EXPECT_EXPORT(t, INCREMENT, ERASED(0, 2));
    look_up(t, 0, true);
    look_up(t, 1, true);
    EXPECT_EXPORT(t, INCREMENT, MODIFIED(0, 1, NO_VERSION));
    sw_table_close(t.table);
}

TEST(expired_rows_are_reported_however_long_ago_they_went) {
    known t = open_known_with_filters(context, DIM, 2, 3);
    put_range(t, 0, 10, 0);
    reset_statuses(t.table);
    tick(t, 5);
    assert_int_equal(table_stats(t.table).expired, 10);
    assert_true(is_dirty(t.table));
    look_up(t, 0, true); /* Its count expires in turn. */
    tick(t, 30);
    assert_int_equal(table_stats(t.table).expired, 10);
    EXPECT_EXPORT(t, INCREMENT, ERASED(0, 10));
    sw_table_close(t.table);
}

TEST(export_neither_sweeps_nor_renews_rows) {
    known t = open_known_with_filters(context, DIM, 1, 10);
    put_range(t, 0, ROWS, 0);
    tick(t, 11);
    EXPECT_EXPORT(t, FULL, MODIFIED(0, ROWS, 0));
    sw_table_stats stats = table_stats(t.table);
    assert_true(stats.rows == ROWS && stats.clock == 12 && stats.lookups == 0);
    OK(sw_table_evict(t.table, NULL));
    EXPECT_EXPORT(t, INCREMENT, ERASED(0, ROWS));
    sw_table_close(t.table);
}

TEST(calls_that_change_no_row_leave_the_table_clean) {
    known t = open_exported(ROWS);
    look_up(t, 0, true);
    look_up(t, ROWS, false);
    bump_range(t, ROWS, 5);
    erase_range(t, ROWS, 5);
    OK(import_range(t, ROWS, 5, 5, 0, 0));
    tick(t, 1);
    OK(sw_table_evict(t.table, NULL));
    OK(sw_table_set_lr(t.table, 2));
    assert_false(is_dirty(t.table));
    EXPECT_EXPORT(t, INCREMENT, NOTHING);
    sw_table_close(t.table);
}

TEST(table_stays_dirty_when_a_change_is_undone) {
    known t = open_known(context, DIM);
    put_range(t, 0, 1, 0);
    erase_range(t, 0, 1);
    assert_true(is_dirty(t.table));
    EXPECT_EXPORT(t, INCREMENT, NOTHING);
    assert_false(is_dirty(t.table));
    sw_table_close(t.table);
}

TEST(export_that_is_not_finished_resets_nothing) {
    known t = open_exported(ROWS);
    erase_range(t, 0, 10);
    bump_range(t, 10, 10);
    for (export_kind kind = FULL; kind <= INCREMENT; kind++) {
        delivery d = open_delivery(t, kind, ROWS);
        assert_int_equal(take_slice(&d, 15), 15);
        FAILS(sw_export_finish(d.opened), SW_ERROR_STATE, "still");
        abandon_delivery(&d);
        EXPECT_LOOK(t, FULL, MODIFIED(10, 10, 1), UNCHANGED(20, ROWS - 20, 0));
        EXPECT_LOOK(t, INCREMENT, ERASED(0, 10), MODIFIED(10, 10, 1));
        assert_true(is_dirty(t.table));
    }
    sw_table_close(t.table);
}

TEST(table_has_one_open_export_at_a_time) {
    known t = open_exported(ROWS);
    known other = open_exported(1);
    delivery d = open_delivery(t, FULL, ROWS);
    take_slice(&d, 10);
    FAILS(sw_export_open(t.table, false, &(sw_export *){NULL}), SW_ERROR_STATE, "export");
    FAILS(sw_export_open(t.table, true, &(sw_export *){NULL}), SW_ERROR_STATE, "export");
    EXPECT_EXPORT(other, FULL, UNCHANGED(0, 1, 0));
    take_rest(&d);
    expect_given(&d, UNCHANGED(0, ROWS, 0));
    finish_delivery(&d);
    sw_table_close(other.table);
    sw_table_close(t.table);
}

TEST(finishing_twice_loses_no_change) {
    known t = open_exported(ROWS);
    delivery d = open_delivery(t, INCREMENT, ROWS);
    bump_range(t, 0, 1);
    OK(sw_export_finish(d.opened));
    erase_range(t, 1, 1);
    sw_status again = sw_export_finish(d.opened);
    assert_true(again == SW_OK || again == SW_ERROR_STATE);
    abandon_delivery(&d);
    assert_true(is_dirty(t.table));
    EXPECT_EXPORT(t, INCREMENT, MODIFIED(0, 1, 1), ERASED(1, 1));
    sw_table_close(t.table);
}

/* The changes are few and far between, and still no slice before the last is short. */
TEST(slices_are_full_until_the_last) {
    const size_t capacities[] = {1, 7, 30, 31, 5000};
    known t = open_exported(20000);
    bump_range(t, 0, 20);
    erase_range(t, 20, 10);
    for (size_t i = 0; i < COUNT_OF(capacities); i++) {
        delivery d = open_delivery(t, INCREMENT, 30);
        for (size_t left = 30; left > 0; left = 30 - d.given) {
            assert_int_equal(remaining_in(d.opened), left);
            assert_int_equal(take_slice(&d, capacities[i]), smaller(capacities[i], left));
        }
        assert_int_equal(take_slice(&d, 1) + take_slice(&d, 1), 0);
        abandon_delivery(&d);
    }
    sw_table_close(t.table);
}

TEST(change_made_while_an_export_is_open_is_in_the_next_increment) {
    for (size_t taken = 0; taken <= ROWS; taken += ROWS / 2) {
        known t = open_known(context, DIM);
        put_range(t, 0, ROWS, 0);
        delivery d = open_delivery(t, taken ? FULL : INCREMENT, ROWS + 10);
        if (taken)
            take_slice(&d, taken);
        erase_range(t, 0, 20);
        bump_range(t, 20, 20);
        put_range(t, ROWS, 10, 5);
        take_rest(&d);
        expect_given(&d, MODIFIED(40, ROWS - 40, 0));
        finish_delivery(&d);
        assert_true(is_dirty(t.table));
        EXPECT_EXPORT(t, INCREMENT, ERASED(0, 20), MODIFIED(20, 20, 1), MODIFIED(ROWS, 10, 5));
        sw_table_close(t.table);
    }
}

TEST(abandoned_export_leaves_the_changes_from_before_it_and_from_meanwhile) {
    known t = open_exported(ROWS);
    erase_range(t, 0, 10);
    bump_range(t, 10, 20);
    delivery d = open_delivery(t, INCREMENT, ROWS);
    take_slice(&d, 15);
    put_range(t, 0, 5, 4);
    erase_range(t, 25, 10);
    abandon_delivery(&d);
    EXPECT_EXPORT(t, INCREMENT, MODIFIED(0, 5, 4), ERASED(5, 5), MODIFIED(10, 15, 1),
                  ERASED(25, 10));
    sw_table_close(t.table);
}

TEST(erasing_a_key_again_does_not_take_it_out_of_an_open_increment) {
    known t = open_exported(ROWS);
    erase_range(t, 0, ROWS);
    delivery d = open_delivery(t, INCREMENT, ROWS);
    take_slice(&d, 10);
    erase_range(t, 0, ROWS);
    OK(sw_table_clear(t.table));
    take_rest(&d);
    expect_given(&d, ERASED(0, ROWS));
    abandon_delivery(&d);
    EXPECT_EXPORT(t, INCREMENT, ERASED(0, ROWS));
    sw_table_close(t.table);
}

TEST(clearing_ends_a_full_export_early) {
    known t = open_exported(ROWS);
    delivery d = open_delivery(t, FULL, ROWS);
    take_slice(&d, 10);
    OK(sw_table_clear(t.table));
    take_rest(&d);
    assert_int_equal(d.given, 10);
    finish_delivery(&d);
    EXPECT_EXPORT(t, INCREMENT, ERASED(0, ROWS));
    sw_table_close(t.table);
}

TEST(index_that_grows_between_slices_loses_and_repeats_no_key) {
    const size_t rows = 3000;
    const size_t step = SCALED(10000);
    for (export_kind kind = FULL; kind <= INCREMENT; kind++) {
        known t = open_exported(rows);
        erase_range(t, 0, rows / 3);
        bump_range(t, 0, rows);
        delivery d = open_delivery(t, kind, rows + 20 * step);
        for (size_t round = 0; round < 20; round++) {
            take_slice(&d, 97);
            put_range(t, rows + round * step, step, 0);
        }
        take_rest(&d);
        expect_given(&d, kind == FULL ? (stretch){0, rows / 3, NOT_GIVEN, 0} : ERASED(0, rows / 3));
        expect_given(&d, MODIFIED(rows / 3, rows - rows / 3, 1));
        finish_delivery(&d);
        EXPECT_EXPORT(t, INCREMENT, MODIFIED(rows, 20 * step, 0));
        sw_table_close(t.table);
    }
}

/* Keys that are only counted leave the index at once when erased, and others move up. */
TEST(keys_that_leave_the_index_between_slices_hide_no_row) {
    const size_t rows = 5000;
    const size_t step = 500;
    known t = open_known_with_filters(context, DIM, 2, 0);
    for (size_t number = rows; number < rows + 100 * step; number++)
        look_up(t, number, true);
    put_range(t, 0, rows, 0);
    delivery d = open_delivery(t, FULL, rows);
    for (size_t round = 0; round < 100; round++) {
        take_slice(&d, 43);
        erase_range(t, rows + round * step, step);
    }
    take_rest(&d);
    expect_given(&d, MODIFIED(0, rows, 0));
    finish_delivery(&d);
    EXPECT_EXPORT(t, INCREMENT, NOTHING);
    sw_table_close(t.table);
}

/* A counter of exports that wrapped would pass an old change off as a new one, or the reverse. */
TEST(statuses_stay_right_over_many_exports) {
    known t = open_exported(ROWS);
    for (int round = 1; round <= 600; round++) {
        bump_range(t, 0, 1);
        if (round % 7 == 0)
            EXPECT_LOOK(t, INCREMENT, MODIFIED(0, 1, round));
        EXPECT_EXPORT(t, INCREMENT, MODIFIED(0, 1, round));
    }
    sw_table_close(t.table);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(empty_table_exports_nothing),
        cmocka_unit_test(first_export_has_every_row_as_modified_and_no_erasure),
        cmocka_unit_test(either_kind_of_export_resets_statuses_and_forgets_erasures),
        cmocka_unit_test(increment_may_hold_only_erasures),
        cmocka_unit_test(key_comes_once_with_the_last_of_its_changes),
        cmocka_unit_test(erased_key_that_waits_for_an_export_has_no_row),
        cmocka_unit_test(no_key_is_reserved),
        cmocka_unit_test(key_is_exported_once_a_lookup_admits_it_and_not_before),
        cmocka_unit_test(erased_key_that_is_counted_again_is_reported_and_keeps_its_count),
        cmocka_unit_test(expired_rows_are_reported_however_long_ago_they_went),
        cmocka_unit_test(export_neither_sweeps_nor_renews_rows),
        cmocka_unit_test(calls_that_change_no_row_leave_the_table_clean),
        cmocka_unit_test(table_stays_dirty_when_a_change_is_undone),
        cmocka_unit_test(export_that_is_not_finished_resets_nothing),
        cmocka_unit_test(table_has_one_open_export_at_a_time),
        cmocka_unit_test(finishing_twice_loses_no_change),
        cmocka_unit_test(slices_are_full_until_the_last),
        cmocka_unit_test(change_made_while_an_export_is_open_is_in_the_next_increment),
        cmocka_unit_test(abandoned_export_leaves_the_changes_from_before_it_and_from_meanwhile),
        cmocka_unit_test(clearing_ends_a_full_export_early),
        cmocka_unit_test(index_that_grows_between_slices_loses_and_repeats_no_key),
        cmocka_unit_test(keys_that_leave_the_index_between_slices_hide_no_row),
        cmocka_unit_test(statuses_stay_right_over_many_exports),
        cmocka_unit_test(erasing_a_key_again_does_not_take_it_out_of_an_open_increment),
    };
    context = open_context(ROOMY, 0);
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    sw_context_close(context);
    return failures;
}
