/* Which rows stay in memory, and how much I/O that takes. Counted, never timed. */
#include <unistd.h>

#include "support/delivery.h"

enum {
    DIM = 128,
    ROW_BYTES = DIM * sizeof(float),
    BUDGET_ROWS = 8192,
    HOT_ROWS = BUDGET_ROWS / 8,
    ROWS = 4 * BUDGET_ROWS,
};

static sw_context *context;
static known t;

static int open_table_four_times_the_budget(void **state) {
    (void)state;
    context = open_context((uint64_t)BUDGET_ROWS * ROW_BYTES, GIB);
    t = open_known(context, DIM);
    put_range(t, 0, ROWS, 0);
    return 0;
}

static int close_table(void **state) {
    (void)state;
    sw_table_close(t.table);
    close_context(context);
    return 0;
}

static uint64_t misses_reading(known from, size_t first, size_t count) {
    uint64_t before = table_stats(from.table).misses;
    expect_range(from, first, count, 0);
    return table_stats(from.table).misses - before;
}

static void warm_up(void) {
    AT_LEAST(misses_reading(t, 0, HOT_ROWS), 1);
    for (int pass = 0; pass < 4; pass++)
        misses_reading(t, 0, HOT_ROWS);
    assert_int_equal(misses_reading(t, 0, HOT_ROWS), 0);
}

/* Between two uses of a hot row come more one-off rows than the cache holds, so that evicting the
 * least recently used would lose every hot row every time. */
TEST(scan_does_not_push_out_hot_rows) {
    warm_up();
    for (size_t first = HOT_ROWS; first + BUDGET_ROWS <= ROWS; first += BUDGET_ROWS) {
        for (size_t done = 0; done < BUDGET_ROWS; done += 256)
            misses_reading(t, first + done, 256);
        AT_MOST(misses_reading(t, 0, HOT_ROWS), HOT_ROWS / 10);
        misses_reading(t, 0, HOT_ROWS);
    }
}

/* Each use of a recurring row is followed by more other rows than the cache holds, and those come
 * far less often. So a row is known to recur only if its uses are remembered while it is on disk.
 */
TEST(uses_are_remembered_while_a_row_is_on_disk) {
    const size_t rounds = 6;
    put_range(t, ROWS, rounds * BUDGET_ROWS, 0);
    uint64_t misses = 0;
    for (size_t round = 0; round < rounds; round++) {
        misses = misses_reading(t, 0, HOT_ROWS);
        for (size_t done = 0; done < BUDGET_ROWS; done += 256)
            misses_reading(t, ROWS + round * BUDGET_ROWS + done, 256);
    }
    AT_MOST(misses, HOT_ROWS / 4);
}

/* The first set takes most of the cache and is as hot as can be. */
TEST(rows_that_are_no_longer_used_make_way) {
    const size_t set = BUDGET_ROWS * 5 / 8;
    for (int pass = 0; pass < 12; pass++)
        misses_reading(t, 0, set);
    for (int pass = 0; pass < 12; pass++)
        misses_reading(t, set, set);
    AT_MOST(misses_reading(t, set, set), set / 20);
}

TEST(digest_moves_no_row) {
    warm_up();
    sw_table_stats before = table_stats(t.table);
    uint64_t read = context_stats(context).bytes_read;
    digest_of(t.table);
    AT_LEAST(context_stats(context).bytes_read - read, before.disk_rows * ROW_BYTES * 9 / 10);
    assert_int_equal(table_stats(t.table).host_rows, before.host_rows);
    assert_int_equal(misses_reading(t, 0, HOT_ROWS), 0);
}

TEST(export_moves_no_row) {
    warm_up();
    sw_table_stats before = table_stats(t.table);
    for (int pass = 0; pass < 2; pass++)
        EXPECT_LOOK(t, FULL, MODIFIED(0, ROWS, 0));
    EXPECT_EXPORT(t, INCREMENT, MODIFIED(0, ROWS, 0));
    sw_table_stats after = table_stats(t.table);
    assert_int_equal(after.host_rows, before.host_rows);
    assert_int_equal(after.misses, before.misses);
    assert_int_equal(misses_reading(t, 0, HOT_ROWS), 0);
}

TEST(export_reads_about_what_it_gives) {
    uint64_t start = context_stats(context).bytes_read;
    EXPECT_EXPORT(t, FULL, MODIFIED(0, ROWS, 0));
    AT_MOST(context_stats(context).bytes_read - start, 2 * ROWS * ROW_BYTES);

    bump_range(t, 0, ROWS / 100);
    erase_range(t, ROWS / 100, ROWS / 100);
    expect_range(t, ROWS / 2, ROWS / 2, 0);
    start = context_stats(context).bytes_read;
    EXPECT_EXPORT(t, INCREMENT, MODIFIED(0, ROWS / 100, 1), ERASED(ROWS / 100, ROWS / 100));
    AT_MOST(context_stats(context).bytes_read - start, ROWS * ROW_BYTES / 10);
}

TEST(unchanged_rows_leave_memory_without_a_write) {
    expect_range(t, 0, ROWS, 0);
    expect_range(t, 0, ROWS, 0);
    uint64_t written = context_stats(context).bytes_written;
    for (int pass = 0; pass < 3; pass++)
        AT_LEAST(misses_reading(t, 0, ROWS), ROWS / 2);
    AT_MOST(context_stats(context).bytes_written - written, ROWS * ROW_BYTES / 20);
}

TEST(neighbouring_rows_share_reads_and_writes) {
    AT_MOST(context_stats(context).writes, ROWS / 16);
    uint64_t reads = context_stats(context).reads;
    uint64_t misses = misses_reading(t, 0, ROWS / 2);
    AT_MOST(context_stats(context).reads - reads, misses / 4);
}

TEST(contains_reads_nothing) {
    int64_t *keys = keys_from(0, ROWS);
    bool *found = NEW(bool, ROWS);
    uint64_t reads = context_stats(context).reads;
    OK(sw_table_contains(t.table, keys, ROWS, found));
    assert_int_equal(context_stats(context).reads, reads);
    assert_null(memchr(found, false, ROWS));
    free(found);
    free(keys);
}

/* A prefetch promises no moment at which it is done, so this waits as long as it makes headway. */
static void wait_for_prefetched(uint64_t rows) {
    for (int tries = 0; tries < 2000 && table_stats(t.table).prefetched < rows; tries++)
        usleep(5000);
}

TEST(prefetch_turns_misses_into_hits) {
    const size_t count = 500;
    AT_LEAST(misses_reading(t, HOT_ROWS, count), count * 9 / 10);
    sw_table_stats before = table_stats(t.table);
    int64_t *keys = keys_from(HOT_ROWS + count, count);
    OK(sw_table_prefetch(t.table, keys, count));
    memset(keys, 0, count * sizeof *keys); /* The array is the caller's again. */
    wait_for_prefetched(count * 9 / 10);
    sw_table_stats after = table_stats(t.table);
    assert_in_range(after.prefetched, count * 9 / 10, count);
    assert_int_equal(after.lookups, before.lookups);
    assert_int_equal(after.misses, before.misses);
    AT_MOST(misses_reading(t, HOT_ROWS + count, count), count / 10);
    free(keys);
}

/* The first half of the batch is in memory, but has been used only once. */
TEST(prefetch_keeps_the_rows_that_it_finds_in_memory) {
    const size_t half = 250;
    AT_LEAST(misses_reading(t, 0, half), half * 9 / 10);
    int64_t *keys = keys_from(0, 2 * half);
    OK(sw_table_prefetch(t.table, keys, 2 * half));
    wait_for_prefetched(half * 9 / 10);
    for (size_t first = HOT_ROWS; first < HOT_ROWS + BUDGET_ROWS; first += 256)
        misses_reading(t, first, 256);
    AT_MOST(misses_reading(t, 0, half), half / 10);
    free(keys);
}

TEST(prefetch_brings_back_no_overwritten_or_erased_row) {
    const size_t count = 300;
    for (size_t first = 0; first < ROWS / 2; first += count) {
        int64_t *keys = keys_from(first, count);
        OK(sw_table_prefetch(t.table, keys, count));
        usleep((useconds_t)(first / count % 8 * 100));
        OK(sw_table_erase(t.table, keys, 200));
        OK(put_keys(t, keys + 100, 200, 1, NULL));
        free(keys);
    }
    for (size_t first = 0; first < ROWS / 2; first += count) {
        expect_range(t, first, 100, NO_VERSION);
        expect_range(t, first + 100, 200, 1);
    }
}

TEST(memory_flows_from_an_idle_table_to_a_busy_one_and_back) {
    const size_t working_set = BUDGET_ROWS / 2;
    known other = open_known(context, DIM);
    put_range(other, 0, working_set, 0);
    for (int turn = 0; turn < 3; turn++) {
        known busy = turn % 2 ? t : other;
        known idle = turn % 2 ? other : t;
        for (int pass = 0; pass < 12; pass++)
            misses_reading(busy, 0, working_set);
        AT_MOST(misses_reading(busy, 0, working_set), working_set / 20);
        AT_MOST(table_stats(idle.table).host_bytes, table_stats(busy.table).host_bytes);
    }
    sw_table_close(other.table);
}

/* Row 0 is read once and stays in memory, while its place on disk is given to other rows again
 * and again. A count of those times that wrapped would pass one of them off as its copy. */
TEST(row_in_memory_outlives_any_number_of_reuses_of_its_place) {
    const size_t dim = 8000;
    const size_t others = 30;
    sw_context *tiny = open_context(TINY, GIB);
    known wide = open_known(tiny, dim);
    put_range(wide, 0, 1, 0);
    for (size_t row = 1; row < others; row++)
        put_range(wide, row, 1, 0);
    assert_int_equal(misses_reading(wide, 0, 1), 1);
    for (int reuse = 0; reuse < 256; reuse++) {
        erase_range(wide, 1, others);
        for (size_t row = 1; row <= others; row++) {
            expect_range(wide, 0, 1, 0);
            put_range(wide, row, 1, 0);
        }
    }
    assert_int_equal(table_stats(wide.table).misses, 1);
    known rival = open_known(tiny, dim);
    for (size_t first = 0; table_stats(wide.table).host_rows > 0; first += others) {
        AT_MOST(first, 100 * others);
        put_range(rival, first, others, 0);
    }
    expect_range(wide, 0, others + 1, 0);
    sw_table_close(rival.table);
    sw_table_close(wide.table);
    close_context(tiny);
}

TEST(keys_that_come_once_do_not_push_out_another_tables_hot_rows) {
    const size_t hot_rows = 4000;
    sw_context *shared = open_context(4 * MIB, ROOMY);
    known hot = open_known(shared, 64);
    known passing = open_known(shared, 64);
    put_range(hot, 0, hot_rows, 0);
    for (size_t step = 0; step < 64; step++) {
        expect_range(hot, step * 250 % hot_rows, 250, 0);
        put_range(passing, step * 1000, 1000, 0);
    }
    assert_int_equal(table_stats(hot.table).misses, 0);
    sw_table_close(passing.table);
    sw_table_close(hot.table);
    close_context(shared);
}

TEST(many_tables_may_each_prefetch_a_batch_ahead) {
    enum {
        TABLES = 16,
        BATCH = 128,
        STEPS = 40
    };
    const size_t rows = 8000;
    sw_context *shared = open_context(8 * MIB, ROOMY);
    known tables[TABLES];
    for (size_t i = 0; i < TABLES; i++) {
        tables[i] = open_known(shared, 64);
        put_range(tables[i], 0, rows, 0);
    }
    uint64_t misses = 0;
    uint64_t prefetched = 0;
    for (size_t step = 0; step < STEPS; step++) {
        for (size_t i = 0; i < TABLES; i++) {
            if (step > 0)
                misses += misses_reading(tables[i], (step - 1) * BATCH, BATCH);
            int64_t *next = keys_from(step * BATCH, BATCH);
            OK(sw_table_prefetch(tables[i].table, next, BATCH));
            free(next);
        }
    }
    for (size_t i = 0; i < TABLES; i++) {
        prefetched += table_stats(tables[i].table).prefetched;
        sw_table_close(tables[i].table);
    }
    AT_MOST(misses, prefetched / 10);
    close_context(shared);
}

#define WITH_TABLE(test) \
    cmocka_unit_test_setup_teardown(test, open_table_four_times_the_budget, close_table)

int main(void) {
    const struct CMUnitTest tests[] = {
        WITH_TABLE(scan_does_not_push_out_hot_rows),
        WITH_TABLE(uses_are_remembered_while_a_row_is_on_disk),
        WITH_TABLE(rows_that_are_no_longer_used_make_way),
        WITH_TABLE(digest_moves_no_row),
        WITH_TABLE(unchanged_rows_leave_memory_without_a_write),
        WITH_TABLE(neighbouring_rows_share_reads_and_writes),
        WITH_TABLE(contains_reads_nothing),
        WITH_TABLE(prefetch_turns_misses_into_hits),
        WITH_TABLE(prefetch_keeps_the_rows_that_it_finds_in_memory),
        WITH_TABLE(prefetch_brings_back_no_overwritten_or_erased_row),
        WITH_TABLE(memory_flows_from_an_idle_table_to_a_busy_one_and_back),
        cmocka_unit_test(keys_that_come_once_do_not_push_out_another_tables_hot_rows),
        cmocka_unit_test(many_tables_may_each_prefetch_a_batch_ahead),
        cmocka_unit_test(row_in_memory_outlives_any_number_of_reuses_of_its_place),
        WITH_TABLE(export_moves_no_row),
        WITH_TABLE(export_reads_about_what_it_gives),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
