/* What a program does to its own process while the library works. */
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "checkpoint/support/saving.h"
#include "support/cases.h"
#include "support/workload.h"
#include "tensor/support/queues.h"

static pthread_t start_thread(void *(*run)(void *), void *argument) {
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, run, argument), 0);
    return thread;
}

/* Forks */

enum {
    HELD_PATTERN = 7
};

#define HELD_BYTES (4 * KIB)
#define REFUSED(call) FAILS(call, SW_ERROR_STATE, "make a new context in the child")

typedef struct family {
    workload work;
    sw_tensor *held;
    void *held_data;
    atomic_bool finished;
} family;

static void expect_handles_refused(const family *parent) {
    const workload *work = &parent->work;
    char byte;
    REFUSED(sw_table_erase(work->table, &(int64_t){key_at(0)}, 1));
    REFUSED(sw_tensor_read(work->tensor, 0, 1, &byte));
    REFUSED(sw_tensor_release(parent->held, 0, HELD_BYTES));
    REFUSED(sw_io_wait_all(work->io));
    REFUSED(sw_io_delete_file(work->io, NAMED_FILE));
    REFUSED(sw_saver_create(work->context, &(sw_saver *){NULL}));
    REFUSED(sw_checkpoint_compact(work->context, SAVED_FOLDER, NULL));
    /* Memory that a child shared could lose the parent's direct reads. */
    assert_true(msync(parent->held_data, HELD_BYTES, MS_ASYNC) < 0 && errno == ENOMEM);
}

static void close_inherited(const family *parent) {
    sw_io_close(parent->work.io);
    sw_tensor_close(parent->held);
    sw_tensor_close(parent->work.tensor);
    sw_table_close(parent->work.table);
    sw_context_close(parent->work.context);
}

/* A sanitizer's allocator may have been locked at the fork. */
static void live_as_child(const family *parent, setup where, size_t number) {
    expect_handles_refused(parent);
    if (SANITIZED)
        _exit(0);
    if (number % 8 == 1) {
        known own = open_known(open_context_with(where), 512);
        put_range(own, 0, 600, 1);
        close_inherited(parent);
        expect_range(own, 0, 600, 1);
    } else if (number % 2 == 0) {
        close_inherited(parent);
    }
    exit(0);
}

static void fork_once(const family *parent, setup where) {
    size_t number = tally->forks++;
    pid_t child = fork();
    DONE(child);
    if (child == 0) {
        DONE(prctl(PR_SET_PDEATHSIG, SIGKILL));
        live_as_child(parent, where, number);
    }
    expect_child_succeeds(child);
}

static void *work_to_the_end(void *argument) {
    family *parent = argument;
    work_until(&parent->work, 0);
    parent->finished = true;
    return NULL;
}

/* First just after transfers of the program's own memory have started; then all the while that
 * another thread swaps, saves and loads. */
CASE(forks_with_io_in_flight_harm_neither_process) {
    setup where = tiny_on(variant);
    family parent = {.work = plan_workload(where, USUAL_BYTES)};
    OK(take_step(&parent.work));
    parent.held = open_tensor(parent.work.context, HELD_BYTES, SW_ROLE_OTHER, HELD_PATTERN);
    OK(sw_tensor_acquire(parent.held, 0, HELD_BYTES, SW_ACCESS_READ, &parent.held_data));
    for (int i = 0; i < (soaking() ? 100 : 4); i++) {
        OK(start_transfers(&parent.work));
        fork_once(&parent, where);
        OK(finish_transfers(&parent.work));
    }
    pthread_t worker = start_thread(work_to_the_end, &parent);
    for (size_t forks = 0; !parent.finished && (soaking() || forks < 24); forks++) {
        fork_once(&parent, where);
        usleep(soaking() ? 100 : 10000);
    }
    pthread_join(worker, NULL);
    assert_true(is_pattern(HELD_PATTERN, 0, HELD_BYTES, parent.held_data));
    OK(sw_tensor_release(parent.held, 0, HELD_BYTES));
    sw_tensor_close(parent.held);
    finish_workload(&parent.work);
}

/* Threads */

static void *take_one_step(void *work) {
    OK(take_step(work));
    return NULL;
}

static void *only_start_transfers(void *work) {
    OK(start_transfers(work));
    return NULL;
}

CASE(io_outlasts_the_thread_that_started_it) {
    workload work = plan_workload(tiny_on(variant), USUAL_BYTES);
    while (next_activity(&work) != 0)
        pthread_join(start_thread(take_one_step, &work), NULL);
    for (int i = 0; i < (soaking() ? 50 : 3); i++) {
        DONE(unlink(NAMED_FILE));
        pthread_join(start_thread(only_start_transfers, &work), NULL);
        OK(finish_transfers(&work));
    }
    finish_workload(&work);
}

/* Signals */

static atomic_size_t signals_handled;

static void count_signal(int number) {
    (void)number;
    signals_handled++;
}

/* Stopping also interrupts the library's own threads, which block every other signal. */
static void pester(pid_t victim, int until_closed) {
    struct pollfd end = {.fd = until_closed};
    for (size_t sent = 0; poll(&end, 1, 0) == 0; sent++) {
        kill(victim, sent % 8 == 0 ? SIGSTOP : SIGUSR1);
        usleep(soaking() ? 20 : 400);
        kill(victim, SIGCONT);
    }
    _exit(0);
}

CASE(signals_without_restart_and_stops_fail_no_call) {
    setup where = tiny_on(variant);
    DONE(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = count_signal}, NULL));
    pid_t self = getpid();
    int ends[2];
    DONE(pipe(ends));
    pid_t pest = start_child();
    if (pest == 0) {
        close(ends[1]);
        pester(self, ends[0]);
    }
    while (signals_handled == 0)
        usleep(100);
    run_workload(where);
    close(ends[1]);
    DONE(TEMP_FAILURE_RETRY(waitpid(pest, NULL, 0)));
}

/* Standard descriptors */

static atomic_bool quiet;

static void *chatter(void *unused) {
    while (!quiet) {
        for (int descriptor = STDIN_FILENO; descriptor <= STDERR_FILENO; descriptor++)
            assert_true(write(descriptor, "progress", 8) < 0 && errno == EBADF);
        usleep(500);
    }
    return unused;
}

/* What a daemon prints must go nowhere, and it may put a log in their place later. */
CASE(closed_standard_descriptors_never_become_the_librarys) {
    workload work = plan_workload(tiny_on(variant), USUAL_BYTES);
    int log = dup(STDERR_FILENO);
    for (int descriptor = STDIN_FILENO; descriptor <= STDERR_FILENO; descriptor++)
        close(descriptor);
    pthread_t talker = start_thread(chatter, NULL);
    work_until(&work, COMPACTING);
    quiet = true;
    pthread_join(talker, NULL);
    for (int descriptor = STDIN_FILENO; descriptor <= STDERR_FILENO; descriptor++)
        DONE(dup2(log, descriptor));
    finish_workload(&work);
}

/* Exits */

static void *save_for_ever(void *argument) {
    const known *t = argument;
    for (sw_context *context = open_context(TINY, 0);;)
        OK(save(context, FOLDER, t->table, NULL));
    return NULL;
}

static void leave_work_on_the_device(known t, sw_tensor *tensor, size_t rows) {
    for (uint64_t at = 0; at < USUAL_BYTES; at += CHUNK)
        OK(use_on_device(&queues[1], tensor, at, CHUNK, SW_ACCESS_WRITE, 1, 2));
    OK(expect_rows_on_device(&queues[2], t, 0, rows / 4, 0));
}

static void exit_in_the_midst(setup where, size_t rows, useconds_t delay) {
    static workload work;
    static known t;
    if (where.device)
        open_accelerator(1, NULL);
    work = plan_workload(where, USUAL_BYTES);
    OK(take_step(&work));
    t = (known){work.table, WORKLOAD_DIM};
    put_range(t, 0, rows, 0);
    fill_tensor(work.tensor, 1);
    OK(save(work.context, FOLDER, t.table, NULL));
    if (where.device)
        leave_work_on_the_device(t, work.tensor, rows);
    start_thread(save_for_ever, &t);
    usleep(delay);
    OK(sw_tensor_prefetch(work.tensor, 0, USUAL_BYTES));
    OK(start_transfers(&work));
    exit(0);
}

static void expect_clean_exits(setup where) {
    enum {
        ROWS = 1000
    };
    rng random = {chosen_seed()};
    for (int i = 0; i < (soaking() ? 15 : 1); i++) {
        useconds_t delay = (useconds_t)random_below(&random, 20000);
        pid_t child = start_child();
        if (child == 0)
            exit_in_the_midst(where, ROWS, delay);
        expect_child_succeeds(child);
        assert_int_equal(count_entries(SWAP), 0);
        sw_context *context = open_context(16 * MIB, 0);
        known loaded = {load(context, FOLDER), WORKLOAD_DIM};
        expect_range(loaded, 0, ROWS, 0);
        sw_table_close(loaded.table);
        close_context(context);
    }
}

CASE(exit_with_io_in_flight_is_clean) {
    expect_clean_exits(tiny_on(variant));
}

CASE(exit_with_device_work_in_flight_is_clean) {
    setup where = {4 * MIB, GIB, .folder = SWAP, .device = "cuda", .device_bytes = 2 * MIB};
    DONE(setenv("DOUBLE_ALLOWS_EARLY_EXIT", "1", 1));
    expect_clean_exits(where);
}

int test_processes(void) {
    const struct CMUnitTest processes[] = {
        WITH(forks_with_io_in_flight_harm_neither_process, "auto"),
        WITH(io_outlasts_the_thread_that_started_it, "auto"),
        WITH(signals_without_restart_and_stops_fail_no_call, "libaio"),
        WITH(closed_standard_descriptors_never_become_the_librarys, "auto"),
        WITH(exit_with_io_in_flight_is_clean, "auto"),
        ONCE(exit_with_device_work_in_flight_is_clean),
    };
    const struct CMUnitTest more_processes[] = {
        WITH(forks_with_io_in_flight_harm_neither_process, "libaio"),
        WITH(forks_with_io_in_flight_harm_neither_process, "threads"),
        WITH(forks_with_io_in_flight_harm_neither_process, "blocking"),
        WITH(io_outlasts_the_thread_that_started_it, "libaio"),
        WITH(io_outlasts_the_thread_that_started_it, "threads"),
        WITH(io_outlasts_the_thread_that_started_it, "blocking"),
        WITH(signals_without_restart_and_stops_fail_no_call, "io_uring"),
        WITH(signals_without_restart_and_stops_fail_no_call, "threads"),
        WITH(signals_without_restart_and_stops_fail_no_call, "blocking"),
        WITH(closed_standard_descriptors_never_become_the_librarys, "libaio"),
        WITH(closed_standard_descriptors_never_become_the_librarys, "threads"),
        WITH(closed_standard_descriptors_never_become_the_librarys, "blocking"),
        WITH(exit_with_io_in_flight_is_clean, "libaio"),
        WITH(exit_with_io_in_flight_is_clean, "threads"),
        WITH(exit_with_io_in_flight_is_clean, "blocking"),
    };
    return RUN_CASES(processes, more_processes);
}
