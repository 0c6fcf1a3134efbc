/* Processes that save to one path, compact it and load from it, all at once. */
#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/editions.h"
#include "table/support/process.h"

enum {
    SAVERS = 2,
    EDITIONS = 17, /* Of each. */
    PAUSE_MICROSECONDS = 300,
};

/* What the processes have met of each other. */
static struct {
    atomic_size_t refusals;
    atomic_size_t editions; /* That the loader has seen. */
} * met;

static int least_saves(void) {
    return soaking() ? 300 : 12;
}

static bool have_overlapped(const char *path) {
    return met->editions >= 3 && (met->refusals > 0 || strcmp(path, FOLDER) != 0);
}

static sw_context *open_small_context(void) {
    return open_context_with((setup){.host = 4 * MIB, .engine = "blocking", .threads = 1});
}

static bool is_refused(const char *path, sw_status status) {
    if (status == SW_OK)
        return false;
    FAILS(status, SW_ERROR_STATE, "another save");
    assert_int_equal(sw_last_errno(), EWOULDBLOCK);
    assert_string_equal(path, FOLDER);
    met->refusals++;
    usleep(PAUSE_MICROSECONDS);
    return true;
}

/* The savers' editions interleave, so an increment on the other's checkpoint would show. */
static void save_again_and_again(const char *path, int saver) {
    sw_context *context = open_small_context();
    model m = open_model(context, 1, 1);
    for (int round = 1; round <= least_saves() || !have_overlapped(path); round++) {
        AT_MOST(round, 1000);
        revise(&m, SAVERS * (1 + round % EDITIONS) + saver);
        while (is_refused(path, save_model(&m, path, SAVING(.incremental = round % 4 != 0))))
            continue;
        if (round % 3 == 0 && strcmp(path, FOLDER) == 0)
            is_refused(path, sw_checkpoint_compact(context, path, NULL));
    }
}

static bool has_ended(pid_t child) {
    siginfo_t about = {0};
    assert_int_equal(waitid(P_PID, (id_t)child, &about, WEXITED | WNOHANG | WNOWAIT), 0);
    return about.si_pid != 0;
}

TEST(loader_beside_two_savers_always_finds_one_whole_checkpoint) {
    sw_context *context = open_small_context();
    model m = open_model(context, 1, 1);
    OK(save_model(&m, *state, NULL));
    met = mmap(NULL, sizeof *met, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    assert_ptr_not_equal(met, MAP_FAILED);
    pid_t children[SAVERS];
    for (int saver = 0; saver < SAVERS; saver++) {
        if ((children[saver] = start_child()) == 0) {
            save_again_and_again(*state, saver);
            _exit(0);
        }
    }
    for (int saver = 0, last = 1; saver < SAVERS; saver++) {
        for (; !has_ended(children[saver]); usleep(PAUSE_MICROSECONDS)) {
            int edition = saved_edition(context, *state);
            assert_int_not_equal(edition, NO_EDITION);
            met->editions += edition != last;
            last = edition;
        }
        expect_child_succeeds(children[saver]);
    }
    AT_LEAST(saved_edition(context, *state), SAVERS);
    print_message("seed %" PRIu64 ": a loader of '%s' saw %zu editions; %zu saves were refused\n",
                  chosen_seed(), (const char *)*state, (size_t)met->editions,
                  (size_t)met->refusals);
    munmap(met, sizeof *met);
    OK(save_model(&m, *state, INCREMENTAL));
    assert_int_equal(saved_edition(context, *state), 1);
    expect_no_litter(context, *state, 0);
    close_model(m);
    close_context(context);
}

/* The worker lives until its input is closed. It writes once it runs. */
typedef struct worker {
    int input[2];
    int output[2];
} worker;

static bool fork_and_die(void *user, uint64_t done, uint64_t total) {
    (void)done, (void)total;
    const worker *w = user;
    if (start_child() != 0)
        (void)raise(SIGKILL);
    close(w->input[1]);
    _exit(write(w->output[1], "", 1) == 1 ? (int)read(w->input[0], &(char){0}, 1) : 1);
}

TEST(worker_that_outlives_a_killed_saver_holds_back_no_later_save) {
    worker w;
    assert_int_equal(pipe(w.input) | pipe(w.output), 0);
    pid_t saver = start_child();
    sw_context *context = open_small_context();
    model m = open_model(context, 1, 1);
    if (saver == 0) {
        OK(save_model(&m, *state, NULL));
        open_checkpoint(context, *state);
        _exit(save_model(&m, *state, SAVING(.progress = fork_and_die, .user = &w)));
    }
    close(w.output[1]);
    int ending = 0;
    assert_int_equal(waitpid(saver, &ending, 0), saver);
    assert_true(WIFSIGNALED(ending) && WTERMSIG(ending) == SIGKILL);
    assert_int_equal(read(w.output[0], &(char){0}, 1), 1);
    revise(&m, 2);
    sw_status status = save_model(&m, *state, NULL);
    close(w.input[1]);
    close(w.input[0]);
    assert_int_equal(read(w.output[0], &(char){0}, 1), 0);
    close(w.output[0]);
    OK(status);
    assert_int_equal(saved_edition(context, *state), 2);
    expect_no_litter(context, *state, 0);
    close_model(m);
    close_context(context);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        IN_EVERY_FORMAT(loader_beside_two_savers_always_finds_one_whole_checkpoint),
        IN_BOTH_FORMATS(worker_that_outlives_a_killed_saver_holds_back_no_later_save),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
