/* Streams, against the C library's reads and writes and a checksum taken in one go. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include <xxhash.h>

#include "support.h"

enum {
    ROUNDS = 60,
    MOST_RUNS = 6,
};

static uint64_t draws;

/* A number below `bound`, the same on every run. */
static size_t draw(size_t bound) {
    draws++;
    return XXH3_64bits(&draws, sizeof draws) % bound;
}

/* Nothing, a few bytes, close to whole pages, or anything up to `most`. */
static size_t draw_size(size_t most) {
    size_t sizes[] = {draw(3), draw(300), draw(4) * PAGE, (1 + draw(4)) * PAGE - 1, draw(most + 1)};
    return sw_min(sizes[draw(SW_COUNT_OF(sizes))], most);
}

static sw_buffer draw_buffer(size_t index) {
    size_t pages[] = {2, 3, 5, 16, 67};
    return buffer_of(index, pages[draw(SW_COUNT_OF(pages))]);
}

/* Fills `outgoing` with bytes that no earlier round left in a buffer. */
static void draw_contents(size_t size) {
    fill(outgoing, draw(SW_GIB) * 8, size + 8);
}

static const char *create_at(const char *path) {
    sw_file_close(file);
    file = NULL;
    assert_ok(sw_file_create_new(path, &file));
    return path;
}

static const char *open_contents(const char *path, size_t size) {
    draw_contents(size);
    write_plainly(path, outgoing, size);
    sw_file_close(file);
    file = NULL;
    uint64_t bytes;
    assert_ok(sw_file_open(path, &file, &bytes));
    return path;
}

typedef struct run {
    sw_output *output;
    size_t summed; /* Where the checksum starts. */
    size_t next;
    size_t end;
} run;

/* Returns whether the run is over. */
static bool step_output(run *own) {
    size_t size = draw_size(own->end - own->next);
    assert_ok(sw_output_write(own->output, size ? outgoing + own->next : NULL, size));
    own->next += size;
    assert_int_equal(sw_output_offset(own->output), own->next);
    bool over = own->next == own->end && draw(2);
    if (over)
        assert_ok(sw_output_flush(own->output));
    if (over || draw(8) == 0) {
        assert_int_equal(sw_output_take_checksum(own->output),
                         XXH3_64bits(outgoing + own->summed, own->next - own->summed));
        own->summed = own->next;
    }
    if (over)
        sw_output_close(own->output);
    return over;
}

static void write_neighbours(const char *path) {
    create_at(path);
    run runs[MOST_RUNS];
    size_t count = 1 + draw(MOST_RUNS);
    size_t total = 0;
    for (size_t i = 0; i < count; i++) {
        runs[i] = (run){.summed = total, .next = total, .end = total + draw_size(100 * PAGE)};
        assert_ok(sw_output_open(queue, file, total, draw_buffer(i), &runs[i].output));
        total = runs[i].end;
    }
    draw_contents(total);
    if (draw(2))
        assert_ok(sw_file_allocate(file, 0, total));
    while (count > 0) {
        run *chosen = &runs[draw(count)];
        if (step_output(chosen))
            *chosen = runs[--count];
    }
    size_t length = read_plainly(path, incoming);
    assert_int_equal(unlink(path), 0);
    assert_true(length >= total);
    assert_int_equal(memcmp(incoming, outgoing, total), 0);
}

/* Gathers the bytes that it takes in `incoming`, for the checksum. */
static void step_input(sw_input *input, size_t size, char **taken) {
    const char *expected = outgoing + sw_input_offset(input);
    char *start = *taken;
    size_t way = draw(4);
    if (way == 0) {
        assert_ok(sw_input_skip(input, size));
        return;
    }
    if (way == 1) {
        assert_ok(sw_input_pour(input, size, appending_at(taken)));
    } else {
        assert_ok(sw_input_read(input, start, size));
        *taken += size;
    }
    assert_ptr_equal(*taken, start + size);
    assert_int_equal(memcmp(start, expected, size), 0);
}

static void read_a_run(const char *path) {
    size_t length = draw_size(PAGE) + draw(200 * PAGE);
    open_contents(path, length);
    assert_int_equal(unlink(path), 0);
    size_t next = draw_size(length);
    size_t end = length - (draw(2) ? 0 : draw_size(length - next));
    sw_input *input;
    assert_ok(sw_input_open(queue, file, next, end - next, draw_buffer(0), &input));
    for (char *taken = incoming; next < end;) {
        size_t size = draw_size(sw_min(end - next, 40 * PAGE));
        step_input(input, size, &taken);
        next += size;
        assert_int_equal(sw_input_offset(input), next);
        if (next == end || draw(8) == 0) {
            assert_int_equal(sw_input_take_checksum(input),
                             XXH3_64bits(incoming, taken - incoming));
            taken = incoming;
        }
    }
    assert_corrupt(sw_input_read(input, incoming, 1), path, "truncated");
    sw_input_close(input);
}

static void play_rounds(const char *path, uint64_t seed) {
    draws = seed << 32;
    for (int round = 0; round < ROUNDS; round++) {
        write_neighbours(path);
        read_a_run(path);
    }
    assert_int_equal(warning_count, 0);
}

static void streams_agree_with_plain_reads_and_writes(void **state) {
    (void)state;
    play_rounds(path_of("file"), 1);
}

static void they_agree_in_memory_backed_folders(void **state) {
    (void)state;
    char path[64];
    snprintf(path, sizeof path, "%s/stepwell-%s", memory_folder_or_skip(), folder);
    play_rounds(path, 2);
    assert_false(sw_file_is_direct(file));
}

static int shorten_or_interrupt(sw_file_direction direction, sw_file_span *request) {
    (void)direction;
    static size_t seen;
    if (++seen % 3 == 0 && request->size > PAGE)
        request->size = PAGE;
    return seen % 7 == 0 ? EINTR : 0;
}

static void they_agree_when_transfers_fall_short_and_no_space_can_be_claimed(void **state) {
    (void)state;
    reopen(2 * PAGE, 2);
    spy_on((spy_plan){.fault = shorten_or_interrupt, .allocate_error = EOPNOTSUPP});
    play_rounds(path_of("file"), 3);
}

static sw_status write_run(size_t from, size_t to, size_t pages) {
    sw_output *output;
    assert_ok(sw_output_open(queue, file, from, buffer_of(0, pages), &output));
    sw_status status = SW_OK;
    for (size_t at = from; status == SW_OK && at < to; at += 1000)
        status = sw_output_write(output, outgoing + at, sw_min(1000, to - at));
    if (status == SW_OK)
        status = sw_output_flush(output);
    if (status != SW_OK) {
        sw_error_record(0, "something else");
        assert_int_equal(sw_output_write(output, "x", 1), status);
        assert_int_equal(sw_output_flush(output), status);
    }
    sw_output_close(output);
    return status;
}

static void bytes_that_were_flushed_can_be_rewritten_and_read_back(void **state) {
    (void)state;
    size_t total = 5 * PAGE + 9;
    const char *path = create_at(path_of("file"));
    draw_contents(total);
    assert_ok(write_run(0, total, 2));
    memset(outgoing + PAGE - 3, 'x', 8);
    assert_ok(write_run(PAGE - 3, PAGE + 5, 2));
    assert_ok(sw_file_finish(file, total));
    assert_int_equal(read_plainly(path, incoming), total);
    assert_memory_equal(incoming, outgoing, total);

    sw_input *input;
    assert_ok(sw_input_open(queue, file, 0, total, buffer_of(0, 2), &input));
    assert_ok(sw_input_read(input, incoming + total, total));
    sw_input_close(input);
    assert_memory_equal(incoming + total, outgoing, total);
}

static size_t requests_until_failure;

static int fail_once(sw_file_direction direction, sw_file_span *request) {
    (void)direction;
    (void)request;
    return requests_until_failure-- == 0 ? EIO : 0;
}

static void fail_request(size_t index) {
    spy_off();
    requests_until_failure = index;
    spy_on((spy_plan){.fault = fail_once});
}

static void whichever_write_fails_the_output_says_so_from_then_on(void **state) {
    (void)state;
    const char *path = create_at(path_of("file"));
    assert_ok(write_run(0, 20 * PAGE, 8));
    spy_on((spy_plan){0});
    assert_ok(write_run(100, 19 * PAGE + 100, 8));
    size_t requests = spy_seen().requests;
    assert_true(requests >= 10);
    for (size_t i = 0; i < requests; i++) {
        fail_request(i);
        assert_io_error(write_run(100, 19 * PAGE + 100, 8), EIO, path);
    }
}

static void whichever_read_fails_the_input_says_so_from_then_on(void **state) {
    (void)state;
    size_t total = 20 * PAGE - 1;
    const char *path = open_contents(path_of("file"), total);
    for (size_t i = 0; i < 10; i++) {
        fail_request(i);
        sw_input *input;
        assert_ok(sw_input_open(queue, file, 0, total, buffer_of(0, 8), &input));
        assert_io_error(sw_input_read(input, incoming, total), EIO, path);
        assert_io_error(sw_input_read(input, incoming, 1), EIO, path);
        sw_error_record(0, "the caller's");
        sw_input_close(input);
        assert_string_equal(sw_last_error(), "the caller's");
    }
}

static void a_growing_file_fills_the_room_that_there_is_and_then_fails(void **state) {
    (void)state;
    const char *path = create_at(path_of("file"));
    uint64_t old_limit = limit_file_size(10 * PAGE);
    sw_status fitting = write_run(0, 10 * PAGE, 4);
    sw_status exceeding = write_run(10 * PAGE, 10 * PAGE + 1, 4);
    limit_file_size(old_limit);
    assert_int_equal(fitting, SW_OK);
    assert_io_error(exceeding, EFBIG, path);
}

static void a_run_past_the_end_of_the_file_is_corrupt(void **state) {
    (void)state;
    const char *path = open_contents(path_of("file"), 9 * PAGE + 10);
    sw_input *input;
    sw_buffer buffer = buffer_of(0, 2);
    assert_corrupt(sw_input_open(queue, file, 9 * PAGE, 11, buffer, &input), path, "only 10");
    assert_corrupt(sw_input_open(queue, file, 5, UINT64_MAX, buffer, &input), path, "truncated");
    assert_corrupt(sw_input_open(queue, file, UINT64_MAX, 5, buffer, &input), path, "truncated");

    assert_ok(sw_input_open(queue, file, 0, 9 * PAGE + 10, buffer, &input));
    assert_corrupt(sw_input_skip(input, UINT64_MAX), path, "truncated");
    assert_int_equal(truncate(path, 9 * PAGE + 9), 0);
    assert_corrupt(sw_input_read(input, incoming, 9 * PAGE + 10), path, "truncated");
    sw_input_close(input);
}

static void hopping_through_a_file_reads_little_of_it(void **state) {
    (void)state;
    open_contents(path_of("file"), 4 * SW_MIB);
    sw_input *input;
    assert_ok(sw_input_open(queue, file, 0, 4 * SW_MIB, buffer_of(0, 16), &input));
    for (size_t hop = 0; hop < 16; hop++) {
        assert_ok(sw_input_read(input, incoming, 8));
        assert_ok(sw_input_skip(input, SW_MIB / 4 - 8));
    }
    sw_input_close(input);
    assert_int_equal(sw_queue_get_stats(queue).bytes_read, (16 + 15 * 4) * PAGE);
}

/* With the disk held up, a stream that waited for each transfer would hang here. Only the
 * threads engine goes on taking requests while the spy holds one. */
static void a_whole_buffer_is_under_way_before_a_stream_waits(void **state) {
    (void)state;
    if (!engine_is("threads"))
        skip();
    create_at(path_of("file"));
    spy_on((spy_plan){.hold = true});
    sw_output *output;
    assert_ok(sw_output_open(queue, file, 0, buffer_of(0, 16), &output));
    assert_ok(sw_output_write(output, outgoing, 16 * PAGE));
    spy_await_in_flight(3);
    spy_release();
    assert_ok(sw_output_flush(output));
    sw_output_close(output);

    spy_on((spy_plan){.hold = true});
    sw_input *input;
    assert_ok(sw_input_open(queue, file, 0, 16 * PAGE, buffer_of(0, 16), &input));
    spy_await_in_flight(4);
    spy_release();
    sw_input_close(input);
    assert_int_equal(spy_seen().most_in_flight, 4);
}

int main(void) {
    if (!choose_engine(ENGINE))
        return 77;
    const struct CMUnitTest streams[] = {
        FILE_TEST(streams_agree_with_plain_reads_and_writes),
        FILE_TEST(they_agree_in_memory_backed_folders),
        FILE_TEST(they_agree_when_transfers_fall_short_and_no_space_can_be_claimed),
        FILE_TEST(bytes_that_were_flushed_can_be_rewritten_and_read_back),
        FILE_TEST(whichever_write_fails_the_output_says_so_from_then_on),
        FILE_TEST(whichever_read_fails_the_input_says_so_from_then_on),
        FILE_TEST(a_growing_file_fills_the_room_that_there_is_and_then_fails),
        FILE_TEST(a_run_past_the_end_of_the_file_is_corrupt),
        FILE_TEST(hopping_through_a_file_reads_little_of_it),
        FILE_TEST(a_whole_buffer_is_under_way_before_a_stream_waits),
    };
    return cmocka_run_group_tests(streams, NULL, NULL);
}
