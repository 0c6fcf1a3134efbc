/* A disk that fills up or fails gives a clear error, exact `applied` flags and whole rows, and work
 * goes on afterwards. The linker sends the library's file calls through the wrappers below. */
#include <errno.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/os_file.h"
#include "support/delivery.h"
#include "support/fault.h"
#include "support/process.h"

enum {
    DIM = 128,
    ROWS = 3000,
    LARGEST_BATCH = 1600, /* Beyond what memory holds. */
};

static fault allocating = {.error = ENOSPC};
static fault writing = {.error = ENOSPC};
static fault reading = {.error = EIO};
static _Atomic uint64_t bad_byte = UINT64_MAX; /* No read of it succeeds. */
static atomic_size_t failed_reads;

WRAPPED(sw_os_file_allocate);
WRAPPED(sw_os_file_write);
WRAPPED(sw_os_file_read);

int __wrap_sw_os_file_allocate(int descriptor, uint64_t offset, uint64_t size) {
    return strikes(&allocating) ? allocating.error
                                : __real_sw_os_file_allocate(descriptor, offset, size);
}

int64_t __wrap_sw_os_file_write(int descriptor, const void *buffer, size_t size, uint64_t offset) {
    return strikes(&writing) ? -writing.error
                             : __real_sw_os_file_write(descriptor, buffer, size, offset);
}

int64_t __wrap_sw_os_file_read(int descriptor, void *buffer, size_t size, uint64_t offset) {
    if (!strikes(&reading) && (bad_byte < offset || bad_byte - offset >= size))
        return __real_sw_os_file_read(descriptor, buffer, size, offset);
    memset(buffer, 0x5a, size);
    failed_reads++;
    return -reading.error;
}

typedef struct trial {
    folder scratch;
    sw_context *context;
    known t;
    rng random;
    int versions[ROWS];
    size_t failures;
    size_t partial_writes;
} trial;

static trial *start_trial(const char *engine, uint64_t disk) {
    trial *t = NEW(trial, 1);
    t->scratch = make_folder();
    t->context = open_context_with(
        (setup){.host = TINY, .disk = disk, .engine = engine, .folder = t->scratch.path});
    t->t = open_known(t->context, DIM);
    for (size_t row = 0; row < ROWS; row++)
        t->versions[row] = NO_VERSION;
    return t;
}

static void expect_every_row(const trial *t) {
    int versions[ROWS];
    int64_t *keys = keys_from(0, ROWS);
    OK(read_versions(t->t, keys, ROWS, versions));
    uint64_t rows = 0;
    for (size_t row = 0; row < ROWS; row++) {
        if (versions[row] != t->versions[row])
            fail_msg("row %zu is at version %d, not %d", row, versions[row], t->versions[row]);
        rows += versions[row] != NO_VERSION;
    }
    assert_int_equal(table_stats(t->t.table).rows, rows);
    free(keys);
}

/* Cheaper than reading every row, as it reads the log in order. */
static void expect_digest(const trial *t) {
    sw_context *roomy = open_context(ROOMY, 0);
    known copy = open_known(roomy, DIM);
    for (size_t row = 0; row < ROWS; row++)
        if (t->versions[row] != NO_VERSION)
            put_range(copy, row, 1, t->versions[row]);
    assert_int_equal(digest_of(t->t.table), digest_of(copy.table));
    sw_table_close(copy.table);
    close_context(roomy);
}

static void end_trial(trial *t) {
    expect_every_row(t);
    put_range(t->t, 0, ROWS, 0);
    bump_range(t->t, 0, ROWS);
    expect_range(t->t, 0, ROWS, 1);
    sw_table_close(t->t.table);
    close_context(t->context);
    remove_folder(&t->scratch);
    free(t);
}

static void expect_disk_error(sw_status status, int error, const folder *scratch) {
    FAILS(status, SW_ERROR_IO, strerror(error));
    expect_message(scratch->path);
    assert_int_equal(sw_last_errno(), error);
}

typedef struct batch {
    size_t count;
    size_t rows[LARGEST_BATCH];
    int64_t keys[LARGEST_BATCH];
    bool applied[LARGEST_BATCH];
} batch;

static void draw_batch(trial *t, batch *b) {
    b->count = 1 + random_below(&t->random, LARGEST_BATCH >> random_below(&t->random, 4));
    for (size_t i = 0; i < b->count; i++) {
        b->rows[i] = random_below(&t->random, ROWS);
        b->keys[i] = key_at(b->rows[i]);
        b->applied[i] = i % 2;
    }
}

/* Checks the flags' form, and leaves them all true after a success. */
static void read_flags(trial *t, batch *b, sw_status status) {
    int flags[ROWS] = {0};
    int seen = 0;
    for (size_t i = 0; i < b->count; i++) {
        if (status == SW_OK) {
            assert_int_equal(b->applied[i], i % 2);
            b->applied[i] = true;
        }
        int flag = b->applied[i] ? 1 : 2;
        flags[b->rows[i]] |= flag;
        assert_int_equal(flags[b->rows[i]], flag);
        seen |= flag;
    }
    t->partial_writes += seen == 3;
}

static sw_status try_put(trial *t, batch *b) {
    int version = (int)random_below(&t->random, 1000);
    sw_status status = put_keys(t->t, b->keys, b->count, version, b->applied);
    read_flags(t, b, status);
    for (size_t i = 0; i < b->count; i++)
        if (b->applied[i])
            t->versions[b->rows[i]] = version;
    return status;
}

static sw_status note_bumps(trial *t, batch *b, sw_status status) {
    read_flags(t, b, status);
    for (size_t i = 0; i < b->count; i++)
        if (b->applied[i] && t->versions[b->rows[i]] != NO_VERSION)
            t->versions[b->rows[i]]++;
    return status;
}

static sw_status try_bump(trial *t, batch *b) {
    return note_bumps(t, b, bump_keys(t->t, b->keys, b->count, b->applied));
}

static sw_status try_pooled_bump(trial *t, batch *b) {
    float gradient[DIM];
    fill(gradient, DIM, -1);
    return note_bumps(t, b,
                      sw_table_apply_pooled_gradients(t->t.table, b->keys, b->count, &(int64_t){0},
                                                      1, SW_POOL_SUM, NULL, gradient, b->applied));
}

static sw_status try_read(trial *t, batch *b) {
    int versions[LARGEST_BATCH];
    sw_status status = read_versions(t->t, b->keys, b->count, versions);
    for (size_t i = 0; status == SW_OK && i < b->count; i++)
        assert_int_equal(versions[i], t->versions[b->rows[i]]);
    return status;
}

static sw_status try_prefetch_and_read(trial *t, batch *b) {
    OK(sw_table_prefetch(t->t.table, b->keys, b->count));
    return try_read(t, b);
}

static sw_status erase_some(trial *t, batch *b) {
    OK(sw_table_erase(t->t.table, b->keys, b->count / 4));
    for (size_t i = 0; i < b->count / 4; i++)
        t->versions[b->rows[i]] = NO_VERSION;
    return SW_OK;
}

static void try_random_call(trial *t, int error) {
    static sw_status (*const calls[])(trial *, batch *) = {
        try_put, try_put, try_bump, try_pooled_bump, try_read, try_prefetch_and_read, erase_some};
    static batch b;
    draw_batch(t, &b);
    sw_status status = calls[random_below(&t->random, COUNT_OF(calls))](t, &b);
    if (status != SW_OK) {
        expect_disk_error(status, error, &t->scratch);
        t->failures++;
    }
}

/* The disk budget is tight, so that faults strike the cleaner too. */
static void survive(fault *f, int longest_delay, const char *engine) {
    trial *t = start_trial(engine, 2 * MIB);
    for (int round = 0; round < SCALED(20) || !t->partial_writes; round++) {
        AT_MOST(round, 200);
        int length = random_below(&t->random, 3) ? FOREVER : 1;
        arm(f, (int)random_below(&t->random, (uint64_t)longest_delay), length);
        for (int i = 0; i < 3; i++)
            try_random_call(t, f->error);
        heal(f);
        size_t failures = t->failures;
        try_random_call(t, f->error);
        assert_int_equal(t->failures, failures);
        expect_digest(t);
    }
    end_trial(t);
}

TEST(failed_reads_leave_whole_rows_and_exact_flags) {
    survive(&reading, 200, "threads");
    survive(&reading, 200, "blocking");
}

TEST(failed_writes_leave_whole_rows_and_exact_flags) {
    writing.error = ENOSPC;
    survive(&writing, 20, "threads");
    writing.error = EIO;
    survive(&writing, 20, "blocking");
}

/* The batch is large enough to be split between threads. Key 0 fills every other place in it. */
TEST(flags_are_exact_when_threads_share_the_failed_batch) {
    const size_t rows = 50000;
    const size_t count = 16000;
    sw_context *context = open_context_with(
        (setup){.host = 20 * MIB, .disk = GIB, .engine = "threads", .threads = 3});
    known t = open_known(context, DIM);
    put_range(t, 0, rows, 0);
    int64_t *keys = NEW(int64_t, count);
    bool *applied = NEW(bool, count);
    int *before = NEW(int, count);
    int *after = NEW(int, count);
    size_t failures = 0;
    for (size_t round = 0; round < 5; round++) {
        for (size_t i = 0; i < count; i++)
            keys[i] = key_at(i % 2 ? round * count / 2 + i / 2 + 1 : 0);
        arm(&reading, (int)(round * round), FOREVER);
        sw_status status = bump_keys(t, keys, count, applied);
        heal(&reading);
        failures += status == SW_ERROR_IO;
        OK(read_versions(t, keys, count, after));
        for (size_t i = 0; i < count; i++) {
            int step = i % 2 ? 1 : (int)count / 2;
            assert_int_equal(after[i], before[i] + (status == SW_OK || applied[i] ? step : 0));
            before[i] = i % 2 ? 0 : after[i];
        }
    }
    AT_LEAST(failures, 3);
    free(after);
    free(before);
    free(applied);
    free(keys);
    sw_table_close(t.table);
    close_context(context);
}

/* The budget has room for the cleaner to read ahead. A put needs no read, so the cleaner alone
 * meets the faults, and gets past each by reading again. Then a table goes with such a read
 * pending. */
TEST(cleaning_ahead_outlasts_failed_reads_and_closed_tables) {
    const size_t rows = 12000;
    const size_t dim = 256;
    sw_context *context =
        open_context_with((setup){.host = 8 * MIB, .disk = GIB, .engine = "threads"});
    known tables[] = {open_known(context, dim), open_known(context, dim)};
    put_range(tables[0], 0, rows, 0);
    put_range(tables[1], 0, rows, 0);
    int *versions = NEW(int, rows);
    rng random = {chosen_seed()};
    for (int version = 1; version < 20; version++) {
        int64_t keys[LARGEST_BATCH];
        for (size_t i = 0; i < LARGEST_BATCH; i++) {
            size_t row = random_below(&random, rows);
            keys[i] = key_at(row);
            versions[row] = version;
        }
        arm(&reading, version % 8, 1);
        OK(put_keys(tables[0], keys, LARGEST_BATCH, version, NULL));
        OK(put_keys(tables[1], keys, LARGEST_BATCH, version, NULL));
    }
    heal(&reading);
    AT_LEAST(context_stats(context).bytes_read, rows * dim * sizeof(float) / 4);
    sw_table_close(tables[1].table);

    int *found = NEW(int, rows);
    int64_t *keys = keys_from(0, rows);
    OK(read_versions(tables[0], keys, rows, found));
    assert_memory_equal(found, versions, rows * sizeof *found);
    free(keys);
    free(found);
    free(versions);
    sw_table_close(tables[0].table);
    close_context(context);
}

/* A segment holds few such rows, so the one to clean next is often empty. A row that has only been
 * read then leaves the cache, and its record there is live again. */
TEST(cleaning_ahead_keeps_records_that_come_back_to_life) {
    enum {
        RUN = 40
    };
    sw_context *context = open_context(8 * MIB, GIB);
    known t = open_known(context, 2000);
    put_range(t, 0, ROWS, 0);
    int *versions = NEW(int, ROWS);
    rng random = {chosen_seed()};
    for (int version = 1; version < SCALED(600); version++) {
        int64_t keys[RUN];
        int found[RUN];
        size_t count = version < 100 ? RUN : 4;
        for (size_t i = 0; i < count; i++) {
            size_t row = random_below(&random, ROWS);
            keys[i] = key_at(row);
            versions[row] = version;
        }
        OK(put_keys(t, keys, count, version, NULL));
        size_t first = random_below(&random, ROWS - RUN);
        for (size_t i = 0; i < RUN; i++)
            keys[i] = key_at(first + i);
        OK(read_versions(t, keys, RUN, found));
        assert_memory_equal(found, versions + first, sizeof found);
    }
    free(versions);
    sw_table_close(t.table);
    close_context(context);
}

static void call_while_full(trial *t, int error) {
    for (int calls = 0; t->failures < 8; calls++) {
        AT_MOST(calls, 500);
        try_random_call(t, error);
    }
    expect_every_row(t);
    expect_digest(t);
}

TEST(table_on_a_full_disk_can_be_read_and_erased_and_then_grows_on) {
    for (int delay = 0; delay < 7; delay += 3) {
        trial *t = start_trial(NULL, GIB);
        arm(&allocating, delay, FOREVER);
        call_while_full(t, ENOSPC);
        heal(&allocating);
        end_trial(t);
    }
}

/* SIGXFSZ keeps its default action, which would kill the child. */
static void hit_the_file_size_limit(void) {
    struct rlimit usual;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &usual), 0);
    trial *t = start_trial(NULL, GIB);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){MIB / 2 + 1000, usual.rlim_max}), 0);
    call_while_full(t, EFBIG);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &usual), 0);
    end_trial(t);
}

TEST(file_size_limit_is_an_error_and_not_a_signal) {
    run_in_child(hit_the_file_size_limit);
}

TEST(lookup_that_failed_midway_admits_only_whole_rows) {
    folder scratch = make_folder();
    sw_context *context = open_context_with(
        (setup){.host = TINY, .disk = GIB, .engine = "threads", .folder = scratch.path});
    sw_table_options options = options_of(DIM, NULL);
    sw_table *table = open_table(context, options);
    int64_t *keys = keys_from(0, ROWS);
    float *wanted = new_rows(ROWS, DIM);
    float *rows = new_rows(ROWS, DIM);
    OK(sw_table_get(table, keys, ROWS, false, wanted));
    fault *faults[] = {&allocating, &writing};
    for (size_t i = 0; i < COUNT_OF(faults); i++) {
        arm(faults[i], 3, FOREVER);
        expect_disk_error(sw_table_get(table, keys, ROWS, true, rows), faults[i]->error, &scratch);
        heal(faults[i]);
        OK(sw_table_get(table, keys, ROWS, true, rows));
        assert_memory_equal(rows, wanted, (size_t)ROWS * DIM * sizeof(float));
        assert_int_equal(table_stats(table).rows, ROWS);
        OK(sw_table_clear(table));
    }
    free(rows);
    free(wanted);
    free(keys);
    sw_table_close(table);
    close_context(context);
    remove_folder(&scratch);
}

TEST(digest_reports_a_failed_read_and_other_calls_need_no_disk) {
    trial *t = start_trial("threads", GIB);
    put_range(t->t, 0, ROWS, 0);
    uint64_t digest = digest_of(t->t.table);
    arm(&reading, 1, FOREVER);
    expect_disk_error(sw_table_digest(t->t.table, &(uint64_t){0}), EIO, &t->scratch);
    arm(&reading, 1, 1); /* One failure alone is read again. */
    assert_int_equal(digest_of(t->t.table), digest);

    fault *faults[] = {&allocating, &writing, &reading};
    for (size_t i = 0; i < COUNT_OF(faults); i++)
        arm(faults[i], 0, FOREVER);
    assert_true(has_row(t->t.table, key_at(0)));
    OK(sw_table_evict(t->t.table, NULL));
    erase_range(t->t, 0, ROWS / 2);
    OK(sw_table_clear(t->t.table));
    for (size_t i = 0; i < COUNT_OF(faults); i++)
        heal(faults[i]);
    end_trial(t);
}

static trial *start_full_trial(const char *engine, uint64_t disk) {
    trial *t = start_trial(engine, disk);
    put_range(t->t, 0, ROWS, 0);
    memset(t->versions, 0, sizeof t->versions);
    return t;
}

static void expect_export_stops(const trial *t, delivery *d) {
    expect_disk_error(take_until_failure(d, 100), EIO, &t->scratch);
    expect_disk_error(take_until_failure(d, 100), EIO, &t->scratch);
    assert_int_equal(remaining_in(d->opened), ROWS - d->given);
    FAILS(sw_export_finish(d->opened), SW_ERROR_STATE, "");
}

TEST(export_goes_on_from_where_a_read_failed) {
    trial *t = start_full_trial("threads", GIB);
    for (int delay = 0; delay < 4; delay++) {
        delivery d = open_delivery(t->t, delay % 2 ? FULL : INCREMENT, ROWS);
        for (int outage = 0; outage < 2; outage++) {
            arm(&reading, delay, FOREVER);
            expect_export_stops(t, &d);
            heal(&reading);
            assert_int_equal(take_slice(&d, 50), 50);
        }
        take_rest(&d);
        expect_given(&d, MODIFIED(0, ROWS, 0));
        abandon_delivery(&d);
    }
    end_trial(t);
}

TEST(export_that_a_bad_sector_stopped_can_be_made_again) {
    trial *t = start_full_trial("blocking", GIB);
    delivery d = open_delivery(t->t, INCREMENT, ROWS);
    bad_byte = 300 * KIB;
    expect_export_stops(t, &d);
    abandon_delivery(&d);
    bad_byte = UINT64_MAX;
    EXPECT_EXPORT(t->t, INCREMENT, MODIFIED(0, ROWS, 0));
    end_trial(t);
}

TEST(export_needs_no_write) {
    trial *t = start_full_trial("threads", GIB);
    arm(&allocating, 0, FOREVER);
    arm(&writing, 0, FOREVER);
    EXPECT_EXPORT(t->t, FULL, MODIFIED(0, ROWS, 0));
    heal(&allocating);
    heal(&writing);
    end_trial(t);
}

TEST(import_that_failed_midway_can_be_repeated) {
    fault *faults[] = {&allocating, &writing};
    for (int how = 0; how <= (PACKED | REPLACE); how++) {
        trial *t = start_trial("blocking", GIB);
        fault *f = faults[how % 2];
        put_range(t->t, 0, ROWS / 3, 0);
        reset_statuses(t->t.table);
        arm(f, 2, FOREVER);
        expect_disk_error(import_range(t->t, 0, ROWS, 100, 1, how), f->error, &t->scratch);
        heal(f);
        OK(import_range(t->t, 0, ROWS, 100, 1, how));
        EXPECT_EXPORT(t->t, INCREMENT, ERASED(0, 100), MODIFIED(100, ROWS - 100, 1));
        for (size_t row = 100; row < ROWS; row++)
            t->versions[row] = 1;
        end_trial(t);
    }
}

TEST(increment_has_every_row_that_a_failed_call_changed) {
    trial *t = start_full_trial("threads", GIB);
    reset_statuses(t->t.table);
    fault *faults[] = {&reading, &writing};
    for (int round = 0; round < 10 || !t->partial_writes; round++) {
        AT_MOST(round, 200);
        int before[ROWS];
        memcpy(before, t->versions, sizeof before);
        fault *f = faults[round % 2];
        arm(f, (int)random_below(&t->random, 10), FOREVER);
        for (int i = 0; i < 3; i++)
            try_random_call(t, f->error);
        heal(f);
        delivery d = open_delivery(t->t, INCREMENT, ROWS);
        take_rest(&d);
        for (size_t row = 0; row < ROWS; row++)
            assert_int_equal(d.statuses[row] == NOT_GIVEN ? before[row] : d.versions[row],
                             t->versions[row]);
        finish_delivery(&d);
    }
    end_trial(t);
}

static size_t row_named_in_message(void) {
    expect_message("erase key ");
    const char *advice = strstr(sw_last_error(), "erase key ");
    return number_of(strtoll(advice + strlen("erase key "), NULL, 10));
}

static void erase_named_row(trial *t) {
    size_t lost = row_named_in_message();
    erase_range(t->t, lost, 1);
    t->versions[lost] = NO_VERSION;
}

/* Rewrites random rows, which takes cleaning. Erases each key that a failure names, and returns how
 * many that was. */
static size_t churn_past_failures(trial *t) {
    size_t erased = 0;
    for (int step = 0; step < 3 * ROWS; step++) {
        size_t row = random_below(&t->random, ROWS);
        int64_t key = key_at(row);
        while (put_keys(t->t, &key, 1, 1, NULL) != SW_OK) {
            erase_named_row(t);
            AT_MOST(++erased, ROWS / 10);
        }
        t->versions[row] = 1;
    }
    return erased;
}

TEST(bad_sector_costs_only_the_rows_in_it) {
    trial *t = start_full_trial("threads", 2 * MIB);
    bad_byte = 10 * KIB;
    size_t erased = churn_past_failures(t);
    AT_LEAST(erased, 1);
    bad_byte = UINT64_MAX;
    expect_every_row(t);
    end_trial(t);
}

/* A sector of 4 KiB holds parts of nine records. Reads of their neighbours are merged across it. */
TEST(lookups_fail_only_for_rows_in_a_bad_sector_and_name_them) {
    trial *t = start_full_trial("threads", GIB);
    int64_t *keys = keys_from(0, ROWS);
    int versions[ROWS];
    bad_byte = 10 * KIB;
    size_t erased = 0;
    for (sw_status status; (status = read_versions(t->t, keys, ROWS, versions)) != SW_OK;) {
        expect_disk_error(status, EIO, &t->scratch);
        size_t row = row_named_in_message();
        expect_disk_error(read_versions(t->t, keys + row, 1, versions), EIO, &t->scratch);
        erase_named_row(t);
        AT_MOST(++erased, 9);
    }
    AT_LEAST(erased, 1);
    assert_memory_equal(versions, t->versions, sizeof versions);
    bad_byte = UINT64_MAX;
    free(keys);
    end_trial(t);
}

static sw_status rewrite_a_row(trial *t, size_t spared) {
    size_t row = (spared + 1 + random_below(&t->random, ROWS - 1)) % ROWS;
    sw_status status = put_keys(t->t, &(int64_t){key_at(row)}, 1, t->versions[row] + 1, NULL);
    t->versions[row] += status == SW_OK;
    return status;
}

/* The segment is tried once: as a whole, and then sector by sector. */
TEST(cleaning_goes_around_a_bad_sector_while_the_disk_has_room) {
    trial *t = start_full_trial("threads", GIB);
    bad_byte = 100;
    FAILS(sw_table_digest(t->t.table, &(uint64_t){0}), SW_ERROR_IO, "");
    size_t spared = row_named_in_message();
    failed_reads = 0;
    for (int i = 0; i < 4 * ROWS; i++)
        OK(rewrite_a_row(t, spared));
    assert_int_equal(failed_reads, 2);
    AT_MOST(table_stats(t->t.table).disk_bytes, 5 * table_stats(t->t.table).table_bytes / 2);
    bad_byte = UINT64_MAX;
    end_trial(t);
}

TEST(cleaning_goes_around_a_bad_sector_among_rows_of_which_a_segment_holds_few) {
    enum {
        WIDE_ROWS = 300
    };
    sw_context *context = open_context_with(
        (setup){.host = TINY, .disk = GIB, .engine = "threads", .block_size = 64 * KIB});
    known t = open_known(context, 2600);
    put_range(t, 0, WIDE_ROWS, 0);
    bad_byte = 100;
    FAILS(sw_table_digest(t.table, &(uint64_t){0}), SW_ERROR_IO, "");
    size_t spared = row_named_in_message();
    rng random = {chosen_seed()};
    for (int i = 0; i < 20 * WIDE_ROWS; i++)
        put_range(t, (spared + 1 + random_below(&random, WIDE_ROWS - 1)) % WIDE_ROWS, 1, 0);
    bad_byte = UINT64_MAX;
    expect_range(t, 0, WIDE_ROWS, 0);
    sw_table_close(t.table);
    close_context(context);
}

/* The budget has room for the cleaner to read ahead, but a tensor takes most of it. Rows leave ten
 * times while a segment fills. A try reads the segment twice, and then up to 33 sectors. */
TEST(cleaning_ahead_is_not_tried_again_until_a_segment_has_been_released) {
    const uint64_t taken = 6 * MIB;
    trial *t = NEW(trial, 1);
    t->scratch = make_folder();
    t->context = open_context_with(
        (setup){.host = 8 * MIB, .disk = GIB, .engine = "threads", .block_size = 4 * KIB});
    t->t = open_known(t->context, 2 * (size_t)DIM);
    sw_tensor *tensor;
    OK(sw_tensor_create(t->context, SW_UINT8, 1, &taken, NULL, &tensor));
    OK(sw_tensor_acquire(tensor, 0, taken, SW_ACCESS_READ, &(void *){NULL}));
    put_range(t->t, 0, ROWS, 0);
    while (context_stats(t->context).bytes_read < MIB)
        OK(rewrite_a_row(t, 0));

    failed_reads = 0;
    arm(&reading, 0, FOREVER);
    size_t failed_ahead = 0;
    for (int puts = 0; rewrite_a_row(t, 0) == SW_OK; puts++) {
        AT_MOST(puts, ROWS);
        failed_ahead = failed_reads;
        usleep(500); /* For a read to land. */
    }
    expect_message(strerror(EIO));
    AT_MOST(failed_ahead, 35);
    heal(&reading);
    OK(sw_tensor_release(tensor, 0, taken));
    sw_tensor_close(tensor);
    end_trial(t);
}

static int heal_all(void **state) {
    (void)state;
    bad_byte = UINT64_MAX;
    heal(&allocating);
    heal(&writing);
    heal(&reading);
    return 0;
}

#define THEN_HEAL(test) cmocka_unit_test_teardown(test, heal_all)

int main(void) {
    const struct CMUnitTest tests[] = {
        THEN_HEAL(failed_reads_leave_whole_rows_and_exact_flags),
        THEN_HEAL(failed_writes_leave_whole_rows_and_exact_flags),
        THEN_HEAL(flags_are_exact_when_threads_share_the_failed_batch),
        THEN_HEAL(cleaning_ahead_outlasts_failed_reads_and_closed_tables),
        THEN_HEAL(cleaning_ahead_keeps_records_that_come_back_to_life),
        THEN_HEAL(table_on_a_full_disk_can_be_read_and_erased_and_then_grows_on),
        THEN_HEAL(bad_sector_costs_only_the_rows_in_it),
        THEN_HEAL(lookups_fail_only_for_rows_in_a_bad_sector_and_name_them),
        THEN_HEAL(cleaning_goes_around_a_bad_sector_while_the_disk_has_room),
        THEN_HEAL(cleaning_goes_around_a_bad_sector_among_rows_of_which_a_segment_holds_few),
        THEN_HEAL(cleaning_ahead_is_not_tried_again_until_a_segment_has_been_released),
        THEN_HEAL(file_size_limit_is_an_error_and_not_a_signal),
        THEN_HEAL(lookup_that_failed_midway_admits_only_whole_rows),
        THEN_HEAL(digest_reports_a_failed_read_and_other_calls_need_no_disk),
        THEN_HEAL(export_goes_on_from_where_a_read_failed),
        THEN_HEAL(export_that_a_bad_sector_stopped_can_be_made_again),
        THEN_HEAL(export_needs_no_write),
        THEN_HEAL(import_that_failed_midway_can_be_repeated),
        THEN_HEAL(increment_has_every_row_that_a_failed_call_changed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
