/* Tables past 2^31 elements and 2^32 bytes. They take 9 GiB of memory or disk, so they run only
 * where STEPWELL_TEST_LARGE is set. */
#include "support/known.h"

enum {
    SKIPPED = 77
};

TEST(rows_past_four_gib_are_exact_in_memory_and_on_disk) {
    const size_t dim = 2048;
    const size_t rows = 9 * GIB / (dim * sizeof(float));
    sw_context *context = open_context(4 * GIB + 400 * MIB, 24 * GIB);
    known t = open_known(context, dim);
    put_range(t, 0, rows, 0);
    sw_table_stats stats = table_stats(t.table);
    assert_int_equal(stats.table_bytes, 9 * GIB);
    AT_LEAST(stats.host_bytes, 4 * GIB + 64 * MIB);
    AT_LEAST(stats.disk_bytes, 4 * GIB + 64 * MIB);
    expect_range(t, 0, rows, 0);
    sw_table_close(t.table);
    close_context(context);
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
        cmocka_unit_test(rows_past_four_gib_are_exact_in_memory_and_on_disk),
        cmocka_unit_test(one_batch_may_hold_over_two_billion_elements),
    };
    if (!getenv("STEPWELL_TEST_LARGE")) {
        print_message("skipped: set STEPWELL_TEST_LARGE=1 to run the tests of huge tables\n");
        return SKIPPED;
    }
    return cmocka_run_group_tests(tests, NULL, NULL);
}
