/* With rows on the device, a full disk or a device that refuses a call gives a clear error, exact
 * `applied` flags and whole rows, and work goes on afterwards. The linker sends the library's calls
 * through the wrappers below. */
#include <errno.h>

#include "base/error.h"
#include "base/os_file.h"
#include "support/channels.h"
#include "support/fault.h"
#include "support/known.h"

enum {
    DIM = 128,
    ROWS = 3000,
};

static fault filling;
static fault allocating;
static fault pinning;
static fault operating;
static fault copying;
static size_t pinned_bytes;

/* What the library asks of the device. Others leave it `room` there. */
static struct {
    size_t room;
    size_t allocations;
    size_t updates;
    struct {
        void *memory;
        size_t bytes;
    } live[16];
} usage = {.room = SIZE_MAX};

WRAPPED(sw_os_file_allocate);
WRAPPED(sw_os_file_write);
WRAPPED(sw_device_open);

int __wrap_sw_os_file_allocate(int descriptor, uint64_t offset, uint64_t size) {
    return strikes(&filling) ? ENOSPC : __real_sw_os_file_allocate(descriptor, offset, size);
}

int64_t __wrap_sw_os_file_write(int descriptor, const void *buffer, size_t size, uint64_t offset) {
    return strikes(&filling) ? -ENOSPC : __real_sw_os_file_write(descriptor, buffer, size, offset);
}

static sw_status free_bytes(sw_device *device, uint64_t *bytes) {
    (void)device;
    *bytes = usage.room;
    for (size_t i = 0; i < COUNT_OF(usage.live); i++)
        *bytes -= usage.live[i].bytes;
    return SW_OK;
}

static size_t find_allocation(const void *memory) {
    size_t i = 0;
    while (usage.live[i].memory != memory)
        i++;
    return i;
}

static sw_status allocate_memory(sw_device *device, size_t bytes, void **memory) {
    uint64_t unused;
    SW_TRY(free_bytes(device, &unused));
    usage.allocations++;
    if (strikes(&allocating) || bytes > unused)
        return sw_fail(SW_ERROR_SYSTEM, "the device is full");
    SW_TRY(accelerator->ops->allocate(device, bytes, memory));
    size_t i = find_allocation(NULL);
    usage.live[i].memory = *memory;
    usage.live[i].bytes = bytes;
    return SW_OK;
}

static sw_status free_memory(sw_device *device, void *memory) {
    memset(&usage.live[find_allocation(memory)], 0, sizeof usage.live[0]);
    return accelerator->ops->free(device, memory);
}

static sw_status allocate_pinned(sw_device *device, size_t bytes, void **host) {
    if (strikes(&pinning))
        return sw_fail(SW_ERROR_SYSTEM, "the host is full");
    pinned_bytes += bytes;
    return accelerator->ops->allocate_pinned(device, bytes, host);
}

#define REFUSABLE(operation, ...)                                     \
    (strikes(&operating) ? sw_fail(SW_ERROR_DEVICE, "no such launch") \
                         : accelerator->ops->operation(__VA_ARGS__))

static sw_status pack(sw_device *device, const sw_device_work *work, const sw_device_pool *pool,
                      const uint32_t *slots, uint32_t count, void *packed) {
    return REFUSABLE(pack, device, work, pool, slots, count, packed);
}

static sw_status unpack(sw_device *device, const sw_device_work *work, const sw_device_pool *pool,
                        const void *packed, const uint32_t *slots, uint32_t count) {
    return REFUSABLE(unpack, device, work, pool, packed, slots, count);
}

static sw_status fill_slots(sw_device *device, const sw_device_work *work,
                            const sw_device_pool *pool, const void *row, const uint32_t *slots,
                            uint32_t count) {
    return REFUSABLE(fill, device, work, pool, row, slots, count);
}

static sw_status update(sw_device *device, const sw_device_work *work, const sw_device_pool *pool,
                        const sw_step *step, const sw_device_groups *groups) {
    usage.updates++;
    return REFUSABLE(update, device, work, pool, step, groups);
}

static sw_status scatter(sw_device *device, const sw_device_work *work, const sw_device_pool *pool,
                         const sw_device_matrix *values, const uint32_t *sources,
                         const uint32_t *slots, uint32_t count) {
    return REFUSABLE(scatter, device, work, pool, values, sources, slots, count);
}

static sw_status copy(sw_device *device, sw_device_stream *stream, sw_device_direction direction,
                      void *to, const void *from, size_t bytes) {
    return strikes(&copying) ? sw_fail(SW_ERROR_DEVICE, "no such copy")
                             : accelerator->ops->copy(device, stream, direction, to, from, bytes);
}

/* All but the test's own device. */
sw_status __wrap_sw_device_open(const char *name, sw_device **device) {
    static sw_device_ops faulty;
    bool is_first = !accelerator;
    SW_TRY(__real_sw_device_open(name, device));
    if (is_first)
        return SW_OK;
    faulty = *accelerator->ops;
    faulty.free_bytes = free_bytes;
    faulty.allocate = allocate_memory;
    faulty.free = free_memory;
    faulty.allocate_pinned = allocate_pinned;
    faulty.pack = pack;
    faulty.unpack = unpack;
    faulty.fill = fill_slots;
    faulty.update = update;
    faulty.scatter = scatter;
    faulty.copy = copy;
    (*device)->ops = &faulty;
    return SW_OK;
}

typedef struct scene {
    sw_context *context;
    known t;
    int64_t *keys;
    int versions[ROWS];
} scene;

static void open_scene(scene *s, setup where) {
    *s = (scene){.context = open_context_with(where), .keys = keys_from(0, ROWS)};
    s->t = open_known_with_filters(s->context, DIM, 1, 0);
    known_route = NULL;
    put_range(s->t, 0, ROWS, 0);
    known_route = &DEVICE_CALLS;
}

static setup three_tiers(void) {
    return with_device((setup){.host = 5 * MIB / 4, .disk = 16 * MIB, .engine = "threads"},
                       MIB / 2);
}

static void expect_versions(const scene *s, const table_calls *route) {
    int got[ROWS];
    known_route = route;
    OK(read_versions(s->t, s->keys, ROWS, got));
    known_route = &DEVICE_CALLS;
    assert_memory_equal(got, s->versions, sizeof got);
}

static sw_status bump(scene *s, size_t first, size_t count) {
    bool applied[ROWS];
    sw_status status = bump_keys(s->t, s->keys + first, count, applied);
    for (size_t i = 0; i < count; i++)
        s->versions[first + i] += status == SW_OK || applied[i];
    return status;
}

static void close_scene(scene *s) {
    OK(bump(s, 0, ROWS));
    expect_versions(s, NULL);
    sw_table_close(s->t.table);
    assert_int_equal(context_stats(s->context).device_bytes, 0);
    close_context(s->context);
    free(s->keys);
}

TEST(full_disk_stops_updates_but_no_reads) {
    scene s;
    open_scene(&s, three_tiers());
    OK(bump(&s, 0, ROWS));
    arm(&filling, 0, FOREVER);
    FAILS(bump(&s, 0, ROWS), SW_ERROR_IO, "space");
    FAILS(bump(&s, 0, ROWS), SW_ERROR_IO, "space");
    AT_LEAST(table_stats(s.t.table).device_rows, 100);
    expect_versions(&s, &DEVICE_CALLS);
    expect_versions(&s, NULL);
    (void)digest_of(s.t.table);
    heal(&filling);
    close_scene(&s);
}

TEST(each_refused_allocation_costs_speed_or_gives_an_error) {
    size_t failures = 0;
    for (int delay = 0; delay < 6; delay++) {
        scene s;
        open_scene(&s, with_device((setup){.host = 16 * MIB}, 4 * MIB));
        arm(&allocating, delay, FOREVER);
        sw_status status = bump(&s, 0, 10);
        if (status == SW_OK)
            status = bump(&s, 0, ROWS);
        if (status != SW_OK)
            FAILS(status, SW_ERROR_SYSTEM, "the device is full");
        failures += status != SW_OK;
        heal(&allocating);
        close_scene(&s);
    }
    /* The buffers and the first pool are needed; and the buffers again when they grow. */
    assert_int_equal(failures, 3);
}

static void train_randomly(scene *s, rng *random, size_t steps) {
    for (size_t step = 0; step < steps; step++)
        OK(bump(s, random_below(random, ROWS - 100), 100));
}

TEST(pool_settles_within_what_others_leave_of_the_device) {
    scene s;
    rng random = {1};
    usage.room = MIB;
    open_scene(&s, with_device((setup){.host = 16 * MIB}, 2 * MIB));
    train_randomly(&s, &random, 100);
    usage.allocations = 0;
    train_randomly(&s, &random, 100);
    assert_int_equal(usage.allocations, 0);
    AT_LEAST(table_stats(s.t.table).device_bytes, MIB / 8 * 5);
    usage.room = SIZE_MAX;
    train_randomly(&s, &random, 100);
    AT_LEAST(table_stats(s.t.table).device_bytes, 3 * MIB / 2);
    close_scene(&s);
}

TEST(pools_settle_under_accumulation_and_under_charges_that_come_and_go) {
    scene s;
    rng random = {1};
    open_scene(&s, with_device((setup){.host = 16 * MIB}, MIB));
    known sums = open_known_sums(s.context, DIM);
    for (int step = 0; step < 60; step++) {
        usage.allocations *= step != 30;
        OK(sw_table_hold_device_bytes(s.t.table, MIB / 8));
        for (int pass = 0; pass < 3; pass++) {
            size_t first = random_below(&random, ROWS - 100);
            add_to_sums(sums, first, 100);
            for (size_t i = first; i < first + 100; i++)
                s.versions[i]++;
        }
        OK(sw_table_apply_sums(s.t.table, sums.table, 1));
        OK(sw_table_clear(sums.table));
        OK(sw_table_hold_device_bytes(s.t.table, 0));
    }
    assert_int_equal(usage.allocations, 0);
    sw_table_close(sums.table);
    close_scene(&s);
}

TEST(sums_are_applied_on_the_host_if_the_device_has_no_room) {
    scene s;
    open_scene(&s, with_device((setup){.host = 2 * MIB, .disk = GIB}, MIB));
    known sums = open_known_sums(s.context, DIM);
    add_to_sums(sums, 0, ROWS);
    arm(&allocating, 0, FOREVER);
    OK(sw_table_apply_sums(s.t.table, sums.table, 2));
    heal(&allocating);
    for (size_t i = 0; i < ROWS; i++)
        s.versions[i] += 2;
    sw_table_close(sums.table);
    close_scene(&s);
}

TEST(one_refusal_to_pin_leaves_updates_in_few_pieces) {
    scene s;
    open_scene(&s, with_device((setup){.host = 256 * MIB}, 64 * MIB));
    arm(&pinning, 0, 1);
    OK(bump(&s, 0, ROWS));
    usage.updates = 0;
    OK(bump(&s, 0, ROWS));
    assert_int_equal(usage.updates, 1);
    close_scene(&s);
}

TEST(memory_is_pinned_only_if_that_is_enabled_and_a_refusal_names_the_setting) {
    scene s;
    setup where = three_tiers();
    pinned_bytes = 0;
    arm(&pinning, 0, FOREVER);
    open_scene(&s, where);
    FAILS(bump(&s, 0, ROWS), SW_ERROR_SYSTEM, "set enable_pinned_mem to false");
    heal(&pinning);
    close_scene(&s);
    assert_in_range(pinned_bytes, 1, where.host / 4);

    pinned_bytes = 0;
    where.unpinned = true;
    open_scene(&s, where);
    close_scene(&s);
    assert_int_equal(pinned_bytes, 0);
}

TEST(each_refused_operation_of_an_update_leaves_exact_flags) {
    scene s;
    open_scene(&s, three_tiers());
    size_t failures = 0;
    for (int delay = 0; delay < 40; delay++) {
        arm(&operating, delay % 20, delay < 20 ? 1 : FOREVER);
        failures += bump(&s, (size_t)delay % 5 * 500, 700) != SW_OK;
        heal(&operating);
    }
    AT_LEAST(failures, 20);
    expect_versions(&s, &DEVICE_CALLS);
    close_scene(&s);
}

/* Returns whether the put got as far as that call. The pool grows on the way. */
static bool put_new_keys_with(fault *refusing, int delay) {
    enum {
        OLD = 200,
        ALL = 1200
    };
    scene s = {.context = open_context_with(with_device((setup){.host = 16 * MIB}, 4 * MIB)),
               .keys = keys_from(0, ROWS)};
    s.t = open_known(s.context, DIM);
    known_route = &DEVICE_CALLS;
    put_range(s.t, 0, OLD, 0);
    bool applied[ALL - OLD];
    arm(refusing, delay, 1);
    sw_status status = put_keys(s.t, s.keys + OLD, ALL - OLD, 0, applied);
    bool struck = refusing->length == 0;
    heal(refusing);
    uint64_t rows = OLD;
    for (size_t i = OLD; i < ROWS; i++) {
        bool is_put = i < ALL && (status == SW_OK || applied[i - OLD]);
        s.versions[i] = is_put ? 0 : NO_VERSION;
        rows += is_put;
    }
    assert_int_equal(table_stats(s.t.table).rows, rows);
    expect_versions(&s, NULL);
    sw_table_close(s.t.table);
    close_context(s.context);
    free(s.keys);
    return struck;
}

TEST(each_refused_call_of_a_put_keeps_the_old_rows_and_adds_only_applied_keys) {
    fault *faults[] = {&operating, &copying};
    for (size_t i = 0; i < COUNT_OF(faults); i++) {
        int delay = 0;
        while (put_new_keys_with(faults[i], delay))
            delay++;
        AT_LEAST(delay, 1);
    }
}

TEST(row_that_could_not_be_drawn_is_drawn_by_the_next_lookup) {
    scene s;
    open_scene(&s, three_tiers());
    int64_t *keys = keys_from(ROWS, 10);
    float rows[10 * DIM];
    arm(&operating, 0, 1);
    FAILS(DEVICE_CALLS.get(s.t.table, keys, 10, true, rows), SW_ERROR_DEVICE, "no such launch");
    assert_int_equal(table_stats(s.t.table).rows, ROWS);
    OK(DEVICE_CALLS.get(s.t.table, keys, 10, true, rows));
    expect_filled(rows, COUNT_OF(rows), 5);
    free(keys);
    close_scene(&s);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(full_disk_stops_updates_but_no_reads),
        cmocka_unit_test(each_refused_allocation_costs_speed_or_gives_an_error),
        cmocka_unit_test(pool_settles_within_what_others_leave_of_the_device),
        cmocka_unit_test(pools_settle_under_accumulation_and_under_charges_that_come_and_go),
        cmocka_unit_test(sums_are_applied_on_the_host_if_the_device_has_no_room),
        cmocka_unit_test(one_refusal_to_pin_leaves_updates_in_few_pieces),
        cmocka_unit_test(memory_is_pinned_only_if_that_is_enabled_and_a_refusal_names_the_setting),
        cmocka_unit_test(each_refused_operation_of_an_update_leaves_exact_flags),
        cmocka_unit_test(each_refused_call_of_a_put_keeps_the_old_rows_and_adds_only_applied_keys),
        cmocka_unit_test(row_that_could_not_be_drawn_is_drawn_by_the_next_lookup),
    };
    open_accelerator(argc, argv);
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    close_accelerator();
    return failures;
}
