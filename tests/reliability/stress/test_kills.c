/* Training that is killed at random moments, and resumed from its saves, ends as an unbroken run.
 *
 * A child trains a table and a parameter of AdamW's under a tiny budget, and saves after each step.
 * Whenever it has loaded or trained, all that it holds must be as in the unbroken run. */
#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "checkpoint/support/training.h"
#include "clock.h"
#include "table/support/process.h"
#include "tensor/support/trainee.h"

enum {
    MOST_STEPS = 40,
    FULL_SAVE_EVERY = 5,
    KEYS = 2400,
    DIM = 96,
    ELEMENTS = 20001,
    FROZEN_PATTERN = 7,
    /* So many kills in a row aim at a life's first save, which would let litter pile up. */
    STREAK = 8,
};

typedef enum phase {
    RESUMING,
    TRAINING,
    WRITING,
    PHASES,
} phase;

/* What outlives a child. */
typedef struct board {
    _Atomic phase phase;
    atomic_uint phases_begun; /* In this life. */
    atomic_size_t saves_begun_to;
    atomic_size_t saved_to; /* By a save that has returned. */
    _Atomic double seconds[PHASES];
} board;

static board *shared;
static size_t steps;
static uint64_t unbroken[MOST_STEPS + 1]; /* The digest after so many steps. */
static uint64_t unbroken_traces[MOST_STEPS];

/* The model */

typedef struct learner {
    sw_context *context;
    sw_table *table;
    sw_adamw_parameter parameter;
    sw_tensor *frozen; /* Increments leave it out. */
    size_t step;
} learner;

static const char *const TENSOR_NAMES[] = {"values", "exp_avg", "exp_avg_sq", "master", "frozen"};

static sw_tensor *tensor_at(const learner *l, size_t i) {
    const sw_adamw_parameter *p = &l->parameter;
    return (sw_tensor *[]){p->values, p->exp_avg, p->exp_avg_sq, p->master, l->frozen}[i];
}

static learner open_learner(uint64_t host) {
    learner l = {.context = open_context(host, GIB)};
    sw_table_options options = rich_options(DIM);
    options.permit_filter_value = 2;
    options.evict_filter_value = 9;
    l.table = open_table(l.context, options);
    l.parameter = open_trainee(l.context, ELEMENTS, SW_BFLOAT16, SW_FLOAT32, 0);
    l.frozen = open_tensor(l.context, 3 * CHUNK, SW_ROLE_PARAMETER, 0);
    return l;
}

static uint64_t digest_of_all(const learner *l) {
    expect_tensor(l->frozen, FROZEN_PATTERN);
    summary table = summary_of(l->table);
    return scramble(scramble(table.digest + table.pending_keys) + table.clock) +
           trainee_digest(&l->parameter);
}

static uint64_t take_step(learner *l) {
    uint64_t trace = train(l->table, (lesson){l->step + 1, 1, KEYS});
    set_random_floats(l->parameter.gradient, chosen_seed() * MOST_STEPS + l->step);
    l->parameter.step = ++l->step;
    step_trainees(l->context, &l->parameter, 1);
    return trace;
}

static void run_unbroken(void) {
    learner l = open_learner(ROOMY);
    fill_tensor(l.frozen, FROZEN_PATTERN);
    unbroken[0] = digest_of_all(&l);
    for (size_t step = 0; step < steps; step++) {
        unbroken_traces[step] = take_step(&l);
        unbroken[step + 1] = digest_of_all(&l);
    }
    sw_tensor_close(l.frozen);
    close_trainee(&l.parameter);
    sw_table_close(l.table);
    close_context(l.context);
}

/* NULL if no save has finished. */
static sw_checkpoint *open_latest(sw_context *context, size_t *step) {
    sw_checkpoint *checkpoint = NULL;
    sw_status status = sw_checkpoint_open(context, FOLDER, SW_FORMAT_FOLDER, &checkpoint);
    *step = 0;
    if (status == SW_ERROR_IO && sw_last_errno() == ENOENT)
        return NULL;
    OK(status);
    *step = strtoull(info_of(checkpoint).metadata, NULL, 10);
    return checkpoint;
}

static void resume(learner *l) {
    sw_checkpoint *checkpoint = open_latest(l->context, &l->step);
    if (!checkpoint) {
        fill_tensor(l->frozen, FROZEN_PATTERN);
        return;
    }
    OK(sw_checkpoint_restore_table(checkpoint, TABLE, NULL, l->table));
    for (size_t i = 0; i < COUNT_OF(TENSOR_NAMES); i++)
        OK(sw_checkpoint_restore_tensor(checkpoint, TENSOR_NAMES[i], NULL, tensor_at(l, i)));
    sw_checkpoint_close(checkpoint);
}

static void save_all(const learner *l) {
    char step[24];
    (void)snprintf(step, sizeof step, "%zu", l->step);
    sw_saver *saver = open_saver(l->context);
    OK(sw_saver_add_table(saver, TABLE, l->table));
    for (size_t i = 0; i < COUNT_OF(TENSOR_NAMES); i++)
        OK(sw_saver_add_tensor(saver, TENSOR_NAMES[i], tensor_at(l, i)));
    OK(sw_saver_set_metadata(saver, step));
    shared->saves_begun_to = l->step;
    write_once(saver, FOLDER, SAVING(.incremental = l->step % FULL_SAVE_EVERY != 0));
    shared->saved_to = l->step;
}

/* A child's life */

static void enter(phase next) {
    static double began;
    double now = seconds_now();
    if (next != RESUMING)
        shared->seconds[shared->phase] = now - began;
    began = now;
    shared->phase = next;
    shared->phases_begun++;
}

static void live(void) {
    enter(RESUMING);
    learner l = open_learner(TINY);
    resume(&l);
    assert_int_equal(digest_of_all(&l), unbroken[l.step]);
    for (bool has_saved = false;; has_saved = true) {
        enter(TRAINING);
        if (has_saved)
            expect_no_litter(l.context, FOLDER, 0);
        if (l.step == steps)
            break;
        uint64_t trace = take_step(&l);
        assert_int_equal(trace, unbroken_traces[l.step - 1]);
        assert_int_equal(digest_of_all(&l), unbroken[l.step]);
        enter(WRITING);
        save_all(&l);
    }
    AT_LEAST(table_stats(l.table).disk_rows, 1);
}

/* The killer */

typedef struct tally {
    size_t kills, runs, with_litter, with_increments;
    size_t in_phase[PHASES];
    size_t most_files; /* Of a checkpoint. */
} tally;

/* Kills a child within that phase of its life, counted from 1, as far as timing can. Tells whether
 * it was still running. */
static bool kill_in_phase(unsigned aim, rng *random) {
    shared->phases_begun = 0;
    pid_t child = start_child();
    if (child == 0) {
        live();
        _exit(0);
    }
    siginfo_t ended = {0};
    while (shared->phases_begun < aim && ended.si_pid == 0) {
        usleep(100);
        assert_int_equal(waitid(P_PID, (id_t)child, &ended, WEXITED | WNOHANG | WNOWAIT), 0);
    }
    double fraction = (double)random_below(random, 1000) / 1000;
    usleep((useconds_t)(shared->seconds[shared->phase] * fraction * 1e6));
    kill(child, SIGKILL);
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    if (status != 0 && !(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL))
        fail_msg("the child has failed, with wait status %d", status);
    return status != 0;
}

/* A save that is cut short leaves its own files or those that it replaces, but no earlier ones. */
static void inspect_folder(tally *seen) {
    sw_context *context = open_context(TINY, 0);
    size_t step;
    sw_checkpoint *checkpoint = open_latest(context, &step);
    assert_in_range(step, shared->saved_to, shared->saves_begun_to);
    shared->saved_to = step;
    size_t listed = 0;
    if (checkpoint) {
        OK(verify(context, FOLDER));
        listed = info_of(checkpoint).files;
        seen->with_increments += object_named(checkpoint, TABLE).increments > 0;
    }
    sw_checkpoint_close(checkpoint);
    close_context(context);
    size_t litter = list_files(".").count - listed;
    seen->most_files = listed > seen->most_files ? listed : seen->most_files;
    seen->with_litter += litter > 0;
    AT_MOST(litter, seen->most_files + COUNT_OF(TENSOR_NAMES) + 3);
}

static void start_afresh(tally *seen) {
    remove_tree(FOLDER);
    shared->saved_to = shared->saves_begun_to = 0;
    seen->runs++;
}

TEST(a_run_that_is_killed_again_and_again_ends_as_an_unbroken_one) {
    size_t kills = soaking() ? 1000 : 3 * STREAK;
    steps = soaking() ? MOST_STEPS : FULL_SAVE_EVERY + 2;
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    assert_true(shared != MAP_FAILED);
    run_unbroken();

    rng random = {chosen_seed()};
    tally seen = {0};
    while (seen.kills < kills || seen.with_litter == 0 || seen.with_increments == 0) {
        AT_MOST(seen.kills, 20 * kills);
        bool in_streak = seen.kills / STREAK % 6 == 1;
        if (kill_in_phase(in_streak ? 3 : 1 + (unsigned)random_below(&random, 5), &random)) {
            seen.kills++;
            seen.in_phase[shared->phase]++;
            inspect_folder(&seen);
        } else {
            start_afresh(&seen);
        }
    }
    run_in_child(live);
    assert_int_equal(shared->saved_to, steps);
    print_message("seed %" PRIu64 ": %zu kills in %zu runs; %zu inside saves, %zu inside loads; "
                  "%zu found files of an unfinished save\n",
                  chosen_seed(), seen.kills, seen.runs + 1, seen.in_phase[WRITING],
                  seen.in_phase[RESUMING], seen.with_litter);
    munmap(shared, sizeof *shared);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        IN_FOLDER(a_run_that_is_killed_again_and_again_ends_as_an_unbroken_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
