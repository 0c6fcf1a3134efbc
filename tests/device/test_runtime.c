/* Conformance: the memory, streams and events of any device. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/numbers.h"
#include "base/os_memory.h"
#include "kernels/optimizer.h"
#include "rig.h"

/* Long enough in the copying that a real device shows a missing wait. */
#define SLOW_BYTES (16 * SW_MIB)

static void *random_pinned(size_t bytes) {
    void *memory = pinned_memory(bytes);
    fill_randomly(memory, bytes);
    return memory;
}

static void assert_same(const void *a, const void *b, size_t bytes) {
    assert_true(memcmp(a, b, bytes) == 0);
}

static void allocations_are_aligned_and_apart(void **state) {
    (void)state;
    char *first = upload("first", 6, 0);
    char *second = upload("other", 6, 0);
    assert_int_equal((uintptr_t)first % 64, 0);
    assert_int_equal((uintptr_t)second % 64, 0);
    assert_string_equal(download(first, 6), "first");
    assert_string_equal(download(second, 6), "other");
}

static void an_allocation_lowers_the_free_memory(void **state) {
    (void)state;
    uint64_t before;
    uint64_t after;
    assert_ok(ops->free_bytes(device, &before));
    device_memory(256 * SW_MIB);
    assert_ok(ops->free_bytes(device, &after));
    assert_true(after + 256 * SW_MIB <= before);
}

static void too_large_an_allocation_fails_and_work_goes_on(void **state) {
    (void)state;
    void *memory;
    assert_fails(ops->allocate(device, 1024 * SW_GIB, &memory), SW_ERROR_SYSTEM, "1 TiB");
    assert_string_equal(download(upload("alive", 6, 0), 6), "alive");
}

static void copies_keep_bytes_at_any_size_and_offset(void **state) {
    static const size_t sizes[] = {0, 1, 7, 4096, 100003};
    for (size_t i = 0; i < SW_COUNT_OF(sizes); i++) {
        size_t bytes = sizes[i];
        char *from = (char *)random_pinned(bytes + 1) + 1;
        char *to = (char *)pinned_memory(bytes + 4) + 3;
        char *first = (char *)device_memory(bytes + 5) + 5;
        char *second = (char *)device_memory(bytes + 2) + 2;
        assert_ok(ops->copy(device, stream, SW_HOST_TO_DEVICE, first, from, bytes));
        assert_ok(ops->copy(device, stream, SW_DEVICE_TO_DEVICE, second, first, bytes));
        assert_ok(ops->copy(device, stream, SW_DEVICE_TO_HOST, to, second, bytes));
        assert_ok(ops->stream_wait(device, stream));
        assert_same(to, from, bytes);
        assert_true(to[-1] == 0 && to[bytes] == 0);
        rig_release(state);
    }
}

static void a_new_event_is_done(void **state) {
    (void)state;
    sw_device_event *event;
    bool done = false;
    assert_ok(ops->event_create(device, &event));
    assert_ok(ops->event_poll(device, event, &done));
    assert_true(done);
    assert_ok(ops->event_wait(device, event));
    assert_ok(ops->stream_follow(device, stream, event));
    assert_ok(ops->event_destroy(device, event));
}

/* Bytes on their way to the device and back. */
typedef struct round_trip {
    void *from;
    void *via;
    void *to;
    sw_device_event *event;
} round_trip;

static round_trip start_trip(sw_device_stream *outward) {
    round_trip trip = {random_pinned(SLOW_BYTES), device_memory(SLOW_BYTES),
                       pinned_memory(SLOW_BYTES), NULL};
    assert_ok(ops->event_create(device, &trip.event));
    assert_ok(ops->copy(device, outward, SW_HOST_TO_DEVICE, trip.via, trip.from, SLOW_BYTES));
    return trip;
}

static void turn_back(const round_trip *trip, sw_device_stream *homeward) {
    assert_ok(ops->copy(device, homeward, SW_DEVICE_TO_HOST, trip->to, trip->via, SLOW_BYTES));
}

static void assert_arrived(const round_trip *trip) {
    assert_same((char *)trip->to + SLOW_BYTES - 64, (char *)trip->from + SLOW_BYTES - 64, 64);
    assert_same(trip->to, trip->from, SLOW_BYTES);
    assert_ok(ops->event_destroy(device, trip->event));
}

static void waiting_for_an_event_finishes_the_work_before_it(void **state) {
    (void)state;
    round_trip trip = start_trip(stream);
    turn_back(&trip, stream);
    assert_ok(ops->event_record(device, stream, trip.event));
    assert_ok(ops->event_wait(device, trip.event));
    assert_arrived(&trip);
}

static void an_event_polls_as_done_only_after_its_work(void **state) {
    (void)state;
    round_trip trip = start_trip(stream);
    turn_back(&trip, stream);
    assert_ok(ops->event_record(device, stream, trip.event));
    for (bool done = false; !done;)
        assert_ok(ops->event_poll(device, trip.event, &done));
    assert_arrived(&trip);
}

static void destroying_a_stream_finishes_its_work(void **state) {
    (void)state;
    sw_device_stream *other;
    assert_ok(ops->stream_create(device, &other));
    round_trip trip = start_trip(other);
    turn_back(&trip, other);
    assert_ok(ops->stream_destroy(device, other));
    assert_arrived(&trip);
}

static void check_handover(sw_device_stream *outward, sw_device_stream *homeward) {
    round_trip trip = start_trip(outward);
    assert_ok(ops->event_record(device, outward, trip.event));
    assert_ok(ops->stream_follow(device, homeward, trip.event));
    /* Recording the event again must not release the stream that already follows it. */
    assert_ok(ops->event_record(device, homeward, trip.event));
    turn_back(&trip, homeward);
    assert_ok(ops->stream_wait(device, homeward));
    assert_arrived(&trip);
}

static void a_stream_follows_another_through_an_event(void **state) {
    (void)state;
    sw_device_stream *other;
    assert_ok(ops->stream_create(device, &other));
    check_handover(other, stream);
    assert_ok(ops->stream_destroy(device, other));
}

static void the_default_stream_leads_and_follows(void **state) {
    (void)state;
    check_handover(NULL, stream);
    check_handover(stream, NULL);
}

typedef struct worker {
    pthread_t thread;
    float *host; /* Pinned: a value to divide, and its divisor. */
    sw_status status;
} worker;

static sw_status halve_on_device(float *host) {
    sw_device_stream *own;
    void *memory;
    void *pinned;
    sw_row_format format = sw_row_format_make(1, SW_FLOAT32, SW_OPTIMIZER_NONE);
    sw_device_work work = {.workspace_bytes = ops->workspace_bytes(&format, 1)};
    SW_TRY(ops->allocate_pinned(device, sw_os_page_bytes(), &pinned));
    SW_TRY(ops->free_pinned(device, pinned, sw_os_page_bytes()));
    SW_TRY(ops->stream_create(device, &own));
    SW_TRY(ops->allocate(device, work.workspace_bytes, &work.workspace));
    work.stream = own;
    SW_TRY(ops->allocate(device, 2 * sizeof(float), &memory));
    SW_TRY(ops->copy(device, own, SW_HOST_TO_DEVICE, memory, host, 2 * sizeof(float)));
    SW_TRY(ops->divide(device, &work, memory, 1, (float *)memory + 1, 1));
    SW_TRY(ops->copy(device, own, SW_DEVICE_TO_HOST, host, memory, sizeof(float)));
    SW_TRY(ops->stream_destroy(device, own));
    SW_TRY(ops->free(device, work.workspace));
    return ops->free(device, memory);
}

static void *halve_ten_times(void *argument) {
    worker *self = argument;
    for (int turn = 0; turn < 10 && self->status == SW_OK; turn++)
        self->status = halve_on_device(self->host);
    return NULL;
}

static void threads_that_never_saw_the_device_use_it_at_once(void **state) {
    (void)state;
    worker workers[4];
    for (size_t i = 0; i < SW_COUNT_OF(workers); i++) {
        workers[i] = (worker){.host = pinned_memory(2 * sizeof(float))};
        workers[i].host[0] = 1024.0F * (float)(i + 1);
        workers[i].host[1] = 2;
        assert_int_equal(pthread_create(&workers[i].thread, NULL, halve_ten_times, &workers[i]), 0);
    }
    for (size_t i = 0; i < SW_COUNT_OF(workers); i++)
        pthread_join(workers[i].thread, NULL);
    for (size_t i = 0; i < SW_COUNT_OF(workers); i++) {
        assert_int_equal(workers[i].status, SW_OK);
        assert_true(workers[i].host[0] == (float)(i + 1));
    }
}

static int use_and_close_inherited_device(void) {
    void *memory;
    bool refused = ops->allocate(device, 1, &memory) == SW_ERROR_STATE;
    sw_device_close(device);
    return refused ? EXIT_SUCCESS : EXIT_FAILURE;
}

static void a_forked_child_is_refused_and_harms_nothing(void **state) {
    (void)state;
    void *memory = upload("parent", 7, 0);
    assert_int_equal(run_in_child(use_and_close_inherited_device), 0);
    assert_string_equal(download(memory, 7), "parent");
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        RIG_TEST(allocations_are_aligned_and_apart),
        RIG_TEST(an_allocation_lowers_the_free_memory),
        RIG_TEST(too_large_an_allocation_fails_and_work_goes_on),
        RIG_TEST(copies_keep_bytes_at_any_size_and_offset),
        RIG_TEST(a_new_event_is_done),
        RIG_TEST(waiting_for_an_event_finishes_the_work_before_it),
        RIG_TEST(an_event_polls_as_done_only_after_its_work),
        RIG_TEST(destroying_a_stream_finishes_its_work),
        RIG_TEST(a_stream_follows_another_through_an_event),
        RIG_TEST(the_default_stream_leads_and_follows),
        RIG_TEST(threads_that_never_saw_the_device_use_it_at_once),
        RIG_TEST(a_forked_child_is_refused_and_harms_nothing),
    };
    rig_open(argc, argv);
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    rig_close();
    return failed;
}
