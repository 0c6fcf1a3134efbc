#include "device/cuda/cuda_device.h"

#include "base/os_memory.h"
#include "base/os_thread.h"
#include "device/cuda/launch.h"

static sw_cuda_result enter(const sw_cuda_device *cuda, unsigned *own_mode) {
    *own_mode = SW_CUDA_CAPTURE_RELAXED;
    sw_cuda_result result = cuda->driver.exchange_capture_mode(own_mode);
    if (result != SW_CUDA_SUCCESS)
        return result;
    result = cuda->driver.context_push(cuda->context);
    if (result != SW_CUDA_SUCCESS)
        cuda->driver.exchange_capture_mode(own_mode);
    return result;
}

static sw_cuda_result leave(const sw_cuda_device *cuda, unsigned own_mode) {
    sw_cuda_context ours;
    sw_cuda_result popped = cuda->driver.context_pop(&ours);
    sw_cuda_result restored = cuda->driver.exchange_capture_mode(&own_mode);
    return popped != SW_CUDA_SUCCESS ? popped : restored;
}

sw_status sw_cuda_enter(const sw_cuda_device *cuda, unsigned *own_mode) {
    if (cuda->process_generation != sw_os_process_generation())
        return sw_fail(SW_ERROR_STATE, "a forked child cannot use its parent's CUDA device; start "
                                       "the child with spawn or exec");
    return sw_cuda_check(&cuda->driver, enter(cuda, own_mode), "enter the device's context");
}

sw_status sw_cuda_leave(const sw_cuda_device *cuda, unsigned own_mode, sw_cuda_result result,
                        const char *step) {
    sw_cuda_result left = leave(cuda, own_mode);
    SW_TRY(sw_cuda_check(&cuda->driver, result, step));
    return sw_cuda_check(&cuda->driver, left, "leave the device's context");
}

static sw_status free_bytes(sw_device *device, uint64_t *bytes) {
    const sw_cuda_device *cuda = sw_cuda_of(device);
    size_t unused = 0;
    size_t total;
    unsigned own_mode;
    SW_TRY(sw_cuda_enter(cuda, &own_mode));
    sw_cuda_result result = cuda->driver.memory_info(&unused, &total);
    *bytes = unused;
    return sw_cuda_leave(cuda, own_mode, result, "tell its free memory");
}

static sw_status allocate(sw_device *device, size_t bytes, void **memory) {
    const sw_cuda_device *cuda = sw_cuda_of(device);
    sw_cuda_address address = 0;
    unsigned own_mode;
    SW_TRY(sw_cuda_enter(cuda, &own_mode));
    sw_status status = sw_cuda_leave(cuda, own_mode, cuda->driver.memory_allocate(&address, bytes),
                                     "allocate memory");
    if (status == SW_ERROR_SYSTEM)
        return sw_device_fail_full(device, bytes);
    *memory = (void *)(uintptr_t)address;
    return status;
}

static sw_status free_memory(sw_device *device, void *memory) {
    SW_CUDA_RETURN(sw_cuda_of(device), "free memory", memory_free, (uintptr_t)memory);
}

static sw_status pin(sw_device *device, void *host, size_t bytes) {
    SW_CUDA_RETURN(sw_cuda_of(device), "pin host memory", host_register, host, bytes,
                   SW_CUDA_REGISTER_PORTABLE);
}

static sw_status unpin(sw_device *device, void *host) {
    SW_CUDA_RETURN(sw_cuda_of(device), "unpin host memory", host_unregister, host);
}

/* Pages of our own are huge where they can be, and a forked child does not inherit them. */
static sw_status allocate_pinned(sw_device *device, size_t bytes, void **host) {
    SW_TRY(sw_os_reserve(bytes, host));
    sw_status status = sw_os_commit(*host, 0, bytes);
    if (status == SW_OK)
        status = pin(device, *host, bytes);
    if (status != SW_OK)
        sw_os_unreserve(*host, bytes);
    return status;
}

static sw_status free_pinned(sw_device *device, void *host, size_t bytes) {
    sw_status status = unpin(device, host);
    sw_os_unreserve(host, bytes);
    return status;
}

static sw_status copy(sw_device *device, sw_device_stream *stream, sw_device_direction direction,
                      void *to, const void *from, size_t bytes) {
    const sw_cuda_device *cuda = sw_cuda_of(device);
    sw_cuda_stream queue = (sw_cuda_stream)stream;
    if (bytes == 0)
        return SW_OK;
    if (direction == SW_HOST_TO_DEVICE)
        SW_CUDA_RETURN(cuda, "copy to the device", copy_to_device, (uintptr_t)to, from, bytes,
                       queue);
    if (direction == SW_DEVICE_TO_HOST)
        SW_CUDA_RETURN(cuda, "copy to the host", copy_to_host, to, (uintptr_t)from, bytes, queue);
    SW_CUDA_RETURN(cuda, "copy within the device", copy_on_device, (uintptr_t)to, (uintptr_t)from,
                   bytes, queue);
}

static sw_status stream_create(sw_device *device, sw_device_stream **stream) {
    const sw_cuda_device *cuda = sw_cuda_of(device);
    sw_cuda_stream created = NULL;
    unsigned own_mode;
    SW_TRY(sw_cuda_enter(cuda, &own_mode));
    sw_cuda_result result = cuda->driver.stream_create(&created, SW_CUDA_STREAM_NON_BLOCKING);
    *stream = (sw_device_stream *)created;
    return sw_cuda_leave(cuda, own_mode, result, "create a stream");
}

static sw_status stream_destroy(sw_device *device, sw_device_stream *stream) {
    const sw_cuda_device *cuda = sw_cuda_of(device);
    unsigned own_mode;
    SW_TRY(sw_cuda_enter(cuda, &own_mode));
    sw_cuda_result waited = cuda->driver.stream_synchronize((sw_cuda_stream)stream);
    sw_cuda_result destroyed = cuda->driver.stream_destroy((sw_cuda_stream)stream);
    return sw_cuda_leave(cuda, own_mode, waited != SW_CUDA_SUCCESS ? waited : destroyed,
                         "destroy a stream");
}

static sw_status stream_wait(sw_device *device, sw_device_stream *stream) {
    SW_CUDA_RETURN(sw_cuda_of(device), "finish a stream's work", stream_synchronize,
                   (sw_cuda_stream)stream);
}

static sw_status stream_follow(sw_device *device, sw_device_stream *stream,
                               sw_device_event *event) {
    SW_CUDA_RETURN(sw_cuda_of(device), "order a stream after an event", stream_wait_event,
                   (sw_cuda_stream)stream, (sw_cuda_event)event, 0);
}

static sw_status event_create(sw_device *device, sw_device_event **event) {
    const sw_cuda_device *cuda = sw_cuda_of(device);
    sw_cuda_event created = NULL;
    unsigned own_mode;
    SW_TRY(sw_cuda_enter(cuda, &own_mode));
    sw_cuda_result result = cuda->driver.event_create(&created, SW_CUDA_EVENT_BLOCKING_SYNC |
                                                                    SW_CUDA_EVENT_DISABLE_TIMING);
    *event = (sw_device_event *)created;
    return sw_cuda_leave(cuda, own_mode, result, "create an event");
}

static sw_status event_destroy(sw_device *device, sw_device_event *event) {
    SW_CUDA_RETURN(sw_cuda_of(device), "destroy an event", event_destroy, (sw_cuda_event)event);
}

static sw_status event_record(sw_device *device, sw_device_stream *stream, sw_device_event *event) {
    SW_CUDA_RETURN(sw_cuda_of(device), "record an event", event_record, (sw_cuda_event)event,
                   (sw_cuda_stream)stream);
}

static sw_status event_poll(sw_device *device, sw_device_event *event, bool *done) {
    const sw_cuda_device *cuda = sw_cuda_of(device);
    unsigned own_mode;
    SW_TRY(sw_cuda_enter(cuda, &own_mode));
    sw_cuda_result result = cuda->driver.event_query((sw_cuda_event)event);
    *done = result == SW_CUDA_SUCCESS;
    return sw_cuda_leave(cuda, own_mode, result == SW_CUDA_NOT_READY ? SW_CUDA_SUCCESS : result,
                         "poll an event");
}

static sw_status event_wait(sw_device *device, sw_device_event *event) {
    SW_CUDA_RETURN(sw_cuda_of(device), "finish an event's work", event_synchronize,
                   (sw_cuda_event)event);
}

/* Releasing the primary context ends it only if nobody else holds it. */
static void close_device(sw_device *device) {
    sw_cuda_device *cuda = sw_cuda_of(device);
    if (cuda->context && cuda->process_generation == sw_os_process_generation()) {
        unsigned own_mode;
        if (cuda->module && enter(cuda, &own_mode) == SW_CUDA_SUCCESS) {
            cuda->driver.module_unload(cuda->module);
            leave(cuda, own_mode);
        }
        cuda->driver.context_release(cuda->handle);
    }
    sw_os_free(cuda);
}

static const sw_device_ops OPS = {
    .close = close_device,
    .free_bytes = free_bytes,
    .allocate = allocate,
    .free = free_memory,
    .allocate_pinned = allocate_pinned,
    .free_pinned = free_pinned,
    .copy = copy,
    .stream_create = stream_create,
    .stream_destroy = stream_destroy,
    .stream_wait = stream_wait,
    .stream_follow = stream_follow,
    .event_create = event_create,
    .event_destroy = event_destroy,
    .event_record = event_record,
    .event_poll = event_poll,
    .event_wait = event_wait,
    .workspace_bytes = sw_cuda_workspace_bytes,
    .gather = sw_cuda_launch_gather,
    .pool = sw_cuda_launch_pool,
    .divide = sw_cuda_launch_divide,
    .scatter = sw_cuda_launch_scatter,
    .initialize = sw_cuda_launch_initialize,
    .update = sw_cuda_launch_update,
    .pack = sw_cuda_launch_pack,
    .unpack = sw_cuda_launch_unpack,
    .fill = sw_cuda_launch_fill,
};

static sw_status retain_context(sw_cuda_device *cuda, int index) {
    const sw_cuda_driver *driver = &cuda->driver;
    if (index >= driver->devices)
        return sw_fail(SW_ERROR_UNAVAILABLE,
                       "there is no cuda:%d; the last device that this process sees is cuda:%d, "
                       "so name that or an earlier one, or check CUDA_VISIBLE_DEVICES",
                       index, driver->devices - 1);
    sw_cuda_result result = driver->device_get(&cuda->handle, index);
    if (result == SW_CUDA_SUCCESS)
        result = driver->device_name(cuda->device.name, sizeof cuda->device.name, cuda->handle);
    if (result == SW_CUDA_SUCCESS)
        result = driver->device_attribute(&cuda->multiprocessors, SW_CUDA_MULTIPROCESSOR_COUNT,
                                          cuda->handle);
    if (result == SW_CUDA_SUCCESS)
        result = driver->context_retain(&cuda->context, cuda->handle);
    return sw_cuda_check(driver, result, "open the device");
}

static sw_status load_kernels(sw_cuda_device *cuda) {
    unsigned own_mode;
    SW_TRY(sw_cuda_enter(cuda, &own_mode));
    sw_cuda_result result = cuda->driver.module_load(&cuda->module, sw_cuda_ptx);
#define FIND(name, arguments)      \
    if (result == SW_CUDA_SUCCESS) \
        result = cuda->driver.module_function(&cuda->kernels.name, cuda->module, "sw_cuda_" #name);
    SW_CUDA_KERNELS(FIND)
#undef FIND
    return sw_cuda_leave(cuda, own_mode, result, "compile Stepwell's kernels");
}

static sw_status start(sw_cuda_device *cuda, int index) {
    SW_TRY(sw_cuda_driver_load(&cuda->driver));
    SW_TRY(retain_context(cuda, index));
    return load_kernels(cuda);
}

sw_status sw_cuda_open(int index, sw_device **device) {
    sw_cuda_device *cuda = sw_os_allocate(sizeof *cuda);
    if (!cuda)
        return SW_ERROR_SYSTEM;
    cuda->device.ops = &OPS;
    cuda->process_generation = sw_os_process_generation();
    sw_status status = start(cuda, index);
    if (status == SW_OK)
        *device = &cuda->device;
    else
        close_device(&cuda->device);
    return status;
}
