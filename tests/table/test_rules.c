/* The rules for admission, the clock and expiry, each on a case small enough to follow by eye. */
#include "support/known.h"

enum {
    DIM = 4
};

static const int64_t A = 11;
static const int64_t B = -22;
static sw_context *context;

static known open_filtered(uint64_t permit, uint64_t evict) {
    return open_known_with_filters(context, DIM, permit, evict);
}

static float look_up(known t, int64_t key, bool insert) {
    float row[DIM];
    OK(sw_table_get(t.table, &key, 1, insert, row));
    return row[0];
}

static uint64_t evict(known t) {
    uint64_t erased = 99;
    OK(sw_table_evict(t.table, &erased));
    return erased;
}

TEST(key_is_admitted_for_all_its_occurrences_in_the_deciding_call) {
    known t = open_filtered(4, 0);
    assert_true(look_up(t, A, true) == 0);
    const int64_t keys[] = {A, B, A, B, B, A};
    float rows[COUNT_OF(keys)][DIM];
    OK(sw_table_get(t.table, keys, COUNT_OF(keys), true, rows[0]));
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        expect_filled(rows[i], DIM, keys[i] == A ? 5 : 0);
    assert_int_equal(table_stats(t.table).rows, 1);
    assert_int_equal(table_stats(t.table).pending_keys, 1);
    sw_table_close(t.table);
}

TEST(admission_counts_are_exact_past_sixteen_bits) {
    const size_t permit = 70000;
    known t = open_filtered(permit, 0);
    int64_t *keys = NEW(int64_t, permit);
    float sum[DIM];
    OK(sw_table_pool(t.table, keys, permit - 1, &(int64_t){0}, 1, SW_POOL_SUM, NULL, true, sum));
    assert_false(has_row(t.table, 0));
    assert_true(look_up(t, 0, true) == 5);
    free(keys);
    sw_table_close(t.table);
}

TEST(only_inserting_lookups_count_towards_admission) {
    known t = open_filtered(2, 0);
    look_up(t, A, true);
    look_up(t, A, false);
    OK(sw_table_prefetch(t.table, &A, 1));
    OK(bump_keys(t, &A, 1, NULL));
    assert_false(has_row(t.table, A));
    assert_int_equal(table_stats(t.table).skipped, 1);
    assert_true(look_up(t, A, true) == 5);
    sw_table_close(t.table);
}

TEST(erase_and_clear_forget_admission_counts) {
    known t = open_filtered(2, 0);
    look_up(t, A, true);
    OK(sw_table_erase(t.table, &A, 1));
    assert_true(look_up(t, A, true) == 0);
    OK(sw_table_clear(t.table));
    assert_true(look_up(t, A, true) == 0);
    assert_true(look_up(t, A, true) == 5);
    sw_table_close(t.table);
}

TEST(put_stores_past_the_largest_filters) {
    known t = open_filtered(SW_MAX_FILTER_VALUE, SW_MAX_FILTER_VALUE);
    look_up(t, key_at(0), true);
    put_range(t, 0, 2, 0);
    tick(t, 3);
    assert_int_equal(evict(t), 0);
    expect_range(t, 0, 2, 0);
    assert_int_equal(table_stats(t.table).pending_keys, 0);
    sw_table_close(t.table);
}

TEST(clock_counts_puts_and_updates_even_empty_ones) {
    known t = open_filtered(1, 0);
    tick(t, 1);
    OK(sw_table_apply_gradients(t.table, NULL, 0, NULL, NULL));
    OK(sw_table_apply_pooled_gradients(t.table, NULL, 0, NULL, 0, SW_POOL_SUM, NULL, NULL, NULL));
    look_up(t, A, true);
    OK(sw_table_erase(t.table, &A, 1));
    OK(sw_table_evict(t.table, NULL));
    OK(sw_table_clear(t.table));
    assert_int_equal(table_stats(t.table).clock, 3);
    sw_table_close(t.table);
}

TEST(row_expires_once_its_age_exceeds_the_limit) {
    known t = open_filtered(1, 10);
    tick(t, 2);
    look_up(t, A, true);
    tick(t, 10);
    assert_int_equal(evict(t), 0);
    tick(t, 1);
    assert_true(has_row(t.table, A));
    assert_int_equal(evict(t), 1);
    assert_false(has_row(t.table, A));
    sw_table_close(t.table);
}

TEST(sweep_runs_when_the_clock_reaches_a_multiple_of_the_limit) {
    known t = open_filtered(1, 10);
    look_up(t, A, true);
    tick(t, 19);
    assert_true(has_row(t.table, A));
    tick(t, 1);
    assert_false(has_row(t.table, A));
    assert_int_equal(table_stats(t.table).expired, 1);
    sw_table_close(t.table);
}

TEST(writing_renews_a_row_and_reading_does_not) {
    known t = open_filtered(1, 10);
    look_up(t, A, true);
    look_up(t, B, true);
    tick(t, 18);
    look_up(t, A, true);
    OK(bump_keys(t, &B, 1, NULL));
    tick(t, 1);
    assert_false(has_row(t.table, A));
    assert_true(look_up(t, B, false) == 6);
    sw_table_close(t.table);
}

TEST(admission_count_ages_from_the_last_occurrence) {
    known t = open_filtered(3, 10);
    look_up(t, A, true);
    look_up(t, B, true);
    look_up(t, B, true);
    tick(t, 5);
    look_up(t, A, true);
    tick(t, 6);
    assert_int_equal(evict(t), 0);
    assert_true(look_up(t, A, true) == 5);
    assert_true(look_up(t, B, true) == 0);
    sw_table_close(t.table);
}

TEST(ages_stay_right_past_sixteen_bits) {
    known t = open_filtered(1, 100000);
    look_up(t, A, true);
    tick(t, 70000);
    look_up(t, B, true);
    tick(t, 30001);
    assert_int_equal(evict(t), 1);
    assert_true(has_row(t.table, B));
    sw_table_close(t.table);
}

TEST(nothing_expires_without_a_limit) {
    known t = open_filtered(1, 0);
    look_up(t, A, true);
    tick(t, 1000);
    assert_int_equal(evict(t), 0);
    assert_true(has_row(t.table, A));
    sw_table_close(t.table);
}

TEST(rows_on_disk_expire_without_being_read) {
    sw_context *tiny = open_context(TINY, GIB);
    sw_table_options options = known_options(128);
    options.evict_filter_value = 100;
    known t = {open_table(tiny, options), 128};
    put_range(t, 0, 6000, 0);
    tick(t, 101);
    AT_LEAST(table_stats(t.table).disk_rows, 4000);
    uint64_t reads = context_stats(tiny).reads;
    assert_int_equal(evict(t), 6000);
    assert_int_equal(context_stats(tiny).reads, reads);
    expect_range(t, 0, 6000, NO_VERSION);
    sw_table_close(t.table);
    close_context(tiny);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(key_is_admitted_for_all_its_occurrences_in_the_deciding_call),
        cmocka_unit_test(admission_counts_are_exact_past_sixteen_bits),
        cmocka_unit_test(only_inserting_lookups_count_towards_admission),
        cmocka_unit_test(erase_and_clear_forget_admission_counts),
        cmocka_unit_test(put_stores_past_the_largest_filters),
        cmocka_unit_test(clock_counts_puts_and_updates_even_empty_ones),
        cmocka_unit_test(row_expires_once_its_age_exceeds_the_limit),
        cmocka_unit_test(sweep_runs_when_the_clock_reaches_a_multiple_of_the_limit),
        cmocka_unit_test(writing_renews_a_row_and_reading_does_not),
        cmocka_unit_test(admission_count_ages_from_the_last_occurrence),
        cmocka_unit_test(ages_stay_right_past_sixteen_bits),
        cmocka_unit_test(nothing_expires_without_a_limit),
        cmocka_unit_test(rows_on_disk_expire_without_being_read),
    };
    context = open_context(ROOMY, 0);
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    sw_context_close(context);
    return failures;
}
