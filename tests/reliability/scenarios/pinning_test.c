/* An allocator that rounds pinned memory up to a power of two takes twice a budget just past one.
 */
#include "context/context.h"
#include "table/support/process.h"
#include "tensor/support/queues.h"

#define HOST_BYTES (32 * MIB + 64 * KIB)
#define DEVICE_BYTES (4 * MIB)

enum {
    TENSORS = 40,
    DIM = 64,
    ROWS = 4000,
};

static const sw_device_ops *real;
static _Atomic uint64_t pinned_bytes;

static sw_status allocate_pinned(sw_device *on, size_t bytes, void **host) {
    pinned_bytes += bytes;
    return real->allocate_pinned(on, bytes, host);
}

static sw_status free_pinned(sw_device *on, void *host, size_t bytes) {
    pinned_bytes -= bytes;
    return real->free_pinned(on, host, bytes);
}

static void count_pinned_bytes(sw_context *context) {
    static sw_device_ops counting;
    real = context->device->ops;
    counting = *real;
    counting.allocate_pinned = allocate_pinned;
    counting.free_pinned = free_pinned;
    context->device->ops = &counting;
}

TEST(a_budget_just_above_a_power_of_two_holds_what_is_pinned_too) {
    uint64_t resident = process_bytes("VmRSS");
    sw_context *context =
        open_context_on_device((setup){.host = HOST_BYTES, .disk = GIB}, DEVICE_BYTES, NULL, NULL);
    count_pinned_bytes(context);
    known t = open_known(context, DIM);
    put_range(t, 0, ROWS, 0);
    OK(expect_rows_on_device(&queues[0], t, 0, ROWS, 0));
    sw_tensor *tensors[TENSORS];
    for (size_t i = 0; i < TENSORS; i++) {
        tensors[i] = open_tensor(context, MIB, SW_ROLE_OTHER, i + 1);
        OK(sw_tensor_offload(tensors[i], SW_TIER_DEVICE));
    }

    sw_context_stats stats = context_stats(context);
    AT_LEAST(stats.bytes_written, MIB);
    AT_LEAST(pinned_bytes, 1);
    AT_MOST(pinned_bytes, stats.host_bytes);
    /* A sanitizer or a real runtime takes memory of its own. A double's device memory comes out of
     * what a process may take beyond its budget. */
    if (!SANITIZED && is_on_double())
        AT_MOST(process_bytes("VmHWM") - resident, HOST_BYTES + 16 * MIB);

    for (size_t i = 0; i < TENSORS; i++)
        sw_tensor_close(tensors[i]);
    sw_table_close(t.table);
    close_context_on_device(context);
    assert_int_equal(pinned_bytes, 0);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_budget_just_above_a_power_of_two_holds_what_is_pinned_too),
    };
    open_accelerator(argc, argv);
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    close_accelerator();
    return failures;
}
