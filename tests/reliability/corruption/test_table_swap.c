/* Whatever befalls a table's swap file, no call gives a wrong row. Only the rows that were hit are
 * lost, the table goes on around them, and erasing them mends it. */
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "checkpoint/support/saving.h"
#include "harm.h"
#include "table/support/delivery.h"
#include "table/support/process.h"

enum {
    DIM = 128,
    ROW_BYTES = DIM * sizeof(float),
    RECORD_BYTES = sizeof(int64_t) + ROW_BYTES + sizeof(uint32_t),
    ROWS = 3000,
    BATCH = 100,
    BLOWS = 8, /* In a round. */
    /* One more kind of harm: a row's newest record gives way to a sound, older one of its own. */
    REVIVE_RECORD = HARMS,
};

typedef struct site {
    folder scratch;
    sw_context *context;
    sw_context *roomy;
    known t;
    int file;
    rng random;
    int newest;
    int versions[ROWS];
    contents older;   /* The file, when the table had the same keys in the same places. */
    bool cut;         /* Reads past the file's end are failed I/O. */
    bool lost[ROWS];  /* Found unreadable. */
    size_t losses;    /* Their number. */
    size_t most_lost; /* That the harm can have reached. */
} site;

static struct {
    size_t rounds;
    size_t losses;
} total;

/* The oracle */

static bool meets_damage(const site *s, sw_status status) {
    if (status != SW_OK)
        FAILS(status, s->cut && status == SW_ERROR_IO ? status : SW_ERROR_CORRUPT, s->scratch.path);
    return status != SW_OK;
}

static bool is_readable(site *s, size_t number) {
    int version;
    if (!meets_damage(s, read_versions(s->t, &(int64_t){key_at(number)}, 1, &version))) {
        assert_int_equal(version, s->versions[number]);
        return true;
    }
    s->losses += !s->lost[number];
    s->lost[number] = true;
    AT_MOST(s->losses, s->most_lost);
    return false;
}

static void expect_all_rows(const site *s, known t) {
    int64_t *keys = keys_from(0, ROWS);
    int versions[ROWS];
    OK(read_versions(t, keys, ROWS, versions));
    assert_memory_equal(versions, s->versions, sizeof versions);
    assert_int_equal(table_stats(t.table).rows, ROWS);
    free(keys);
}

static uint64_t right_digest(const site *s) {
    known twin = open_known(s->roomy, DIM);
    for (size_t number = 0; number < ROWS; number++)
        OK(put_keys(twin, &(int64_t){key_at(number)}, 1, s->versions[number], NULL));
    uint64_t digest = digest_of(twin.table);
    sw_table_close(twin.table);
    return digest;
}

/* Calls on some rows */

typedef struct batch {
    int64_t keys[BATCH];
} batch;

/* No key comes twice. */
static batch draw_batch(site *s) {
    batch drawn;
    for (size_t i = 0; i < BATCH; i++)
        drawn.keys[i] = key_at(i * (ROWS / BATCH) + random_below(&s->random, ROWS / BATCH));
    return drawn;
}

static void look_up(site *s, const int64_t *keys) {
    int versions[BATCH];
    bool failed = meets_damage(s, read_versions(s->t, keys, BATCH, versions));
    for (size_t i = 0; i < BATCH; i++)
        if (failed)
            is_readable(s, number_of(keys[i]));
        else
            assert_int_equal(versions[i], s->versions[number_of(keys[i])]);
}

static void pool_each_alone(site *s, const int64_t *keys) {
    int64_t offsets[BATCH];
    for (size_t i = 0; i < BATCH; i++)
        offsets[i] = (int64_t)i;
    float *rows = new_rows(BATCH, DIM);
    bool failed = meets_damage(
        s, sw_table_pool(s->t.table, keys, BATCH, offsets, BATCH, SW_POOL_SUM, NULL, true, rows));
    for (size_t i = 0; i < BATCH && !failed; i++)
        assert_int_equal(version_of(keys[i], rows + i * DIM, DIM), s->versions[number_of(keys[i])]);
    free(rows);
}

/* A row may be refused only if it is itself unreadable. */
static void update(site *s, const int64_t *keys) {
    bool applied[BATCH];
    bool failed = meets_damage(s, bump_keys(s->t, keys, BATCH, applied));
    for (size_t i = 0; i < BATCH; i++) {
        size_t number = number_of(keys[i]);
        if (!failed || applied[i] || !meets_damage(s, bump_keys(s->t, &keys[i], 1, NULL)))
            s->versions[number]++;
        else if (is_readable(s, number))
            fail_msg("an intact row cannot be updated: %s", sw_last_error());
    }
}

/* Calls on the whole table. Each tells whether it has met damage. */

static bool take_digest(const site *s) {
    uint64_t digest;
    if (meets_damage(s, sw_table_digest(s->t.table, &digest)))
        return true;
    assert_int_equal(digest, right_digest(s));
    return false;
}

static bool export_rows(const site *s) {
    delivery d = open_delivery(s->t, FULL, ROWS);
    bool failed = false;
    while (!failed && remaining_in(d.opened) > 0)
        failed = meets_damage(s, try_slice(&d, BATCH));
    for (size_t number = 0; number < ROWS; number++)
        if (!failed || d.statuses[number] != NOT_GIVEN)
            assert_int_equal(d.versions[number], s->versions[number]);
    abandon_delivery(&d);
    return failed;
}

static bool save_rows(const site *s) {
    if (meets_damage(s, save(s->context, FOLDER, s->t.table, NULL))) {
        assert_false(exists(MANIFEST));
        return true;
    }
    known loaded = {load(s->roomy, FOLDER), DIM};
    expect_all_rows(s, loaded);
    sw_table_close(loaded.table);
    remove_tree(FOLDER);
    return false;
}

static size_t count_whole_calls_that_fail(const site *s) {
    return (size_t)take_digest(s) + export_rows(s) + save_rows(s);
}

/* A round */

static void refill(site *s) {
    OK(sw_table_clear(s->t.table));
    s->newest += 100;
    put_range(s->t, 0, ROWS, s->newest);
    for (size_t number = 0; number < ROWS; number++)
        s->versions[number] = s->newest;
}

/* Assumes only that a record starts with its key. */
static size_t revive_record(site *s) {
    int64_t key = key_at(random_below(&s->random, ROWS));
    const char *old = memmem(s->older.bytes, s->older.size, &key, sizeof key);
    contents now = read_descriptor(s->file);
    const char *end = now.bytes + now.size;
    for (const char *at = now.bytes; old && (at = memmem(at, (size_t)(end - at), &key, sizeof key));
         at += sizeof key)
        overwrite(s->file, (size_t)(at - now.bytes), old, RECORD_BYTES);
    free(now.bytes);
    return RECORD_BYTES;
}

static void strike(site *s, int kind) {
    static const size_t blocks[] = {512, 4096, 32 * KIB};
    s->cut = kind == TRUNCATE;
    for (int blow = 0; blow < (s->cut ? 1 : BLOWS); blow++) {
        size_t block = blocks[blow % COUNT_OF(blocks)];
        size_t bytes = kind == REVIVE_RECORD
                           ? revive_record(s)
                           : do_harm(s->file, (harm)kind, block, s->older, &s->random);
        /* Each of two places may reach into two more records. */
        s->most_lost += bytes > 0 ? bytes / RECORD_BYTES + 4 : 0;
    }
}

/* Writes so much that the cleaner passes through the damaged segments. */
static void work_around_the_damage(site *s) {
    for (int turn = 0; turn < 2 * ROWS / BATCH; turn++) {
        batch drawn = draw_batch(s);
        if (turn % 2)
            OK(sw_table_prefetch(s->t.table, drawn.keys, BATCH));
        if (turn % 4 == 0)
            pool_each_alone(s, drawn.keys);
        if (turn % 4 == 1)
            look_up(s, drawn.keys);
        update(s, drawn.keys);
    }
    for (size_t first = 0; first < ROWS; first += BATCH) {
        int64_t *keys = keys_from(first, BATCH);
        update(s, keys);
        free(keys);
    }
}

static void mend_row(site *s, size_t number) {
    erase_range(s->t, number, 1);
    put_range(s->t, number, 1, s->versions[number]);
    s->lost[number] = false;
}

static void mend(site *s) {
    for (size_t number = 0; number < ROWS; number++)
        if (s->lost[number])
            mend_row(s, number);
    assert_int_equal(count_whole_calls_that_fail(s), 0);
    expect_all_rows(s, s->t);
}

/* Gives the number of rows that were lost. */
static size_t play_round(site *s, int kind, bool aged) {
    s->losses = s->most_lost = 0;
    refill(s);
    free(s->older.bytes);
    s->older = read_descriptor(s->file);
    refill(s);
    for (int turn = 0; aged && turn < ROWS / BATCH; turn++)
        update(s, draw_batch(s).keys);
    strike(s, kind);
    count_whole_calls_that_fail(s);
    work_around_the_damage(s);
    assert_int_equal(count_whole_calls_that_fail(s), s->losses > 0 ? 3 : 0);
    mend(s);
    total.rounds++;
    total.losses += s->losses;
    return s->losses;
}

static site *open_site(const char *engine) {
    site *s = NEW(site, 1);
    s->scratch = make_folder();
    s->context = open_context_with(
        (setup){.host = TINY, .disk = 3 * MIB, .engine = engine, .folder = s->scratch.path});
    s->roomy = open_context(ROOMY, 0);
    s->t = open_known(s->context, DIM);
    s->file = open_swap_file(&s->scratch);
    s->random.state = chosen_seed() + total.rounds;
    return s;
}

static void close_site(site *s) {
    close(s->file);
    free(s->older.bytes);
    sw_table_close(s->t.table);
    close_context(s->roomy);
    close_context(s->context);
    free(s);
}

TEST(harm_costs_only_the_rows_that_it_hits) {
    site *s = open_site(*state);
    const size_t rounds = soaking() ? 4 : 1;
    for (int kind = 0; kind <= REVIVE_RECORD; kind++) {
        /* A blow may fall where no row is. */
        size_t losses = 0;
        for (size_t round = 0; round < rounds || (losses == 0 && kind != EXTEND); round++) {
            AT_MOST(round, 50);
            /* Until it has aged, a table has its keys where they were before the refill. */
            losses += play_round(s, kind, round % 2 == (kind == LOSE_WRITE));
        }
    }
    close_site(s);
}

/* A young table that is refilled alike puts each row where it was, even in the log's numbering. */
TEST(lost_write_is_found_where_the_same_row_lay_before) {
    site *s = open_site(*state);
    refill(s);
    for (int round = 0; play_round(s, LOSE_WRITE, false) == 0; round++)
        AT_MOST(round, 50);
    close_site(s);
}

/* Mends all but a few of the rows that it costs, which makes their segments the cleaner's first
 * choice. */
static void cut_the_end(site *s) {
    off_t cut = lseek(s->file, 0, SEEK_END) * 7 / 8;
    assert_int_equal(ftruncate(s->file, cut), 0);
    for (size_t number = 0; number < ROWS; number++)
        if (!is_readable(s, number) && s->losses % 16 != 1)
            mend_row(s, number);
}

TEST(rows_beyond_a_cut_do_not_stop_the_cleaner) {
    site *s = open_site(*state);
    s->cut = true;
    s->most_lost = SIZE_MAX;
    for (int round = 0; round < 3 || s->losses == 0; round++) {
        AT_MOST(round, 50);
        refill(s);
        work_around_the_damage(s);
        cut_the_end(s);
        work_around_the_damage(s);
        mend(s);
    }
    close_site(s);
}

int main(void) {
    const struct CMUnitTest quick[] = {
        AT_PATH(harm_costs_only_the_rows_that_it_hits, "blocking"),
        AT_PATH(lost_write_is_found_where_the_same_row_lay_before, "blocking"),
        AT_PATH(rows_beyond_a_cut_do_not_stop_the_cleaner, "blocking"),
    };
    const struct CMUnitTest more[] = {
        AT_PATH(harm_costs_only_the_rows_that_it_hits, "threads"),
        AT_PATH(harm_costs_only_the_rows_that_it_hits, "libaio"),
        AT_PATH(harm_costs_only_the_rows_that_it_hits, "io_uring"),
    };
    int failures = cmocka_run_group_tests(quick, NULL, NULL);
    if (soaking())
        failures += cmocka_run_group_tests(more, NULL, NULL);
    printf("seed %" PRIu64 ": %zu rounds of harm to a table's swap file, which cost %zu rows\n",
           chosen_seed(), total.rounds, total.losses);
    return failures;
}
