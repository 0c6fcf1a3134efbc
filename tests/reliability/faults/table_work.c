/* Every call on a table that is larger than memory. With a device, calls go there and to the host
 * in turn. */
#include "fuse.h"
#include "table/support/channels.h"
#include "table/support/known.h"
#include "workload.h"

enum {
    DIM = 128,
    BATCH = 500,
    RUN = 25,
    MOST_ROWS = 16 * 6 * BATCH,
    PUT_VERSION = 12,
    IMPORT_VERSION = 24,
};

#define ROWS (6 * BATCH * scale)

/* The states that a row may be in, a bit for each: absent, or at some version. */
typedef uint64_t states;
#define ABSENT ((states)1)
#define AT(version) ((states)2 << (version))

static struct scene {
    known t;
    known sums;
    known drawn; /* Narrow rows that lookups make. */
    sw_export *export;
    unsigned calls;
    states rows[MOST_ROWS];    /* 0 stands for ABSENT. */
    states replica[MOST_ROWS]; /* What the exports have told; likewise. */
    bool given[MOST_ROWS];
} s;

static int64_t keys[BATCH];
static float values[BATCH * DIM];
static bool applied[BATCH];

static states or_absent(states some) {
    return some ? some : ABSENT;
}

static states bumped(states before) {
    return (or_absent(before) & ABSENT) | (before & ~ABSENT) << 1;
}

/* A batch takes runs of rows from all over the table. */
static size_t number_in(size_t batch, size_t i) {
    return ((batch * BATCH + i) / RUN * 7 * RUN + i % RUN) % ROWS;
}

static const table_calls *prepare(size_t batch) {
    for (size_t i = 0; i < BATCH; i++)
        keys[i] = key_at(number_in(batch, i));
    known_route = has_device && s.calls++ % 3 ? &DEVICE_CALLS : NULL;
    return calls_by(known_route);
}

static sw_status each_batch(sw_status (*call)(size_t batch), size_t every) {
    for (size_t batch = 0; batch < ROWS / BATCH; batch += every)
        SW_TRY(call(batch));
    return SW_OK;
}

/* A row that has been seen must stay as it was seen. */
static states observe(int64_t key, const float *row) {
    static const float zeros[DIM];
    int version = version_of(key, row, DIM);
    states seen = version >= 0 && version < 62 ? AT(version) : 0;
    if (memcmp((const char *)row, (const char *)zeros, sizeof zeros) == 0)
        seen = ABSENT;
    size_t number = number_of(key);
    AT_MOST(number, ROWS - 1);
    if (!(seen & or_absent(s.rows[number])))
        fail_msg("row %zu is in state %#llx, and should be in one of %#llx", number,
                 (unsigned long long)seen, (unsigned long long)or_absent(s.rows[number]));
    return s.rows[number] = seen;
}

static sw_status observe_batch(sw_status status) {
    for (size_t i = 0; i < BATCH && status == SW_OK; i++)
        observe(keys[i], values + i * DIM);
    return status;
}

static sw_status get_batch(size_t batch) {
    return observe_batch(prepare(batch)->get(s.t.table, keys, BATCH, false, values));
}

static const int64_t *bags_of_one(void) {
    static int64_t offsets[BATCH];
    for (size_t i = 0; i < BATCH; i++)
        offsets[i] = (int64_t)i;
    return offsets;
}

static sw_status prefetch_and_pool_batch(size_t batch) {
    prepare(batch + 1);
    SW_TRY(sw_table_prefetch(s.t.table, keys, BATCH));
    return observe_batch(prepare(batch)->pool(s.t.table, keys, BATCH, bags_of_one(), BATCH,
                                              SW_POOL_MEAN, NULL, false, values));
}

static sw_status put_batch_at(size_t batch, int version) {
    prepare(batch);
    sw_status status = put_keys(s.t, keys, BATCH, version, applied);
    for (size_t i = 0; i < BATCH; i++)
        if (status == SW_OK || applied[i])
            s.rows[number_in(batch, i)] = AT(version);
    return status;
}

static sw_status put_batch(size_t batch) {
    return put_batch_at(batch, 0);
}

static sw_status overwrite_batch(size_t batch) {
    return put_batch_at(batch, PUT_VERSION);
}

static sw_status bump_batch(size_t batch) {
    const table_calls *calls = prepare(batch);
    fill(values, COUNT_OF(values), -1);
    sw_status status = batch % 2 ? calls->apply(s.t.table, keys, BATCH, values, applied)
                                 : calls->apply_pooled(s.t.table, keys, BATCH, bags_of_one(), BATCH,
                                                       SW_POOL_SUM, NULL, values, applied);
    for (size_t i = 0; i < BATCH; i++)
        if (status == SW_OK || applied[i])
            s.rows[number_in(batch, i)] = bumped(s.rows[number_in(batch, i)]);
    return status;
}

/* After a call that may have stopped anywhere. */
static void may_have_become(states *row, states after, sw_status status) {
    *row = status == SW_OK ? after : or_absent(*row) | after;
}

static sw_status create(known *made, sw_table_options options) {
    made->dim = dim_of(&options);
    return made->table ? SW_OK : sw_table_create(context, &options, &made->table);
}

/* Steps */

static sw_status put_rows(void) {
    SW_TRY(create(&s.t, known_options(DIM)));
    return each_batch(put_batch, 1);
}

static sw_status update_rows(void) {
    return each_batch(bump_batch, 1);
}

static sw_status pool_rows(void) {
    return each_batch(prefetch_and_pool_batch, 1);
}

static sw_status overwrite_rows(void) {
    return each_batch(overwrite_batch, 2);
}

static sw_status erase_rows(void) {
    prepare(1);
    sw_status status = sw_table_erase(s.t.table, keys, BATCH);
    for (size_t i = 0; i < BATCH; i++)
        may_have_become(&s.rows[number_in(1, i)], ABSENT, status);
    return status;
}

static sw_status import_rows(void) {
    size_t erased = BATCH / 5;
    sw_status status = import_range(s.t, 0, BATCH, erased, IMPORT_VERSION, 0);
    for (size_t i = 0; i < BATCH; i++)
        may_have_become(&s.rows[i], i < erased ? ABSENT : AT(IMPORT_VERSION), status);
    return status;
}

static sw_status deliver_slice(size_t *count) {
    int32_t statuses[BATCH];
    SW_TRY(sw_export_next(s.export, BATCH, keys, values, statuses, count));
    for (size_t i = 0; i < *count; i++) {
        states seen = observe(keys[i], values + i * DIM);
        assert_int_equal(statuses[i] == SW_ROW_ERASED, seen == ABSENT);
        assert_false(s.given[number_of(keys[i])]);
        s.given[number_of(keys[i])] = true;
        s.replica[number_of(keys[i])] = seen;
    }
    return SW_OK;
}

static sw_status export_changes(void) {
    if (!s.export) {
        memset(s.given, 0, ROWS);
        SW_TRY(sw_export_open(s.t.table, SW_EXPORT_INCREMENTAL, &s.export));
    }
    for (size_t count = 1; count > 0;)
        SW_TRY(deliver_slice(&count));
    SW_TRY(sw_export_finish(s.export));
    sw_export_close(s.export);
    s.export = NULL;
    for (size_t n = 0; n < ROWS; n++)
        assert_int_equal(or_absent(s.replica[n]), or_absent(s.rows[n]));
    return SW_OK;
}

/* Gathers a bump for two batches' rows. */
static sw_status gather_sums(void) {
    sw_optimizer adding = optimizer_of(SW_OPTIMIZER_SGD, 1);
    adding.maximize = true;
    sw_table_options options = options_of(DIM, &adding);
    options.default_value = SW_DEFAULT_CONSTANT;
    options.default_constant = -0.0;
    SW_TRY(create(&s.sums, options));
    SW_TRY(sw_table_clear(s.sums.table));
    for (size_t batch = 0; batch < 2; batch++) {
        SW_TRY(prepare(batch)->get(s.sums.table, keys, BATCH, true, values));
        SW_TRY(bump_keys(s.sums, keys, BATCH, NULL));
    }
    return SW_OK;
}

static sw_status apply_sums(void) {
    sw_status status = sw_table_apply_sums(s.t.table, s.sums.table, 1);
    for (size_t i = 0; i < 2 * BATCH; i++)
        may_have_become(&s.rows[number_in(0, i)], bumped(s.rows[number_in(0, i)]), status);
    return status;
}

/* Their index takes memory from the first table's rows. */
static sw_status draw_rows(void) {
    sw_table_options options = options_of(1, NULL);
    options.default_value = SW_DEFAULT_CONSTANT;
    options.default_constant = 5;
    options.permit_filter_value = 2;
    options.evict_filter_value = 100;
    SW_TRY(create(&s.drawn, options));
    for (size_t batch = 0; batch < 2 * ROWS / BATCH; batch++) {
        SW_TRY(prepare(batch)->get(s.drawn.table, keys, BATCH, true, values));
        expect_filled(values, BATCH, 5);
    }
    assert_int_equal(table_stats(s.drawn.table).rows, ROWS);
    return sw_table_evict(s.drawn.table, NULL);
}

static sw_status hold_memory(void) {
    SW_TRY(sw_table_hold_bytes(s.t.table, scale * MIB / 8));
    if (has_device) {
        SW_TRY(sw_table_hold_device_bytes(s.t.table, scale * MIB / 16));
        SW_TRY(sw_table_hold_device_bytes(s.t.table, 0));
    }
    return sw_table_hold_bytes(s.t.table, 0);
}

/* Of a table in memory that has what the exports told. */
static uint64_t digest_of_replica(void) {
    bridge_fuse(true);
    sw_context *roomy = open_context_with((setup){.host = 64 * MIB, .engine = "blocking"});
    known replica = open_known(roomy, DIM);
    known_route = NULL;
    for (size_t n = 0; n < ROWS; n++)
        if (s.replica[n] > ABSENT)
            put_range(replica, n, 1, __builtin_ctzll(s.replica[n]) - 1);
    uint64_t digest = digest_of(replica.table);
    sw_table_close(replica.table);
    close_context(roomy);
    bridge_fuse(false);
    return digest;
}

static sw_status take_digest(void) {
    size_t failed_before = calls_failed();
    uint64_t digest;
    SW_TRY(sw_table_digest(s.t.table, &digest));
    if (calls_failed() > failed_before)
        assert_int_equal(digest, digest_of_replica());
    return SW_OK;
}

static sw_status audit(void) {
    if (!s.t.table)
        return SW_OK;
    SW_TRY(each_batch(get_batch, 1));
    size_t present = 0;
    for (size_t n = 0; n < ROWS; n++)
        present += s.rows[n] != ABSENT;
    assert_int_equal(table_stats(s.t.table).rows, present);
    return SW_OK;
}

static void close_all(void) {
    sw_export_close(s.export);
    sw_table_close(s.t.table);
    sw_table_close(s.sums.table);
    sw_table_close(s.drawn.table);
    memset(&s, 0, sizeof s);
    known_route = NULL;
}

static const step STEPS[] = {
    STEP(put_rows),       STEP(update_rows),
    STEP(export_changes), STEP(pool_rows),
    STEP(erase_rows),     STEP(gather_sums),
    STEP(apply_sums),     STEP(overwrite_rows),
    STEP(draw_rows),      STEP(import_rows),
    STEP(hold_memory),    STEP(export_changes),
    STEP(take_digest),    {0},
};

const workload TABLE_WORK = {STEPS, audit, close_all};
