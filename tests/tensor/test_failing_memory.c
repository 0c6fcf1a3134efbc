/* Whenever the system refuses memory or a thread, the call says so, no byte is lost, and work goes
 * on. The linker sends the library's requests through wrappers. */
#include "base/os_memory.h"
#include "support/patterns.h"
#include "table/support/shortage.h"

enum {
    TENSORS = 3
};

#define BYTES (TINY / 2 + 5000)

WRAPPED(sw_os_open_up);
WRAPPED(sw_os_hand_over);

sw_status __wrap_sw_os_open_up(void *base, size_t bytes, size_t huge_bytes) {
    SW_TRY(ask_system());
    return __real_sw_os_open_up(base, bytes, huge_bytes);
}

/* As on a kernel that cannot. */
bool __wrap_sw_os_hand_over(void *from, void *to, size_t bytes) {
    (void)from, (void)to, (void)bytes;
    return false;
}

static void train(sw_context *context, sw_tensor **tensors) {
    for (size_t i = 0; i < TENSORS; i++) {
        PERSIST(try_tensor(context, BYTES, SW_ROLE_OTHER, &tensors[i]));
        PERSIST(write_pattern(tensors[i], 0, BYTES, 1 + i));
    }
    for (int step = 0; step < 2; step++) {
        PERSIST(sw_context_step(context));
        for (size_t i = 0; i < TENSORS; i++)
            PERSIST(use_range(tensors[i], CHUNK, 8 * CHUNK, SW_ACCESS_WRITE));
    }
}

/* Returns whether the run got as far as the shortage. */
static bool run_with_shortage_at(int request) {
    sw_context *context = open_context(TINY, GIB);
    uint64_t idle_bytes = context_stats(context).host_bytes;
    sw_tensor *tensors[TENSORS];
    arm(&shortage, request, FOREVER);
    train(context, tensors);
    bool struck = shortage.length < FOREVER;
    heal(&shortage);

    uint64_t planned = 0;
    for (int step = 0; step < 3; step++) {
        OK(sw_context_step(context));
        planned = context_stats(context).planned_uses;
        for (size_t i = 0; i < TENSORS; i++)
            expect_tensor(tensors[i], 1 + i);
    }
    assert_int_equal(context_stats(context).planned_uses, planned + TENSORS);
    for (size_t i = 0; i < TENSORS; i++)
        sw_tensor_close(tensors[i]);
    AT_MOST(context_stats(context).host_bytes, idle_bytes + 32 * KIB);
    assert_int_equal(context_stats(context).disk_bytes, 0);
    close_context(context);
    return struck;
}

TEST(refusal_of_any_request_loses_nothing) {
    int request = 0;
    while (run_with_shortage_at(request))
        request++;
    AT_LEAST(request, 20);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(refusal_of_any_request_loses_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
