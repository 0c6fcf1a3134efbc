/* The device and the host see the newest bytes, whatever the streams, and the caller does not wait
 * for the device to get there. */
#include <pthread.h>

#include "support/spy.h"

#define SIZE (200 * KIB + 12)

static const setup ample = {.host = 64 * MIB, .disk = GIB};
static queue *const late = &queues[1];
static queue *const other = &queues[2];

static sw_context *open_spied(uint64_t device_bytes) {
    return spy_on(open_context_on_device(ample, device_bytes, NULL, NULL));
}

/* A producer whose stream is late. */
static void produce(sw_tensor *tensor, uint64_t pattern) {
    queue_delay(late);
    OK(use_all_on_device(late, tensor, SW_ACCESS_OVERWRITE, 0, pattern));
}

static void store_pattern(queue *q, size_t size, uint64_t pattern) {
    char *bytes = allocate(size);
    make_pattern(pattern, 0, size, bytes);
    queue_store(q, q->scratch, bytes, size);
    free(bytes);
}

static void expect_by_copy(queue *q, sw_tensor *tensor, uint64_t pattern) {
    size_t size = tensor_info(tensor).bytes;
    char *bytes = allocate(size);
    make_pattern(pattern, 0, size, bytes);
    OK(sw_tensor_read_to_device(tensor, 0, size, q->stream, q->scratch));
    queue_expect(q, q->scratch, bytes, size);
    free(bytes);
}

static void expect_by_view(sw_tensor *tensor, uint64_t pattern) {
    void *data;
    OK(sw_tensor_acquire(tensor, 0, SIZE, SW_ACCESS_READ, &data));
    assert_true(is_pattern(pattern, 0, SIZE, data));
    OK(sw_tensor_release(tensor, 0, SIZE));
}

/* The spy fills the staging memory with NaN. */
TEST(what_a_late_side_stream_produces_is_stored_finished) {
    for (int consumer = 0; consumer < 10; consumer++) {
        sw_context *context = open_spied(consumer < 5 ? 4 * MIB : 256 * KIB);
        sw_tensor *tensor = open_tensor(context, SIZE, SW_ROLE_GRADIENT, 1);
        if (consumer < 5) {
            produce(tensor, 2);
        } else {
            queue_delay(late);
            store_pattern(late, SIZE, 2);
            OK(sw_tensor_write_from_device(tensor, 0, SIZE, late->scratch, late->stream));
            store_pattern(late, SIZE, 3);
        }
        if (consumer % 5 == 0)
            expect_by_view(tensor, 2);
        else if (consumer % 5 == 1)
            OK(sw_tensor_offload(tensor, SW_TIER_DISK));
        else if (consumer % 5 == 2)
            OK(use_all_on_device(other, tensor, SW_ACCESS_READ, 2, 0));
        else if (consumer % 5 == 3)
            expect_by_copy(other, tensor, 2);
        assert_true(finish_queue(other));
        expect_tensor(tensor, 2);
        sw_tensor_close(tensor);
        close_context_on_device(context);
    }
}

TEST(memory_is_reused_only_after_the_work_that_reads_it) {
    for (int successor = 0; successor < 4; successor++) {
        sw_context *context = open_spied(300 * KIB);
        sw_tensor *first = open_tensor(context, SIZE, SW_ROLE_OTHER, 1);
        sw_tensor *second = open_tensor(context, SIZE, SW_ROLE_OTHER, 2);
        OK(sw_tensor_offload(first, SW_TIER_DEVICE));
        queue_delay(late);
        OK(use_all_on_device(late, first, SW_ACCESS_READ, 1, 0));
        if (successor == 0)
            OK(use_all_on_device(other, second, SW_ACCESS_READ, 2, 0));
        else if (successor == 1)
            OK(use_all_on_device(other, second, SW_ACCESS_OVERWRITE, 0, 3));
        else if (successor == 2)
            OK(use_all_on_device(other, first, SW_ACCESS_OVERWRITE, 0, 3));
        else
            OK(write_pattern(first, 0, CHUNK, 3));
        if (successor == 3)
            OK(use_on_device(other, first, 0, CHUNK, SW_ACCESS_READ, 3, 0));
        assert_true(finish_queue(other));
        assert_int_equal(spy.frees, 0);
        sw_tensor_close(first);
        sw_tensor_close(second);
        close_context_on_device(context);
    }
}

TEST(a_copy_to_the_callers_memory_waits_for_the_work_that_reads_that) {
    sw_context *context = open_spied(64 * KIB);
    sw_tensor *first = open_tensor(context, 3 * MIB, SW_ROLE_OTHER, 1);
    sw_tensor *second = open_tensor(context, 3 * MIB, SW_ROLE_OTHER, 2);
    expect_by_copy(late, first, 1);
    queue_delay(late);
    expect_by_copy(late, second, 2);
    sw_tensor_close(first);
    sw_tensor_close(second);
    close_context_on_device(context);
}

TEST(steps_that_fit_neither_wait_nor_allocate_nor_copy) {
    sw_context *context = open_spied(8 * MIB);
    sw_tensor *weights[6];
    for (size_t i = 0; i < COUNT_OF(weights); i++)
        weights[i] = open_tensor(context, SIZE, SW_ROLE_PARAMETER, 1 + i);
    size_t allocations = 0;
    for (int step = 0; step < 4; step++) {
        sw_tensor *saved[COUNT_OF(weights)];
        for (size_t i = 0; i < COUNT_OF(weights); i++) {
            OK(use_all_on_device(&queues[i % QUEUES], weights[i], SW_ACCESS_READ, 1 + i, 0));
            saved[i] = open_tensor(context, SIZE, SW_ROLE_ACTIVATION, 0);
            store_pattern(late, SIZE, 10 + i);
            OK(sw_tensor_write_from_device(saved[i], 0, SIZE, late->scratch, late->stream));
        }
        for (size_t i = COUNT_OF(weights); i-- > 0;) {
            expect_by_copy(other, saved[i], 10 + i);
            sw_tensor_close(saved[i]);
        }
        OK(sw_context_step(context));
        finish_queues();
        if (step == 0) {
            allocations = spy.allocations;
            spy.callers_waits = 0;
        }
    }
    assert_int_equal(spy.callers_waits, 0);
    assert_int_equal(spy.allocations, allocations);
    AT_MOST(allocations, 4);
    assert_int_equal(context_stats(context).bytes_to_device, COUNT_OF(weights) * SIZE);
    assert_int_equal(context_stats(context).bytes_from_device, 0);
    for (size_t i = 0; i < COUNT_OF(weights); i++)
        sw_tensor_close(weights[i]);
    close_context_on_device(context);
}

TEST(only_the_chunks_that_are_needed_cross_and_a_clean_one_never_goes_down) {
    sw_context *context =
        open_context_on_device((setup){.host = TINY, .disk = GIB}, 4 * MIB, NULL, NULL);
    sw_tensor *tensor = open_tensor(context, 8 * CHUNK, SW_ROLE_OTHER, 1);
    OK(use_on_device(late, tensor, CHUNK + 5, CHUNK, SW_ACCESS_READ, 1, 0));
    assert_int_equal(tensor_info(tensor).device_bytes, 2 * CHUNK);
    assert_int_equal(tensor_info(tensor).tier, SW_TIER_CPU);
    OK(use_on_device(late, tensor, 4 * CHUNK, CHUNK, SW_ACCESS_OVERWRITE, 0, 1));
    assert_int_equal(context_stats(context).bytes_to_device, 2 * CHUNK);
    OK(sw_tensor_offload(tensor, SW_TIER_DEVICE));
    assert_int_equal(tensor_info(tensor).tier, SW_TIER_DEVICE);
    assert_int_equal(context_stats(context).bytes_to_device, 7 * CHUNK);

    OK(write_pattern(tensor, 7, 9, 1));
    assert_int_equal(tensor_info(tensor).device_bytes, 7 * CHUNK);
    OK(sw_tensor_offload(tensor, SW_TIER_DISK));
    assert_int_equal(tensor_info(tensor).tier, SW_TIER_DISK);
    assert_int_equal(context_stats(context).device_bytes, 0);
    OK(use_all_on_device(other, tensor, SW_ACCESS_READ, 1, 0));
    OK(sw_tensor_offload(tensor, SW_TIER_DISK));
    assert_int_equal(context_stats(context).bytes_from_device, CHUNK);
    assert_int_equal(tensor_info(tensor).bytes_written, 8 * CHUNK);
    sw_tensor_close(tensor);
    close_context_on_device(context);
}

TEST(nothing_is_pinned_unless_that_is_enabled) {
    for (size_t enabled = 0; enabled < 2; enabled++) {
        sw_context *context = spy_on(
            open_context_on_device(ample, MIB, "enable_pinned_mem", enabled ? "true" : "false"));
        sw_tensor *tensor = open_tensor(context, SIZE, SW_ROLE_OTHER, 1);
        OK(use_all_on_device(late, tensor, SW_ACCESS_WRITE, 1, 2));
        expect_tensor(tensor, 2);
        assert_int_equal(spy.pinnings, enabled);
        sw_tensor_close(tensor);
        close_context_on_device(context);
    }
}

TEST(a_tensor_is_aligned_where_the_runtimes_memory_is_not) {
    sw_context *context = open_spied(MIB);
    spy.misalignment = 64;
    for (uint64_t size = 1; size < MIB; size = 5 * size + 1) {
        sw_tensor *tensor = open_tensor(context, size, SW_ROLE_OTHER, 1);
        void *data;
        OK(sw_tensor_acquire_on_device(tensor, 0, size, SW_ACCESS_READ, NULL, &data));
        assert_int_equal((uintptr_t)data % 256, 0);
        OK(use_all_on_device(queues, tensor, SW_ACCESS_READ, 1, 0));
        sw_tensor_close(tensor);
        OK(sw_tensor_release_on_device(tensor, 0, size, NULL));
    }
    close_context_on_device(context);
}

/* Stalls */

static void *let_copies_go_later(void *unused) {
    while (spy.held_up_copies == 0)
        usleep(100);
    usleep(20000);
    spy.holds_copies_up = false;
    return unused;
}

static void use_late(sw_tensor *tensor, uint64_t pattern) {
    pthread_t thread;
    spy.held_up_copies = 0;
    spy.holds_copies_up = true;
    assert_int_equal(pthread_create(&thread, NULL, let_copies_go_later, NULL), 0);
    OK(use_all_on_device(late, tensor, SW_ACCESS_READ, pattern, 0));
    pthread_join(thread, NULL);
    OK(sw_tensor_offload(tensor, SW_TIER_CPU));
}

TEST(a_late_copy_is_a_stall_and_one_that_has_arrived_is_none) {
    sw_context *context = open_spied(4 * MIB);
    sw_tensor *early = open_tensor(context, SIZE, SW_ROLE_ACTIVATION, 1);
    sw_tensor *tardy = open_tensor(context, SIZE, SW_ROLE_PARAMETER, 2);
    OK(sw_tensor_prefetch_on_device(early, 0, SIZE));
    AWAIT(tensor_info(early).tier == SW_TIER_DEVICE);
    OK(sw_tensor_offload(early, SW_TIER_DEVICE));
    OK(use_all_on_device(late, early, SW_ACCESS_READ, 1, 0));

    /* The thread that times a stall misses one that is over before it has had a turn. */
    for (int tries = 0; tensor_info(tardy).stall_seconds == 0; tries++) {
        AT_MOST(tries, 1000);
        use_late(tardy, 2);
    }
    sw_tensor_close(tardy);
    sw_context_stats stats = context_stats(context);
    assert_true(stats.parameter_stall_seconds > 0 && stats.device_stall_seconds > 0);
    assert_true(stats.stall_seconds > 0 && stats.activation_stall_seconds == 0);
    sw_tensor_close(early);
    close_context_on_device(context);
}

/* Closing */

TEST(closing_with_work_in_flight_lets_it_finish) {
    for (int round = 0; round < 8; round++) {
        sw_context *context = open_context_on_device((setup){.host = TINY, .disk = GIB}, 2 * MIB,
                                                     "offload_checkpoint", "disk");
        sw_tensor *coming = open_tensor(context, 2 * SIZE, SW_ROLE_OTHER, 1);
        sw_tensor *going = open_tensor(context, 2 * SIZE, SW_ROLE_ACTIVATION, 2);
        sw_tensor *used = open_tensor(context, 2 * SIZE, SW_ROLE_OTHER, 3);
        if (round % 2)
            sw_context_close(context);
        OK(use_all_on_device(other, used, SW_ACCESS_READ, 3, 0));
        produce(going, 4);
        OK(sw_tensor_prefetch_on_device(coming, 0, 2 * SIZE));
        sw_tensor_close(round & 2 ? coming : going);
        sw_tensor_close(used);
        sw_tensor_close(round & 2 ? going : coming);
        if (round % 2 == 0)
            close_context_on_device(context);
        finish_queues();
    }
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(what_a_late_side_stream_produces_is_stored_finished),
        cmocka_unit_test(memory_is_reused_only_after_the_work_that_reads_it),
        cmocka_unit_test(a_copy_to_the_callers_memory_waits_for_the_work_that_reads_that),
        cmocka_unit_test(steps_that_fit_neither_wait_nor_allocate_nor_copy),
        cmocka_unit_test(only_the_chunks_that_are_needed_cross_and_a_clean_one_never_goes_down),
        cmocka_unit_test(nothing_is_pinned_unless_that_is_enabled),
        cmocka_unit_test(a_tensor_is_aligned_where_the_runtimes_memory_is_not),
        cmocka_unit_test(a_late_copy_is_a_stall_and_one_that_has_arrived_is_none),
        cmocka_unit_test(closing_with_work_in_flight_lets_it_finish),
    };
    open_accelerator(argc, argv);
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    close_accelerator();
    return failures;
}
