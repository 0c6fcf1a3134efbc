/* Exports and saves track changes apart: neither makes the other miss one. */
#include "support/delivery.h"
#include "support/process.h"
#include "support/saving.h"

enum {
    DIM = 128,
    ROWS = 4000,
};

static sw_context *context;
static known t;
static folder checkpoint;

static void save(bool incremental) {
    save_table(context, t.table, checkpoint.path, incremental);
}

static int open_saved_and_exported_table(void **state) {
    (void)state;
    context = open_context(2 * MIB, GIB);
    checkpoint = make_folder();
    t = open_known(context, DIM);
    put_range(t, 0, ROWS, 0);
    save(false);
    EXPECT_EXPORT(t, INCREMENT, MODIFIED(0, ROWS, 0));
    return 0;
}

static int close_table(void **state) {
    (void)state;
    sw_table_close(t.table);
    close_context(context);
    remove_folder_and_files(&checkpoint);
    return 0;
}

static void expect_saved_as_it_is(uint32_t wanted_increments) {
    uint32_t increments = 0;
    sw_table *loaded = load_table(context, checkpoint.path, &increments);
    assert_int_equal(increments, wanted_increments);
    assert_int_equal(digest_of(loaded), digest_of(t.table));
    sw_table_close(loaded);
}

static void change_some_rows(void) {
    erase_range(t, 0, 10);
    bump_range(t, 10, 10);
}

#define SOME_CHANGES ERASED(0, 10), MODIFIED(10, 10, 1)

TEST(save_resets_no_status) {
    change_some_rows();
    save(true);
    save(false);
    assert_true(is_dirty(t.table));
    assert_int_equal(table_stats(t.table).erased_keys, 10);
    EXPECT_EXPORT(t, INCREMENT, SOME_CHANGES);
    assert_int_equal(table_stats(t.table).erased_keys, 0);
}

TEST(export_hides_no_change_from_the_next_save) {
    change_some_rows();
    EXPECT_EXPORT(t, INCREMENT, SOME_CHANGES);
    EXPECT_EXPORT(t, INCREMENT, NOTHING);
    assert_int_equal(table_stats(t.table).erased_keys, 10);
    save(true);
    expect_saved_as_it_is(1);
    assert_int_equal(table_stats(t.table).erased_keys, 0);
    assert_false(is_dirty(t.table));
}

TEST(saves_between_slices_disturb_no_export) {
    erase_range(t, 0, 100);
    delivery d = open_delivery(t, INCREMENT, ROWS);
    take_slice(&d, 30);
    save(true);
    expect_saved_as_it_is(1);
    take_slice(&d, 30);
    erase_range(t, 100, 10);
    save(false);
    expect_saved_as_it_is(0);
    take_rest(&d);
    expect_given(&d, ERASED(0, 100));
    finish_delivery(&d);
    EXPECT_EXPORT(t, INCREMENT, ERASED(100, 10));
}

static void expect_increments_wait_for_a_full_export(known loaded) {
    FAILS(sw_export_open(loaded.table, true, &(sw_export *){NULL}), SW_ERROR_STATE, "full");
    EXPECT_LOOK(loaded, FULL, MODIFIED(0, ROWS, 0));
    FAILS(sw_export_open(loaded.table, true, &(sw_export *){NULL}), SW_ERROR_STATE, "full");
    EXPECT_EXPORT(loaded, FULL, MODIFIED(0, ROWS, 0));
    erase_range(loaded, 0, 1);
    EXPECT_EXPORT(loaded, INCREMENT, ERASED(0, 1));
}

TEST(loaded_table_gives_increments_only_after_a_full_export) {
    known loaded = {load_table(context, checkpoint.path, NULL), DIM};
    expect_increments_wait_for_a_full_export(loaded);
    sw_table_close(loaded.table);
}

TEST(restored_table_gives_increments_only_after_a_full_export) {
    change_some_rows();
    put_range(t, ROWS, 10, 0);
    reset_statuses(t.table);
    OK(restore_table(context, checkpoint.path, t.table));
    assert_true(is_dirty(t.table));
    expect_increments_wait_for_a_full_export(t);
}

/* Else the receiver would keep rows that the restore takes away, and no increment would tell it. */
TEST(restore_is_refused_while_an_export_is_open) {
    put_range(t, ROWS, 10, 0);
    delivery d = open_delivery(t, FULL, ROWS + 10);
    take_rest(&d);
    FAILS(restore_table(context, checkpoint.path, t.table), SW_ERROR_STATE, "export");
    finish_delivery(&d);
    EXPECT_EXPORT(t, FULL, UNCHANGED(0, ROWS + 10, 0));
}

TEST(save_has_the_rows_that_replaced_those_an_open_export_was_reading) {
    delivery d = open_delivery(t, FULL, ROWS);
    AT_LEAST(table_stats(t.table).disk_rows, 100);
    take_slice(&d, table_stats(t.table).host_rows + 1);
    OK(import_range(t, 0, ROWS, 0, 1, REPLACE));
    save(false);
    expect_saved_as_it_is(0);
    abandon_delivery(&d);
    EXPECT_EXPORT(t, INCREMENT, MODIFIED(0, ROWS, 1));
}

#define WITH_TABLE(test) \
    cmocka_unit_test_setup_teardown(test, open_saved_and_exported_table, close_table)

int main(void) {
    const struct CMUnitTest tests[] = {
        WITH_TABLE(save_resets_no_status),
        WITH_TABLE(export_hides_no_change_from_the_next_save),
        WITH_TABLE(saves_between_slices_disturb_no_export),
        WITH_TABLE(loaded_table_gives_increments_only_after_a_full_export),
        WITH_TABLE(restored_table_gives_increments_only_after_a_full_export),
        WITH_TABLE(restore_is_refused_while_an_export_is_open),
        WITH_TABLE(save_has_the_rows_that_replaced_those_an_open_export_was_reading),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
