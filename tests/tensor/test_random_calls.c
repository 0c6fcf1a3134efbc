/* Seeded random calls give what plain memory gives, wherever the bytes are. A step often repeats
 * the draws of the last, so the planner is at work too. */
#include "support/patterns.h"
#include "table/support/known.h"

enum {
    TENSORS = 10,
    VIEWS = 4,
    DIM = 64,
    ROWS_AT_ONCE = 150,
};

typedef struct modelled {
    sw_tensor *tensor;
    size_t bytes;
    char *plain;
} modelled;

typedef struct view {
    modelled of; /* It outlives the handle. */
    uint64_t offset;
    size_t size;
    sw_access access;
    char *data;
} view;

typedef struct plan {
    setup where;
    const char *name; /* Of one more setting. */
    const char *value;
    bool has_table;
    bool table_first;
    bool refuses; /* Whether the budgets may be spent. */
} plan;

typedef struct run {
    plan asked;
    sw_context *context;
    rng random;
    rng step_start;
    uint64_t patterns;
    modelled tensors[TENSORS];
    view views[VIEWS];
    known table;
    size_t rows;
    int version;
} run;

static uint64_t draw(run *r, uint64_t limit) {
    return random_below(&r->random, limit);
}

static bool went_through(const run *r, sw_status status) {
    if (status == SW_ERROR_BUDGET && r->asked.refuses)
        expect_message("offload_");
    else
        OK(status);
    return status == SW_OK;
}

/* Tensors */

static size_t views_of(const run *r, const modelled *m) {
    size_t count = 0;
    for (const view *v = r->views; v < r->views + VIEWS; v++)
        count += v->of.plain == m->plain;
    return count;
}

static void forget_if_unused(run *r, modelled gone) {
    for (const modelled *m = r->tensors; m < r->tensors + TENSORS; m++)
        if (m->plain == gone.plain)
            return;
    if (views_of(r, &gone) == 0)
        free(gone.plain);
}

static void close_tensor(run *r, modelled *m) {
    modelled gone = *m;
    *m = (modelled){0};
    sw_tensor_close(gone.tensor);
    forget_if_unused(r, gone);
}

static void create(run *r, modelled *m) {
    static const size_t limits[] = {2, 5000, 2 * CHUNK, 10 * CHUNK, 24 * CHUNK, 24 * CHUNK};
    size_t bytes = draw(r, limits[draw(r, COUNT_OF(limits))]);
    if (went_through(r, try_tensor(r->context, bytes, (sw_role)draw(r, 5), &m->tensor)))
        *m = (modelled){m->tensor, bytes, allocate(bytes)};
}

/* The whole, whole chunks, or any range. */
static view draw_range(run *r, const modelled *m) {
    uint64_t kind = draw(r, 3);
    uint64_t unit = kind == 1 ? CHUNK : 1;
    uint64_t offset = draw(r, m->bytes + 1) / unit * unit;
    uint64_t size = draw(r, m->bytes - offset + 1) / unit * unit;
    return (view){*m, kind == 0 ? 0 : offset, kind == 0 ? m->bytes : size, SW_ACCESS_READ, NULL};
}

static void expect_plain(const view *range, const char *got) {
    if (range->size > 0 && memcmp(got, range->of.plain + range->offset, range->size) != 0)
        fail_msg("%zu bytes from %zu differ", range->size, (size_t)range->offset);
}

static void read_range(view range) {
    char *got = allocate(range.size);
    OK(sw_tensor_read(range.of.tensor, range.offset, range.size, got));
    expect_plain(&range, got);
    free(got);
}

static char *change_plain(run *r, const view *range) {
    char *plain = range->of.plain + range->offset;
    make_pattern(++r->patterns, 0, range->size, plain);
    return plain;
}

static void use_view(run *r, const view *v, sw_access access) {
    if (access != SW_ACCESS_OVERWRITE)
        expect_plain(v, v->data);
    if (access != SW_ACCESS_READ && v->size > 0)
        memcpy(v->data, change_plain(r, v), v->size);
}

static void release(run *r, view *v) {
    if (!v->of.tensor)
        return;
    use_view(r, v, v->access == SW_ACCESS_READ ? SW_ACCESS_READ : SW_ACCESS_WRITE);
    OK(sw_tensor_release(v->of.tensor, v->offset, v->size));
    modelled gone = v->of;
    *v = (view){0};
    forget_if_unused(r, gone);
}

static void acquire(run *r, view range) {
    view *v = &r->views[draw(r, VIEWS)];
    release(r, v);
    range.access = (sw_access)draw(r, 3);
    bool lasts = draw(r, 4) == 0;
    void *data = NULL;
    sw_status status =
        sw_tensor_acquire(range.of.tensor, range.offset, range.size, range.access, &data);
    if (!went_through(r, status))
        return;
    range.data = data;
    *v = range;
    use_view(r, v, v->access);
    if (!lasts)
        release(r, v);
}

static void offload(run *r, const modelled *m) {
    sw_tier tier = (sw_tier)draw(r, 2);
    sw_status status = sw_tensor_offload(m->tensor, tier);
    if (tier == SW_TIER_DISK && views_of(r, m) > 0)
        FAILS(status, SW_ERROR_STATE, "release it");
    else
        went_through(r, status);
}

static void call_tensor(run *r) {
    modelled *m = &r->tensors[draw(r, TENSORS)];
    if (!m->tensor)
        create(r, m);
    if (!m->tensor)
        return;
    view range = draw_range(r, m);
    uint64_t choice = draw(r, 20);
    if (choice < 5)
        read_range(range);
    else if (choice < 10)
        OK(sw_tensor_write(m->tensor, range.offset, range.size, change_plain(r, &range)));
    else if (choice < 16)
        acquire(r, range);
    else if (choice < 18)
        OK(sw_tensor_prefetch(m->tensor, range.offset, range.size));
    else if (choice < 19)
        offload(r, m);
    else
        close_tensor(r, m);
}

/* The table */

static void close_table(run *r) {
    if (!r->table.table)
        return;
    sw_context *roomy = open_context(ROOMY, 0);
    known copy = open_known(roomy, DIM);
    put_range(copy, 0, r->rows, r->version);
    assert_int_equal(digest_of(r->table.table), digest_of(copy.table));
    sw_table_close(copy.table);
    close_context(roomy);
    sw_table_close(r->table.table);
    r->table.table = NULL;
    r->rows = 0;
}

static void call_table(run *r) {
    sw_table_options options = known_options(DIM);
    if (!r->table.table && !went_through(r, sw_table_create(r->context, &options, &r->table.table)))
        return;
    uint64_t choice = draw(r, 40);
    int64_t *keys = keys_from(r->rows, ROWS_AT_ONCE);
    if (choice == 0) {
        close_table(r);
    } else if (choice < 4) {
        bump_range(r->table, 0, r->rows);
        r->version++;
    } else if (choice < 8) {
        expect_range(r->table, r->rows / 2, r->rows / 8, r->version);
    } else if (went_through(r, put_keys(r->table, keys, ROWS_AT_ONCE, r->version, NULL))) {
        r->rows += ROWS_AT_ONCE;
    }
    free(keys);
}

/* Runs */

static void end_step(run *r) {
    OK(sw_context_step(r->context));
    if (scramble(++r->patterns) % 3 == 0)
        r->step_start = r->random;
    r->random = r->step_start;
}

static void finish(run *r) {
    for (size_t i = 0; i < VIEWS; i++)
        release(r, &r->views[i]);
    uint64_t bytes = 0;
    for (const modelled *m = r->tensors; m < r->tensors + TENSORS; m++)
        bytes += m->bytes;
    assert_int_equal(context_stats(r->context).tensor_bytes, bytes);
    for (modelled *m = r->tensors; m < r->tensors + TENSORS; m++) {
        if (m->tensor)
            read_range((view){.of = *m, .size = m->bytes});
        close_tensor(r, m);
    }
    close_table(r);
}

/* Gives the statistics at the end. */
static sw_context_stats run_calls(plan asked, uint64_t seed) {
    run r = {.asked = asked, .table.dim = DIM};
    r.random = r.step_start = (rng){scramble(1000 * chosen_seed() + seed)};
    r.context = asked.name ? open_context_setting(asked.where, asked.name, asked.value)
                           : open_context_with(asked.where);
    uint64_t idle_bytes = context_stats(r.context).host_bytes;
    for (int i = 0; asked.table_first && i < 30; i++)
        call_table(&r);
    /* Fewer calls might never reach the engine. */
    int calls = asked.where.engine ? 1200 : SCALED(1200);
    for (int call = 1; call <= calls; call++) {
        call_tensor(&r);
        if (asked.has_table && call > 100 && draw(&r, 8) == 0)
            call_table(&r);
        if (call % 40 == 0)
            end_step(&r);
    }
    finish(&r);
    sw_context_stats stats = context_stats(r.context);
    assert_int_equal(stats.disk_bytes, 0);
    AT_MOST(stats.host_bytes, idle_bytes + 64 * KIB);
    close_context(r.context);
    return stats;
}

static void run_on_engine(const char *engine, uint64_t seed) {
    plan asked = {{.host = TINY, .disk = GIB, .engine = engine}, .refuses = true};
    sw_context_stats stats = run_calls(asked, seed);
    AT_LEAST(stats.bytes_read, TINY / 4);
    AT_LEAST(stats.planned_uses, 1);
}

TEST(io_uring_keeps_the_bytes) {
    run_on_engine("io_uring", 1);
}

TEST(libaio_keeps_the_bytes) {
    run_on_engine("libaio", 2);
}

TEST(threads_keep_the_bytes) {
    run_on_engine("threads", 3);
}

TEST(blocking_calls_keep_the_bytes) {
    run_on_engine("blocking", 4);
}

TEST(roomy_budgets_refuse_nothing) {
    run_calls((plan){{.host = ROOMY, .disk = GIB}, .has_table = true}, 5);
}

TEST(small_disks_and_none_keep_the_bytes) {
    run_calls((plan){{.host = 2 * MIB, .disk = 0}, .refuses = true}, 6);
    run_calls((plan){{.host = TINY, .disk = MIB}, .refuses = true}, 7);
}

TEST(each_setting_keeps_the_bytes) {
    const setup where = {
        .host = 2 * MIB, .disk = GIB, .aio_block_size = 16 * KIB, .queue_depth = 4};
    run_calls((plan){where, "auto_offload", "false", .refuses = true}, 8);
    run_calls((plan){where, "offload_param", "disk", .refuses = true}, 9);
    run_calls((plan){where, "offload_checkpoint", "cpu", .refuses = true}, 10);
}

TEST(a_table_and_tensors_keep_their_bytes_whichever_comes_first) {
    static const uint64_t disks[] = {0, 1500 * KIB, GIB};
    for (size_t i = 0; i < 2 * COUNT_OF(disks); i++)
        run_calls((plan){{.host = 2 * MIB, .disk = disks[i / 2]},
                         .has_table = true,
                         .table_first = i % 2,
                         .refuses = true},
                  11 + i);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(io_uring_keeps_the_bytes),
        cmocka_unit_test(libaio_keeps_the_bytes),
        cmocka_unit_test(threads_keep_the_bytes),
        cmocka_unit_test(blocking_calls_keep_the_bytes),
        cmocka_unit_test(roomy_budgets_refuse_nothing),
        cmocka_unit_test(small_disks_and_none_keep_the_bytes),
        cmocka_unit_test(each_setting_keeps_the_bytes),
        cmocka_unit_test(a_table_and_tensors_keep_their_bytes_whichever_comes_first),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
