/* Prefetches that are underway together, and the rows of a step that is. Counted, never timed. */
#include "support/known.h"

static void announce(known t, size_t first, size_t count) {
    int64_t *keys = keys_from(first, count);
    OK(sw_table_prefetch(t.table, keys, count));
    free(keys);
}

/* One lookup, so that it waits for a prefetch of the same rows. Gives its misses. */
static uint64_t look_up(known t, const int64_t *keys, size_t count) {
    uint64_t misses = table_stats(t.table).misses;
    int *versions = NEW(int, count);
    OK(read_versions(t, keys, count, versions));
    for (size_t i = 0; i < count; i++)
        assert_int_equal(versions[i], 0);
    free(versions);
    return table_stats(t.table).misses - misses;
}

static void look_up_range(known t, size_t first, size_t count) {
    int64_t *keys = keys_from(first, count);
    look_up(t, keys, count);
    free(keys);
}

/* The widest row takes most of the buffers that the others share. */
TEST(tables_of_any_width_prefetch_side_by_side) {
    enum {
        STEPS = 4
    };
    const size_t dims[] = {64, 20000, 700};
    const size_t batches[] = {500, 2, 30};
    sw_context *context =
        open_context_with((setup){.host = 4 * MIB, .disk = GIB, .block_size = 128 * KIB});
    known tables[COUNT_OF(dims)];
    for (size_t i = 0; i < COUNT_OF(dims); i++) {
        tables[i] = open_known(context, dims[i]);
        put_range(tables[i], 0, 40 * batches[i], 0);
    }
    for (size_t step = 0; step < STEPS; step++) {
        for (size_t i = 0; i < COUNT_OF(dims); i++)
            announce(tables[i], step * batches[i], batches[i]);
        for (size_t i = 0; i < COUNT_OF(dims); i++)
            look_up_range(tables[i], step * batches[i], batches[i]);
    }
    for (size_t i = 0; i < COUNT_OF(dims); i++) {
        AT_LEAST(table_stats(tables[i].table).prefetched, STEPS * batches[i] / 2);
        sw_table_close(tables[i].table);
    }
    close_context(context);
}

enum {
    COUNT = 100,
    APART = 100
};

static void spread_keys(size_t first, int64_t keys[COUNT]) {
    for (size_t i = 0; i < COUNT; i++)
        keys[i] = key_at(first + i * APART);
}

TEST(a_row_that_is_announced_again_is_read_once) {
    sw_context *context = open_context(4 * MIB, GIB);
    known t = open_known(context, 64);
    put_range(t, 0, 30000, 0);
    int64_t keys[COUNT];
    spread_keys(0, keys);
    uint64_t reads = context_stats(context).reads;
    for (size_t count = COUNT - 3; count <= COUNT; count++)
        OK(sw_table_prefetch(t.table, keys, count));
    assert_int_equal(look_up(t, keys, COUNT), 0);
    AT_MOST(context_stats(context).reads - reads, COUNT);
    sw_table_close(t.table);
    close_context(context);
}

TEST(a_lookup_waits_for_rows_that_an_earlier_prefetch_brings) {
    sw_context *context = open_context(4 * MIB, GIB);
    known t = open_known(context, 64);
    put_range(t, 0, 30000, 0);
    for (size_t round = 0; round < 20; round++) {
        int64_t keys[COUNT];
        spread_keys(round, keys);
        OK(sw_table_prefetch(t.table, keys, COUNT));
        OK(sw_table_prefetch(t.table, keys, COUNT - 3));
        assert_int_equal(look_up(t, keys, COUNT - 3), 0);
    }
    sw_table_close(t.table);
    close_context(context);
}

TEST(closing_a_table_leaves_the_prefetches_of_another) {
    sw_context *context = open_context(4 * MIB, GIB);
    known kept = open_known(context, 64);
    put_range(kept, 0, 30000, 0);
    for (size_t round = 0; round < 4; round++) {
        known closed = open_known(context, 256);
        put_range(closed, 0, 4000, 0);
        announce(closed, 0, 300);
        announce(kept, round * 300, 300);
        announce(closed, 300, 300);
        sw_table_close(closed.table);
        look_up_range(kept, round * 300, 300);
    }
    AT_LEAST(table_stats(kept.table).prefetched, 4 * 300 / 2);
    sw_table_close(kept.table);
    close_context(context);
}

/* Rows leave in batches, which here are larger than a step's misses. */
TEST(a_steps_rows_stay_until_its_update) {
    enum {
        ROWS = 30000,
        BATCH = 200
    };
    sw_context *context =
        open_context_with((setup){.host = 3 * MIB, .disk = GIB, .block_size = 64 * KIB});
    known t = open_known(context, 64);
    put_range(t, 0, ROWS, 0);
    rng random = {chosen_seed()};
    uint64_t in_updates = 0;
    for (size_t step = 0; step < 300; step++) {
        int64_t keys[BATCH];
        int versions[BATCH];
        for (size_t i = 0; i < BATCH; i++)
            keys[i] = key_at(random_below(&random, ROWS >> random_below(&random, 5)));
        OK(read_versions(t, keys, BATCH, versions));
        uint64_t misses = table_stats(t.table).misses;
        OK(bump_keys(t, keys, BATCH, NULL));
        in_updates += table_stats(t.table).misses - misses;
    }
    AT_MOST(in_updates, table_stats(t.table).misses / 50);
    sw_table_close(t.table);
    close_context(context);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tables_of_any_width_prefetch_side_by_side),
        cmocka_unit_test(a_row_that_is_announced_again_is_read_once),
        cmocka_unit_test(a_lookup_waits_for_rows_that_an_earlier_prefetch_brings),
        cmocka_unit_test(closing_a_table_leaves_the_prefetches_of_another),
        cmocka_unit_test(a_steps_rows_stay_until_its_update),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
