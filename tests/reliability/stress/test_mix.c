/* Threads that mix every call on one context see only what the model allows, and never hang.
 *
 * The seed picks each scene's engine, threads and budgets. The long form goes on to further seeds.
 * With an argument, the scenes have that device too. */
#include <inttypes.h>

#include "clock.h"
#include "table/log/scan.h"
#include "table/support/fault.h"
#include "world.h"

enum {
    MOST_ROUNDS = 200,
    SOAK_ROUNDS = 4,
};

static uint64_t seed;
static bool has_device;
static _Atomic uint64_t cleaned_ahead;

static struct { uint64_t scenes, moves, refusals, full_disks, saves, exports; } total;

WRAPPED(sw_scan_image);

sw_status __wrap_sw_scan_image(sw_table *table, uint32_t segment, char *image,
                               sw_record_visitor visit, void *user) {
    TALLY(cleaned_ahead, image != NULL);
    return __real_sw_scan_image(table, segment, image, visit, user);
}

static bool is_available(const char *engine) {
    sw_context *context = NULL;
    sw_status status = try_context((setup){.host = TINY, .engine = engine}, &context);
    if (status != SW_OK)
        print_message("%s is left out: %s\n", engine, sw_last_error());
    sw_context_close(context);
    return status == SW_OK;
}

/* The tables are three times the host budget, and the tensors once more. */
static scene draw_scene(uint64_t number, uint64_t least_host, uint64_t most_host) {
    static const char *const engines[] = {"io_uring", "libaio", "threads", "blocking"};
    rng random = {scramble(seed) + number};
    const char *engine = engines[(seed + number) % COUNT_OF(engines)];
    scene s = {.seed = seed * 8 + number, .actors = 3 + random_below(&random, MOST_ACTORS - 2)};
    s.where.host = least_host + random_below(&random, most_host - least_host);
    s.where.disk = GIB;
    s.where.engine = is_available(engine) ? engine : "threads";
    s.where.threads = 1 + random_below(&random, 4);
    s.where.queue_depth = random_below(&random, 2) ? 0 : 2 + random_below(&random, 30);
    s.table_bytes = 3 * s.where.host;
    s.tensor_bytes = s.where.host;
    if (has_device)
        s.where = with_device(s.where, s.where.host);
    return s;
}

static scene tiny_scene(uint64_t number) {
    return has_device ? draw_scene(number, 3 * MIB / 2, 2 * MIB)
                      : draw_scene(number, 5 * MIB / 4, 2 * MIB);
}

/* A double's device is slow. */
static uint64_t moves_in_a_round(void) {
    return soaking() ? 600 : (SANITIZED ? 400 : 600) / (has_device ? 2 : 1);
}

/* Plays until the scene has shown what it is for, which a loaded machine may put off. */
static void play(scene wanted, uint64_t moves, bool (*has_shown)(const world *w)) {
    world *w = open_world(wanted);
    int least_rounds = soaking() ? SOAK_ROUNDS : 1;
    for (int round = 0; round < least_rounds || !has_shown(w); round++) {
        AT_MOST(round, MOST_ROUNDS);
        play_round(w, moves / wanted.actors);
        check_world(w);
    }
    total.scenes++;
    total.moves += moves_made(w);
    total.refusals += w->refusals;
    total.full_disks += w->full_disks;
    total.saves += w->saves;
    total.exports += w->exports;
    close_world(w);
}

static bool has_saved_and_exported(const world *w) {
    return w->saves > 1 && w->exports > 1;
}

TEST(calls_agree_with_the_model_under_a_tiny_host_budget) {
    play(tiny_scene(0), moves_in_a_round(), has_saved_and_exported);
}

static bool has_met_refusals(const world *w) {
    return w->refusals >= 20 && w->saves > 0;
}

TEST(calls_that_spent_budgets_refuse_change_nothing) {
    scene wanted = tiny_scene(1);
    wanted.where.disk = wanted.table_bytes + wanted.tensor_bytes * 3 / 2;
    play(wanted, moves_in_a_round(), has_met_refusals);
}

static bool has_met_full_disks(const world *w) {
    return w->full_disks >= 50 && w->saves > 0;
}

/* Only these two engines write through the call that is wrapped. */
TEST(reads_and_saves_go_on_and_writes_resume_while_the_disk_fills) {
    scene wanted = tiny_scene(2);
    wanted.where.engine = seed % 2 ? "blocking" : "threads";
    wanted.disk_fills = true;
    if (seed / 2 % 2)
        wanted.where.disk = wanted.table_bytes + wanted.tensor_bytes * 2;
    play(wanted, moves_in_a_round(), has_met_full_disks);
}

static bool has_cleaned_ahead(const world *w) {
    (void)w;
    return cleaned_ahead >= 20;
}

TEST(calls_agree_with_the_model_while_the_cleaner_reads_ahead) {
    scene wanted = draw_scene(3, 8 * MIB, soaking() ? 20 * MIB : 8 * MIB + 1);
    wanted.tensor_bytes /= 2;
    cleaned_ahead = 0;
    play(wanted, moves_in_a_round() / 4, has_cleaned_ahead);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(calls_agree_with_the_model_under_a_tiny_host_budget),
        cmocka_unit_test(calls_that_spent_budgets_refuse_change_nothing),
        cmocka_unit_test(reads_and_saves_go_on_and_writes_resume_while_the_disk_fills),
        cmocka_unit_test(calls_agree_with_the_model_while_the_cleaner_reads_ahead),
    };
    has_device = argc > 1;
    if (has_device)
        open_accelerator(argc, argv);
    if (has_device && !soaking())
        cmocka_set_skip_filter("*while_the_cleaner_reads_ahead");
    double end = soaking() ? seconds_now() + seconds_to_soak(100) : 0;
    int failures;
    seed = chosen_seed();
    do {
        print_message("seed %" PRIu64 "\n", seed);
        failures = cmocka_run_group_tests(tests, NULL, NULL);
        seed++;
    } while (failures == 0 && seconds_now() < end);
    if (has_device)
        close_accelerator();
    print_message("seed %" PRIu64 ": %" PRIu64 " moves in %" PRIu64 " scenes, with %" PRIu64
                  " refusals, %" PRIu64 " full disks, %" PRIu64 " saves and %" PRIu64 " exports\n",
                  chosen_seed(), total.moves, total.scenes, total.refusals, total.full_disks,
                  total.saves, total.exports);
    return failures;
}
