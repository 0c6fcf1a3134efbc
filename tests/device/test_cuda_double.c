/* The CUDA double catches each mistake that it claims to, so passing on it means something. */
#include <signal.h>
#include <string.h>
#include <sys/wait.h>

#include "device/cuda/driver.h"
#include "rig.h"

static sw_cuda_driver driver;
static void *memory;

static void assert_dies(int (*body)(void), int signal_number) {
    int status = run_in_child(body);
    assert_true(WIFSIGNALED(status));
    assert_int_equal(WTERMSIG(status), signal_number);
}

static int read_device_memory(void) {
    return *(volatile char *)memory;
}

static void device_memory_faults_on_the_host(void **state) {
    (void)state;
    memory = upload("", 1, 0);
    assert_dies(read_device_memory, SIGSEGV);
}

static void work_runs_only_when_its_own_stream_is_waited_for(void **state) {
    (void)state;
    char *host = pinned_memory(4);
    assert_ok(ops->copy(device, stream, SW_DEVICE_TO_HOST, host, upload("new", 4, 0), 4));
    assert_ok(ops->stream_wait(device, NULL));
    assert_string_equal(host, "");
    assert_ok(ops->stream_wait(device, stream));
    assert_string_equal(host, "new");
}

static void a_call_without_a_context_is_refused(void **state) {
    (void)state;
    sw_cuda_address address;
    assert_int_equal(driver.memory_allocate(&address, 1), 201);
}

static void another_contexts_objects_are_refused(void **state) {
    (void)state;
    sw_device *other;
    assert_ok(sw_device_open("cuda:1", &other));
    assert_int_equal(ops->stream_wait(other, stream), SW_ERROR_DEVICE);
    assert_int_equal(ops->free(other, device_memory(1)), SW_ERROR_DEVICE);
    sw_device_close(other);
}

static void a_stream_may_follow_another_contexts_event(void **state) {
    (void)state;
    sw_device *other;
    sw_device_stream *theirs;
    sw_device_event *event;
    float *host = pinned_memory(sizeof(float));
    float *values = upload((float[]){6, 3}, 2 * sizeof(float), 0);
    assert_ok(sw_device_open("cuda:1", &other));
    assert_ok(ops->stream_create(other, &theirs));
    assert_ok(ops->event_create(device, &event));
    assert_ok(ops->divide(device, work_with(1), values, 1, values + 1, 1));
    assert_ok(ops->copy(device, stream, SW_DEVICE_TO_HOST, host, values, sizeof(float)));
    assert_ok(ops->event_record(device, stream, event));
    assert_ok(ops->stream_follow(device, theirs, event));
    assert_ok(ops->stream_follow(other, theirs, event));
    assert_int_equal(ops->event_record(device, theirs, event), SW_ERROR_DEVICE);
    assert_ok(ops->stream_destroy(other, theirs));
    assert_true(*host == 2);
    assert_ok(ops->event_destroy(device, event));
    sw_device_close(other);
}

static void freeing_twice_is_refused(void **state) {
    (void)state;
    sw_device_event *event;
    assert_ok(ops->allocate(device, 1, &memory));
    assert_ok(ops->free(device, memory));
    assert_int_equal(ops->free(device, memory), SW_ERROR_DEVICE);
    assert_ok(ops->event_create(device, &event));
    assert_ok(ops->event_destroy(device, event));
    assert_int_equal(ops->event_destroy(device, event), SW_ERROR_DEVICE);
}

static void a_copy_past_an_allocation_is_refused(void **state) {
    (void)state;
    assert_int_equal(ops->copy(device, stream, SW_HOST_TO_DEVICE, device_memory(3), "four", 4),
                     SW_ERROR_DEVICE);
}

static void a_kernel_is_refused_the_hosts_heap_and_another_devices_memory(void **state) {
    (void)state;
    sw_device *other;
    float *here = device_memory(sizeof(float));
    float *on_heap = host_memory(sizeof(float));
    assert_fails(ops->divide(device, work_with(1), here, 1, on_heap, 1), SW_ERROR_DEVICE,
                 "error 700");
    assert_ok(sw_device_open("cuda:1", &other));
    assert_fails(ops->divide(other, &(sw_device_work){0}, here, 1, here, 1), SW_ERROR_DEVICE,
                 "error 700");
    sw_device_close(other);
}

static int leak_memory(void) {
    sw_device *other;
    if (sw_device_open("cuda:1", &other) == SW_OK && ops->allocate(other, 1, &memory) == SW_OK)
        sw_device_close(other);
    return 0;
}

static void a_leak_aborts(void **state) {
    (void)state;
    assert_dies(leak_memory, SIGABRT);
}

static int divide_past_an_allocation(void) {
    sw_device *other;
    if (sw_device_open("cuda:1", &other) != SW_OK || ops->allocate(other, 4, &memory) != SW_OK)
        return 0;
    ops->divide(other, &(sw_device_work){.stream = NULL}, memory, 2, memory, 1);
    ops->stream_wait(other, NULL);
    return ops->free(other, memory);
}

static void a_kernel_that_writes_past_an_allocation_aborts(void **state) {
    (void)state;
    assert_dies(divide_past_an_allocation, SIGABRT);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        RIG_TEST(device_memory_faults_on_the_host),
        RIG_TEST(work_runs_only_when_its_own_stream_is_waited_for),
        RIG_TEST(a_call_without_a_context_is_refused),
        RIG_TEST(another_contexts_objects_are_refused),
        RIG_TEST(a_stream_may_follow_another_contexts_event),
        RIG_TEST(freeing_twice_is_refused),
        RIG_TEST(a_copy_past_an_allocation_is_refused),
        RIG_TEST(a_kernel_is_refused_the_hosts_heap_and_another_devices_memory),
        RIG_TEST(a_leak_aborts),
        RIG_TEST(a_kernel_that_writes_past_an_allocation_aborts),
    };
    rig_open(argc, argv);
    assert_ok(sw_cuda_driver_load(&driver));
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    rig_close();
    return failed;
}
