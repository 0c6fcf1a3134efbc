/* What one thread sees of a healthy disk. */
#include <fcntl.h>
#include <sched.h>
#include <string.h>
#include <unistd.h>

#include "base/os_memory.h"
#include "conformance.h"
#include "fixture.h"

static void the_engine_asked_for_is_the_one_reported(void **state) {
    (void)state;
    assert_string_equal(sw_queue_get_stats(queue).engine, engine);
}

/* Each direction is checked against plain calls, so that two faults cannot cancel. */
static void a_span_of_any_size_moves_its_bytes_and_no_others(void **state) {
    (void)state;
    size_t unit = sw_file_alignment(file);
    size_t sizes[] = {unit, BLOCK - unit, BLOCK, BLOCK + unit, sw_round_up(28824000, unit)};
    for (size_t i = 0; i < SW_COUNT_OF(sizes); i++) {
        size_t size = sizes[i];
        uint64_t offset = (2 * i + 1) * unit;
        fill(outgoing + unit, offset, size);
        assert_ok(transfer(SW_FILE_WRITE, outgoing + unit, offset, size));
        assert_int_equal(pread(descriptor, incoming, size + unit, (off_t)offset), size);
        assert_true(holds(incoming, offset, size));

        memset(incoming, 0, size);
        fill(incoming, 0, unit);
        fill(incoming + unit + size, 0, unit);
        assert_ok(transfer(SW_FILE_READ, incoming + unit, offset, size));
        assert_true(holds(incoming + unit, offset, size));
        assert_true(holds(incoming, 0, unit) && holds(incoming + unit + size, 0, unit));
    }
}

static void a_list_gathers_scattered_and_empty_spans(void **state) {
    (void)state;
    size_t unit = sw_file_alignment(file);
    sw_file_span spans[1000];
    assert_ok(store(0, 1024 * unit));
    for (size_t i = 0; i < SW_COUNT_OF(spans); i++)
        spans[i] = (sw_file_span){incoming + 2 * i * unit, i * 389 % 1021 * unit, i % 3 * unit};
    sw_token token;
    sw_queue_submit(queue, &token, file, SW_FILE_READ, spans, SW_COUNT_OF(spans));
    assert_ok(sw_queue_wait(queue, &token));
    for (size_t i = 0; i < SW_COUNT_OF(spans); i++)
        assert_true(holds(spans[i].buffer, spans[i].offset, spans[i].size));
}

static void offsets_past_32_bits_do_not_wrap(void **state) {
    (void)state;
    uint64_t offsets[] = {0, 2 * SW_GIB - BLOCK, 4 * SW_GIB - BLOCK, 8 * SW_GIB};
    for (size_t i = 0; i < SW_COUNT_OF(offsets); i++) {
        assert_ok(sw_file_allocate(file, offsets[i], 2 * BLOCK));
        assert_ok(store(offsets[i], 2 * BLOCK));
    }
    for (size_t i = 0; i < SW_COUNT_OF(offsets); i++)
        assert_stored(offsets[i], 2 * BLOCK);
    assert_int_equal(lseek(descriptor, 0, SEEK_END), 8 * SW_GIB + 2 * BLOCK);
}

static char *huge_buffer;
static uint64_t huge_covered;

static int follow_huge_span(sw_file_direction direction, sw_file_span *request) {
    (void)direction;
    if (request->offset == huge_covered && request->buffer == huge_buffer + huge_covered)
        huge_covered += request->size;
    return 0;
}

/* The null device takes the bytes without touching them, so this needs no memory and no disk. */
static void a_span_past_32_bits_is_written_to_its_last_byte(void **state) {
    (void)state;
#ifdef THREAD_SANITIZER
    skip(); /* ThreadSanitizer would write gigabytes of shadow for them. */
#endif
    size_t size = 4 * SW_GIB + PAGE;
    reopen(8 * SW_GIB, 1);
    int sink = open("/dev/null", O_WRONLY);
    assert_int_equal(dup2(sink, descriptor), descriptor);
    close(sink);
    void *addresses;
    assert_ok(sw_os_reserve(size, &addresses));
    huge_buffer = addresses;

    spy_on((spy_plan){.fault = follow_huge_span});
    assert_ok(transfer(SW_FILE_WRITE, addresses, 0, size));
    assert_int_equal(huge_covered, size);
    assert_int_equal(sw_queue_get_stats(queue).bytes_written, size);
    sw_os_unreserve(addresses, size);
}

static void requests_are_as_large_as_the_block_size_and_no_larger(void **state) {
    (void)state;
    size_t block_sizes[] = {PAGE, 3 * PAGE, SW_MIB};
    for (size_t i = 0; i < SW_COUNT_OF(block_sizes); i++) {
        reopen(block_sizes[i], 4);
        spy_on((spy_plan){0});
        size_t size = 5 * block_sizes[i] + PAGE;
        assert_ok(store(0, size));
        assert_stored(0, size);
        assert_int_equal(spy_seen().largest, block_sizes[i]);
        assert_int_equal(spy_seen().requests, 2 * 6);
    }
}

static void statistics_count_requests_and_bytes(void **state) {
    (void)state;
    assert_ok(store(0, 3 * BLOCK));
    assert_stored(0, BLOCK + PAGE);
    sw_queue_stats stats = sw_queue_get_stats(queue);
    assert_int_equal(stats.writes, 3);
    assert_int_equal(stats.bytes_written, 3 * BLOCK);
    assert_int_equal(stats.reads, 2);
    assert_int_equal(stats.bytes_read, BLOCK + PAGE);
}

static void waiting_with_nothing_queued_returns_at_once(void **state) {
    (void)state;
    sw_token token = {0};
    assert_true(sw_queue_poll(queue, &token));
    assert_ok(sw_queue_wait(queue, &token));
    sw_queue_submit(queue, &token, file, SW_FILE_READ, NULL, 0);
    assert_true(sw_queue_poll(queue, &token));
    assert_ok(sw_queue_wait(queue, &token));
    assert_ok(transfer(SW_FILE_READ, NULL, 12345, 0));
    assert_int_equal(sw_queue_get_stats(queue).reads, 0);
}

static void each_token_keeps_its_own_outcome_however_often_it_is_waited_for(void **state) {
    (void)state;
    sw_file_span spans[100];
    sw_token tokens[SW_COUNT_OF(spans)];
    list_pages(spans, incoming, SW_COUNT_OF(spans));
    assert_ok(store(0, SW_COUNT_OF(spans) * PAGE));
    for (size_t i = 0; i < SW_COUNT_OF(spans); i++) {
        spans[i].offset += i % 2 * SW_GIB;
        sw_queue_submit(queue, &tokens[i], file, SW_FILE_READ, &spans[i], 1);
    }
    for (int pass = 0; pass < 2; pass++) {
        for (size_t i = SW_COUNT_OF(spans); i-- > 0;) {
            assert_int_equal(sw_queue_wait(queue, &tokens[i]), i % 2 ? SW_ERROR_IO : SW_OK);
            if (i % 2)
                assert_contains(sw_last_error(), sw_count_text(spans[i].offset).text);
            else
                assert_true(holds(spans[i].buffer, spans[i].offset, PAGE));
        }
    }
}

static void a_token_completes_without_a_wait_and_can_be_used_again(void **state) {
    (void)state;
    assert_ok(store(0, 4 * BLOCK));
    sw_token token;
    for (int round = 0; round < 4; round++) {
        sw_file_span span = {incoming, round % 2 ? round * BLOCK : SW_GIB, BLOCK};
        sw_queue_submit(queue, &token, file, SW_FILE_READ, &span, 1);
        while (!sw_queue_poll(queue, &token))
            sched_yield();
        assert_int_equal(holds(incoming, span.offset, BLOCK), round % 2);
        assert_int_equal(sw_queue_wait(queue, &token), round % 2 ? SW_OK : SW_ERROR_IO);
    }
}

static void a_bad_span_fails_its_list_before_anything_is_moved(void **state) {
    (void)state;
    size_t half = sw_file_alignment(file) / 2;
    bool direct = sw_file_is_direct(file);
    sw_file_span bad[] = {
        {outgoing + half, 0, PAGE},
        {outgoing, half, PAGE},
        {outgoing, 0, PAGE + half},
        {outgoing, (UINT64_C(1) << 63) - PAGE, PAGE},
        {outgoing, UINT64_MAX - PAGE + 1, 2 * PAGE},
    };
    for (size_t i = 0; i < SW_COUNT_OF(bad); i++) {
        sw_file_span spans[] = {{outgoing, 0, PAGE}, bad[i]};
        sw_token token;
        sw_queue_submit(queue, &token, file, SW_FILE_WRITE, spans, SW_COUNT_OF(spans));
        assert_int_equal(sw_queue_wait(queue, &token), SW_ERROR_ARGUMENT);
        assert_contains(sw_last_error(), "must be multiples of");
    }
    assert_int_equal(lseek(descriptor, 0, SEEK_END), 0);
    assert_int_equal(sw_file_is_direct(file), direct);
}

static void a_queue_deeper_than_the_disks_own_works(void **state) {
    (void)state;
    /* All processes share fs.queue-max-nr, so taking half of it could starve other tests. */
    reopen(PAGE, engine_is("libaio") ? 4096 : 32768);
    assert_ok(sw_file_allocate(file, 0, BUFFER_BYTES));
    assert_ok(store(0, BUFFER_BYTES));
    assert_stored(0, BUFFER_BYTES);
}

static void closing_the_queue_finishes_what_was_submitted(void **state) {
    (void)state;
    sw_file_span spans[200];
    sw_token tokens[SW_COUNT_OF(spans)];
    size_t size = SW_COUNT_OF(spans) * PAGE;
    list_pages(spans, outgoing, SW_COUNT_OF(spans));
    fill(outgoing, 0, size);
    for (size_t i = 0; i < SW_COUNT_OF(spans); i++)
        sw_queue_submit(queue, &tokens[i], file, SW_FILE_WRITE, &spans[i], 1);
    sw_queue_close(queue);
    queue = NULL;
    assert_int_equal(pread(descriptor, incoming, size, 0), size);
    assert_true(holds(incoming, 0, size));
}

int run_transfer_tests(void) {
    const struct CMUnitTest transfers[] = {
        TEST(the_engine_asked_for_is_the_one_reported),
        TEST(a_span_of_any_size_moves_its_bytes_and_no_others),
        TEST(a_list_gathers_scattered_and_empty_spans),
        TEST(offsets_past_32_bits_do_not_wrap),
        TEST(a_span_past_32_bits_is_written_to_its_last_byte),
        TEST(requests_are_as_large_as_the_block_size_and_no_larger),
        TEST(statistics_count_requests_and_bytes),
        TEST(waiting_with_nothing_queued_returns_at_once),
        TEST(each_token_keeps_its_own_outcome_however_often_it_is_waited_for),
        TEST(a_token_completes_without_a_wait_and_can_be_used_again),
        TEST(a_bad_span_fails_its_list_before_anything_is_moved),
        TEST(a_queue_deeper_than_the_disks_own_works),
        TEST(closing_the_queue_finishes_what_was_submitted),
    };
    return cmocka_run_group_tests(transfers, NULL, NULL);
}
