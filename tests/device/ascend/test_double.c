/* The CANN double catches each mistake that it claims to, so passing on it means something. */
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>

#include "device/ascend/search.h"
#include "installation.h"

#define TENSOR(tensor) \
    { .kind = SW_ASCEND_TENSOR, .tensors = &(tensor) }

/* A square root that is called without Stepwell. */
static struct {
    sw_aclnn aclnn;
    sw_ascend_operator phases;
    sw_acl_tensor *tensor;
    sw_acl_executor *executor;
    uint64_t bytes;
    void *workspace;
} root;

static void prepare_root(void *data) {
    static const int64_t one = 1;
    assert_ok(sw_ascend_find_operator("aclnnSqrt", &root.phases, &root.aclnn));
    root.tensor =
        root.aclnn.aclCreateTensor(&one, 1, SW_ACL_FLOAT, &one, 0, SW_ACL_FORMAT_ND, &one, 1, data);
    typedef int (*prepare)(sw_acl_tensor *, sw_acl_tensor *, uint64_t *, sw_acl_executor **);
    assert_int_equal(
        ((prepare)root.phases.prepare)(root.tensor, root.tensor, &root.bytes, &root.executor), 0);
    root.workspace = device_memory(root.bytes);
}

static int launch_root(void) {
    return root.phases.launch(root.workspace, root.bytes, root.executor, stream);
}

static int64_t *read_roots_shape(void) {
    int64_t *shape;
    uint64_t rank;
    assert_int_equal(root.aclnn.aclGetViewShape(root.tensor, &shape, &rank), 0);
    return shape;
}

typedef enum mistake {
    NO_MISTAKE,
    TOUCH_DEVICE_MEMORY,
    REUSE_AN_EXECUTOR,
    DESTROY_A_TENSOR_TWICE,
    DESTROY_A_LISTS_TENSOR,
    LEAK_A_TENSOR,
    LEAK_DEVICE_MEMORY,
    LEAK_THE_DEVICE,
    LEAK_A_SHAPE,
    FREE_A_SHAPE,
    RELEASE_THE_ARENA_EARLY,
    END_THE_ARENA_UNRELEASED,
    DESTROY_A_BUSY_STREAM,
    SET_AN_ENDED_CONTEXT,
    MISALIGN_A_STORAGE,
    MISTAKES,
} mistake;

/* One correct use of CANN, but for the mistake. */
static void make_mistake(size_t which) {
    open_device();
    float *value = upload(&(float){81}, sizeof(float), 0);
    sw_aclnn aclnn;
    assert_ok(sw_ascend_find_functions(&aclnn));
    aclnn.InitHugeMemThreadLocal(NULL, false);
    prepare_root(value);
    assert_int_equal(launch_root(), 0);
    if (which == TOUCH_DEVICE_MEMORY)
        *(volatile float *)value = 0;
    if (which == REUSE_AN_EXECUTOR)
        launch_root();
    if (which == DESTROY_A_BUSY_STREAM)
        acl()->aclrtDestroyStream(stream);
    if (which == RELEASE_THE_ARENA_EARLY)
        aclnn.ReleaseHugeMem(NULL, false);
    int64_t *shape = read_roots_shape();
    if (which == FREE_A_SHAPE)
        free(shape);
    else if (which != LEAK_A_SHAPE)
        aclnn.delete_array(shape);
    if (which == DESTROY_A_LISTS_TENSOR)
        aclnn.aclDestroyTensorList(
            aclnn.aclCreateTensorList((const sw_acl_tensor *[]){root.tensor}, 1));
    aclnn.aclDestroyTensor(root.tensor);
    if (which == DESTROY_A_TENSOR_TWICE)
        aclnn.aclDestroyTensor(root.tensor);
    if (which != END_THE_ARENA_UNRELEASED)
        aclnn.ReleaseHugeMem(NULL, false);
    aclnn.UnInitHugeMemThreadLocal(NULL, false);
    if (which == LEAK_A_TENSOR)
        prepare_root(value);
    if (which == MISALIGN_A_STORAGE) {
        prepare_root(value + 1);
        aclnn.aclDestroyAclOpExecutor(root.executor);
        aclnn.aclDestroyTensor(root.tensor);
    }
    if (which == LEAK_DEVICE_MEMORY)
        assert_ok(ops->allocate(device, 1, (void **)&value));
    void *context;
    assert_int_equal(acl()->aclrtGetCurrentContext(&context), 0);
    if (which != LEAK_THE_DEVICE)
        close_device();
    if (which == SET_AN_ENDED_CONTEXT)
        acl()->aclrtSetCurrentContext(context);
}

/* A sanitizer may have its own new[], and ends a process in its own way for a misuse of the heap.
 */
static void each_mistake_ends_the_process(void **state) {
    (void)state;
    bool has_own_new = sw_os_function_find(SW_DELETE_ARRAY_SYMBOL);
    assert_int_equal(run_with_installation(make_mistake, NO_MISTAKE), 0);
    for (size_t which = NO_MISTAKE + 1; which < MISTAKES; which++) {
        bool misuses_heap = which == LEAK_A_SHAPE || which == FREE_A_SHAPE;
        if (has_own_new && misuses_heap)
            continue;
        int status = run_with_installation(make_mistake, which);
        if (misuses_heap ? status == 0 : !WIFSIGNALED(status))
            fail_msg("mistake %zu was survived", which);
        if (!misuses_heap)
            assert_int_equal(WTERMSIG(status), which == TOUCH_DEVICE_MEMORY ? SIGSEGV : SIGABRT);
    }
}

IN_CHILD(work_runs_only_when_its_own_stream_is_waited_for) {
    open_device();
    char *host = pinned_memory(4);
    assert_ok(ops->copy(device, stream, SW_DEVICE_TO_HOST, host, upload("new", 4, 0), 4));
    assert_ok(ops->stream_wait(device, NULL));
    assert_string_equal(host, "");
    assert_ok(ops->stream_wait(device, stream));
    assert_string_equal(host, "new");
    close_device();
}

IN_CHILD(by_default_only_one_wait_for_its_stream_tells_of_a_failed_task) {
    sw_device_event *event;
    void *memory;
    char *host;
    setenv("DOUBLE_FAILING_TASK", "1", 1);
    assert_ok(sw_device_open("ascend", &device));
    ops = device->ops;
    host = pinned_memory(1);
    memory = device_memory(1);
    assert_ok(ops->event_create(device, &event));
    assert_ok(ops->copy(device, NULL, SW_DEVICE_TO_HOST, host, memory, 1));
    assert_ok(ops->event_record(device, NULL, event));
    assert_ok(ops->event_wait(device, event));
    assert_int_equal(*host, 0);
    assert_fails(ops->stream_wait(device, NULL), SW_ERROR_DEVICE, "error 507011");
    assert_ok(ops->event_destroy(device, event));
    rig_release(NULL);
    sw_device_close(device);
}

IN_CHILD(a_call_before_the_start_or_without_a_context_is_refused) {
    void *memory;
    size_t bytes;
    assert_int_equal(acl()->aclrtSetDevice(0), 100001);
    assert_int_equal(acl()->aclInit(NULL), 0);
    assert_int_equal(acl()->aclInit(NULL), 100002);
    assert_int_equal(acl()->aclrtMallocHost(&memory, 1), 107002);
    assert_int_equal(acl()->aclrtGetMemInfo(SW_ACL_HBM, &bytes, &bytes), 107002);
    assert_int_not_equal(acl()->aclrtSetCurrentContext(NULL), 0);
}

IN_CHILD(a_double_free_and_an_unaligned_copy_are_refused) {
    open_device();
    char *memory;
    assert_ok(ops->allocate(device, 128, (void **)&memory));
    assert_int_equal(
        acl()->aclrtMemcpyAsync(memory + 96, 8, memory, 8, SW_ACL_DEVICE_TO_DEVICE, stream),
        107008);
    assert_ok(ops->free(device, memory));
    assert_int_equal(ops->free(device, memory), SW_ERROR_DEVICE);
    close_device();
}

IN_CHILD(too_small_a_workspace_is_refused) {
    open_device();
    prepare_root(device_memory(sizeof(float)));
    root.bytes--;
    assert_int_equal(launch_root(), 161002);
    root.aclnn.aclDestroyTensor(root.tensor);
    close_device();
}

IN_CHILD(wrong_types_shapes_and_memory_are_refused) {
    open_device();
    float on_host[2] = {0};
    sw_ascend_tensor good = tensor_of(on_host, 2);
    sw_ascend_tensor wrong[] = {
        {device_memory(8), SW_INT32, 1, {2}, {0}, false},
        {device_memory(12), SW_FLOAT32, 1, {3}, {0}, false},
        {device_memory(4), SW_FLOAT32, 1, {2}, {0}, false},
        {on_host, SW_FLOAT32, 1, {2}, {0}, false},
        {(float *)good.data + 1, SW_FLOAT32, 1, {1}, {0}, false},
    };
    for (size_t i = 0; i < SW_COUNT_OF(wrong); i++) {
        sw_ascend_argument arguments[] = {TENSOR(good), TENSOR(wrong[i]), TENSOR(good)};
        assert_fails(run_operator("aclnnMul", arguments, 3), SW_ERROR_DEVICE, "error 161002");
    }
    close_device();
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_mistake_ends_the_process),
        cmocka_unit_test(work_runs_only_when_its_own_stream_is_waited_for),
        cmocka_unit_test(by_default_only_one_wait_for_its_stream_tells_of_a_failed_task),
        cmocka_unit_test(a_call_before_the_start_or_without_a_context_is_refused),
        cmocka_unit_test(a_double_free_and_an_unaligned_copy_are_refused),
        cmocka_unit_test(too_small_a_workspace_is_refused),
        cmocka_unit_test(wrong_types_shapes_and_memory_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
