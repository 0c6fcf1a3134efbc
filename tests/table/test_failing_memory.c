/* Whenever the system refuses memory or a thread, the call says so, no row is lost, and work goes
 * on. The linker sends the library's requests through wrappers. */
#include "base/os_memory.h"
#include "support/delivery.h"
#include "support/shortage.h"

enum {
    DIM = 64,
    BATCH = 1000,
    ROWS = 4 * BATCH,
};

WRAPPED(sw_os_move);

sw_status __wrap_sw_os_move(void **base, size_t used_bytes, size_t old_bytes, size_t new_bytes) {
    SW_TRY(ask_system());
    return __real_sw_os_move(base, used_bytes, old_bytes, new_bytes);
}

static void bump_exactly_once(known t, const int64_t *keys) {
    bool applied[BATCH];
    if (!met_shortage(bump_keys(t, keys, BATCH, applied)))
        return;
    int64_t rest[BATCH];
    size_t count = 0;
    for (size_t i = 0; i < BATCH; i++)
        if (!applied[i])
            rest[count++] = keys[i];
    OK(bump_keys(t, rest, count, NULL));
}

static void train(known t) {
    int64_t *keys = keys_from(0, ROWS);
    int versions[BATCH];
    for (size_t first = 0; first < ROWS; first += BATCH)
        PERSIST(put_keys(t, keys + first, BATCH, 0, NULL));
    for (size_t first = 0; first < ROWS; first += BATCH) {
        PERSIST(sw_table_prefetch(t.table, keys + first, BATCH));
        PERSIST(read_versions(t, keys + first, BATCH, versions));
        bump_exactly_once(t, keys + first);
    }
    free(keys);
}

static void import_and_export(known t) {
    PERSIST(import_range(t, ROWS, BATCH, 0, 1, 0));
    sw_export *opened = NULL;
    PERSIST(sw_export_open(t.table, true, &opened));
    int64_t keys[BATCH];
    float *rows = new_rows(BATCH, DIM);
    size_t given = 0;
    for (size_t count = 1; count > 0; given += count)
        PERSIST(sw_export_next(opened, BATCH, keys, rows, NULL, &count));
    assert_int_equal(given, ROWS + BATCH);
    PERSIST(sw_export_finish(opened));
    sw_export_close(opened);
    free(rows);
}

static void admit_narrow_rows(sw_context *context) {
    sw_table_options options = options_of(1, NULL);
    options.evict_filter_value = 100;
    sw_table *table = NULL;
    PERSIST(sw_table_create(context, &options, &table));
    float rows[BATCH];
    for (size_t first = 0; first < ROWS; first += BATCH) {
        int64_t *keys = keys_from(first, BATCH);
        PERSIST(sw_table_get(table, keys, BATCH, true, rows));
        free(keys);
    }
    assert_int_equal(table_stats(table).rows, ROWS);
    sw_table_close(table);
}

/* Returns whether the run got as far as the shortage. */
static bool run_with_shortage_at(int request) {
    sw_settings *settings = make_settings((setup){.host = TINY, .disk = 4 * MIB, .threads = 2});
    arm(&shortage, request, FOREVER);
    sw_context *context = NULL;
    PERSIST(sw_context_create(settings, &context));
    uint64_t idle_bytes = context_stats(context).host_bytes;
    sw_table_options options = known_options(DIM);
    known t = {NULL, DIM};
    PERSIST(sw_table_create(context, &options, &t.table));
    train(t);
    admit_narrow_rows(context);
    import_and_export(t);
    bool struck = shortage.length < FOREVER;
    heal(&shortage);

    EXPECT_EXPORT(t, FULL, UNCHANGED(0, ROWS + BATCH, 1));
    sw_table_close(t.table);
    AT_MOST(context_stats(context).host_bytes, idle_bytes + 64 * KIB);
    close_context(context);
    sw_settings_close(settings);
    return struck;
}

TEST(refusal_of_any_request_loses_nothing) {
    int request = 0;
    while (run_with_shortage_at(request))
        request++;
    AT_LEAST(request, 30);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(refusal_of_any_request_loses_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
