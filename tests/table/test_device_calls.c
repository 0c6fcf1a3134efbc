/* Random calls with device buffers, and some with host buffers among them, give what the model of
 * the contract gives: its bits on CUDA, and its values to rounding on Ascend.
 *
 * Each call is also made in a roomy context without a device, under the model's eye. */
#include <math.h>

#include "model/model.h"
#include "support/channels.h"

enum {
    LENGTH = SANITIZED ? 120 : 240,
    SCRIPTS = SHAPES / SLOTS,
};

typedef struct side {
    sw_context *context;
    sw_table *tables[SLOTS];
} side;

/* What a script came to, so that a test can tell that it met the cases it is for. */
typedef struct tally {
    size_t refusals;
    size_t calls_on_three_tiers; /* After which the table had rows in all of them. */
    size_t calls_on_device_alone;
    sw_context_stats stats;
} tally;

/* A 16-bit row whose sum rounds the other way is a step away, and may stay so. */
static void expect_near(const call *c, const outcome *got, const outcome *wanted) {
    sw_dtype dtype = c->shape->options.value_dtype;
    float unit = dtype == SW_FLOAT32 ? 2e-5F : dtype == SW_FLOAT16 ? 0x1p-9F : 0x1p-6F;
    float terms = c->verb == POOL && c->mode == SW_POOL_SUM ? sqrtf((float)c->count) : 0;
    for (size_t i = 0; i < wanted->floats; i++)
        if (!(fabsf(got->rows[i] - wanted->rows[i]) <= unit * (1 + terms + fabsf(wanted->rows[i]))))
            fail_msg("element %zu of a %s is %g, not %g", i, verb_name(c->verb), got->rows[i],
                     wanted->rows[i]);
}

static void expect_same(const call *c, outcome got, const outcome *wanted, size_t number) {
    if (!accelerator_is_exact()) {
        expect_near(c, &got, wanted);
        got.rows = wanted->rows;
        got.number = c->verb == DIGEST ? wanted->number : got.number;
    }
    if (fingerprint(c, &got) != fingerprint(c, wanted))
        fail_msg("call %zu, a %s, differs from the model", number, verb_name(c->verb));
}

static void count_tiers(const sw_table_stats *stats, tally *seen) {
    assert_int_equal(stats->device_rows + stats->host_rows + stats->disk_rows, stats->rows);
    AT_MOST(stats->device_rows * stats->row_bytes, stats->device_bytes);
    seen->calls_on_three_tiers += stats->device_rows && stats->host_rows && stats->disk_rows;
    seen->calls_on_device_alone += stats->rows > 1000 && stats->device_rows == stats->rows;
}

static tally play(size_t script, setup where) {
    uint64_t seed = chosen_seed() * SCRIPTS + script;
    rng random = {seed};
    side tested = {open_context_with(where), {0}};
    side plain = {open_context(ROOMY, 0), {0}};
    const shape *shapes[SLOTS] = {0};
    model *models[SLOTS] = {0};
    tally seen = {0};
    for (size_t number = 0; number < LENGTH; number++) {
        call c = make_call(seed, number, LENGTH, shapes);
        c.route = random_below(&random, 5) == 0 ? NULL : &DEVICE_CALLS;
        outcome got = perform(&c, tested.context, &tested.tables[c.slot]);
        count_tiers(&got.stats, &seen);
        seen.refusals += got.status != SW_OK;
        if (got.status == SW_OK) {
            c.route = NULL;
            outcome wanted = perform(&c, plain.context, &plain.tables[c.slot]);
            if (c.verb == CREATE) {
                model_close(models[c.slot]);
                models[c.slot] = model_create(shapes[c.slot] = c.shape, plain.context);
            }
            model_check(models[c.slot], &c, &wanted, plain.tables[c.slot]);
            expect_same(&c, got, &wanted, number);
            free_call(&(call){0}, &wanted);
        }
        free_call(&c, &got);
    }
    for (size_t slot = 0; slot < SLOTS; slot++) {
        model_close(models[slot]);
        sw_table_close(plain.tables[slot]);
        sw_table_close(tested.tables[slot]);
    }
    seen.stats = context_stats(tested.context);
    assert_int_equal(seen.stats.device_bytes, 0);
    close_context(plain.context);
    close_context(tested.context);
    return seen;
}

static void expect_three_tiers(tally seen) {
    AT_LEAST(seen.calls_on_three_tiers, LENGTH / 10);
    AT_LEAST(seen.stats.bytes_from_device, seen.stats.device_budget_bytes);
    AT_LEAST(seen.stats.bytes_read, MIB);
}

TEST(three_tiers_agree_with_the_model) {
    static const char *const eagerness[SCRIPTS] = {"30", "100", "0"};
    for (size_t script = 0; script < SCRIPTS; script++) {
        setenv("DOUBLE_EAGER_PERCENT", eagerness[script], 1);
        setup where = {.host = 5 * MIB / 4, .disk = 8 * MIB, .threads = 1 + 2 * script};
        tally seen = play(script, with_device(where, 256 * KIB << script));
        assert_int_equal(seen.refusals, 0);
        expect_three_tiers(seen);
    }
}

TEST(roomy_device_agrees_with_the_model) {
    tally seen = play(0, with_device((setup){.host = ROOMY, .threads = 4}, 256 * MIB));
    assert_int_equal(seen.refusals, 0);
    AT_LEAST(seen.calls_on_device_alone, 1);
}

TEST(least_device_budget_agrees_without_pinned_memory) {
    setup where = {.host = 8 * MIB, .disk = GIB, .threads = 2, .unpinned = true};
    assert_int_equal(play(1, with_device(where, 64 * KIB)).refusals, 0);
}

TEST(calls_refused_for_a_budget_change_nothing) {
    AT_LEAST(play(2, with_device((setup){.host = TINY, .disk = MIB}, MIB)).refusals, 1);
    AT_LEAST(play(0, with_device((setup){.host = 3 * MIB / 2, .disk = 0}, 512 * KIB)).refusals, 1);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(three_tiers_agree_with_the_model),
        cmocka_unit_test(roomy_device_agrees_with_the_model),
        cmocka_unit_test(least_device_budget_agrees_without_pinned_memory),
        cmocka_unit_test(calls_refused_for_a_budget_change_nothing),
    };
    open_accelerator(argc, argv);
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    close_accelerator();
    return failures;
}
