/* Row operations within a workspace that their operators want much of. */
#include <stdlib.h>

#include "device/ascend/piece.h"
#include "installation.h"
#include "kernels/optimizer.h"
#include "table/device/channel.h"

enum {
    ROWS = 500
};

/* Takes 1 from each of ROWS zeros, and checks that all or none were changed. */
static sw_status update_all(size_t workspace_bytes) {
    uint32_t counting[ROWS + 1];
    for (uint32_t i = 0; i <= ROWS; i++)
        counting[i] = i;
    size_t bytes = ROWS * sizeof(float);
    const uint32_t *numbers = upload(counting, sizeof counting, 0);
    sw_device_pool pool = {upload(host_memory(bytes), bytes, 0), ROWS, sizeof(float),
                           sw_row_format_make(1, SW_FLOAT32, SW_OPTIMIZER_SGD)};
    sw_device_groups groups = {.runs = {ROWS, ROWS, numbers},
                               .slots = numbers,
                               .sources = upload(host_memory(bytes), bytes, 0),
                               .gradients = {upload(&(float){1}, sizeof(float), 0), 1},
                               .host_starts = counting};
    sw_status status = ops->update(device, work_with(workspace_bytes), &pool,
                                   &(sw_step){.direction = 1, .rate = 1}, &groups);
    const float *rows = download(pool.base, bytes);
    for (size_t i = 0; i < ROWS; i++)
        assert_true(rows[i] == (status == SW_OK ? -1 : 0));
    return status;
}

static size_t least_workspace(void) {
    sw_row_format format = sw_row_format_make(1, SW_FLOAT32, SW_OPTIMIZER_SGD);
    return ops->workspace_bytes(&format, ROWS);
}

IN_CHILD(the_least_workspace_has_what_the_operators_ask_for_and_room_for_many_rows) {
    setenv("ASCEND_DOUBLE_WORKSPACE", "16777216", 1);
    open_device();
    assert_in_range(least_workspace(), 20 * SW_MIB, 20 * SW_MIB + 4 * SW_KIB);
    assert_ok(update_all(least_workspace()));
    close_device();
}

IN_CHILD(the_least_workspace_includes_what_only_strided_tensors_take) {
    setenv("ASCEND_DOUBLE_STRIDED_WORKSPACE", "16777216", 1);
    open_device();
    assert_in_range(least_workspace(), 20 * SW_MIB, 20 * SW_MIB + 4 * SW_KIB);
    close_device();
}

IN_CHILD(a_piece_that_does_not_fit_is_done_again_smaller_and_only_once) {
    open_device();
    setenv("ASCEND_DOUBLE_WORKSPACE", "30000", 1);
    assert_ok(update_all(32 * SW_KIB));
    close_device();
}

IN_CHILD(too_small_a_workspace_names_the_remedy_and_changes_nothing) {
    open_device();
    assert_fails(update_all(128), SW_ERROR_BUDGET, "raise device_mem_size");
    setenv("ASCEND_DOUBLE_WORKSPACE", "16777216", 1);
    assert_fails(update_all(SW_MIB), SW_ERROR_BUDGET, "16,777,216 bytes");
    assert_message_has("raise device_mem_size");
    close_device();
}

IN_CHILD(more_slots_than_a_signed_index_reaches_are_refused) {
    open_device();
    sw_device_pool pool = {NULL, UINT32_C(1) << 31, sizeof(float),
                           sw_row_format_make(1, SW_FLOAT32, SW_OPTIMIZER_NONE)};
    assert_fails(ops->gather(device, work_with(4096), &pool, NULL, 1, NULL), SW_ERROR_ARGUMENT,
                 "2,147,483,648");
    close_device();
}

/* The rule is that of aclrtMalloc's reference, for an allocation that its user divides. */
static void each_tensor_of_a_workspace_is_aligned_and_padded(void **state) {
    (void)state;
    sw_piece piece = {.next = SW_MIB, .end = 2 * SW_MIB};
    for (uint64_t bytes = 1; bytes <= 200; bytes++) {
        uintptr_t start = (uintptr_t)sw_piece_take(&piece, SW_BOOL, bytes, 1).data;
        assert_int_equal(start % 64, 0);
        assert_true(piece.next - start >= (bytes + 31) / 32 * 32 + 32);
    }
}

IN_CHILD(each_array_of_a_packet_is_padded) {
    open_device();
    char memory[256];
    sw_channel channel = {.device = device, .staging.base = memory, .device_memory = memory};
    sw_packet packet = {0};
    sw_channel_add(&channel, &packet, 64);
    assert_ptr_equal(sw_channel_add(&channel, &packet, 32).device, memory + 128);
    assert_int_equal(packet.used, 192);
    close_device();
}

IN_CHILD(tensors_on_the_device_are_padded) {
    sw_settings *settings;
    sw_context *context;
    sw_tensor *tensors[2];
    void *data[2];
    assert_ok(sw_settings_create(&settings));
    assert_ok(sw_settings_set(settings, "device", "ascend"));
    assert_ok(sw_context_create(settings, &context));
    for (size_t i = 0; i < 2; i++) {
        assert_ok(sw_tensor_create(context, SW_FLOAT32, 1, &(uint64_t){64}, NULL, &tensors[i]));
        assert_ok(sw_tensor_acquire_on_device(tensors[i], 0, 256, SW_ACCESS_READ, NULL, &data[i]));
    }
    assert_true(llabs((intptr_t)data[1] - (intptr_t)data[0]) >= 256 + 32);
    for (size_t i = 0; i < 2; i++) {
        assert_ok(sw_tensor_release_on_device(tensors[i], 0, 256, NULL));
        sw_tensor_close(tensors[i]);
    }
    sw_context_close(context);
    sw_settings_close(settings);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_least_workspace_has_what_the_operators_ask_for_and_room_for_many_rows),
        cmocka_unit_test(the_least_workspace_includes_what_only_strided_tensors_take),
        cmocka_unit_test(a_piece_that_does_not_fit_is_done_again_smaller_and_only_once),
        cmocka_unit_test(too_small_a_workspace_names_the_remedy_and_changes_nothing),
        cmocka_unit_test(each_tensor_of_a_workspace_is_aligned_and_padded),
        cmocka_unit_test(each_array_of_a_packet_is_padded),
        cmocka_unit_test(tensors_on_the_device_are_padded),
        cmocka_unit_test(more_slots_than_a_signed_index_reaches_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
