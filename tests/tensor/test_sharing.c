/* Tables and tensors live under one pair of budgets. */
#include "support/trainee.h"
#include "table/support/known.h"
#include "table/support/process.h"

enum {
    DIM = 256,
    ROW_BYTES = DIM * sizeof(float),
};

#define BUDGET (8 * MIB)
#define ROWS (BUDGET / ROW_BYTES)

static uint64_t cache_bytes(known t) {
    return table_stats(t.table).host_bytes;
}

TEST(memory_flows_both_ways_and_changes_no_value) {
    sw_context *context = open_context(BUDGET, GIB);
    known t = open_known(context, DIM);
    put_range(t, 0, ROWS, 0);
    uint64_t digest = digest_of(t.table);
    AT_LEAST(cache_bytes(t), BUDGET * 3 / 4);

    sw_tensor *tensor = open_tensor(context, BUDGET, SW_ROLE_OTHER, 1);
    AT_LEAST(tensor_info(tensor).host_bytes, BUDGET / 3);
    AT_LEAST(cache_bytes(t), BUDGET / 3);
    OK(use_range(tensor, 0, BUDGET * 19 / 32, SW_ACCESS_READ));
    AT_MOST(cache_bytes(t), BUDGET / 8);
    assert_int_equal(digest_of(t.table), digest);

    sw_tensor_close(tensor);
    bump_range(t, 0, ROWS);
    AT_LEAST(cache_bytes(t), BUDGET * 3 / 4);

    tensor = open_tensor(context, BUDGET, SW_ROLE_OTHER, 2);
    expect_range(t, 0, ROWS, 1);
    sw_table_close(t.table);
    expect_tensor(tensor, 2);
    AT_LEAST(tensor_info(tensor).host_bytes, BUDGET * 3 / 4);

    t = open_known(context, DIM);
    put_range(t, 0, ROWS, 0);
    AT_LEAST(cache_bytes(t), BUDGET / 3);
    expect_tensor(tensor, 2);
    sw_table_close(t.table);
    sw_tensor_close(tensor);
    close_context(context);
}

TEST(disk_flows_both_ways) {
    sw_context *context = open_context(2 * MIB, BUDGET);
    known t = open_known(context, DIM);
    sw_tensor *tensor;
    FAILS(try_tensor(context, BUDGET + MIB, 0, &tensor), SW_ERROR_BUDGET, "offload_disk_size");
    tensor = open_tensor(context, BUDGET * 3 / 4, SW_ROLE_GRADIENT, 1);
    size_t beside = put_until(t, 0, 256, SW_ERROR_BUDGET);
    expect_message("beside the tensors");
    expect_tensor(tensor, 1);
    sw_tensor_close(tensor);

    size_t alone = put_until(t, beside, 256, SW_ERROR_BUDGET);
    AT_LEAST(alone - beside, ROWS / 2);
    FAILS(try_tensor(context, BUDGET / 2, 0, &tensor), SW_ERROR_BUDGET, "offload_disk_size");
    erase_range(t, beside, alone - beside);
    tensor = open_tensor(context, BUDGET / 2, SW_ROLE_OTHER, 2);
    expect_range(t, 0, beside, 0);
    expect_tensor(tensor, 2);
    sw_tensor_close(tensor);
    sw_table_close(t.table);
    close_context(context);
}

TEST(waiting_gradients_take_memory_from_tensors) {
    sw_context *context = open_context(BUDGET, GIB);
    known t = open_known(context, DIM);
    sw_tensor *tensor = open_tensor(context, BUDGET, SW_ROLE_OTHER, 1);
    OK(sw_table_hold_bytes(t.table, BUDGET / 5));
    expect_tensor(tensor, 1);
    sw_tensor_close(tensor);
    sw_table_close(t.table);
    close_context(context);
}

/* Gives the size of the index when the table is refused. */
static uint64_t grow_index_after_a_large_range(bool marks_step) {
    sw_context *context = open_context(2 * MIB, GIB);
    sw_tensor *tensor = open_tensor(context, 4 * MIB, SW_ROLE_OTHER, 0);
    OK(use_range(tensor, 0, 768 * KIB, SW_ACCESS_READ));
    if (marks_step)
        OK(sw_context_step(context));
    known t = open_known(context, 1);
    put_until(t, 0, 2048, SW_ERROR_BUDGET);
    uint64_t bytes = table_stats(t.table).index_bytes;
    FAILS(use_range(tensor, 0, 768 * KIB, SW_ACCESS_READ), marks_step ? SW_OK : SW_ERROR_BUDGET,
          "");
    expect_tensor(tensor, 0);
    sw_tensor_close(tensor);
    sw_table_close(t.table);
    close_context(context);
    return bytes;
}

TEST(tables_leave_what_a_step_acquired_but_not_what_was_acquired_once) {
    AT_LEAST(grow_index_after_a_large_range(false), grow_index_after_a_large_range(true) + MIB / 2);
}

/* The caller's arrays come out of the allowance too. */
static void train_beside_a_table(void) {
    const uint64_t budget = 24 * MIB;
    sw_context *context = open_context_with((setup){.host = budget, .disk = GIB, .threads = 8});
    sw_adamw_parameter trainees[24];
    for (size_t i = 0; i < COUNT_OF(trainees); i++)
        trainees[i] = open_trainee(context, 200000 + 999 * i, SW_FLOAT32, SW_FLOAT32, i);
    for (int round = 0; round < 2; round++) {
        step_trainees(context, trainees, COUNT_OF(trainees));
        known t = open_known(context, DIM);
        put_range(t, 0, budget / ROW_BYTES, 0);
        sw_tensor_close(open_tensor(context, budget, SW_ROLE_ACTIVATION, 1));
        sw_table_close(t.table);
        OK(sw_context_step(context));
    }
    close_context(context);
    AT_MOST(process_bytes("VmHWM"), budget + 16 * MIB);
    AT_LEAST(process_bytes("VmHWM"), budget / 2);
}

TEST(resident_memory_holds_while_it_changes_hands) {
    if (SANITIZED)
        skip();
    run_in_child(train_beside_a_table);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(memory_flows_both_ways_and_changes_no_value),
        cmocka_unit_test(disk_flows_both_ways),
        cmocka_unit_test(waiting_gradients_take_memory_from_tensors),
        cmocka_unit_test(tables_leave_what_a_step_acquired_but_not_what_was_acquired_once),
        cmocka_unit_test(resident_memory_holds_while_it_changes_hands),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
