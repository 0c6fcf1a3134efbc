/* The public calls on named files, on each engine, checked against plain reads and writes. */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <stepwell/stepwell.h>

#include "base/os_file.h"
#include "queue/plain.h"

#define HANDLE_TEST(name) cmocka_unit_test_setup_teardown(name, open_handle, close_handle)
#define DEFINE(name) static void name(void **state __attribute__((unused)))

static sw_context *context;
static sw_io *io;
static char path[64];

static uint64_t claimed_block_bytes;
static atomic_int error_at_close; /* Of the next one. */

WRAPPED(sw_os_file_open_regular);
WRAPPED(close);

int __wrap_sw_os_file_open_regular(const char *name, bool writing, int *opened,
                                   sw_os_file_facts *facts) {
    int error = __real_sw_os_file_open_regular(name, writing, opened, facts);
    facts->block_bytes = claimed_block_bytes ? claimed_block_bytes : facts->block_bytes;
    return error;
}

int __wrap_close(int opened) {
    int result = __real_close(opened);
    int error = atomic_exchange(&error_at_close, 0);
    errno = error ? error : errno;
    return error ? -1 : result;
}

static uint64_t draw(uint64_t *seed, uint64_t range) {
    *seed = *seed * UINT64_C(6364136223846793005) + 1;
    return sw_scale_hash(*seed, range);
}

static void reopen_handle(const char *budget) {
    sw_io_close(io);
    sw_context_close(context);
    sw_queue_options options = options_for(engine, BLOCK, 1);
    const char *values[][2] = {
        {"offload_cpu_size", budget},
        {"offload_disk_size", "0"},
        {"aio_block_size", "64KB"},
        {"aio_queue_depth", "16"},
        {"aio_engine", options.engine},
        {"aio_plugin", options.plugin},
        {"enable_aio", options.asynchronous ? "true" : "false"},
    };
    sw_settings *settings;
    assert_ok(sw_settings_create(&settings));
    assert_ok(sw_settings_set_logger(settings, options.logger.callback, NULL));
    for (size_t i = 0; i < SW_COUNT_OF(values); i++)
        assert_ok(sw_settings_set(settings, values[i][0], values[i][1]));
    assert_ok(sw_context_create(settings, &context));
    sw_settings_close(settings);
    assert_ok(sw_io_create(context, &io));
}

static int open_handle(void **state) {
    set_up(state);
    sw_queue_close(queue); /* The spy is to see one queue. */
    queue = NULL;
    reopen_handle("64MB");
    snprintf(path, sizeof path, "%s", path_of("data"));
    fill(outgoing, 0, 2 * SW_MIB);
    return 0;
}

static int close_handle(void **state) {
    spy_release();
    claimed_block_bytes = 0;
    error_at_close = 0;
    sw_context_close(context);
    sw_io_close(io);
    io = NULL;
    context = NULL;
    return clear_and_tear_down(state);
}

static sw_io_stats moved(void) {
    sw_io_stats stats = {.size = sizeof stats};
    assert_ok(sw_io_get_stats(io, &stats));
    return stats;
}

static sw_context_stats context_stats(void) {
    sw_context_stats stats = {.size = sizeof stats};
    assert_ok(sw_context_get_stats(context, &stats));
    return stats;
}

static void assert_file_is(const void *bytes, size_t size) {
    assert_int_equal(read_plainly(path, incoming), size);
    assert_true(memcmp(incoming, bytes, size) == 0);
}

static bool is_all(const char *bytes, size_t size, char value) {
    return size == 0 || (bytes[0] == value && memcmp(bytes, bytes + 1, size - 1) == 0);
}

static void assert_round_trip(size_t size, size_t shift, uint64_t offset) {
    assert_ok(sw_io_create_file(io, path));
    assert_ok(sw_io_write(io, path, outgoing + shift, size, offset));
    char *place = incoming + PAGE + shift;
    memset(incoming, 1, size + 3 * PAGE);
    assert_ok(sw_io_read(io, path, place, size, offset));
    assert_true(memcmp(place, outgoing + shift, size) == 0);
    assert_true(is_all(incoming, PAGE + shift, 1) && is_all(place + size, PAGE, 1));

    assert_int_equal(read_plainly(path, incoming), size > 0 ? offset + size : 0);
    assert_true(size == 0 || is_all(incoming, offset, 0));
    assert_true(memcmp(incoming + offset, outgoing + shift, size) == 0);
}

DEFINE(any_size_address_and_offset_moves_its_bytes_and_no_others) {
    static const size_t sizes[] = {0, 1, 511, PAGE, PAGE + 1, 5 * BLOCK + 77};
    static const size_t places[][2] = {{0, 0}, {16, 0}, {0, 4095}, {513, 513}, {1, 2 * PAGE}};
    for (size_t i = 0; i < SW_COUNT_OF(sizes); i++)
        for (size_t j = 0; j < SW_COUNT_OF(places); j++)
            assert_round_trip(sizes[i], places[j][0], places[j][1]);
    assert_string_equal(context_stats().io_engine, engine);
}

DEFINE(only_the_ragged_ends_of_a_write_use_the_page_cache) {
    skip_unless_on_a_plain_disk();
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    assert_ok(sw_io_write(io, path, outgoing + page - 5, 9 * page + 12, page - 5));
    assert_int_equal(moved().direct_bytes, 9 * page);
    assert_int_equal(moved().cached_bytes, 12);
    assert_ok(sw_io_read(io, path, incoming + page - 5, 9 * page + 12, page - 5));
    assert_int_equal(moved().direct_bytes, 18 * page);
    assert_int_equal(moved().copied_bytes, 12);
    assert_ok(sw_io_write(io, path, outgoing + 16, 4 * page, 0));
    assert_ok(sw_io_read(io, path, incoming + 16, 4 * page, 0));
    assert_int_equal(moved().copied_bytes, 8 * page + 12);
    assert_int_equal(moved().cached_bytes, 12);
    assert_int_equal(warning_count, 0);
}

DEFINE(a_block_larger_than_a_buffer_is_not_written_both_directly_and_cached) {
    skip_unless_on_a_plain_disk();
    reopen_handle("1MB");
    claimed_block_bytes = 64 * SW_KIB;
    assert_round_trip(3 * claimed_block_bytes + 12, 1, claimed_block_bytes - 5);
    assert_int_equal(moved().cached_bytes, 12);
}

DEFINE(a_write_fails_if_its_file_system_tells_of_that_only_at_a_close) {
    error_at_close = EDQUOT;
    assert_io_error(sw_io_write(io, path, outgoing, 100, 0), EDQUOT, "free some space");
    assert_round_trip(100, 0, 0);
}

/* The file system tells once, and not which write has failed. */
DEFINE(a_failure_at_a_close_counts_for_each_write_that_shares_the_file) {
    sw_file *shared;
    assert_int_equal(sw_file_create_new(path, &shared), SW_OK);
    error_at_close = EDQUOT;
    for (int write = 0; write < 2; write++)
        assert_io_error(sw_file_flush(shared), EDQUOT, "free some space");
    sw_file_close(shared);
}

DEFINE(buffers_are_charged_while_a_handle_is_open_even_in_the_least_budget) {
    skip_unless_on_a_plain_disk();
    reopen_handle("1MB");
    uint64_t unused = context_stats().host_bytes;
    assert_round_trip(SW_MIB + 1, 3, 5);
    assert_true(context_stats().host_bytes > unused);
    sw_io_close(io);
    io = NULL;
    assert_true(context_stats().host_bytes < unused);
}

enum {
    CALLS = 300,
    SPAN = 12 * PAGE,
};

/* Each read has a place of its own, beside what a model of the file held at its call. */
DEFINE(overlapping_transfers_take_effect_in_the_order_of_their_calls) {
    static char model[2 * SPAN];
    memset(model, 0, sizeof model);
    char *expected = outgoing + 2 * SW_MIB;
    size_t length = 0;
    size_t used = 0;
    uint64_t seed = 1;
    for (int i = 0; i < CALLS; i++) {
        size_t unit = draw(&seed, 3) == 0 ? PAGE : 1;
        size_t offset = draw(&seed, SPAN / unit) * unit;
        size_t size = (1 + draw(&seed, (SPAN >> draw(&seed, 4)) / unit)) * unit;
        sw_io_token token;
        if (draw(&seed, 2) == 0 && offset + size <= length) {
            used = sw_round_up(used, unit);
            memcpy(expected + used, model + offset, size);
            assert_ok(sw_io_read_async(io, path, incoming + used, size, offset, &token));
            used += size;
        } else {
            const char *source = outgoing + draw(&seed, SW_MIB / unit) * unit;
            memcpy(model + offset, source, size);
            length = sw_max(length, offset + size);
            assert_ok(sw_io_write_async(io, path, source, size, offset, &token));
        }
    }
    assert_ok(sw_io_wait_all(io));
    assert_true(used > 0 && memcmp(incoming, expected, used) == 0);
    assert_file_is(model, length);
}

enum {
    WRITERS = 4,
    STRIPES = 160,
    STRIPE_CYCLE = 3 * PAGE + 111,
};

/* Short stripes, and every fourth one long enough to hold whole blocks. */
static size_t stripe_start(size_t stripe) {
    return stripe / 4 * STRIPE_CYCLE + stripe % 4 * 37;
}

typedef struct writer {
    pthread_t thread;
    sw_io *handle;
    size_t number;
    bool succeeded;
} writer;

static void *write_stripes(void *argument) {
    writer *self = argument;
    self->succeeded = true;
    for (size_t stripe = 0; self->succeeded && stripe < STRIPES; stripe++) {
        if ((stripe + stripe / 4) % WRITERS != self->number)
            continue;
        size_t at = stripe_start(stripe);
        size_t size = stripe_start(stripe + 1) - at;
        sw_io_token token;
        self->succeeded =
            sw_io_write_async(self->handle, path, outgoing + at, size, at, &token) == SW_OK &&
            sw_io_read(self->handle, path, incoming + at, size, at) == SW_OK &&
            memcmp(incoming + at, outgoing + at, size) == 0;
    }
    self->succeeded &= sw_io_wait_all(self->handle) == SW_OK;
    return NULL;
}

DEFINE(threads_handles_and_contexts_that_share_blocks_keep_each_others_bytes) {
    sw_io *stranger = io;
    io = NULL;
    reopen_handle("2MB");
    sw_io *sibling;
    assert_ok(sw_io_create(context, &sibling));
    sw_io *handles[WRITERS] = {io, io, sibling, stranger};
    writer writers[WRITERS];
    for (size_t i = 0; i < WRITERS; i++) {
        writers[i] = (writer){.handle = handles[i], .number = i};
        assert_int_equal(pthread_create(&writers[i].thread, NULL, write_stripes, &writers[i]), 0);
    }
    for (size_t i = 0; i < WRITERS; i++)
        pthread_join(writers[i].thread, NULL);
    sw_io_close(sibling);
    sw_io_close(stranger);
    for (size_t i = 0; i < WRITERS; i++)
        assert_true(writers[i].succeeded);
    assert_file_is(outgoing, stripe_start(STRIPES));
}

DEFINE(each_token_keeps_its_own_outcome) {
    write_plainly(path, outgoing, BLOCK + 100);
    sw_io_token tokens[4];
    assert_ok(sw_io_read_async(io, path, incoming, BLOCK + 101, 0, &tokens[0]));
    assert_ok(sw_io_read_async(io, path, incoming + SW_MIB, BLOCK + 100, 0, &tokens[1]));
    assert_ok(sw_io_read_async(io, path_of("missing"), incoming, 0, 0, &tokens[2]));
    assert_ok(sw_io_write_async(io, folder, outgoing, 1, 0, &tokens[3]));
    assert_io_error(sw_io_wait(io, tokens[3]), EISDIR, "a folder");
    assert_io_error(sw_io_wait_all(io), ENODATA, "(and 1 more failed)");
    assert_ok(sw_io_wait_all(io));
    for (int pass = 0; pass < 2; pass++) {
        assert_io_error(sw_io_wait(io, tokens[0]), ENODATA, path);
        assert_ok(sw_io_wait(io, tokens[1]));
        assert_io_error(sw_io_wait(io, tokens[2]), ENOENT, "missing");
    }
    assert_true(memcmp(incoming + SW_MIB, outgoing, BLOCK + 100) == 0);
    assert_int_equal(count_entries(folder), 1);
}

static int cut_file_short(sw_file_direction direction, sw_file_span *request) {
    (void)direction, (void)request;
    return truncate(path, PAGE + 10) == 0 ? 0 : errno;
}

DEFINE(a_file_that_is_cut_short_during_a_read_fails_it) {
    for (size_t shift = 0; shift < 2; shift++) {
        write_plainly(path, outgoing, PAGE + 11);
        spy_on((spy_plan){.fault = cut_file_short});
        assert_io_error(sw_io_read(io, path, incoming + shift, PAGE + 11, 0), ENODATA,
                        "the file ends before that");
        spy_off();
    }
}

DEFINE(reads_at_the_end_of_a_file_that_keeps_growing_succeed) {
    enum {
        APPENDS = 2000
    };
    int appender = open(path, O_WRONLY | O_CREAT, 0600);
    for (size_t i = 0; i < APPENDS; i++) {
        sw_io_token token;
        assert_int_equal(write(appender, outgoing + i, 1), 1);
        assert_ok(sw_io_read_async(io, path, incoming + i, 1, i, &token));
        sched_yield();
    }
    close(appender);
    assert_ok(sw_io_wait_all(io));
    assert_true(memcmp(incoming, outgoing, APPENDS) == 0);
}

static int fill_up(sw_file_direction direction, sw_file_span *request) {
    return direction == SW_FILE_WRITE && request->offset >= 4 * BLOCK ? ENOSPC : 0;
}

DEFINE(a_full_disk_fails_that_write_alone_and_work_resumes) {
    static const spy_plan plans[] = {{.fault = fill_up},
                                     {.fault = fill_up, .allocate_error = ENOSPC}};
    for (size_t i = 0; i < 2 * SW_COUNT_OF(plans); i++) {
        const char *source = outgoing + i % 2;
        write_plainly(path, source, BLOCK + 7);
        spy_on(plans[i / 2]);
        sw_io_token tokens[2];
        assert_ok(sw_io_write_async(io, path, source + BLOCK + 7, SW_MIB, BLOCK + 7, &tokens[0]));
        assert_ok(sw_io_read_async(io, path, incoming, BLOCK + 7, 0, &tokens[1]));
        assert_io_error(sw_io_wait(io, tokens[0]), ENOSPC, "free some space");
        assert_ok(sw_io_wait(io, tokens[1]));
        assert_true(memcmp(incoming, source, BLOCK + 7) == 0);
        spy_off();
        assert_ok(sw_io_write(io, path, source + BLOCK + 7, SW_MIB, BLOCK + 7));
        assert_file_is(source, SW_MIB + BLOCK + 7);
    }
}

DEFINE(a_size_limit_fails_only_the_appends_that_pass_it_and_raises_no_signal) {
    sw_io_token tokens[8];
    sw_status statuses[SW_COUNT_OF(tokens)];
    uint64_t old_limit = limit_file_size(4 * BLOCK);
    for (size_t i = 0; i < SW_COUNT_OF(tokens); i++)
        sw_io_write_async(io, path, outgoing + i * BLOCK, i < 7 ? BLOCK : 1, i * BLOCK, &tokens[i]);
    for (size_t i = 0; i < SW_COUNT_OF(tokens); i++)
        statuses[i] = sw_io_wait(io, tokens[i]);
    limit_file_size(old_limit);
    for (size_t i = 0; i < SW_COUNT_OF(tokens); i++)
        assert_int_equal(statuses[i], i < 4 ? SW_OK : SW_ERROR_IO);
    assert_io_error(statuses[7], EFBIG, "ulimit -f");
    assert_file_is(outgoing, 4 * BLOCK);
}

static int refuse_the_first(sw_file_direction direction, sw_file_span *request) {
    (void)direction;
    static bool refused;
    refused = request->offset == 0 && !refused;
    return refused ? EINVAL : 0;
}

DEFINE(direct_io_refused_at_the_first_write_falls_back_and_says_so) {
    skip_unless_on_a_plain_disk();
    spy_on((spy_plan){.fault = refuse_the_first});
    assert_ok(sw_io_write(io, path, outgoing, BLOCK, 0));
    spy_off();
    assert_file_is(outgoing, BLOCK);
    assert_int_equal(moved().cached_bytes, BLOCK);
    assert_int_equal(warning_count, 1);
    assert_contains(last_warning, "page cache");
}

DEFINE(a_memory_backed_file_works_and_says_so_once) {
    snprintf(path, sizeof path, "%s/stepwell-XXXXXX", memory_folder_or_skip());
    int held = mkstemp(path);
    unlink(path);
    snprintf(path, sizeof path, "/proc/self/fd/%d", held);
    assert_round_trip(5 * BLOCK + 77, 3, 5);
    close(held);
    assert_int_equal(moved().cached_bytes, 2 * (5 * BLOCK + 77));
    assert_int_equal(warning_count, 1);
}

DEFINE(a_thousand_waiting_transfers_need_few_descriptors) {
    size_t before = count_entries("/proc/self/fd");
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){before + 12, limit.rlim_max});
    for (size_t i = 0; i < 1000; i++) {
        sw_io_token token;
        snprintf(path, sizeof path, "%s/%zu", folder, i % 50);
        sw_io_write_async(io, path, outgoing + i / 50 * 9, 9, i / 50 * 9, &token);
    }
    sw_status status = sw_io_wait_all(io);
    setrlimit(RLIMIT_NOFILE, &limit);
    assert_ok(status);
    assert_int_equal(count_entries("/proc/self/fd"), before);
    assert_file_is(outgoing, 180);
}

DEFINE(creating_and_deleting_come_after_the_transfers_on_that_file) {
    sw_io_token tokens[2];
    assert_ok(sw_io_write_async(io, path, outgoing + 1, SW_MIB, 0, &tokens[0]));
    assert_ok(sw_io_create_file(io, path));
    assert_file_is(outgoing, 0);
    assert_ok(sw_io_write_async(io, path, outgoing + 1, SW_MIB, 0, &tokens[0]));
    assert_ok(sw_io_read_async(io, path, incoming, SW_MIB, 0, &tokens[1]));
    assert_ok(sw_io_delete_file(io, path));
    assert_true(memcmp(incoming, outgoing + 1, SW_MIB) == 0);
    assert_ok(sw_io_wait_all(io));
    assert_io_error(sw_io_delete_file(io, path), ENOENT, path);
}

DEFINE(a_transfer_goes_on_with_no_caller_and_closing_tells_of_an_unseen_failure) {
    sw_io_token token;
    assert_ok(sw_io_write_async(io, path, outgoing + 1, SW_MIB, 0, &token));
    for (bool complete = false; !complete; sched_yield())
        assert_ok(sw_io_poll(io, token, &complete));
    assert_ok(sw_io_write_async(io, path, outgoing + 1 + SW_MIB, 99999, SW_MIB, &token));
    assert_ok(sw_io_read_async(io, path_of("missing"), incoming, 1, 0, &token));
    warning_count = 0;
    sw_io_close(io);
    io = NULL;
    assert_file_is(outgoing + 1, SW_MIB + 99999);
    assert_int_equal(warning_count, 1);
    assert_contains(last_warning, "missing");
}

static bool child_is_refused(sw_io_token token) {
    bool complete;
    sw_io *other;
    bool refused = sw_io_wait(io, token) == SW_ERROR_STATE &&
                   sw_io_poll(io, token, &complete) == SW_ERROR_STATE &&
                   sw_io_wait_all(io) == SW_ERROR_STATE &&
                   sw_io_delete_file(io, path) == SW_ERROR_STATE &&
                   sw_io_write(io, path, "x", 1, 0) == SW_ERROR_STATE &&
                   sw_io_create(context, &other) == SW_ERROR_STATE;
    sw_io_close(io);
    return refused;
}

DEFINE(a_pending_token_is_refused_in_a_forked_child_and_completes_in_the_parent) {
    spy_on((spy_plan){.hold = !engine_is("blocking")});
    sw_io_token token;
    bool complete;
    assert_ok(sw_io_write_async(io, path, outgoing, SW_MIB + 1, 0, &token));
    assert_ok(sw_io_poll(io, token, &complete));
    assert_int_equal(complete, engine_is("blocking"));
    pid_t child = fork();
    if (child == 0)
        _exit(!child_is_refused(token));
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    spy_release();
    assert_ok(sw_io_wait(io, token));
    assert_file_is(outgoing, SW_MIB + 1);
}

DEFINE(bad_arguments_are_refused_and_waiting_for_nothing_is_not) {
    assert_ok(sw_io_wait_all(io));
    assert_ok(sw_io_wait(io, 0));
    sw_io_token token = 5;
    bool complete;
    sw_status statuses[] = {
        sw_io_create(context, NULL),
        sw_io_wait_all(NULL),
        sw_io_wait(io, 1),
        sw_io_poll(io, 1, &complete),
        sw_io_poll(io, 0, NULL),
        sw_io_get_stats(io, NULL),
        sw_io_create_file(io, NULL),
        sw_io_write(io, "", outgoing, 1, 0),
        sw_io_write(io, path, NULL, 1, 0),
        sw_io_write(io, path, outgoing, 1, INT64_MAX),
        sw_io_write(io, path, outgoing, SIZE_MAX, 2),
        sw_io_write_async(io, path, outgoing, 1, 0, NULL),
        sw_io_write_async(io, path, outgoing, 1, UINT64_MAX, &token),
    };
    for (size_t i = 0; i < SW_COUNT_OF(statuses); i++)
        assert_int_equal(statuses[i], SW_ERROR_ARGUMENT);
    assert_int_equal(token, 0);
    assert_int_equal(count_entries(folder), 0);

    assert_int_equal(mkfifo(path, 0600), 0);
    assert_io_error(sw_io_read(io, path, incoming, 1, 0), ENXIO, "a pipe");
    assert_io_error(sw_io_write(io, path, outgoing, 1, 0), ENXIO, "a pipe");
    assert_io_error(sw_io_delete_file(io, path), ENXIO, "a pipe");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        HANDLE_TEST(any_size_address_and_offset_moves_its_bytes_and_no_others),
        HANDLE_TEST(only_the_ragged_ends_of_a_write_use_the_page_cache),
        HANDLE_TEST(a_block_larger_than_a_buffer_is_not_written_both_directly_and_cached),
        HANDLE_TEST(a_write_fails_if_its_file_system_tells_of_that_only_at_a_close),
        HANDLE_TEST(a_failure_at_a_close_counts_for_each_write_that_shares_the_file),
        HANDLE_TEST(buffers_are_charged_while_a_handle_is_open_even_in_the_least_budget),
        HANDLE_TEST(overlapping_transfers_take_effect_in_the_order_of_their_calls),
        HANDLE_TEST(threads_handles_and_contexts_that_share_blocks_keep_each_others_bytes),
        HANDLE_TEST(each_token_keeps_its_own_outcome),
        HANDLE_TEST(a_file_that_is_cut_short_during_a_read_fails_it),
        HANDLE_TEST(reads_at_the_end_of_a_file_that_keeps_growing_succeed),
        HANDLE_TEST(a_full_disk_fails_that_write_alone_and_work_resumes),
        HANDLE_TEST(a_size_limit_fails_only_the_appends_that_pass_it_and_raises_no_signal),
        HANDLE_TEST(direct_io_refused_at_the_first_write_falls_back_and_says_so),
        HANDLE_TEST(a_memory_backed_file_works_and_says_so_once),
        HANDLE_TEST(a_thousand_waiting_transfers_need_few_descriptors),
        HANDLE_TEST(creating_and_deleting_come_after_the_transfers_on_that_file),
        HANDLE_TEST(a_transfer_goes_on_with_no_caller_and_closing_tells_of_an_unseen_failure),
        HANDLE_TEST(a_pending_token_is_refused_in_a_forked_child_and_completes_in_the_parent),
        HANDLE_TEST(bad_arguments_are_refused_and_waiting_for_nothing_is_not),
    };
    static const char *const engines[] = {"io_uring", "libaio", "threads", "plugin", "blocking"};
    int failures = 0;
    for (size_t i = 0; i < SW_COUNT_OF(engines); i++)
        if (choose_engine(engines[i]))
            failures += cmocka_run_group_tests_name(engines[i], tests, NULL, NULL);
    return failures != 0;
}
