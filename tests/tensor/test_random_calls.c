/* Seeded random calls give what plain memory gives, wherever the bytes are. A step often repeats
 * the draws of the last, so the planner is at work too. Given a device's name, half of the calls
 * are on that, each on any of several streams. */
#include <errno.h>

#include "base/os_file.h"
#include "support/queues.h"
#include "table/support/fault.h"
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
    queue *on; /* NULL for the host. */
} view;

typedef struct plan {
    setup where;
    const char *name; /* Of one more setting. */
    const char *value;
    uint64_t device; /* Its budget. */
    bool has_table;
    bool table_first;
    bool refuses; /* Whether the budgets may be spent. */
    bool fills;   /* Whether the disk is full in most steps. */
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

static atomic_bool disk_is_full;

WRAPPED(sw_os_file_write);

int64_t __wrap_sw_os_file_write(int descriptor, const void *buffer, size_t size, uint64_t offset) {
    return disk_is_full ? -ENOSPC : __real_sw_os_file_write(descriptor, buffer, size, offset);
}

static uint64_t draw(run *r, uint64_t limit) {
    return random_below(&r->random, limit);
}

static bool went_through(const run *r, sw_status status) {
    if (status == SW_ERROR_BUDGET && r->asked.refuses)
        expect_message(r->asked.device && strstr(sw_last_error(), "device") ? "device_mem_size"
                                                                            : "offload_");
    else if (status == SW_ERROR_IO && r->asked.fills)
        expect_message("free some space");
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

static bool has_view(const run *r, const modelled *m, bool on_device, bool only_changing) {
    for (const view *v = r->views; v < r->views + VIEWS; v++)
        if (v->of.plain == m->plain && (v->on != NULL) == on_device &&
            (!only_changing || (v->access != SW_ACCESS_READ && v->size > 0)))
            return true;
    return false;
}

/* Whether it would race with an acquired range, as it would in plain memory. */
static bool races(const run *r, const view *range) {
    for (const view *v = r->views; v < r->views + VIEWS; v++)
        if (v->of.plain == range->of.plain && v->on != range->on &&
            v->offset < range->offset + range->size && range->offset < v->offset + v->size &&
            (v->access != SW_ACCESS_READ || range->access != SW_ACCESS_READ))
            return true;
    return false;
}

static bool must_be_refused(const run *r, const view *range) {
    return range->access != SW_ACCESS_READ && (range->size > 0 || range->on) &&
           has_view(r, &range->of, !range->on, true);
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
    view range = {.of = *m, .offset = kind == 0 ? 0 : offset, .size = kind == 0 ? m->bytes : size};
    if (r->asked.device && draw(r, 2) == 0)
        range.on = &queues[draw(r, QUEUES)];
    if (range.on && draw(r, 16) == 0)
        queue_delay(range.on);
    return range;
}

static void expect_plain(const view *range, const char *got) {
    if (range->on)
        queue_expect(range->on, got, range->of.plain + range->offset, range->size);
    else if (range->size > 0 && memcmp(got, range->of.plain + range->offset, range->size) != 0)
        fail_msg("%zu bytes from %zu differ", range->size, (size_t)range->offset);
}

static void read_range(view range) {
    if (range.on) {
        OK(sw_tensor_read_to_device(range.of.tensor, range.offset, range.size, range.on->stream,
                                    range.on->scratch));
        expect_plain(&range, range.on->scratch);
        return;
    }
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

static sw_status write_bytes(const view *range, const char *bytes) {
    queue *q = range->on;
    if (!q)
        return sw_tensor_write(range->of.tensor, range->offset, range->size, bytes);
    queue_store(q, q->scratch, bytes, range->size);
    return sw_tensor_write_from_device(range->of.tensor, range->offset, range->size, q->scratch,
                                       q->stream);
}

static void write_range(run *r, view range) {
    range.access = SW_ACCESS_OVERWRITE;
    if (races(r, &range))
        return;
    bool refused = must_be_refused(r, &range);
    const char *bytes = refused ? range.of.plain : change_plain(r, &range);
    sw_status status = write_bytes(&range, bytes);
    if (status == SW_ERROR_IO && disk_is_full) {
        disk_is_full = false;
        status = write_bytes(&range, bytes);
    }
    FAILS(status, refused ? SW_ERROR_STATE : SW_OK, refused ? "release it there" : "");
}

static void use_view(run *r, const view *v, sw_access access) {
    if (access != SW_ACCESS_OVERWRITE)
        expect_plain(v, v->data);
    if (access != SW_ACCESS_READ && v->on)
        queue_store(v->on, v->data, change_plain(r, v), v->size);
    else if (access != SW_ACCESS_READ && v->size > 0)
        memcpy(v->data, change_plain(r, v), v->size);
}

static void release(run *r, view *v) {
    if (!v->of.tensor)
        return;
    use_view(r, v, v->access == SW_ACCESS_READ ? SW_ACCESS_READ : SW_ACCESS_WRITE);
    OK(v->on ? sw_tensor_release_on_device(v->of.tensor, v->offset, v->size, v->on->stream)
             : sw_tensor_release(v->of.tensor, v->offset, v->size));
    modelled gone = v->of;
    *v = (view){0};
    forget_if_unused(r, gone);
}

static void acquire(run *r, view range) {
    view *v = &r->views[draw(r, VIEWS)];
    release(r, v);
    range.access = (sw_access)draw(r, 3);
    bool lasts = draw(r, 4) == 0;
    if (races(r, &range))
        return;
    sw_tensor *tensor = range.of.tensor;
    void *data = NULL;
    sw_status status =
        range.on ? sw_tensor_acquire_on_device(tensor, range.offset, range.size, range.access,
                                               range.on->stream, &data)
                 : sw_tensor_acquire(tensor, range.offset, range.size, range.access, &data);
    if (must_be_refused(r, &range)) {
        FAILS(status, SW_ERROR_STATE, "release it there");
        return;
    }
    if (!went_through(r, status))
        return;
    range.data = data;
    *v = range;
    use_view(r, v, v->access);
    if (!lasts)
        release(r, v);
}

static void offload(run *r, const modelled *m) {
    sw_tier tier = (sw_tier)draw(r, r->asked.device ? 3 : 2);
    sw_status status = sw_tensor_offload(m->tensor, tier);
    if ((tier == SW_TIER_DISK && views_of(r, m) > 0) ||
        (tier == SW_TIER_CPU && has_view(r, m, true, false)))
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
    if (choice < 5 && !races(r, &range))
        read_range(range);
    else if (choice < 10)
        write_range(r, range);
    else if (choice < 16)
        acquire(r, range);
    else if (choice < 18)
        OK((range.on ? sw_tensor_prefetch_on_device : sw_tensor_prefetch)(m->tensor, range.offset,
                                                                          range.size));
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
    } else if (r->asked.device && choice % 4 == 1) {
        size_t count = smaller(r->rows, 8 * ROWS_AT_ONCE);
        went_through(r, expect_rows_on_device(&queues[choice % 3], r->table, r->rows - count, count,
                                              r->version));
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
    disk_is_full = r->asked.fills && r->patterns % 4 > 0;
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
    disk_is_full = false;
}

/* Gives the statistics at the end. */
static sw_context_stats run_calls(plan asked, uint64_t seed) {
    run r = {.asked = asked, .table.dim = DIM};
    r.random = r.step_start = (rng){scramble(1000 * chosen_seed() + seed)};
    if (asked.device)
        r.context = open_context_on_device(asked.where, asked.device, asked.name, asked.value);
    else
        r.context = asked.name ? open_context_setting(asked.where, asked.name, asked.value)
                               : open_context_with(asked.where);
    uint64_t idle_bytes = context_stats(r.context).host_bytes;
    for (int i = 0; asked.table_first && i < 30; i++)
        call_table(&r);
    /* Fewer calls might never reach the engine, or the disk from a device. */
    int calls = asked.where.engine || asked.device ? 1200 : SCALED(1200);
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
    /* With a device, the staging memory stays too. */
    AT_MOST(stats.host_bytes,
            idle_bytes + 64 * KIB + (asked.device ? 64 * KIB + asked.where.host / 32 : 0));
    (asked.device ? close_context_on_device : close_context)(r.context);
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

/* On a device */

/* A sanitizer makes the doubles slow, so some runs are left to the long form there. */
static bool runs_all(void) {
    return !SANITIZED || soaking();
}

static void run_in_three_tiers(plan asked, uint64_t seed) {
    asked.where = (setup){.host = TINY, .disk = GIB, .engine = asked.fills ? "threads" : NULL};
    asked.refuses = true;
    sw_context_stats stats = run_calls(asked, seed);
    AT_LEAST(stats.bytes_read, CHUNK);
    AT_LEAST(stats.bytes_to_device, TINY);
    AT_LEAST(stats.bytes_from_device, TINY);
    AT_LEAST(stats.device_peak_bytes, asked.device / 4);
}

/* Under the least, no chunk has a place; under the most, every tensor has one as a whole. */
TEST(three_tiers_keep_the_bytes_under_any_device_budget) {
    static const uint64_t budgets[] = {64 * KIB, 500 * KIB, MIB, 3 * MIB};
    for (size_t i = 0; i < COUNT_OF(budgets); i += runs_all() ? 1 : 3)
        run_in_three_tiers((plan){.device = budgets[i]}, 20 + i);
}

TEST(each_setting_keeps_the_bytes_in_three_tiers) {
    run_in_three_tiers((plan){.name = "enable_pinned_mem", "false", .device = MIB}, 30);
    if (!runs_all())
        return;
    run_in_three_tiers((plan){.name = "offload_param", "disk", .device = MIB}, 31);
    const setup where = {.host = 4 * MIB, .disk = GIB};
    run_calls((plan){where, "offload_checkpoint", "cpu", .device = MIB, .refuses = true}, 32);
    run_calls((plan){where, "auto_offload", "false", .device = MIB, .refuses = true}, 33);
}

TEST(a_roomy_device_refuses_nothing) {
    run_calls((plan){{.host = 64 * MIB, .disk = GIB}, .device = 256 * MIB}, 34);
}

TEST(a_device_keeps_the_bytes_without_a_disk_and_beside_a_table) {
    run_calls((plan){{.host = 4 * MIB, .disk = 0}, .device = MIB, .refuses = true}, 35);
    run_calls(
        (plan){{.host = 2 * MIB, .disk = GIB}, .device = MIB, .has_table = true, .refuses = true},
        36);
}

/* The doubles here run some work before the host gets on, as a real device does. */
TEST(an_eager_device_keeps_the_bytes_while_the_disk_fills) {
    setenv("DOUBLE_EAGER_PERCENT", "40", 0);
    run_in_three_tiers((plan){.device = MIB, .fills = true}, 37);
}

static int test_on_device(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(three_tiers_keep_the_bytes_under_any_device_budget),
        cmocka_unit_test(each_setting_keeps_the_bytes_in_three_tiers),
        cmocka_unit_test(a_roomy_device_refuses_nothing),
        cmocka_unit_test(a_device_keeps_the_bytes_without_a_disk_and_beside_a_table),
        cmocka_unit_test(an_eager_device_keeps_the_bytes_while_the_disk_fills),
    };
    open_accelerator(argc, argv);
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    close_accelerator();
    return failures;
}

int main(int argc, char **argv) {
    if (argc > 1)
        return test_on_device(argc, argv);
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
