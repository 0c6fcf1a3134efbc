/* Which engine a queue starts, and what it says when the system refuses one. */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "fixture.h"

/* A start as in a container. A seccomp filter binds only the thread that installs it and the
 * threads that it starts, so the queue is made on a thread of its own. */
typedef struct attempt {
    const char *name;
    const int *refused_calls;
    size_t refused_count;
    bool filtered;
    sw_status status;
    int error;
    char message[1024];
} attempt;

static bool refuse_call(int number) {
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {SW_COUNT_OF(steps), steps};
    return prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L) == 0 &&
           prctl(PR_SET_SECCOMP, (long)SECCOMP_MODE_FILTER, &program) == 0;
}

static void *start_filtered(void *argument) {
    attempt *self = argument;
    self->filtered = true;
    for (size_t i = 0; i < self->refused_count; i++)
        self->filtered &= refuse_call(self->refused_calls[i]);
    sw_queue_options options = options_for(self->name, BLOCK, 4);
    self->status = sw_queue_create(&options, &queue);
    self->error = sw_last_errno();
    snprintf(self->message, sizeof self->message, "%s", sw_last_error());
    return NULL;
}

static attempt start(const char *name, const int *refused_calls, size_t refused_count) {
    sw_queue_close(queue);
    queue = NULL;
    warning_count = 0;
    attempt made = {.name = name, .refused_calls = refused_calls, .refused_count = refused_count};
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, start_filtered, &made), 0);
    pthread_join(thread, NULL);
    if (!made.filtered)
        skip();
    return made;
}

static void assert_works_on(attempt made, const char *name) {
    assert_int_equal(made.status, SW_OK);
    assert_string_equal(sw_queue_get_stats(queue).engine, name);
    assert_ok(store(0, 10 * BLOCK));
    assert_stored(0, 10 * BLOCK);
}

static void skip_without(const char *name) {
    if (machine_refuses(name))
        skip();
}

/* A sandbox may allow a ring and yet refuse to run it. */
static const int ring_calls[] = {SYS_io_uring_setup, SYS_io_uring_enter};
static const int aio_calls[] = {SYS_io_setup, SYS_io_submit};

static void auto_takes_io_uring_without_a_word(void **state) {
    (void)state;
    skip_without("io_uring");
    assert_works_on(start("auto", NULL, 0), "io_uring");
    assert_int_equal(warning_count, 0);
}

static void auto_falls_back_to_libaio_and_says_why(void **state) {
    (void)state;
    skip_without("libaio");
    for (size_t i = 0; i < SW_COUNT_OF(ring_calls); i++) {
        assert_works_on(start("auto", &ring_calls[i], 1), "libaio");
        assert_int_equal(warning_count, 1);
        assert_contains(last_warning, "cannot start the I/O engine io_uring");
        assert_contains(last_warning, "falling back to libaio");
    }
}

static void auto_falls_back_to_threads_when_both_kernel_engines_are_refused(void **state) {
    (void)state;
    for (size_t i = 0; i < SW_COUNT_OF(aio_calls); i++) {
        assert_works_on(start("auto", (int[]){SYS_io_uring_setup, aio_calls[i]}, 2), "threads");
        assert_int_equal(warning_count, 2);
        assert_contains(last_warning, "cannot start the I/O engine libaio");
        assert_contains(last_warning, "falling back to threads");
    }
}

static void assert_unavailable(const char *name, const int *refused_call, const char *advice) {
    skip_without(name);
    attempt made = start(name, refused_call, 1);
    assert_int_equal(made.status, SW_ERROR_UNAVAILABLE);
    assert_int_equal(made.error, EPERM);
    assert_contains(made.message, name);
    assert_contains(made.message, sw_errno_text(EPERM).text);
    assert_contains(made.message, advice);
    assert_contains(made.message, "set aio_engine to auto");
    assert_null(queue);
}

static void io_uring_asked_for_by_name_says_what_failed(void **state) {
    (void)state;
    for (size_t i = 0; i < SW_COUNT_OF(ring_calls); i++)
        assert_unavailable("io_uring", &ring_calls[i], "seccomp");
}

static void libaio_asked_for_by_name_says_what_failed(void **state) {
    (void)state;
    for (size_t i = 0; i < SW_COUNT_OF(aio_calls); i++)
        assert_unavailable("libaio", &aio_calls[i], "fs.aio-max-nr");
}

static void blocking_io_needs_no_engine(void **state) {
    (void)state;
    assert_works_on(start("blocking", (int[]){SYS_io_uring_setup, SYS_io_setup}, 2), "blocking");
    assert_int_equal(warning_count, 0);
}

static void assert_bad_options(sw_queue_options options, const char *part) {
    sw_queue *other = NULL;
    assert_int_equal(sw_queue_create(&options, &other), SW_ERROR_ARGUMENT);
    assert_contains(sw_last_error(), part);
    assert_null(other);
}

static void bad_options_name_their_setting(void **state) {
    (void)state;
    assert_bad_options(options_for("posix", BLOCK, 4), "no I/O engine 'posix'; set aio_engine");
    assert_bad_options(options_for("auto", 0, 4), "aio_block_size");
    assert_bad_options(options_for("auto", PAGE + 512, 4), "aio_block_size");
    assert_bad_options(options_for("auto", BLOCK, 0), "aio_queue_depth");
}

static attempt start_plugin(const char *plugin, uint64_t block_size, uint32_t depth) {
    sw_queue_close(queue);
    queue = NULL;
    warning_count = 0;
    sw_queue_options options = options_for("threads", block_size, depth);
    options.plugin = plugin;
    return (attempt){.status = sw_queue_create(&options, &queue)};
}

static void a_plugin_gets_the_block_size_and_depth_and_may_finish_within_submit(void **state) {
    (void)state;
    assert_works_on(start_plugin(ODD_PLUGINS ":inline_plugin", 8192, 3), "plugin");
    assert_int_equal(warning_count, 0);
}

static void a_plugin_that_cannot_be_used_warns_and_falls_back(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"/nowhere/a:b.so", "cannot load /nowhere/a:b.so"},
        {"libnowhere.so:entry", "cannot load libnowhere.so from"},
        {":entry", "LIBRARY:ENTRY"},
        {ODD_PLUGINS, "no function stepwell_aio_plugin"},
        {ODD_PLUGINS ":absent", "no function absent"},
        {ODD_PLUGINS ":later_plugin", "version 2 of the interface, not 1"},
        {ODD_PLUGINS ":partial_plugin", "start, submit and stop"},
        {ODD_PLUGINS ":no_plugin", "start, submit and stop"},
        {ODD_PLUGINS ":inline_plugin", "cannot start the I/O engine plugin"},
        {ODD_PLUGINS ":negating_plugin", "No such device"},
    };
    for (size_t i = 0; i < SW_COUNT_OF(cases); i++) {
        assert_works_on(start_plugin(cases[i][0], BLOCK, 4), "threads");
        assert_int_equal(warning_count, 1);
        assert_contains(last_warning, cases[i][1]);
        assert_contains(last_warning, "falling back");
    }
}

static void an_impossible_result_from_a_plugin_is_a_failure(void **state) {
    (void)state;
    assert_ok(start_plugin(ODD_PLUGINS ":boastful_plugin", 8192, 3).status);
    assert_io_error(store(0, PAGE), EIO, "cannot write to");
}

int main(void) {
    engine = "blocking";
    const struct CMUnitTest tests[] = {
        TEST(auto_takes_io_uring_without_a_word),
        TEST(auto_falls_back_to_libaio_and_says_why),
        TEST(auto_falls_back_to_threads_when_both_kernel_engines_are_refused),
        TEST(io_uring_asked_for_by_name_says_what_failed),
        TEST(libaio_asked_for_by_name_says_what_failed),
        TEST(blocking_io_needs_no_engine),
        TEST(bad_options_name_their_setting),
        TEST(a_plugin_gets_the_block_size_and_depth_and_may_finish_within_submit),
        TEST(a_plugin_that_cannot_be_used_warns_and_falls_back),
        TEST(an_impossible_result_from_a_plugin_is_a_failure),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
