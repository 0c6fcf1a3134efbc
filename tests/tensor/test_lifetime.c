/* Closing in any order, forking, and what the process gets back. */
#include <unistd.h>

#include "support/trainee.h"
#include "table/support/known.h"
#include "table/support/process.h"

TEST(context_table_handle_and_range_end_in_any_order) {
    size_t descriptors = count_entries("/proc/self/fd");
    for (int order = 0; order < 24; order++) {
        sw_context *context = open_context(TINY, GIB);
        known t = open_known(context, 8);
        put_range(t, 0, 100, 0);
        sw_tensor *tensor = open_tensor(context, TINY, SW_ROLE_OTHER, 1);
        void *data;
        OK(sw_tensor_acquire(tensor, 5, 2 * CHUNK, SW_ACCESS_READ, &data));
        OK(sw_tensor_prefetch(tensor, 0, TINY));
        int left[] = {0, 1, 2, 3};
        for (int count = 4, code = order; count > 0; code /= count--) {
            int part = left[code % count];
            left[code % count] = left[count - 1];
            if (part == 0) {
                close_context(context);
            } else if (part == 1) {
                expect_range(t, 0, 100, 0);
                sw_table_close(t.table);
            } else if (part == 2) {
                sw_tensor_close(tensor);
            } else {
                assert_true(is_pattern(1, 5, 2 * CHUNK, data));
                OK(sw_tensor_release(tensor, 5, 2 * CHUNK));
            }
        }
        assert_int_equal(count_entries("/proc/self/fd"), descriptors);
    }
}

static void train_once(sw_context *context) {
    sw_adamw_parameter trainee = open_trainee(context, 200000, SW_FLOAT32, SW_FLOAT32, 1);
    step_trainees(context, &trainee, 1);
    OK(sw_context_step(context));
    AT_LEAST(context_stats(context).disk_bytes, MIB);
    close_trainee(&trainee);
}

TEST(twenty_rounds_return_memory_disk_and_descriptors) {
    sw_context *lasting = open_context(2 * MIB, GIB);
    uint64_t start[4] = {0};
    for (int round = 0; round < 20; round++) {
        sw_context *passing = open_context(2 * MIB, GIB);
        train_once(round % 2 ? passing : lasting);
        close_context(passing);
        assert_int_equal(context_stats(lasting).disk_bytes, 0);
        uint64_t now[] = {context_stats(lasting).host_bytes, count_entries("/proc/self/fd"),
                          process_bytes("VmRSS"), process_bytes("VmSize")};
        if (round <= 3)
            memcpy(start, now, sizeof now);
        assert_int_equal(now[0], start[0]);
        assert_int_equal(now[1], start[1]);
        if (!SANITIZED) {
            AT_MOST(now[2], start[2] + 2 * MIB);
            AT_MOST(now[3], start[3] + 256 * MIB);
        }
    }
    close_context(lasting);
}

/* The record of its chunks is half of the memory, and one of them is in memory when it is closed.
 */
TEST(closed_tensor_leaves_room_for_its_like) {
    sw_context *context = open_context(TINY, GIB);
    sw_tensor *crowd = open_tensor(context, 2 * TINY, SW_ROLE_OTHER, 0);
    for (int round = 0; round < 3; round++) {
        sw_tensor *tensor = open_tensor(context, 200 * MIB, SW_ROLE_OTHER, 0);
        OK(write_pattern(tensor, 0, CHUNK, 1));
        sw_tensor_close(tensor);
    }
    OK(use_range(crowd, 0, TINY / 2, SW_ACCESS_READ));
    sw_tensor_close(crowd);
    close_context(context);
}

/* Each starts as zeros, whoever had its pages. */
static void make_and_close_activation(sw_context *context, uint64_t pattern) {
    sw_tensor *activation = open_tensor(context, 4 * MIB, SW_ROLE_ACTIVATION, 0);
    OK(write_pattern(activation, 0, 3 * MIB, pattern));
    bool right[2];
    OK(read_pattern(activation, 0, 3 * MIB, pattern, &right[0]));
    OK(read_pattern(activation, 3 * MIB, MIB, 0, &right[1]));
    assert_true(right[0] && right[1]);
    fill_tensor(activation, pattern);
    sw_tensor_close(activation);
}

TEST(pages_of_activations_are_kept_while_steps_need_them) {
    sw_context *context = open_context(64 * MIB, GIB);
    sw_tensor *weights[] = {open_tensor(context, KIB, SW_ROLE_PARAMETER, 1),
                            open_tensor(context, KIB, SW_ROLE_PARAMETER, 2)};
    uint64_t idle = context_stats(context).host_bytes + MIB;
    make_and_close_activation(context, 1);
    AT_MOST(context_stats(context).host_bytes, idle);
    OK(sw_context_step(context));
    for (uint64_t step = 2; step < 5; step++) {
        make_and_close_activation(context, step);
        OK(sw_context_step(context));
        AT_LEAST(context_stats(context).host_bytes, 4 * MIB);
        AT_MOST(context_stats(context).host_bytes, idle + 4 * MIB);
    }
    OK(sw_context_step(context));
    AT_MOST(context_stats(context).host_bytes, idle);

    make_and_close_activation(context, 5);
    sw_tensor_close(weights[0]);
    AT_MOST(context_stats(context).host_bytes, idle);
    sw_tensor_close(weights[1]);
    close_context(context);
}

static void expect_refused_in_child(sw_context *context, sw_adamw_parameter *trainee) {
    sw_tensor *tensor = trainee->values;
    FAILS(write_pattern(tensor, 0, 10, 2), SW_ERROR_STATE, "fork");
    FAILS(use_range(tensor, 0, 10, SW_ACCESS_READ), SW_ERROR_STATE, "fork");
    FAILS(sw_tensor_offload(tensor, SW_TIER_DISK), SW_ERROR_STATE, "fork");
    FAILS(sw_adamw_step(context, trainee, 1), SW_ERROR_STATE, "fork");
    FAILS(sw_context_step(context), SW_ERROR_STATE, "fork");
    FAILS(try_tensor(context, 1, SW_ROLE_OTHER, &tensor), SW_ERROR_STATE, "fork");
    close_trainee(trainee);
    sw_context_close(context);
}

TEST(forked_child_is_refused_and_harms_nothing) {
    sw_context *context = open_context(TINY, GIB);
    sw_adamw_parameter trainee = open_trainee(context, TINY / 2, SW_FLOAT32, SW_FLOAT32, 1);
    fill_tensor(trainee.values, 1);
    for (uint64_t round = 0; round < 8; round++) {
        OK(sw_tensor_prefetch(trainee.values, round % 2 * TINY, TINY));
        pid_t child = start_child();
        if (child == 0) {
            expect_refused_in_child(context, &trainee);
            _exit(0);
        }
        expect_child_succeeds(child);
    }
    expect_tensor(trainee.values, 1);
    close_trainee(&trainee);
    close_context(context);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(context_table_handle_and_range_end_in_any_order),
        cmocka_unit_test(twenty_rounds_return_memory_disk_and_descriptors),
        cmocka_unit_test(closed_tensor_leaves_room_for_its_like),
        cmocka_unit_test(pages_of_activations_are_kept_while_steps_need_them),
        cmocka_unit_test(forked_child_is_refused_and_harms_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
