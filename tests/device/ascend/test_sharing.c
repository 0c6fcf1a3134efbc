/* An Ascend device beside another user of CANN, such as torch_npu, and on other threads. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/os_memory.h"
#include "device/ascend/search.h"
#include "installation.h"

static void *current_context(void) {
    void *context = NULL;
    assert_int_equal(acl()->aclrtGetCurrentContext(&context), 0);
    return context;
}

static void *start_as_another_user(int32_t index) {
    assert_int_equal(acl()->aclInit(NULL), 0);
    assert_int_equal(acl()->aclrtSetDevice(index), 0);
    return current_context();
}

/* The double's aclFinalize aborts, and so does a second aclnnInit. */
IN_CHILD(what_another_has_initialised_is_used_and_never_finalised) {
    sw_aclnn aclnn;
    start_as_another_user(0);
    assert_ok(sw_ascend_find_functions(&aclnn));
    assert_int_equal(aclnn.aclnnInit(NULL), 0);
    open_device();
    assert_true(root_of_81() == 9);
    close_device();
    journal();
    assert_ok(sw_ascend_finalize());
    assert_ok(sw_ascend_init());
    assert_ok(sw_ascend_finalize());
    assert_string_equal(journal(), "");
    assert_int_equal(acl()->aclrtResetDevice(0), 0);
}

IN_CHILD(the_other_users_stream_and_memory_serve_and_outlive_the_device) {
    void *context = start_as_another_user(0);
    void *theirs;
    float *memory;
    float values[] = {6, 3};
    assert_int_equal(acl()->aclrtCreateStreamWithConfig(&theirs, 0, 0), 0);
    assert_int_equal(acl()->aclrtMalloc((void **)&memory, 8192, 0), 0);
    assert_int_equal(acl()->aclrtMemcpy(memory, 8, values, 8, SW_ACL_HOST_TO_DEVICE), 0);

    assert_ok(sw_device_open("ascend", &device));
    sw_device_work work = {theirs, memory + 1024, 4096};
    assert_ok(device->ops->divide(device, &work, memory, 1, memory + 1, 1));
    sw_device_close(device);

    assert_ptr_equal(current_context(), context);
    assert_int_equal(acl()->aclrtSynchronizeStream(theirs), 0);
    assert_int_equal(acl()->aclrtMemcpy(values, 8, memory, 8, SW_ACL_DEVICE_TO_HOST), 0);
    assert_true(values[0] == 2);
    assert_int_equal(acl()->aclrtDestroyStream(theirs) | acl()->aclrtFree(memory), 0);
    assert_int_equal(acl()->aclrtResetDevice(0), 0);
}

IN_CHILD(a_thread_keeps_the_context_of_another_device) {
    void *context = start_as_another_user(1);
    open_device();
    assert_ptr_equal(current_context(), context);
    void *memory;
    assert_int_equal(ops->allocate(device, (size_t)1 << 40, &memory), SW_ERROR_SYSTEM);
    assert_ptr_equal(current_context(), context);
    float *values = upload((float[]){6, 3}, 8, 0);
    assert_ok(ops->divide(device, work_with(4096), values, 1, values + 1, 1));
    assert_ptr_equal(current_context(), context);
    close_device();
    assert_ptr_equal(current_context(), context);
    assert_int_equal(acl()->aclrtResetDevice(1), 0);
}

IN_CHILD(a_stream_is_destroyed_in_its_own_context) {
    open_device();
    sw_device *other;
    assert_ok(sw_device_open("ascend:1", &other));
    assert_fails(other->ops->stream_wait(other, stream), SW_ERROR_DEVICE, "another device");
    assert_int_equal(acl()->aclrtSetDevice(1), 0);
    assert_int_equal(acl()->aclrtDestroyStream(stream), 107003);
    close_device();
    assert_int_equal(acl()->aclrtResetDevice(1), 0);
    sw_device_close(other);
}

static void *first_call_of_a_thread(void *which) {
    static void *pinned;
    static void *memory;
    uint64_t bytes = 0;
    size_t page = sw_os_page_bytes();
    switch (*(int *)which) {
    case 0:
        assert_ok(ops->free_bytes(device, &bytes));
        assert_true(bytes > 0);
        break;
    case 1:
        assert_ok(ops->allocate_pinned(device, page, &pinned));
        memory = upload("sent", 5, 0);
        break;
    case 2:
        assert_ok(ops->copy(device, stream, SW_DEVICE_TO_HOST, pinned, memory, 5));
        break;
    case 3:
        assert_ok(ops->stream_wait(device, stream));
        assert_string_equal(pinned, "sent");
        break;
    default:
        assert_ok(ops->free_pinned(device, pinned, page));
    }
    return NULL;
}

IN_CHILD(a_new_thread_may_begin_with_a_query_a_pinned_allocation_or_a_copy) {
    open_device();
    for (int which = 0; which < 5; which++) {
        pthread_t thread;
        assert_int_equal(pthread_create(&thread, NULL, first_call_of_a_thread, &which), 0);
        pthread_join(thread, NULL);
    }
    close_device();
}

IN_CHILD(a_device_may_be_opened_again) {
    for (int round = 0; round < 3; round++) {
        open_device();
        assert_true(root_of_81() == 9);
        close_device();
    }
}

/* The double aborts at a reset too many, and at exit after one too few. */
IN_CHILD(a_cann_that_cannot_tell_whether_a_context_lives_keeps_it) {
    hide_symbol("cann/lib64/libascendcl.so", "aclrtGetPrimaryCtxState");
    open_device();
    void *context = current_context();
    close_device();
    assert_ptr_equal(current_context(), context);
    assert_int_equal(acl()->aclrtResetDevice(0), 0);
}

static int use_inherited_runtime(void) {
    sw_device *own;
    bool refused = sw_device_open("ascend", &own) == SW_ERROR_STATE &&
                   sw_ascend_init() == SW_ERROR_STATE && sw_ascend_finalize() == SW_ERROR_STATE;
    return refused ? EXIT_SUCCESS : EXIT_FAILURE;
}

IN_CHILD(a_forked_child_is_refused_once_the_runtime_has_started) {
    assert_ok(sw_ascend_init());
    assert_int_equal(run_in_child(use_inherited_runtime), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(what_another_has_initialised_is_used_and_never_finalised),
        cmocka_unit_test(the_other_users_stream_and_memory_serve_and_outlive_the_device),
        cmocka_unit_test(a_thread_keeps_the_context_of_another_device),
        cmocka_unit_test(a_stream_is_destroyed_in_its_own_context),
        cmocka_unit_test(a_new_thread_may_begin_with_a_query_a_pinned_allocation_or_a_copy),
        cmocka_unit_test(a_device_may_be_opened_again),
        cmocka_unit_test(a_cann_that_cannot_tell_whether_a_context_lives_keeps_it),
        cmocka_unit_test(a_forked_child_is_refused_once_the_runtime_has_started),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
