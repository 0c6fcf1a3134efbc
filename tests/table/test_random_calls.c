/* Random calls give what the model of the contract gives, wherever the rows live.
 *
 * A script is played in the context under test, then in a roomy one under the model's eye, leaving
 * out the calls that the first refused for its budget. Every answer must be the same, bit for bit.
 */
#include "model/model.h"

enum {
    LENGTH = 500,
    SCRIPTS = SHAPES / SLOTS, /* Between them they start with every shape. */
};

typedef struct transcript {
    verb verbs[LENGTH];
    bool refused[LENGTH];
    uint64_t answers[LENGTH];
    size_t refusals;
    uint64_t misses;
    sw_context_stats stats;
} transcript;

static const setup PLAIN = {.host = ROOMY, .isa = "scalar", .threads = 1};

static void follow_with_model(model **m, const call *c, const outcome *result, sw_context *context,
                              sw_table *table) {
    assert_int_equal(result->status, SW_OK);
    if (c->verb == CREATE) {
        model_close(*m);
        *m = model_create(c->shape, context);
    }
    model_check(*m, c, result, table);
}

/* With `left_out`, skips those calls and checks the others against the model. */
static void play(uint64_t seed, setup where, const bool *left_out, transcript *record) {
    sw_context *context = open_context_with(where);
    sw_table *tables[SLOTS] = {0};
    const shape *shapes[SLOTS] = {0};
    model *models[SLOTS] = {0};
    *record = (transcript){0};
    for (size_t number = 0; number < LENGTH; number++) {
        if (left_out && left_out[number])
            continue;
        call c = make_call(seed, number, LENGTH, shapes);
        outcome result = perform(&c, context, &tables[c.slot]);
        if (left_out)
            follow_with_model(&models[c.slot], &c, &result, context, tables[c.slot]);
        if (result.status == SW_OK) {
            shapes[c.slot] = c.shape;
            record->answers[number] = fingerprint(&c, &result);
        }
        assert_int_equal(result.stats.host_rows + result.stats.disk_rows, result.stats.rows);
        record->verbs[number] = c.verb;
        record->refused[number] = result.status != SW_OK;
        record->refusals += result.status != SW_OK;
        record->misses += result.stats.misses;
        free_call(&c, &result);
    }
    for (size_t slot = 0; slot < SLOTS; slot++) {
        model_close(models[slot]);
        sw_table_close(tables[slot]);
    }
    record->stats = context_stats(context);
    close_context(context);
}

static const transcript *model_transcript(uint64_t seed, const transcript *played) {
    static transcript whole[SCRIPTS];
    static transcript partial;
    transcript *wanted = played->refusals ? &partial : &whole[seed % SCRIPTS];
    if (played->refusals || !wanted->stats.size)
        play(seed, PLAIN, played->refused, wanted);
    return wanted;
}

static uint64_t seed_of(size_t script) {
    return chosen_seed() * SCRIPTS + script;
}

static const transcript *agree_with_model(size_t script, setup where) {
    static transcript played;
    uint64_t seed = seed_of(script);
    play(seed, where, NULL, &played);
    const transcript *wanted = model_transcript(seed, &played);
    for (size_t number = 0; number < LENGTH; number++)
        if (played.answers[number] != wanted->answers[number])
            fail_msg("call %zu of script %llu, a %s, differs from the model", number,
                     (unsigned long long)seed, verb_name(played.verbs[number]));
    return &played;
}

static void agree_in_memory(size_t script, setup where) {
    const transcript *played = agree_with_model(script, where);
    assert_int_equal(played->refusals, 0);
    assert_int_equal(played->misses, 0);
    assert_int_equal(played->stats.bytes_written, 0);
}

/* The log must have been written over, which takes cleaning. */
static void expect_churn(const transcript *played) {
    AT_LEAST(played->misses, 1);
    AT_LEAST(played->stats.bytes_read, MIB);
    AT_LEAST(played->stats.bytes_written, played->stats.disk_peak_bytes * 5 / 4);
}

static void agree_on_disk(size_t script, setup where) {
    const transcript *played = agree_with_model(script, where);
    assert_int_equal(played->refusals, 0);
    expect_churn(played);
}

static const transcript *agree_despite_refusals(size_t script, setup where) {
    const transcript *played = agree_with_model(script, where);
    /* Another seed may fill no budget. */
    assert_in_range(played->refusals, chosen_seed() ? 0 : 1, LENGTH / 2);
    return played;
}

/* Where the scripts differ in little but their tables, the quick form plays only the first. */
static size_t scripts_to_play(void) {
    return soaking() ? SCRIPTS : 1;
}

TEST(roomy_budget_agrees_on_any_number_of_threads) {
    agree_in_memory(0, (setup){.host = ROOMY, .disk = GIB, .threads = 5});
    agree_in_memory(1, (setup){.host = ROOMY, .disk = 0, .threads = 2});
    agree_in_memory(2, (setup){.host = 64 * MIB, .disk = GIB, .threads = 1});
}

static void agree_with_isa(const char *isa) {
    for (size_t script = 0; script < (SANITIZED ? scripts_to_play() : SCRIPTS); script++)
        agree_in_memory(script, (setup){.host = ROOMY, .isa = isa});
}

TEST(avx2_agrees) {
    agree_with_isa("avx2");
}

TEST(avx512_agrees) {
    agree_with_isa("avx512");
}

TEST(neon_agrees) {
    agree_with_isa("neon");
}

TEST(tiny_budget_agrees_on_io_uring) {
    agree_on_disk(0, (setup){.host = TINY, .disk = 8 * MIB, .engine = "io_uring", .threads = 2});
}

TEST(tiny_budget_agrees_on_libaio) {
    agree_on_disk(1, (setup){.host = TINY, .disk = 8 * MIB, .engine = "libaio", .threads = 5});
}

TEST(tiny_budget_agrees_on_io_threads) {
    agree_on_disk(2, (setup){.host = TINY, .disk = 8 * MIB, .engine = "threads", .threads = 1});
}

TEST(tiny_budget_agrees_with_blocking_io) {
    agree_on_disk(
        0, (setup){
               .host = TINY, .disk = 8 * MIB, .engine = "blocking", .isa = "scalar", .threads = 2});
}

TEST(budget_of_half_the_rows_agrees) {
    agree_on_disk(1, (setup){.host = 3 * MIB / 2, .disk = GIB, .threads = 5});
}

TEST(odd_block_sizes_and_a_short_queue_agree) {
    agree_on_disk(2, (setup){.host = TINY + 12345,
                             .disk = 8 * MIB + 777,
                             .block_size = 20 * KIB,
                             .aio_block_size = 12 * KIB,
                             .queue_depth = 3});
}

TEST(calls_refused_for_the_disk_budget_change_nothing) {
    expect_churn(agree_despite_refusals(0, (setup){.host = TINY, .disk = 2 * MIB, .threads = 2}));
    if (soaking())
        expect_churn(
            agree_despite_refusals(1, (setup){.host = TINY, .disk = 2 * MIB, .threads = 5}));
}

TEST(calls_refused_without_a_disk_change_nothing) {
    for (size_t script = 0; script < scripts_to_play(); script++) {
        setup where = {.host = TINY + script * MIB / 8, .disk = 0, .threads = 1 + script};
        assert_int_equal(agree_despite_refusals(script, where)->stats.bytes_written, 0);
    }
}

TEST(random_settings_agree) {
    static const char *const engines[] = {NULL, NULL, "threads", "blocking"};
    for (size_t script = 0; script < scripts_to_play(); script++) {
        rng random = {seed_of(script)};
        setup where = {.host = TINY + random_below(&random, MIB)};
        where.disk = random_below(&random, 6 * MIB >> random_below(&random, 4));
        where.engine = engines[random_below(&random, COUNT_OF(engines))];
        where.threads = 1 + random_below(&random, 4);
        where.block_size = 4 * KIB * random_below(&random, 11);
        where.aio_block_size = 4 * KIB * random_below(&random, 5);
        where.queue_depth = random_below(&random, 40);
        agree_with_model(script, where);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(roomy_budget_agrees_on_any_number_of_threads),
        cmocka_unit_test(avx2_agrees),
        cmocka_unit_test(avx512_agrees),
        cmocka_unit_test(neon_agrees),
        cmocka_unit_test(tiny_budget_agrees_on_io_uring),
        cmocka_unit_test(tiny_budget_agrees_on_libaio),
        cmocka_unit_test(tiny_budget_agrees_on_io_threads),
        cmocka_unit_test(tiny_budget_agrees_with_blocking_io),
        cmocka_unit_test(budget_of_half_the_rows_agrees),
        cmocka_unit_test(odd_block_sizes_and_a_short_queue_agree),
        cmocka_unit_test(calls_refused_for_the_disk_budget_change_nothing),
        cmocka_unit_test(calls_refused_without_a_disk_change_nothing),
        cmocka_unit_test(random_settings_agree),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
