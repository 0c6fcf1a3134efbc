/* Depth, order, threads, signals and forks. Only the main thread may assert, so the others hand
 * back what they found. */
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "conformance.h"
#include "fixture.h"

enum {
    THREADS = 12,
    LINGER_MICROSECONDS = 20000, /* Time for what must not happen to happen. */
};

typedef struct worker {
    pthread_t thread;
    size_t index;
    bool succeeded;
} worker;

static worker workers[THREADS];
static sw_token shared_token;
static sw_file_span pages[1000];

static void start_workers(void *(*run)(void *), size_t count) {
    for (size_t i = 0; i < count; i++) {
        workers[i] = (worker){.index = i};
        assert_int_equal(pthread_create(&workers[i].thread, NULL, run, &workers[i]), 0);
    }
}

static void assert_workers_succeed(size_t count) {
    for (size_t i = 0; i < count; i++)
        pthread_join(workers[i].thread, NULL);
    for (size_t i = 0; i < count; i++)
        assert_true(workers[i].succeeded);
}

static void store_and_list_pages(size_t count) {
    assert_ok(store(0, count * PAGE));
    list_pages(pages, incoming, count);
}

static void *read_own_block(void *argument) {
    worker *self = argument;
    size_t offset = self->index * BLOCK;
    self->succeeded = transfer(SW_FILE_READ, incoming + offset, offset, BLOCK) == SW_OK &&
                      holds(incoming + offset, offset, BLOCK);
    return NULL;
}

static void many_callers_fill_the_depth_and_never_pass_it(void **state) {
    (void)state;
    for (uint32_t depth = 1; depth < THREADS; depth += 6) {
        reopen(PAGE, depth);
        assert_ok(store(0, THREADS * BLOCK));
        spy_on((spy_plan){.hold = true});
        start_workers(read_own_block, THREADS);
        spy_await_in_flight(depth);
        usleep(LINGER_MICROSECONDS);
        spy_release();
        assert_workers_succeed(THREADS);
        assert_int_equal(spy_seen().most_in_flight, depth);
    }
}

static void one_list_fills_a_deep_queue(void **state) {
    (void)state;
    bool pooled = engine_is("threads") || engine_is("plugin");
    reopen(BLOCK, 200);
    store_and_list_pages(1000);
    spy_on((spy_plan){.hold = pooled});
    sw_queue_submit(queue, &shared_token, file, SW_FILE_READ, pages, 1000);
    size_t expected = pooled ? SW_MOST_ENGINE_THREADS : 200;
    spy_await_in_flight(expected);
    spy_release();
    assert_ok(sw_queue_wait(queue, &shared_token));
    assert_int_equal(spy_seen().most_in_flight, expected);
    assert_true(holds(incoming, 0, 1000 * PAGE));
}

static void *wait_for_shared_token(void *argument) {
    worker *self = argument;
    self->succeeded =
        sw_queue_wait(queue, &shared_token) == SW_OK && holds(incoming, 0, 100 * PAGE);
    return NULL;
}

static void ignore_signal(int number) {
    (void)number;
}

static void all_waiters_of_a_token_sleep_through_signals_until_it_completes(void **state) {
    (void)state;
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = ignore_signal}, NULL);
    store_and_list_pages(100);
    spy_on((spy_plan){.hold = true});
    sw_queue_submit(queue, &shared_token, file, SW_FILE_READ, pages, 100);
    start_workers(wait_for_shared_token, THREADS);
    usleep(LINGER_MICROSECONDS);
    for (size_t i = 0; i < THREADS; i++)
        pthread_kill(workers[i].thread, SIGUSR1);
    usleep(LINGER_MICROSECONDS);
    assert_false(sw_queue_poll(queue, &shared_token));
    spy_release();
    assert_workers_succeed(THREADS);
}

static void *submit_and_leave(void *argument) {
    worker *self = argument;
    sw_queue_submit(queue, &shared_token, file, SW_FILE_READ, pages, 1000);
    self->succeeded = true;
    return NULL;
}

static void a_transfer_outlives_the_thread_that_submitted_it(void **state) {
    (void)state;
    store_and_list_pages(1000);
    spy_on((spy_plan){.hold = !engine_is("blocking")});
    start_workers(submit_and_leave, 1);
    assert_workers_succeed(1);
    spy_release();
    assert_ok(sw_queue_wait(queue, &shared_token));
    assert_true(holds(incoming, 0, 1000 * PAGE));
}

static bool write_was_seen;
static size_t reads_before_write;

/* The disk is slow for as long as the write is kept waiting. */
static int dawdle_until_write(sw_file_direction direction, sw_file_span *request) {
    (void)request;
    write_was_seen |= direction == SW_FILE_WRITE;
    if (!write_was_seen) {
        reads_before_write++;
        usleep(5000);
    }
    return 0;
}

static void start_slow_disk(void) {
    reopen(BLOCK, 2);
    store_and_list_pages(500);
    write_was_seen = false;
    reads_before_write = 0;
    spy_on((spy_plan){.fault = dawdle_until_write});
}

static void an_awaited_token_overtakes_background_work(void **state) {
    (void)state;
    start_slow_disk();
    static sw_token background[500];
    for (size_t i = 0; i < 500; i++)
        sw_queue_submit(queue, &background[i], file, SW_FILE_READ, &pages[i], 1);
    assert_ok(store(500 * PAGE, PAGE));
    for (size_t i = 0; i < 500; i++)
        assert_ok(sw_queue_wait(queue, &background[i]));
    assert_in_range(reads_before_write, 0, 400);
}

static void a_long_awaited_list_does_not_starve_background_work(void **state) {
    (void)state;
    start_slow_disk();
    sw_file_span span = {outgoing, 500 * PAGE, PAGE};
    sw_token background;
    sw_queue_submit(queue, &shared_token, file, SW_FILE_READ, pages, 500);
    start_workers(wait_for_shared_token, 1);
    usleep(LINGER_MICROSECONDS);
    sw_queue_submit(queue, &background, file, SW_FILE_WRITE, &span, 1);
    assert_workers_succeed(1);
    assert_ok(sw_queue_wait(queue, &background));
    assert_in_range(reads_before_write, 0, 400);
}

static uint64_t draw(uint64_t *seed, uint64_t range) {
    *seed = *seed * UINT64_C(6364136223846793005) + 1;
    return sw_scale_hash(*seed, range);
}

/* Rewrites a stretch of the worker's own region and reads it back, while a read that must fail is
 * in flight beside it. */
static bool churn_once(size_t region, uint64_t *seed) {
    size_t unit = sw_file_alignment(file);
    size_t offset = region + draw(seed, BLOCK / unit) * unit;
    size_t size = (1 + draw(seed, BLOCK / unit)) * unit;
    uint64_t version = draw(seed, UINT64_MAX);
    sw_file_span beyond = {incoming + region + 2 * BLOCK, SW_GIB, 2 * BLOCK};
    sw_file_span span = {outgoing + offset, offset, size};
    sw_token failing;
    sw_token token;

    fill(span.buffer, version, size);
    sw_queue_submit(queue, &failing, file, SW_FILE_READ, &beyond, 1);
    sw_queue_submit(queue, &token, file, SW_FILE_WRITE, &span, 1);
    while (version % 4 == 0 && !sw_queue_poll(queue, &token))
        sched_yield();
    bool right = sw_queue_wait(queue, &token) == SW_OK &&
                 transfer(SW_FILE_READ, incoming + offset, offset, size) == SW_OK &&
                 holds(incoming + offset, version, size) &&
                 sw_queue_get_stats(queue).bytes_written >= size;
    return sw_queue_wait(queue, &failing) == SW_ERROR_IO && right;
}

static atomic_bool keep_churning;

static void *churn(void *argument) {
    worker *self = argument;
    uint64_t seed = self->index + 1;
    self->succeeded = true;
    for (int round = 0; self->succeeded && (round < 50 || keep_churning); round++)
        self->succeeded = churn_once(self->index * 4 * BLOCK, &seed);
    return NULL;
}

static void threads_that_share_a_queue_each_read_what_they_wrote(void **state) {
    (void)state;
    for (uint32_t depth = 3; depth <= 300; depth *= 100) {
        reopen(4 * PAGE, depth);
        assert_ok(sw_file_allocate(file, 0, 4 * BLOCK * THREADS));
        start_workers(churn, THREADS);
        assert_workers_succeed(THREADS);
    }
}

static bool is_refused(sw_status status) {
    return status == SW_ERROR_STATE && strstr(sw_last_error(), "forked child");
}

/* A child can make a queue of its own, but not mix it with what it has inherited. */
static bool only_own_handles_work(void) {
    static _Alignas(PAGE) char page[PAGE];
    sw_queue *inherited_queue = queue;
    sw_queue_options options = options_for("blocking", BLOCK, 1);
    if (sw_queue_create(&options, &queue) != SW_OK ||
        !is_refused(transfer(SW_FILE_WRITE, page, 0, PAGE)) ||
        sw_file_create_scratch(folder, &file) != SW_OK ||
        transfer(SW_FILE_WRITE, page, 0, PAGE) != SW_OK)
        return false;
    queue = inherited_queue;
    return is_refused(transfer(SW_FILE_WRITE, page, 0, PAGE));
}

static bool inherited_handles_are_refused(void) {
    sw_file_deallocate(file, 0, SW_GIB);
    return is_refused(transfer(SW_FILE_WRITE, outgoing, SW_MIB, PAGE)) &&
           is_refused(sw_file_allocate(file, 0, PAGE)) &&
           strcmp(sw_queue_get_stats(queue).engine, engine) == 0;
}

static bool close_inherited_handles(void) {
    sw_queue_close(queue);
    sw_file_close(file);
    return true;
}

static bool pending_token_is_refused(void) {
    return sw_queue_poll(queue, &shared_token) && is_refused(sw_queue_wait(queue, &shared_token));
}

static bool succeeds_in_child(bool (*act)(void)) {
    pid_t child = fork();
    if (child == 0) {
        alarm(30);
        _exit(!act());
    }
    int status;
    return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

static void forked_children_are_refused_and_leave_the_parents_transfers_whole(void **state) {
    (void)state;
    /* A sanitizer's allocator can stay locked in a child that is forked while a thread starts. At
     * this depth no engine starts one later, and the test's own get time to start. */
    reopen(4 * PAGE, 1);
    assert_ok(store(SW_MIB, BLOCK));
    keep_churning = true;
    start_workers(churn, 2);
    usleep(LINGER_MICROSECONDS);
    bool right = true;
    for (int round = 0; right && round < 25; round++)
        right = succeeds_in_child(inherited_handles_are_refused) &&
                succeeds_in_child(close_inherited_handles) &&
                succeeds_in_child(only_own_handles_work);
    keep_churning = false;
    assert_workers_succeed(2);
    assert_true(right);
    assert_stored(SW_MIB, BLOCK);
}

static void a_token_pending_at_a_fork_fails_in_the_child_and_completes_in_the_parent(void **state) {
    (void)state;
    store_and_list_pages(100);
    spy_on((spy_plan){.hold = true});
    sw_queue_submit(queue, &shared_token, file, SW_FILE_READ, pages, 100);
    assert_true(succeeds_in_child(pending_token_is_refused));
    spy_release();
    assert_ok(sw_queue_wait(queue, &shared_token));
    assert_true(holds(incoming, 0, 100 * PAGE));
}

int run_concurrency_tests(void) {
    const struct CMUnitTest concurrency[] = {
        TEST(many_callers_fill_the_depth_and_never_pass_it),
        TEST(a_transfer_outlives_the_thread_that_submitted_it),
        TEST(threads_that_share_a_queue_each_read_what_they_wrote),
        TEST(forked_children_are_refused_and_leave_the_parents_transfers_whole),
    };
    /* With blocking calls a token is never pending. */
    const struct CMUnitTest pending_tokens[] = {
        TEST(one_list_fills_a_deep_queue),
        TEST(all_waiters_of_a_token_sleep_through_signals_until_it_completes),
        TEST(an_awaited_token_overtakes_background_work),
        TEST(a_long_awaited_list_does_not_starve_background_work),
        TEST(a_token_pending_at_a_fork_fails_in_the_child_and_completes_in_the_parent),
    };
    int failures = cmocka_run_group_tests(concurrency, NULL, NULL);
    if (!engine_is("blocking"))
        failures += cmocka_run_group_tests(pending_tokens, NULL, NULL);
    return failures;
}
