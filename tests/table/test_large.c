/* Tables past 2^31 elements and 2^32 bytes. They take 9 GiB of memory or disk, so they run only
 * where STEPWELL_TEST_LARGE is set. */
#include "support/known.h"

enum {
    DIM = 32,
    ROWS = (1 << 26) + (1 << 20),
    EDGE = 1 << 16,
    SKIPPED = 77,
};

static void fill_and_check(known t) {
    put_range(t, 0, ROWS, 0);
    assert_int_equal(table_stats(t.table).table_bytes, (uint64_t)ROWS * DIM * sizeof(float));
    const size_t starts[] = {0, (1 << 25) - EDGE / 2, (1 << 26) - EDGE / 2, ROWS - EDGE};
    for (size_t i = 0; i < COUNT_OF(starts); i++) {
        bump_range(t, starts[i], EDGE);
        expect_range(t, starts[i], EDGE, 1);
        put_range(t, starts[i], EDGE, 0);
    }
    expect_range(t, 0, ROWS, 0);
}

TEST(huge_table_is_exact_in_memory_and_on_disk) {
    uint64_t digests[2];
    for (int on_disk = 0; on_disk <= 1; on_disk++) {
        sw_context *context = open_context(on_disk ? 3 * GIB / 2 : 12 * GIB, 24 * GIB);
        known t = open_known(context, DIM);
        fill_and_check(t);
        digests[on_disk] = digest_of(t.table);
        sw_table_stats stats = table_stats(t.table);
        AT_LEAST(on_disk ? stats.disk_bytes : stats.cache_bytes, 7 * GIB);
        sw_table_close(t.table);
        close_context(context);
    }
    assert_int_equal(digests[0], digests[1]);
}

TEST(one_batch_may_hold_over_two_billion_elements) {
    const size_t dim = 2048;
    const size_t count = (1 << 20) + 1000;
    const size_t distinct = 1001;
    sw_context *context = open_context(ROOMY, 0);
    known t = open_known(context, dim);
    int64_t *keys = NEW(int64_t, count);
    for (size_t i = 0; i < count; i++)
        keys[i] = key_at(i % distinct);
    put_range(t, 0, distinct, 0);
    float *rows = new_rows(count, dim);
    OK(sw_table_get(t.table, keys, count, true, rows));
    for (size_t i = 0; i < count; i++) {
        assert_int_equal(version_of(keys[i], rows + i * dim, dim), 0);
        fill(rows + i * dim, dim, i < count - distinct ? 0 : -1);
    }
    OK(sw_table_apply_gradients(t.table, keys, count, rows, NULL));
    expect_range(t, 0, distinct, 1);
    for (size_t i = count - distinct; i < count; i++)
        make_row(keys[i], 5, dim, rows + i * dim);
    OK(sw_table_put(t.table, keys, count, rows, NULL));
    expect_range(t, 0, distinct, 5);
    free(rows);
    free(keys);
    sw_table_close(t.table);
    close_context(context);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(huge_table_is_exact_in_memory_and_on_disk),
        cmocka_unit_test(one_batch_may_hold_over_two_billion_elements),
    };
    if (!getenv("STEPWELL_TEST_LARGE")) {
        print_message("skipped: set STEPWELL_TEST_LARGE=1 to run the tests of huge tables\n");
        return SKIPPED;
    }
    return cmocka_run_group_tests(tests, NULL, NULL);
}
