/* A CUDA device beside another user of the GPU, who calls the driver as PyTorch's runtime would. */
#include <stdio.h>
#include <string.h>

#include "base/os_library.h"
#include "device/cuda/driver.h"
#include "rig.h"

static sw_cuda_driver driver;

static void enter_primary_context(int index, sw_cuda_context *context) {
    assert_int_equal(driver.context_retain(context, index), 0);
    assert_int_equal(driver.context_push(*context), 0);
}

static void leave_primary_context(int index, sw_cuda_context context) {
    sw_cuda_context current = NULL;
    assert_int_equal(driver.context_pop(&current), 0);
    assert_ptr_equal(current, context);
    assert_int_equal(driver.context_release(index), 0);
}

static void works_on_the_other_users_stream_and_memory_and_leaves_them_alive(void **state) {
    (void)state;
    float values[] = {6, 2};
    sw_cuda_context context;
    sw_cuda_stream theirs;
    sw_cuda_address address;
    enter_primary_context(0, &context);
    assert_int_equal(driver.stream_create(&theirs, SW_CUDA_STREAM_NON_BLOCKING), 0);
    assert_int_equal(driver.memory_allocate(&address, sizeof values), 0);
    assert_int_equal(driver.copy_to_device(address, values, sizeof values, theirs), 0);

    sw_device *guest;
    float *memory = (float *)(uintptr_t)address;
    assert_ok(sw_device_open("cuda", &guest));
    assert_ok(guest->ops->divide(guest, &(sw_device_work){.stream = (sw_device_stream *)theirs},
                                 memory, 1, memory + 1, 1));
    assert_int_equal(driver.stream_synchronize(theirs), 0);
    sw_device_close(guest);

    assert_int_equal(driver.copy_to_host(values, address, sizeof values, theirs), 0);
    assert_int_equal(driver.stream_synchronize(theirs), 0);
    assert_true(values[0] == 3);
    assert_int_equal(driver.memory_free(address), 0);
    assert_int_equal(driver.stream_destroy(theirs), 0);
    leave_primary_context(0, context);
}

static void use_briefly(const char *name) {
    sw_device *guest;
    void *memory;
    assert_ok(sw_device_open(name, &guest));
    assert_int_not_equal(guest->ops->allocate(guest, (size_t)1 << 40, &memory), SW_OK);
    assert_ok(guest->ops->allocate(guest, 1, &memory));
    assert_ok(guest->ops->free(guest, memory));
    sw_device_close(guest);
}

static void a_thread_without_a_context_is_left_without(void **state) {
    (void)state;
    sw_cuda_context current;
    use_briefly("cuda:0");
    assert_int_not_equal(driver.context_pop(&current), 0);
}

static void a_thread_keeps_the_context_of_another_gpu(void **state) {
    (void)state;
    if (driver.devices < 2)
        skip();
    sw_cuda_context context;
    enter_primary_context(0, &context);
    use_briefly("cuda:1");
    leave_primary_context(0, context);
}

static sw_os_function drivers(const char *symbol) {
    sw_os_library *library;
    assert_ok(sw_os_library_load(driver.path, &library));
    sw_os_function function = sw_os_library_find(library, symbol);
    assert_non_null(function);
    return function;
}

/* In the global mode, as PyTorch captures. Gives the driver's verdict at the end. */
static sw_cuda_result capture_during(void (*disturb)(void)) {
    typedef sw_cuda_result (*begin)(sw_cuda_stream, unsigned);
    typedef sw_cuda_result (*end)(sw_cuda_stream, void **);
    typedef sw_cuda_result (*destroy)(void *);
    sw_cuda_context context;
    sw_cuda_stream theirs;
    void *graph;
    enter_primary_context(0, &context);
    assert_int_equal(driver.stream_create(&theirs, SW_CUDA_STREAM_NON_BLOCKING), 0);
    assert_int_equal(((begin)drivers("cuStreamBeginCapture_v2"))(theirs, 0), 0);
    disturb();
    sw_cuda_result verdict = ((end)drivers("cuStreamEndCapture"))(theirs, &graph);
    if (verdict == SW_CUDA_SUCCESS)
        assert_int_equal(((destroy)drivers("cuGraphDestroy"))(graph), 0);
    assert_int_equal(driver.stream_destroy(theirs), 0);
    leave_primary_context(0, context);
    return verdict;
}

static void allocate_and_wait(void) {
    sw_device_event *event;
    bool done;
    upload("sent", 5, 0);
    assert_ok(ops->event_create(device, &event));
    assert_ok(ops->event_record(device, stream, event));
    assert_ok(ops->event_poll(device, event, &done));
    assert_ok(ops->event_wait(device, event));
    assert_ok(ops->event_destroy(device, event));
}

static void allocate_through_the_driver(void) {
    sw_cuda_address address;
    assert_int_not_equal(driver.memory_allocate(&address, 1), 0);
}

/* The second capture is ruined only if the thread has its own mode again. */
static void the_other_users_capture_survives_and_the_thread_keeps_its_mode(void **state) {
    rig_open(1, NULL);
    assert_int_equal(capture_during(allocate_and_wait), 0);
    assert_int_equal(capture_during(allocate_through_the_driver), 901);
    rig_release(state);
    rig_close();
}

static void a_gpu_past_the_last_is_unavailable(void **state) {
    (void)state;
    char name[32];
    snprintf(name, sizeof name, "cuda:%d", driver.devices);
    sw_device *absent;
    assert_fails(sw_device_open(name, &absent), SW_ERROR_UNAVAILABLE, name);
    assert_null(absent);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(works_on_the_other_users_stream_and_memory_and_leaves_them_alive),
        cmocka_unit_test(a_thread_without_a_context_is_left_without),
        cmocka_unit_test(a_thread_keeps_the_context_of_another_gpu),
        cmocka_unit_test(the_other_users_capture_survives_and_the_thread_keeps_its_mode),
        cmocka_unit_test(a_gpu_past_the_last_is_unavailable),
    };
    /* The rig must not hold the context while these tests count on who does. */
    rig_open(argc, argv);
    rig_close();
    assert_ok(sw_cuda_driver_load(&driver));
    return cmocka_run_group_tests(tests, NULL, NULL);
}
