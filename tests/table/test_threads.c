/* Many callers at once, under a budget that keeps rows on the move. cmocka's checks belong to the
 * main thread, so a caller records its first failure and stops. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>

#include "support/delivery.h"

enum {
    CALLERS = 5,
    DIM = 96,
    OWN_ROWS = 1200,
    SHARED_ROWS = 1500,
    ALL_ROWS = SHARED_ROWS + CALLERS * OWN_ROWS,
    LARGEST_BATCH = 400,
};

typedef struct caller {
    size_t number;
    rng random;
    sw_context *context;
    known t;
    size_t rounds;
    int versions[OWN_ROWS]; /* Of the rows that only this caller touches. */
    size_t first;           /* The batch at hand. */
    size_t count;
    int64_t keys[LARGEST_BATCH];
    char failure[512];
} caller;

#define HOLDS(c, claim) holds(c, claim, #claim, __LINE__)
#define WORKS(c, call) holds(c, (call) == SW_OK, #call, __LINE__)

static void holds(caller *c, bool claim, const char *text, int line) {
    if (!claim && !c->failure[0])
        (void)snprintf(c->failure, sizeof c->failure, "line %d: %s (latest error: %s)", line, text,
                       sw_last_error());
}

static bool goes_on(caller *c) {
    return !c->failure[0] && c->rounds-- > 0;
}

static caller *make_callers(sw_context *context, known t, size_t rounds) {
    caller *callers = NEW(caller, CALLERS);
    for (size_t i = 0; i < CALLERS; i++) {
        callers[i] = (caller){i, {i}, context, t, rounds, .first = 0};
        for (size_t row = 0; row < OWN_ROWS; row++)
            callers[i].versions[row] = NO_VERSION;
    }
    return callers;
}

static void run_callers(caller *callers, void *(*work)(void *)) {
    pthread_t threads[CALLERS];
    for (size_t i = 0; i < CALLERS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, work, &callers[i]), 0);
    for (size_t i = 0; i < CALLERS; i++)
        pthread_join(threads[i], NULL);
    for (size_t i = 0; i < CALLERS; i++)
        assert_string_equal(callers[i].failure, "");
}

static void draw_batch(caller *c, size_t base, size_t rows) {
    c->count = random_below(&c->random, random_below(&c->random, 2) ? LARGEST_BATCH : 10);
    c->first = random_below(&c->random, rows - c->count + 1);
    for (size_t i = 0; i < c->count; i++)
        c->keys[i] = key_at(base + c->first + i);
}

/* Bags of one key each, so that the sums are rows. */
static void read_by_pooling(caller *c, int *versions) {
    int64_t offsets[LARGEST_BATCH];
    float *rows = new_rows(c->count, DIM);
    for (size_t i = 0; i < c->count; i++)
        offsets[i] = (int64_t)i;
    WORKS(c, sw_table_pool(c->t.table, c->keys, c->count, offsets, c->count, SW_POOL_MEAN, NULL,
                           false, rows));
    for (size_t i = 0; i < c->count; i++)
        versions[i] = version_of(c->keys[i], rows + i * DIM, DIM);
    free(rows);
}

static void check_own_rows(caller *c) {
    int versions[LARGEST_BATCH] = {0};
    bool found[LARGEST_BATCH];
    if (random_below(&c->random, 2))
        WORKS(c, read_versions(c->t, c->keys, c->count, versions));
    else
        read_by_pooling(c, versions);
    WORKS(c, sw_table_contains(c->t.table, c->keys, c->count, found));
    for (size_t i = 0; i < c->count; i++) {
        HOLDS(c, versions[i] == c->versions[c->first + i]);
        HOLDS(c, found[i] == (versions[i] != NO_VERSION));
    }
}

static void use_own_rows(caller *c) {
    draw_batch(c, SHARED_ROWS + c->number * OWN_ROWS, OWN_ROWS);
    int *versions = c->versions + c->first;
    uint64_t choice = random_below(&c->random, 10);
    if (choice < 3) {
        int version = (int)random_below(&c->random, 1000);
        WORKS(c, put_keys(c->t, c->keys, c->count, version, NULL));
        for (size_t i = 0; i < c->count; i++)
            versions[i] = version;
    } else if (choice < 5) {
        WORKS(c, bump_keys(c->t, c->keys, c->count, NULL));
        for (size_t i = 0; i < c->count; i++)
            versions[i] += versions[i] != NO_VERSION;
    } else if (choice < 6) {
        WORKS(c, sw_table_erase(c->t.table, c->keys, c->count));
        for (size_t i = 0; i < c->count; i++)
            versions[i] = NO_VERSION;
    } else if (choice < 7) {
        WORKS(c, sw_table_prefetch(c->t.table, c->keys, c->count));
    } else {
        check_own_rows(c);
    }
}

/* Shared rows always exist, so whatever a reader sees must be one whole version. */
static void use_shared_rows(caller *c) {
    draw_batch(c, 0, SHARED_ROWS);
    uint64_t choice = random_below(&c->random, 4);
    if (choice == 0) {
        WORKS(c, put_keys(c->t, c->keys, c->count, (int)random_below(&c->random, 1000), NULL));
    } else if (choice == 1) {
        WORKS(c, bump_keys(c->t, c->keys, c->count, NULL));
    } else {
        int versions[LARGEST_BATCH];
        WORKS(c, read_versions(c->t, c->keys, c->count, versions));
        for (size_t i = 0; i < c->count; i++)
            HOLDS(c, versions[i] != NO_VERSION);
    }
}

static void use_whole_table(caller *c) {
    sw_table_stats table = {.size = sizeof table};
    sw_context_stats context = {.size = sizeof context};
    WORKS(c, sw_table_get_stats(c->t.table, &table));
    WORKS(c, sw_context_get_stats(c->context, &context));
    HOLDS(c, table.host_rows + table.disk_rows == table.rows);
    HOLDS(c, context.host_bytes <= context.host_budget_bytes);
    WORKS(c, sw_table_set_lr(c->t.table, 1));
    WORKS(c, sw_table_get_lr(c->t.table, &(double){0}));
    WORKS(c, sw_table_evict(c->t.table, NULL));
    if (random_below(&c->random, 50) == 0)
        WORKS(c, sw_table_digest(c->t.table, &(uint64_t){0}));
}

static void *share_a_table(void *argument) {
    caller *c = argument;
    while (goes_on(c)) {
        use_own_rows(c);
        use_shared_rows(c);
        use_whole_table(c);
    }
    return NULL;
}

static void finish(caller *callers) {
    sw_context *context = callers->context;
    sw_table_close(callers->t.table);
    free(callers);
    close_context(context);
}

static void share_a_table_in(setup where) {
    sw_context *context = open_context_with(where);
    sw_table_options options = known_options(DIM);
    options.evict_filter_value = 1000000;
    known t = {open_table(context, options), DIM};
    put_range(t, 0, SHARED_ROWS, 0);
    caller *callers = make_callers(context, t, SCALED(200));
    run_callers(callers, share_a_table);
    uint64_t rows = SHARED_ROWS;
    for (size_t i = 0; i < CALLERS; i++) {
        for (size_t row = 0; row < OWN_ROWS; row++) {
            expect_range(t, SHARED_ROWS + i * OWN_ROWS + row, 1, callers[i].versions[row]);
            rows += callers[i].versions[row] != NO_VERSION;
        }
    }
    assert_int_equal(table_stats(t.table).rows, rows);
    assert_int_equal(context_stats(context).bytes_read > 0, where.host < ROOMY);
    finish(callers);
}

TEST(callers_share_a_table_in_memory) {
    share_a_table_in((setup){.host = ROOMY, .disk = GIB, .threads = 3});
}

TEST(callers_share_a_table_on_disk) {
    share_a_table_in((setup){.host = TINY, .disk = 6 * MIB, .threads = 3});
}

TEST(callers_share_a_table_with_blocking_io) {
    share_a_table_in((setup){.host = TINY, .disk = 6 * MIB, .engine = "blocking", .threads = 1});
}

static void *use_tables_of_ones_own(void *argument) {
    caller *c = argument;
    sw_table_options options = known_options(DIM);
    WORKS(c, sw_table_create(c->context, &options, &c->t.table));
    while (goes_on(c)) {
        use_own_rows(c);
        use_whole_table(c);
        if (random_below(&c->random, 60) != 0)
            continue;
        if (random_below(&c->random, 2)) {
            WORKS(c, sw_table_clear(c->t.table));
        } else {
            sw_table_close(c->t.table);
            c->t.table = NULL;
            WORKS(c, sw_table_create(c->context, &options, &c->t.table));
        }
        for (size_t row = 0; row < OWN_ROWS; row++)
            c->versions[row] = NO_VERSION;
    }
    sw_table_close(c->t.table);
    c->t.table = NULL;
    return NULL;
}

TEST(callers_take_memory_from_each_others_tables) {
    sw_context *context =
        open_context_with((setup){.host = TINY + TINY / 4, .disk = 8 * MIB, .threads = 2});
    caller *callers = make_callers(context, (known){.dim = DIM}, SCALED(600));
    run_callers(callers, use_tables_of_ones_own);
    AT_LEAST(context_stats(context).bytes_read, 1);
    finish(callers);
}

static void *bump_every_shared_row(void *argument) {
    caller *c = argument;
    int64_t *keys = keys_from(0, 4 * (size_t)SHARED_ROWS);
    while (goes_on(c))
        WORKS(c, bump_keys(c->t, keys, 4 * (size_t)SHARED_ROWS, NULL));
    free(keys);
    return NULL;
}

TEST(concurrent_updates_are_all_applied) {
    for (uint64_t host = TINY; host <= ROOMY; host *= ROOMY / TINY) {
        sw_context *context = open_context_with((setup){.host = host, .disk = GIB, .threads = 3});
        known t = open_known(context, DIM);
        put_range(t, 0, 4 * (size_t)SHARED_ROWS, 0);
        uint64_t clock = table_stats(t.table).clock;
        caller *callers = make_callers(context, t, 4);
        run_callers(callers, bump_every_shared_row);
        expect_range(t, 0, 4 * (size_t)SHARED_ROWS, 4 * CALLERS);
        assert_int_equal(table_stats(t.table).clock - clock, 4 * CALLERS);
        finish(callers);
    }
}

/* The last caller leaves out the second half of the keys. */
static void *count_keys(void *argument) {
    caller *c = argument;
    const size_t batch = 500;
    float *rows = new_rows(batch, DIM);
    for (size_t first = 0; first < (c->number + 1 < CALLERS ? 20 : 10) * batch; first += batch) {
        int64_t *keys = keys_from(first, batch);
        WORKS(c, sw_table_get(c->t.table, keys, batch, true, rows));
        free(keys);
    }
    free(rows);
    return NULL;
}

TEST(concurrent_lookups_count_exactly_and_admit_once) {
    sw_context *context = open_context_with((setup){.host = TINY, .disk = GIB, .threads = 2});
    sw_table_options options = known_options(DIM);
    options.permit_filter_value = CALLERS;
    caller *callers = make_callers(context, (known){open_table(context, options), DIM}, 0);
    run_callers(callers, count_keys);
    sw_table_stats stats = table_stats(callers->t.table);
    assert_int_equal(stats.rows, 5000);
    assert_int_equal(stats.admitted, 5000);
    assert_int_equal(stats.pending_keys, 5000);
    assert_int_equal(stats.lookups, CALLERS * 10000 - 5000);
    finish(callers);
}

/* Rows come and go under the reader, so it may see a whole version or the zeros of no row. */
static void *race_with_clearing_and_expiry(void *argument) {
    caller *c = argument;
    static const float zeros[DIM];
    float *rows = new_rows(LARGEST_BATCH, DIM);
    while (goes_on(c)) {
        draw_batch(c, 0, 5 * (size_t)SHARED_ROWS);
        WORKS(c, put_keys(c->t, c->keys, c->count, (int)c->rounds, NULL));
        draw_batch(c, 0, 5 * (size_t)SHARED_ROWS);
        WORKS(c, sw_table_prefetch(c->t.table, c->keys, c->count));
        if (random_below(&c->random, 200) == 0)
            WORKS(c, sw_table_clear(c->t.table));
        WORKS(c, sw_table_get(c->t.table, c->keys, c->count, c->rounds % 2, rows));
        for (size_t i = 0; i < c->count; i++)
            HOLDS(c, version_of(c->keys[i], rows + i * DIM, DIM) != NO_VERSION ||
                         memcmp((char *)(rows + i * DIM), (const char *)zeros, sizeof zeros) == 0);
    }
    free(rows);
    return NULL;
}

TEST(clearing_and_expiry_tear_no_row) {
    sw_context *context = open_context_with((setup){.host = TINY, .disk = 8 * MIB, .threads = 2});
    sw_table_options options = known_options(DIM);
    options.default_value = SW_DEFAULT_CONSTANT;
    options.evict_filter_value = 25;
    known t = {open_table(context, options), DIM};
    caller *callers = make_callers(context, t, SCALED(200));
    run_callers(callers, race_with_clearing_and_expiry);
    AT_LEAST(table_stats(t.table).expired, 1);
    AT_LEAST(context_stats(context).bytes_read, 1);
    finish(callers);
}

static sw_table *replica;
static atomic_int writers_left;

static void ship_increment(caller *c, bool finish) {
    int32_t statuses[LARGEST_BATCH];
    float *rows = new_rows(LARGEST_BATCH, DIM);
    bool *given = NEW(bool, ALL_ROWS);
    sw_export *opened = NULL;
    WORKS(c, sw_export_open(c->t.table, true, &opened));
    do {
        size_t capacity = 1 + random_below(&c->random, LARGEST_BATCH);
        WORKS(c, sw_export_next(opened, capacity, c->keys, rows, statuses, &c->count));
        for (size_t i = 0; i < c->count && !c->failure[0]; i++) {
            size_t number = number_of(c->keys[i]);
            bool is_whole = version_of(c->keys[i], rows + i * DIM, DIM) != NO_VERSION;
            HOLDS(c, statuses[i] == (is_whole ? SW_ROW_MODIFIED : SW_ROW_ERASED));
            HOLDS(c, number < ALL_ROWS && !given[number]);
            given[number % ALL_ROWS] = true;
        }
        WORKS(c, sw_table_import(replica, c->keys, c->count, rows, c->count, statuses, false));
    } while (c->count > 0 && !c->failure[0]);
    if (finish)
        WORKS(c, sw_export_finish(opened));
    sw_export_close(opened);
    free(given);
    free(rows);
}

static void *export_or_share_a_table(void *argument) {
    caller *c = argument;
    if (c->number > 0) {
        share_a_table(c);
        writers_left--;
    }
    while (c->number == 0 && writers_left > 0 && !c->failure[0])
        ship_increment(c, random_below(&c->random, 4) != 0);
    return NULL;
}

TEST(replica_misses_nothing_that_others_write_during_exports) {
    for (uint64_t host = 3 * TINY / 2; host <= 3 * ROOMY / 2; host *= ROOMY / TINY) {
        sw_context *context = open_context_with((setup){.host = host, .disk = GIB, .threads = 3});
        known t = open_known(context, DIM);
        replica = open_known(context, DIM).table;
        put_range(t, 0, SHARED_ROWS, 0);
        caller *callers = make_callers(context, t, SCALED(120));
        ship_increment(callers, true);
        writers_left = CALLERS - 1;
        run_callers(callers, export_or_share_a_table);
        ship_increment(callers, true);
        assert_string_equal(callers->failure, "");
        assert_false(is_dirty(t.table));
        assert_int_equal(digest_of(replica), digest_of(t.table));
        sw_table_close(replica);
        finish(callers);
    }
}

static sw_export *common_export;
static atomic_int times_given[ALL_ROWS];

static void *take_slices_of_one_export(void *argument) {
    caller *c = argument;
    float *rows = new_rows(LARGEST_BATCH, DIM);
    do {
        WORKS(c, sw_export_get_remaining(common_export, &(uint64_t){0}));
        WORKS(c, sw_export_next(common_export, 1 + c->number * 20, c->keys, rows, NULL, &c->count));
        for (size_t i = 0; i < c->count; i++) {
            HOLDS(c, version_of(c->keys[i], rows + i * DIM, DIM) == 0);
            times_given[number_of(c->keys[i]) % ALL_ROWS]++;
        }
    } while (c->count > 0 && !c->failure[0]);
    free(rows);
    return NULL;
}

TEST(callers_that_share_an_export_get_each_key_once_between_them) {
    sw_context *context = open_context(TINY, GIB);
    caller *callers = make_callers(context, open_known(context, DIM), 0);
    put_range(callers->t, 0, ALL_ROWS, 0);
    OK(sw_export_open(callers->t.table, false, &common_export));
    run_callers(callers, take_slices_of_one_export);
    for (size_t number = 0; number < ALL_ROWS; number++)
        assert_int_equal(times_given[number], 1);
    OK(sw_export_finish(common_export));
    sw_export_close(common_export);
    finish(callers);
}

/* The import of a version erases some first rows, more or fewer, and stores the others. */
static size_t erased_by(int version) {
    return (size_t)version % 3 * 1000;
}

static void *import_or_look_up_every_row(void *argument) {
    enum {
        ROWS = 3 * SHARED_ROWS
    };
    caller *c = argument;
    int64_t *keys = keys_from(0, ROWS);
    int *versions = NEW(int, ROWS);
    while (c->number < 2 && goes_on(c)) {
        int version = (int)(c->rounds * 2 + c->number);
        WORKS(c, import_range(c->t, 0, ROWS, erased_by(version), version, (int)c->rounds % 4));
    }
    writers_left -= c->number < 2;
    do {
        WORKS(c, read_versions(c->t, keys, ROWS, versions));
        int version = versions[ROWS - 1];
        HOLDS(c, version != NO_VERSION);
        for (size_t i = 0; i < ROWS; i++)
            HOLDS(c, versions[i] == (i < erased_by(version) ? NO_VERSION : version));
    } while (writers_left > 0 && !c->failure[0]);
    free(versions);
    free(keys);
    return NULL;
}

TEST(lookups_see_all_of_an_import_or_none_of_it) {
    for (uint64_t host = TINY; host <= ROOMY; host *= ROOMY / TINY) {
        sw_context *context = open_context_with((setup){.host = host, .disk = GIB, .threads = 3});
        caller *callers = make_callers(context, open_known(context, DIM), SCALED(20));
        put_range(callers->t, 0, 3 * (size_t)SHARED_ROWS, 0);
        writers_left = 2;
        run_callers(callers, import_or_look_up_every_row);
        finish(callers);
    }
}

static void *fail_in_ones_own_way(void *argument) {
    caller *c = argument;
    int64_t key = INT64_C(5000000000) + (int64_t)c->number;
    char text[32];
    (void)snprintf(text, sizeof text, "%lld", (long long)key);
    while (goes_on(c)) {
        HOLDS(c, sw_table_erase(c->t.table, &key, 1) == SW_ERROR_ARGUMENT);
        HOLDS(c, strstr(sw_last_error(), text) != NULL);
    }
    return NULL;
}

TEST(each_thread_gets_its_own_message) {
    sw_context *context = open_context(TINY, 0);
    sw_table_options options = known_options(DIM);
    options.key_dtype = SW_INT32;
    caller *callers = make_callers(context, (known){open_table(context, options), DIM}, 2000);
    run_callers(callers, fail_in_ones_own_way);
    finish(callers);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(callers_share_a_table_in_memory),
        cmocka_unit_test(callers_share_a_table_on_disk),
        cmocka_unit_test(callers_share_a_table_with_blocking_io),
        cmocka_unit_test(callers_take_memory_from_each_others_tables),
        cmocka_unit_test(concurrent_updates_are_all_applied),
        cmocka_unit_test(concurrent_lookups_count_exactly_and_admit_once),
        cmocka_unit_test(clearing_and_expiry_tear_no_row),
        cmocka_unit_test(each_thread_gets_its_own_message),
        cmocka_unit_test(replica_misses_nothing_that_others_write_during_exports),
        cmocka_unit_test(callers_that_share_an_export_get_each_key_once_between_them),
        cmocka_unit_test(lookups_see_all_of_an_import_or_none_of_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
