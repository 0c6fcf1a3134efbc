/* Transfers that come short, stall or fail. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "conformance.h"
#include "fixture.h"

static size_t most_bytes;

static int shorten(sw_file_direction direction, sw_file_span *request) {
    (void)direction;
    request->size = sw_min(request->size, most_bytes);
    return 0;
}

static void assert_round_trip_in_pieces(size_t piece) {
    most_bytes = piece;
    spy_on((spy_plan){.fault = shorten});
    assert_ok(store(PAGE, 3 * BLOCK));
    assert_stored(PAGE, 3 * BLOCK);
    assert_int_equal(spy_seen().requests, 2 * 3 * sw_divide_up(BLOCK, piece));
    assert_int_equal(sw_queue_get_stats(queue).bytes_written, 3 * BLOCK);
}

static void short_transfers_are_continued(void **state) {
    (void)state;
    assert_round_trip_in_pieces(3 * sw_file_alignment(file));
}

static void short_buffered_transfers_are_continued_from_any_byte(void **state) {
    (void)state;
    spy_on((spy_plan){.refused_flags = O_DIRECT});
    reopen_file(folder);
    assert_round_trip_in_pieces(1001);
}

static void a_write_that_never_moves_a_byte_fails(void **state) {
    (void)state;
    most_bytes = 0;
    spy_on((spy_plan){.fault = shorten});
    assert_io_error(store(0, PAGE), EIO, "cannot write to");
}

static int the_error;
static size_t failures_left;

static int fail_at_first(sw_file_direction direction, sw_file_span *request) {
    (void)direction, (void)request;
    if (failures_left == 0)
        return 0;
    failures_left--;
    return the_error;
}

static void fail_next(size_t count, int error) {
    the_error = error;
    failures_left = count;
    spy_on((spy_plan){.fault = fail_at_first});
}

static void interrupted_and_postponed_requests_are_tried_again(void **state) {
    (void)state;
    fail_next(20, EINTR);
    assert_ok(store(0, 2 * BLOCK));
    fail_next(20, EAGAIN);
    assert_stored(0, 2 * BLOCK);
    assert_int_equal(spy_seen().requests, 20 + 2);
}

static void a_system_that_stays_busy_gives_an_error_and_no_hang(void **state) {
    (void)state;
    fail_next(SIZE_MAX, EAGAIN);
    assert_io_error(store(0, PAGE), EAGAIN, "lower aio_queue_depth");
}

static void a_batch_that_the_kernel_takes_in_part_is_done_once_each(void **state) {
    (void)state;
    spy_on((spy_plan){.one_at_a_time = true});
    assert_ok(store(0, 40 * BLOCK));
    assert_stored(0, 40 * BLOCK);
    assert_int_equal(spy_seen().requests, 2 * 40);
}

#define ROOM (20 * BLOCK + PAGE)

static int fill_up(sw_file_direction direction, sw_file_span *request) {
    if (direction == SW_FILE_READ)
        return 0;
    if (request->offset >= ROOM)
        return ENOSPC;
    request->size = sw_min(request->size, ROOM - request->offset);
    return 0;
}

static void a_disk_that_fills_mid_write_keeps_earlier_data_and_work_resumes(void **state) {
    (void)state;
    spy_on((spy_plan){.fault = fill_up});
    assert_ok(store(0, 2 * BLOCK));
    assert_io_error(store(2 * BLOCK, 100 * BLOCK), ENOSPC, "free some space");
    assert_contains(sw_last_error(), folder);
    assert_stored(0, 2 * BLOCK);
    spy_off();
    assert_ok(store(2 * BLOCK, 100 * BLOCK));
    assert_stored(0, 102 * BLOCK);
}

/* The limit binds the test's own output too, so nothing is asserted while it stands. SIGXFSZ keeps
 * its default action, which would end the process. */
static sw_status under_size_limit(rlim_t bytes, sw_status (*act)(uint64_t offset, size_t size),
                                  uint64_t offset, size_t size) {
    struct rlimit before;
    getrlimit(RLIMIT_FSIZE, &before);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){bytes, before.rlim_max});
    sw_status status = act(offset, size);
    setrlimit(RLIMIT_FSIZE, &before);
    return status;
}

static void a_size_limit_met_mid_write_keeps_earlier_data_and_work_resumes(void **state) {
    (void)state;
    rlim_t limits[] = {3 * BLOCK, 3 * BLOCK + PAGE, 3 * BLOCK + PAGE + 100};
    for (size_t i = 0; i < SW_COUNT_OF(limits); i++) {
        reopen_file(folder);
        bool direct = sw_file_is_direct(file);
        assert_ok(under_size_limit(limits[i], store, 0, 2 * BLOCK));
        assert_io_error(under_size_limit(limits[i], store, 2 * BLOCK, 4 * BLOCK), EFBIG,
                        "ulimit -f");
        assert_stored(0, 2 * BLOCK);
        assert_ok(store(2 * BLOCK, 4 * BLOCK));
        assert_stored(0, 6 * BLOCK);
        assert_int_equal(sw_file_is_direct(file), direct);
    }
}

static sw_status allocate(uint64_t offset, size_t size) {
    return sw_file_allocate(file, offset, size);
}

static void a_lack_of_room_shows_when_space_is_claimed(void **state) {
    (void)state;
    assert_ok(allocate(0, 4 * BLOCK));
    assert_ok(under_size_limit(2 * BLOCK, allocate, BLOCK, BLOCK));
    assert_io_error(under_size_limit(2 * BLOCK, allocate, BLOCK, 2 * BLOCK), EFBIG, "ulimit -f");
    spy_on((spy_plan){.allocate_error = ENOSPC});
    assert_io_error(allocate(4 * BLOCK, BLOCK), ENOSPC, "free some space");
}

static void a_truncated_file_fails_reads_past_its_end_promptly(void **state) {
    (void)state;
    off_t lengths[] = {BLOCK, BLOCK + PAGE, BLOCK + PAGE + 100, 2 * BLOCK - 1};
    for (size_t i = 0; i < SW_COUNT_OF(lengths); i++) {
        assert_ok(store(0, 2 * BLOCK));
        assert_int_equal(ftruncate(descriptor, lengths[i]), 0);
        spy_on((spy_plan){0});
        assert_io_error(transfer(SW_FILE_READ, incoming, 0, 2 * BLOCK), ENODATA, "past the end");
        assert_in_range(spy_seen().requests, 2, 10);
        assert_stored(0, BLOCK);
    }
}

/* Linux reports an unreadable sector as ENODATA. */
static void a_failing_disk_is_blamed_and_a_later_read_works(void **state) {
    (void)state;
    int errors[] = {EIO, ENODATA};
    assert_ok(store(0, 100 * BLOCK));
    for (size_t i = 0; i < SW_COUNT_OF(errors); i++) {
        fail_next(1, errors[i]);
        assert_io_error(transfer(SW_FILE_READ, incoming, 0, 100 * BLOCK), errors[i],
                        "check the disk");
        assert_contains(sw_last_error(), strerror(errors[i]));
        assert_stored(0, 100 * BLOCK);
    }
}

static int refuse_direct(sw_file_direction direction, sw_file_span *request) {
    (void)direction, (void)request;
    return fcntl(descriptor, F_GETFL) & O_DIRECT ? EINVAL : 0;
}

static void assert_buffered_with_one_warning(void) {
    assert_false(sw_file_is_direct(file));
    assert_false(fcntl(descriptor, F_GETFL) & O_DIRECT);
    assert_int_equal(warnings_of_file(), 1);
    assert_contains(last_warning, "page cache");
    assert_contains(last_warning, folder);
}

static void refuse_direct_from_now_on(void) {
    if (!sw_file_is_direct(file))
        skip();
    spy_on((spy_plan){.fault = refuse_direct});
}

static void direct_io_refused_at_open_falls_back_and_says_so(void **state) {
    (void)state;
    if (!sw_file_is_direct(file))
        skip();
    spy_on((spy_plan){.refused_flags = O_DIRECT});
    reopen_file(folder);
    assert_ok(store(0, 40 * BLOCK));
    assert_stored(0, 40 * BLOCK);
    assert_buffered_with_one_warning();
}

static void direct_io_refused_at_the_first_write_falls_back_and_says_so(void **state) {
    (void)state;
    size_t alignment = sw_file_alignment(file);
    refuse_direct_from_now_on();
    assert_ok(store(0, 40 * BLOCK));
    assert_stored(0, 40 * BLOCK);
    assert_buffered_with_one_warning();
    assert_int_equal(sw_file_alignment(file), alignment);
}

static void direct_io_refused_at_a_read_still_gives_what_was_written(void **state) {
    (void)state;
    assert_ok(store(0, 40 * BLOCK));
    refuse_direct_from_now_on();
    assert_stored(0, 40 * BLOCK);
    assert_buffered_with_one_warning();
}

static void a_refusal_that_buffering_does_not_cure_is_an_error(void **state) {
    (void)state;
    fail_next(SIZE_MAX, EINVAL);
    assert_io_error(store(0, BLOCK), EINVAL, "set offload_path");
}

int run_fault_tests(void) {
    const struct CMUnitTest faults[] = {
        TEST(short_transfers_are_continued),
        TEST(short_buffered_transfers_are_continued_from_any_byte),
        TEST(a_write_that_never_moves_a_byte_fails),
        TEST(interrupted_and_postponed_requests_are_tried_again),
        TEST(a_system_that_stays_busy_gives_an_error_and_no_hang),
        TEST(a_batch_that_the_kernel_takes_in_part_is_done_once_each),
        TEST(a_disk_that_fills_mid_write_keeps_earlier_data_and_work_resumes),
        TEST(a_size_limit_met_mid_write_keeps_earlier_data_and_work_resumes),
        TEST(a_lack_of_room_shows_when_space_is_claimed),
        TEST(a_truncated_file_fails_reads_past_its_end_promptly),
        TEST(a_failing_disk_is_blamed_and_a_later_read_works),
        TEST(direct_io_refused_at_open_falls_back_and_says_so),
        TEST(direct_io_refused_at_the_first_write_falls_back_and_says_so),
        TEST(direct_io_refused_at_a_read_still_gives_what_was_written),
        TEST(a_refusal_that_buffering_does_not_cure_is_an_error),
    };
    return cmocka_run_group_tests(faults, NULL, NULL);
}
