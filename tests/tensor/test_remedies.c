/* Each budget that a refusal names then suffices for the same calls, and is not far too large. */
#include "support/patterns.h"
#include "table/support/known.h"

enum {
    MOST_CALLS = 200,
    DIM = 32,
    SCRIPTS_A_SEED = 10000,
};

typedef struct script {
    uint64_t seed;
    uint64_t unit; /* The size of a typical tensor. */
    bool has_table;
    const char *offload_param;
} script;

typedef struct outcome {
    int calls;     /* How many went through. */
    uint64_t host; /* The remedies that the next one named. */
    uint64_t disk;
    bool needs_both;
} outcome;

typedef struct stage {
    script from;
    rng random;
    sw_context *context;
    sw_tensor *tensors[MOST_CALLS];
    size_t count;
    struct {
        sw_tensor *tensor;
        uint64_t offset;
        size_t size;
    } views[MOST_CALLS];
    size_t viewed;
    known table;
    size_t rows;
} stage;

static sw_status create(stage *s) {
    /* Now and then one is far beyond the budget. */
    uint64_t limit = s->from.unit * (random_below(&s->random, 12) == 0 ? 40 : 2);
    uint64_t bytes = 1 + random_below(&s->random, limit);
    sw_role role = (sw_role)random_below(&s->random, 5);
    sw_status status = try_tensor(s->context, bytes, role, &s->tensors[s->count]);
    s->count += status == SW_OK;
    return status;
}

static sw_status acquire(stage *s) {
    sw_tensor *tensor = s->tensors[random_below(&s->random, s->count)];
    uint64_t bytes = tensor_info(tensor).bytes;
    uint64_t offset = random_below(&s->random, 2) ? 0 : random_below(&s->random, bytes);
    size_t size = offset == 0 ? bytes : smaller(bytes - offset, 100);
    void *data;
    sw_status status = sw_tensor_acquire(tensor, offset, size, SW_ACCESS_READ, &data);
    s->views[s->viewed].tensor = tensor;
    s->views[s->viewed].offset = offset;
    s->views[s->viewed].size = size;
    s->viewed += status == SW_OK;
    return status;
}

static sw_status add_rows(stage *s) {
    sw_table_options options = known_options(DIM);
    if (!s->table.table)
        return sw_table_create(s->context, &options, &s->table.table);
    size_t count = random_below(&s->random, 4000);
    int64_t *keys = keys_from(s->rows, count);
    sw_status status = put_keys(s->table, keys, count, 0, NULL);
    s->rows += count;
    free(keys);
    return status;
}

static sw_status call(stage *s) {
    uint64_t choice = random_below(&s->random, 8);
    if (choice < 3 && s->from.has_table)
        return add_rows(s);
    return choice < 6 || s->count == 0 ? create(s) : acquire(s);
}

static outcome play(script from, uint64_t host, uint64_t disk, int calls) {
    stage s = {.from = from, .random = {scramble(from.seed)}, .table.dim = DIM};
    s.context = open_context_setting((setup){.host = host, .disk = disk}, "offload_param",
                                     from.offload_param);
    outcome made = {0};
    sw_status status = SW_OK;
    while (made.calls < calls && (status = call(&s)) == SW_OK)
        made.calls++;
    if (status != SW_OK) {
        FAILS(status, SW_ERROR_BUDGET, " to at least ");
        made.host = size_after("offload_cpu_size to at least ");
        made.disk = size_after("offload_disk_size to at least ");
        made.needs_both = strstr(sw_last_error(), " and offload_cpu_size") != NULL;
    }
    for (size_t i = 0; i < s.viewed; i++)
        OK(sw_tensor_release(s.views[i].tensor, s.views[i].offset, s.views[i].size));
    for (size_t i = 0; i < s.count; i++)
        sw_tensor_close(s.tensors[i]);
    sw_table_close(s.table.table);
    close_context(s.context);
    return made;
}

static void expect_enough(script from, uint64_t host, uint64_t disk, int calls) {
    if (play(from, host, disk, calls).calls < calls)
        fail_msg("script %zu, call %d: %s", (size_t)from.seed, calls, sw_last_error());
}

/* Gives the refusal. */
static outcome check_script(uint64_t seed, bool has_table) {
    static const char *const resting[] = {"", "", "disk", "cpu"};
    static const uint64_t disks[] = {0, MIB, 6 * MIB, GIB};
    uint64_t i = seed % SCRIPTS_A_SEED;
    script from = {seed, 50 * KIB << i % 3 * 2, has_table, resting[i / 4 % 4]};
    uint64_t host = TINY + scramble(seed) % (2 * MIB);
    uint64_t disk = disks[i % 4];
    outcome refused = play(from, host, disk, MOST_CALLS);
    int calls = refused.calls + 1;
    if (refused.needs_both)
        expect_enough(from, refused.host, refused.disk, calls);
    if (!refused.needs_both && refused.host > 0)
        expect_enough(from, refused.host, disk, calls);
    if (!refused.needs_both && refused.disk > 0)
        expect_enough(from, host, refused.disk, calls);
    assert_true(refused.calls == MOST_CALLS || refused.host > host || refused.disk > disk);
    return refused;
}

static void check_scripts(bool has_table, int count) {
    int named[2] = {0, 0};
    for (int i = 0; i < count; i++) {
        outcome refused = check_script(SCRIPTS_A_SEED * chosen_seed() + i, has_table);
        named[0] += refused.host > 0;
        named[1] += refused.disk > 0;
    }
    AT_LEAST(named[0], count / 2);
    AT_LEAST(named[1], count / 4);
}

TEST(named_budgets_suffice_for_tensors) {
    check_scripts(false, SANITIZED ? 24 : 48);
}

TEST(named_budgets_suffice_for_tensors_beside_a_table) {
    check_scripts(true, SANITIZED ? 24 : 48);
}

/* In these scripts the need lies just under 8 MiB. */
TEST(named_budget_suffices_where_chunks_double) {
    check_script(40109, false);
    check_script(90067, false);
}

/* In these, parameters that rest on disk come when rows and other tensors have filled it. */
TEST(named_budget_suffices_where_tensors_must_have_disk) {
    check_script(90, true);
    check_script(10074, true);
    check_script(100058, true);
    check_script(130025, true);
}

TEST(named_budgets_are_near_the_need) {
    sw_context *context = open_context(8 * MIB, 200 * MIB);
    sw_tensor *tensor = open_tensor(context, 100 * MIB, SW_ROLE_OTHER, 0);
    FAILS(use_range(tensor, 0, 100 * MIB, SW_ACCESS_READ), SW_ERROR_BUDGET, "smaller ranges");
    assert_in_range(size_after("offload_cpu_size to at least "), 100 * MIB, 110 * MIB);
    sw_tensor *refused;
    FAILS(try_tensor(context, 300 * MIB, SW_ROLE_OTHER, &refused), SW_ERROR_BUDGET, "300 MiB");
    assert_null(refused);
    assert_in_range(size_after("offload_disk_size to at least "), 400 * MIB, 410 * MIB);
    assert_in_range(size_after("offload_cpu_size to at least "), 300 * MIB, 400 * MIB);
    sw_tensor_close(tensor);
    close_context(context);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(named_budgets_suffice_for_tensors),
        cmocka_unit_test(named_budgets_suffice_for_tensors_beside_a_table),
        cmocka_unit_test(named_budget_suffices_where_chunks_double),
        cmocka_unit_test(named_budget_suffices_where_tensors_must_have_disk),
        cmocka_unit_test(named_budgets_are_near_the_need),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
