/* A spent budget refuses the call, says what would do, and loses nothing. */
#include "support/known.h"

enum {
    BATCH = 500
};

static void expect_rows_fit(setup where, size_t dim, size_t rows) {
    sw_context *context = open_context_with(where);
    known t = open_known(context, dim);
    for (size_t first = 0; first < rows; first += BATCH)
        put_range(t, first, BATCH, 0);
    expect_range(t, 0, rows, 0);
    sw_table_close(t.table);
    close_context(context);
}

static void expect_unchanged(sw_table *table, sw_table_stats before, uint64_t digest) {
    sw_table_stats after = table_stats(table);
    assert_int_equal(after.rows, before.rows);
    assert_int_equal(after.pending_keys, before.pending_keys);
    assert_int_equal(after.clock, before.clock);
    assert_int_equal(after.admitted, before.admitted);
    assert_int_equal(digest_of(table), digest);
}

/* Each batch begins with keys that have rows, and so would be partly done by a careless call. */
static void expect_refusals_change_nothing(known t, size_t rows) {
    const size_t count = 2 * rows;
    sw_table_stats before = table_stats(t.table);
    uint64_t digest = digest_of(t.table);
    int64_t *keys = keys_from(0, count);
    float *out = new_rows(count, t.dim);
    bool *applied = NEW(bool, count);
    memset(applied, true, count);
    FAILS(put_keys(t, keys, count, 9, applied), SW_ERROR_BUDGET, "budget");
    assert_null(memchr(applied, true, count));
    FAILS(sw_table_get(t.table, keys, count, true, out), SW_ERROR_BUDGET, "budget");
    FAILS(sw_table_pool(t.table, keys, count, &(int64_t){0}, 1, SW_POOL_SUM, NULL, true, out),
          SW_ERROR_BUDGET, "budget");
    expect_unchanged(t.table, before, digest);
    free(applied);
    free(out);
    free(keys);
}

static void expect_full_table_works(known t, size_t rows) {
    expect_range(t, 0, rows, 0);
    expect_range(t, rows, rows, NO_VERSION);
    int64_t *keys = keys_from(0, rows);
    float *out = new_rows(rows, t.dim);
    OK(sw_table_prefetch(t.table, keys, rows));
    OK(sw_table_get(t.table, keys, rows, true, out));
    OK(bump_keys(t, keys, rows, NULL));
    expect_range(t, 0, rows, 1);
    put_range(t, 0, rows, 5);
    bump_range(t, 0, rows);
    expect_range(t, 0, rows, 6);
    free(out);
    free(keys);
}

/* Erasing every other row frees no whole stretch of memory or disk. */
static void expect_inserts_resume(known t, size_t rows) {
    int64_t *keys = NEW(int64_t, rows / 2);
    for (size_t i = 0; i < rows / 2; i++)
        keys[i] = key_at(2 * i);
    OK(sw_table_erase(t.table, keys, rows / 2));
    free(keys);
    put_range(t, rows, rows / 3, 2);
    expect_range(t, rows, rows / 3, 2);
    assert_int_equal(table_stats(t.table).rows, rows - rows / 2 + rows / 3);
}

typedef struct refusal {
    size_t rows;   /* How many went in. */
    uint64_t host; /* The remedies that it named. */
    uint64_t disk;
} refusal;

static refusal spend(setup where, size_t dim) {
    sw_context *context = open_context_with(where);
    known t = open_known(context, dim);
    size_t rows = put_until(t, 0, BATCH, SW_ERROR_BUDGET);
    refusal refused = {rows, size_after("offload_cpu_size to at least "),
                       size_after("offload_disk_size to at least ")};
    assert_int_equal(sw_last_errno(), 0);
    assert_int_equal(table_stats(t.table).clock, rows / BATCH);
    expect_refusals_change_nothing(t, rows);
    expect_full_table_works(t, rows);
    expect_inserts_resume(t, rows);
    sw_table_close(t.table);
    close_context(context);

    expect_rows_fit((setup){.host = refused.host, .disk = where.disk}, dim, rows + BATCH);
    if (refused.disk)
        expect_rows_fit((setup){.host = where.host, .disk = refused.disk}, dim, rows + BATCH);
    return refused;
}

TEST(index_that_outgrows_the_host_budget_names_one_that_suffices) {
    for (uint64_t host = TINY; host <= 2 * MIB; host += MIB) {
        refusal refused = spend((setup){.host = host, .disk = GIB}, 5);
        AT_LEAST(refused.rows * 20, host / 4);
        AT_MOST(refused.host, 3 * host / 2);
        assert_int_equal(refused.disk, 0);
    }
}

TEST(rows_that_outgrow_memory_without_a_disk_name_budgets_that_suffice) {
    refusal refused = spend((setup){.host = 8 * MIB, .disk = 0}, 64);
    AT_LEAST(refused.rows * 64 * sizeof(float), 5 * MIB);
    AT_MOST(refused.host, 10 * MIB);
    assert_in_range(refused.disk, 1, 2 * MIB);
}

TEST(rows_that_outgrow_the_disk_budget_name_budgets_that_suffice) {
    refusal refused = spend((setup){.host = 2 * MIB, .disk = 8 * MIB}, 128);
    AT_LEAST(refused.rows * 128 * sizeof(float), 5 * MIB);
    AT_MOST(refused.host, 3 * MIB);
    assert_in_range(refused.disk, 8 * MIB, 10 * MIB);
}

TEST(tables_work_on_with_both_budgets_spent) {
    spent s = spend_both_budgets();
    expect_refusals_change_nothing(s.t, s.rows);
    expect_full_table_works(s.t, s.rows);
    expect_inserts_resume(s.t, s.rows);
    close_spent(s);
}

TEST(refused_lookup_counts_no_key) {
    sw_context *context = open_context(TINY, 0);
    sw_table_options options = known_options(256);
    options.permit_filter_value = 3;
    sw_table *table = open_table(context, options);
    const size_t count = 2000;
    int64_t *keys = keys_from(0, count);
    float *rows = new_rows(count, 256);
    OK(sw_table_get(table, keys, count, true, rows));
    OK(sw_table_get(table, keys + 1, count - 1, true, rows));
    FAILS(sw_table_get(table, keys, count, true, rows), SW_ERROR_BUDGET, "budget");
    assert_int_equal(table_stats(table).pending_keys, count);
    OK(sw_table_get(table, keys, 2, true, rows));
    assert_false(has_row(table, keys[0]));
    assert_true(has_row(table, keys[1]));
    free(rows);
    free(keys);
    sw_table_close(table);
    close_context(context);
}

TEST(room_freed_in_one_table_serves_another) {
    for (uint64_t disk = 0; disk <= 6 * MIB; disk += 6 * MIB) {
        sw_context *context = open_context(4 * MIB, disk);
        known old = open_known(context, 128);
        known new = open_known(context, 100);
        size_t rows = fill_to_the_brim(old);
        erase_range(old, 0, rows - rows / 4);
        put_range(new, 0, rows / 2, 1);
        expect_range(new, 0, rows / 2, 1);
        expect_range(old, rows - rows / 4, rows / 4, 0);
        sw_table_close(old.table);
        sw_table_close(new.table);
        close_context(context);
    }
}

TEST(one_table_too_many_is_refused_and_the_others_work) {
    sw_context *context = open_context(TINY, GIB);
    static known tables[10000];
    sw_table_options options = known_options(8);
    size_t count = 0;
    sw_status status = SW_OK;
    while (status == SW_OK && count < COUNT_OF(tables)) {
        known *t = &tables[count++];
        *t = (known){.dim = 8};
        status = sw_table_create(context, &options, &t->table);
        if (status == SW_OK)
            status = put_keys(*t, &(int64_t){key_at(0)}, 1, (int)count, NULL);
    }
    FAILS(status, SW_ERROR_BUDGET, "offload_cpu_size");
    AT_LEAST(count, 5);
    for (size_t i = 0; i < count; i++) {
        if (i + 1 < count)
            expect_range(tables[i], 0, 1, (int)i + 1);
        sw_table_close(tables[i].table);
    }
    close_context(context);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(index_that_outgrows_the_host_budget_names_one_that_suffices),
        cmocka_unit_test(rows_that_outgrow_memory_without_a_disk_name_budgets_that_suffice),
        cmocka_unit_test(rows_that_outgrow_the_disk_budget_name_budgets_that_suffice),
        cmocka_unit_test(tables_work_on_with_both_budgets_spent),
        cmocka_unit_test(refused_lookup_counts_no_key),
        cmocka_unit_test(room_freed_in_one_table_serves_another),
        cmocka_unit_test(one_table_too_many_is_refused_and_the_others_work),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
