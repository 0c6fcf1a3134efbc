/* Exports and saves at random moments of a script of random calls give what the model gives, and a
 * replica that is fed only the exports equals its source.
 *
 * Exports stay open over several calls, so that between two slices keys come and go, the index
 * grows, rows change tiers and the log is cleaned. The replicas have the least budget. */
#include "model/tracker.h"
#include "support/channels.h"
#include "support/delivery.h"
#include "support/process.h"
#include "support/saving.h"

enum {
    LENGTH = SANITIZED ? 250 : 400,
};

typedef struct plan {
    setup where;
    bool only_increments;
    bool saves;
} plan;

typedef struct source {
    const shape *shape;
    sw_table *table;
    model *model;
    tracker *tracker;
    sw_table *replica;
    folder checkpoint;
    sw_export *opened;
    bool feeds;   /* Whether the open export goes to the replica, and is finished. */
    bool replace; /* Whether its next slice starts the replica afresh. */
} source;

/* What a script came to, so that a test can tell that it met the cases it is for. */
typedef struct tally {
    size_t finished;
    size_t overtaken; /* Finished, with changes made meanwhile. */
    size_t abandoned;
    size_t erasures;
    size_t refusals;
    size_t saves;
    size_t saves_while_open;
    size_t saves_from_device;
    size_t loaded_increments;
    uint64_t bytes_read;
} tally;

typedef struct game {
    plan plan;
    rng random;
    sw_context *context;
    sw_context *roomy;
    sw_context *replicas;
    source sources[SLOTS];
    tally tally;
} game;

static bool one_in(game *g, uint64_t count) {
    return random_below(&g->random, count) == 0;
}

static void start_export(game *g, source *s, bool incremental, bool feeds) {
    OK(sw_export_open(s->table,
                      (incremental ? SW_EXPORT_INCREMENTAL : 0) | (feeds ? 0 : SW_EXPORT_NO_RESET),
                      &s->opened));
    tracker_open(s->tracker, incremental);
    assert_int_equal(remaining_in(s->opened), tracker_owed(s->tracker));
    s->feeds = feeds;
    s->replace = !incremental;
    g->tally.abandoned += !feeds;
}

static void feed_replica(game *g, source *s, const int64_t *keys, size_t count, float *rows,
                         const int32_t *statuses) {
    size_t row_count = one_in(g, 2) ? pack_rows(rows, s->shape->dim, statuses, count) : count;
    OK(sw_table_import(s->replica, keys, count, rows, row_count, statuses, s->replace));
    s->replace = false;
    for (size_t i = 0; i < count; i++)
        g->tally.erasures += statuses[i] == SW_ROW_ERASED;
}

/* A receiver may have got part of an increment before it was abandoned. */
static bool may_leak_to_replica(const source *s) {
    return !s->replace && tracker_has_finished_one(s->tracker);
}

static size_t ship_slice(game *g, source *s) {
    static const size_t limits[] = {2, 30, 300, 300, 1000, 3000};
    size_t capacity = 1 + random_below(&g->random, limits[random_below(&g->random, 6)]);
    int64_t *keys = NEW(int64_t, capacity);
    float *rows = s->feeds || !one_in(g, 4) ? new_rows(capacity, s->shape->dim) : NULL;
    int32_t *statuses = s->feeds || !one_in(g, 4) ? NEW(int32_t, capacity) : NULL;
    if (rows)
        fill(rows, capacity * s->shape->dim, 12345);
    size_t count = SIZE_MAX;
    OK(sw_export_next(s->opened, capacity, keys, rows, statuses, &count));
    tracker_check_slice(s->tracker, capacity, count, keys, rows, statuses);
    if (rows && statuses && (s->feeds || may_leak_to_replica(s)))
        feed_replica(g, s, keys, count, rows, statuses);
    free(statuses);
    free(rows);
    free(keys);
    return count;
}

static void end_export(game *g, source *s) {
    if (s->feeds) {
        OK(sw_export_finish(s->opened));
        tracker_finish(s->tracker);
        g->tally.finished++;
        if (is_dirty(s->table))
            g->tally.overtaken++;
        else
            assert_int_equal(digest_of(s->replica), digest_of(s->table));
    } else {
        tracker_abandon(s->tracker);
    }
    sw_export_close(s->opened);
    s->opened = NULL;
}

static void complete_export(game *g, source *s) {
    while (ship_slice(g, s) > 0)
        tracker_check_counts(s->tracker, s->table, s->opened);
    end_export(g, s);
}

static void advance_export(game *g, source *s) {
    if (!s->opened) {
        bool feeds = !one_in(g, 3);
        start_export(g, s, (feeds && g->plan.only_increments) || !one_in(g, 3), feeds);
    } else if (one_in(g, 5)) {
        complete_export(g, s);
    } else if ((!s->feeds && one_in(g, 5)) || ship_slice(g, s) == 0) {
        end_export(g, s);
    } else if (tracker_owed(s->tracker) > 0) {
        FAILS(sw_export_finish(s->opened), SW_ERROR_STATE, "");
    }
}

static void save_and_load(game *g, source *s) {
    save_table(g->context, s->table, s->checkpoint.path, !one_in(g, 5));
    tracker_save(s->tracker);
    uint32_t increments = 0;
    sw_table *loaded = load_table(g->roomy, s->checkpoint.path, &increments);
    assert_int_equal(digest_of(loaded), model_digest(s->model));
    assert_int_equal(table_stats(loaded).pending_keys, table_stats(s->table).pending_keys);
    assert_int_equal(table_stats(loaded).clock, table_stats(s->table).clock);
    sw_table_close(loaded);
    g->tally.saves++;
    g->tally.saves_from_device += table_stats(s->table).device_rows > 0;
    g->tally.saves_while_open += s->opened != NULL;
    g->tally.loaded_increments += increments > 0;
}

static void catch_up(game *g, source *s) {
    if (s->opened)
        complete_export(g, s);
    start_export(g, s, true, true);
    complete_export(g, s);
    assert_false(is_dirty(s->table));
    assert_int_equal(digest_of(s->replica), model_digest(s->model));
}

/* All but the table itself. */
static void close_source(source *s) {
    if (!s->shape)
        return;
    sw_table_close(s->replica);
    tracker_close(s->tracker);
    model_close(s->model);
    remove_folder_and_files(&s->checkpoint);
}

static void renew_source(game *g, source *s, const shape *of) {
    close_source(s);
    *s = (source){.shape = of, .table = s->table, .checkpoint = make_folder()};
    s->model = model_create(of, g->roomy);
    s->tracker = tracker_create(of, s->model);
    s->replica = open_table(g->replicas, of->options);
}

static void make_script_call(game *g, call *c) {
    source *s = &g->sources[c->slot];
    if (c->verb == CREATE && s->shape)
        catch_up(g, s);
    /* The model needs exact arithmetic. */
    if (g->plan.where.device && (accelerator_is_exact() || c->verb == GET || c->verb == PUT))
        c->route = &DEVICE_CALLS;
    outcome result = perform(c, g->context, &s->table);
    if (result.status == SW_OK && c->verb == CREATE)
        renew_source(g, s, c->shape);
    if (result.status == SW_OK)
        model_check(s->model, c, &result, s->table);
    g->tally.refusals += result.status != SW_OK;
    free_call(c, &result);
}

static void play_turn(game *g, uint64_t seed, size_t number) {
    const shape *shapes[SLOTS];
    for (size_t slot = 0; slot < SLOTS; slot++)
        shapes[slot] = g->sources[slot].shape;
    call c = make_call(seed, number, LENGTH, shapes);
    source *s = &g->sources[c.slot];
    make_script_call(g, &c);
    tracker_check_counts(s->tracker, s->table, s->opened);
    if (one_in(g, s->opened ? 1 : 3))
        advance_export(g, s);
    if (g->plan.saves && one_in(g, 12))
        save_and_load(g, s);
    tracker_check_counts(s->tracker, s->table, s->opened);
}

static tally play(size_t script, plan wanted) {
    uint64_t seed = (chosen_seed() + 1) * 100 + script;
    game g = {.plan = wanted, .random = {seed}};
    g.context = open_context_with(wanted.where);
    g.roomy = open_context(ROOMY, 0);
    g.replicas = open_context(TINY, GIB);
    for (size_t number = 0; number < LENGTH; number++)
        play_turn(&g, seed, number);
    for (source *s = g.sources; s < g.sources + SLOTS; s++) {
        catch_up(&g, s);
        close_source(s);
        sw_table_close(s->table);
    }
    g.tally.bytes_read = context_stats(g.context).bytes_read;
    close_context(g.replicas);
    close_context(g.roomy);
    close_context(g.context);
    AT_LEAST(g.tally.overtaken, LENGTH / 100);
    AT_LEAST(g.tally.finished - g.tally.overtaken, SLOTS);
    AT_LEAST(g.tally.abandoned, LENGTH / 200);
    AT_LEAST(g.tally.erasures, 100);
    return g.tally;
}

TEST(exports_agree_with_the_model_in_memory) {
    assert_int_equal(play(0, (plan){.where = {.host = ROOMY, .threads = 3}}).refusals, 0);
}

TEST(exports_agree_with_the_model_at_the_least_budget) {
    static const char *const engines[] = {NULL, "threads", "blocking"};
    for (size_t i = 0; i < (soaking() ? COUNT_OF(engines) : 1); i++) {
        setup where = {.host = TINY, .disk = 8 * MIB, .engine = engines[i], .threads = 1 + i};
        AT_LEAST(play(1 + i, (plan){.where = where}).bytes_read, MIB);
    }
}

TEST(exports_agree_with_the_model_with_odd_block_sizes_and_a_short_queue) {
    setup where = {.host = 5 * MIB / 4 + 12345,
                   .disk = GIB,
                   .block_size = 20 * KIB,
                   .aio_block_size = 12 * KIB,
                   .queue_depth = 3};
    AT_LEAST(play(4, (plan){.where = where}).bytes_read, 1);
}

TEST(calls_refused_for_a_budget_change_no_status) {
    AT_LEAST(play(5, (plan){.where = {.host = TINY, .disk = MIB}}).refusals, 1);
    AT_LEAST(play(6, (plan){.where = {.host = TINY, .disk = 0}}).refusals, 1);
}

TEST(replica_fed_only_increments_equals_its_source_with_saves_in_between) {
    const setup places[] = {{.host = ROOMY}, {.host = TINY, .disk = 8 * MIB}, {TINY, .disk = MIB}};
    for (size_t i = soaking() ? 0 : 1; i < COUNT_OF(places); i++) {
        tally played = play(7 + i, (plan){places[i], .only_increments = true, .saves = true});
        assert_in_range(played.saves_while_open, 2, played.saves - 2);
        assert_in_range(played.loaded_increments, 2, played.saves - 2);
    }
}

TEST(exports_and_saves_see_the_rows_on_the_device) {
    const setup places[] = {with_device((setup){.host = 5 * MIB / 4, .disk = 8 * MIB}, 512 * KIB),
                            with_device((setup){.host = ROOMY, .threads = 3}, 64 * MIB)};
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        tally played = play(8 + i, (plan){places[i], .only_increments = i == 0, .saves = true});
        AT_LEAST(played.saves_from_device, played.saves / 2);
        AT_LEAST(played.loaded_increments, 2);
    }
}

static int test_with_device(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(exports_and_saves_see_the_rows_on_the_device),
    };
    open_accelerator(argc, argv);
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    close_accelerator();
    return failures;
}

int main(int argc, char **argv) {
    if (argc > 1)
        return test_with_device(argc, argv);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(exports_agree_with_the_model_in_memory),
        cmocka_unit_test(exports_agree_with_the_model_at_the_least_budget),
        cmocka_unit_test(exports_agree_with_the_model_with_odd_block_sizes_and_a_short_queue),
        cmocka_unit_test(calls_refused_for_a_budget_change_no_status),
        cmocka_unit_test(replica_fed_only_increments_equals_its_source_with_saves_in_between),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
