#include "device/ascend/ascend_device.h"

#include <stdio.h>
#include <string.h>

#include "base/os_memory.h"
#include "device/ascend/operators.h"
#include "device/ascend/piece.h"
#include "device/ascend/rows.h"
#include "device/ascend/runtime.h"

enum {
    COPY_ALIGNMENT = 64
};

/* Nothing here changes once the device is open, so no call takes a lock. */
typedef struct ascend_device {
    sw_device device;
    const sw_acl *acl;
    int32_t index;
    void *context;
} ascend_device;

static const ascend_device *ascend_of(const sw_device *device) {
    return (const ascend_device *)device;
}

static void *current_context(const sw_acl *acl) {
    void *context = NULL;
    return acl->aclrtGetCurrentContext(&context) == SW_ACL_SUCCESS ? context : NULL;
}

sw_status sw_ascend_enter(const sw_device *device, void **previous) {
    const ascend_device *npu = ascend_of(device);
    SW_TRY(sw_acl_check_process());
    *previous = current_context(npu->acl);
    if (*previous == npu->context)
        return SW_OK;
    return sw_acl_check(npu->acl, npu->acl->aclrtSetCurrentContext(npu->context),
                        "enter the device's context");
}

sw_status sw_ascend_leave(const sw_device *device, void *previous, sw_status status) {
    const ascend_device *npu = ascend_of(device);
    if (!previous || previous == npu->context)
        return status;
    sw_acl_error result = npu->acl->aclrtSetCurrentContext(previous);
    return status != SW_OK ? status : sw_acl_check(npu->acl, result, "leave the device's context");
}

/* Calls a function of the runtime in the device's context, and returns its status from the
 * enclosing function. */
#define RETURN_IN_CONTEXT(device, step, function, ...)                               \
    do {                                                                             \
        const sw_acl *acl = ascend_of(device)->acl;                                  \
        void *previous;                                                              \
        SW_TRY(sw_ascend_enter(device, &previous));                                  \
        return sw_ascend_leave(device, previous,                                     \
                               sw_acl_check(acl, acl->function(__VA_ARGS__), step)); \
    } while (0)

static sw_status read_memory_info(sw_device *device, size_t *unused, size_t *total) {
    RETURN_IN_CONTEXT(device, "tell its free memory", aclrtGetMemInfo, SW_ACL_HBM, unused, total);
}

static sw_status free_bytes(sw_device *device, uint64_t *bytes) {
    size_t unused = 0;
    size_t total;
    sw_status status = read_memory_info(device, &unused, &total);
    *bytes = unused;
    return status;
}

static sw_status request_memory(sw_device *device, size_t bytes, void **memory) {
    RETURN_IN_CONTEXT(device, "allocate memory", aclrtMalloc, memory, bytes,
                      SW_ACL_HUGE_PAGES_FIRST);
}

static sw_status allocate(sw_device *device, size_t bytes, void **memory) {
    *memory = NULL;
    sw_status status = request_memory(device, bytes, memory);
    if (status == SW_ERROR_SYSTEM)
        return sw_device_fail_full(device, bytes);
    return status;
}

static sw_status free_memory(sw_device *device, void *memory) {
    RETURN_IN_CONTEXT(device, "free memory", aclrtFree, memory);
}

/* CANN cannot safely lock pages that are not its own on Linux 5.10 or earlier. */
static sw_status allocate_pinned(sw_device *device, size_t bytes, void **host) {
    RETURN_IN_CONTEXT(device, "allocate pinned host memory", aclrtMallocHost, host, bytes);
}

static sw_status free_pinned(sw_device *device, void *host, size_t bytes) {
    (void)bytes;
    RETURN_IN_CONTEXT(device, "free pinned host memory", aclrtFreeHost, host);
}

static sw_status request_stream(sw_device *device, sw_device_stream **stream) {
    RETURN_IN_CONTEXT(device, "create a stream", aclrtCreateStreamWithConfig, (void **)stream, 0,
                      SW_ACL_STREAM_FAST_LAUNCH);
}

static sw_status stream_wait(sw_device *device, sw_device_stream *stream) {
    RETURN_IN_CONTEXT(device, "finish a stream's work", aclrtSynchronizeStream, stream);
}

static sw_status destroy_idle_stream(sw_device *device, sw_device_stream *stream) {
    RETURN_IN_CONTEXT(device, "destroy a stream", aclrtDestroyStream, stream);
}

static sw_status stop_on_failure(sw_device *device, sw_device_stream *stream) {
    RETURN_IN_CONTEXT(device, "make a stream stop at a fault", aclrtSetStreamFailureMode, stream,
                      SW_ACL_STOP_ON_FAILURE);
}

/* By default CANN goes on after a task has failed, and no wait for an event tells of it. The mode
 * spreads to all streams of the context, so it covers the callers' too. */
static sw_status stream_create(sw_device *device, sw_device_stream **stream) {
    SW_TRY(request_stream(device, stream));
    sw_status status = stop_on_failure(device, *stream);
    if (status != SW_OK) {
        sw_failure failure = sw_failure_save();
        (void)destroy_idle_stream(device, *stream);
        sw_failure_restore(&failure);
        *stream = NULL;
    }
    return status;
}

static sw_status stream_destroy(sw_device *device, sw_device_stream *stream) {
    sw_status waited = stream_wait(device, stream);
    sw_failure failure = sw_failure_save();
    sw_status destroyed = destroy_idle_stream(device, stream);
    if (waited == SW_OK)
        return destroyed;
    sw_failure_restore(&failure);
    return waited;
}

static sw_status copy(sw_device *device, sw_device_stream *stream, sw_device_direction direction,
                      void *to, const void *from, size_t bytes) {
    if (bytes == 0)
        return SW_OK;
    if (direction == SW_HOST_TO_DEVICE)
        RETURN_IN_CONTEXT(device, "copy to the device", aclrtMemcpyAsync, to, bytes, from, bytes,
                          SW_ACL_HOST_TO_DEVICE, stream);
    if (direction == SW_DEVICE_TO_HOST)
        RETURN_IN_CONTEXT(device, "copy to the host", aclrtMemcpyAsync, to, bytes, from, bytes,
                          SW_ACL_DEVICE_TO_HOST, stream);
    if (((uintptr_t)to | (uintptr_t)from) % COPY_ALIGNMENT == 0)
        RETURN_IN_CONTEXT(device, "copy within the device", aclrtMemcpyAsync, to, bytes, from,
                          bytes, SW_ACL_DEVICE_TO_DEVICE, stream);
    /* Only the blocking copy takes any address, and it knows nothing of streams. */
    SW_TRY(stream_wait(device, stream));
    RETURN_IN_CONTEXT(device, "copy within the device", aclrtMemcpy, to, bytes, from, bytes,
                      SW_ACL_DEVICE_TO_DEVICE);
}

static sw_status stream_follow(sw_device *device, sw_device_stream *stream,
                               sw_device_event *event) {
    RETURN_IN_CONTEXT(device, "order a stream after an event", aclrtStreamWaitEvent, stream, event);
}

/* Only this kind of event may be recorded again without a reset. */
static sw_status event_create(sw_device *device, sw_device_event **event) {
    RETURN_IN_CONTEXT(device, "create an event", aclrtCreateEventExWithFlag, (void **)event,
                      SW_ACL_EVENT_SYNC);
}

static sw_status event_destroy(sw_device *device, sw_device_event *event) {
    RETURN_IN_CONTEXT(device, "destroy an event", aclrtDestroyEvent, event);
}

static sw_status event_record(sw_device *device, sw_device_stream *stream, sw_device_event *event) {
    RETURN_IN_CONTEXT(device, "record an event", aclrtRecordEvent, event, stream);
}

static sw_status query_event(sw_device *device, sw_device_event *event, unsigned *state) {
    RETURN_IN_CONTEXT(device, "poll an event", aclrtQueryEventStatus, event, state);
}

/* CANN looks for a fault before it looks at the event, and not once it finds that done. */
static sw_status check_no_fault(sw_device *device, sw_device_event *done) {
    unsigned state;
    RETURN_IN_CONTEXT(device, "finish an event's work", aclrtQueryEventStatus, done, &state);
}

static sw_status event_poll(sw_device *device, sw_device_event *event, bool *done) {
    unsigned state = 0;
    sw_status status = query_event(device, event, &state);
    if (status == SW_OK && state == SW_ACL_EVENT_COMPLETE)
        status = check_no_fault(device, event);
    *done = status == SW_OK && state == SW_ACL_EVENT_COMPLETE;
    return status;
}

static sw_status await_event(sw_device *device, sw_device_event *event) {
    RETURN_IN_CONTEXT(device, "finish an event's work", aclrtSynchronizeEvent, event);
}

/* CANN's wait may spin. Sleeping between queries would not do: only a wait collects the failure of
 * a stream that has stopped. */
static sw_status event_wait(sw_device *device, sw_device_event *event) {
    SW_TRY(await_event(device, event));
    return check_no_fault(device, event);
}

static bool context_lives(const ascend_device *npu) {
    int32_t active = 0;
    return npu->acl->aclrtGetPrimaryCtxState(npu->index, NULL, &active) == SW_ACL_SUCCESS && active;
}

/* CANN counts the calls of aclrtSetDevice, and ends the context when each has had its reset. A
 * thread must not be given one that has ended, nor lose one that another user holds. Where CANN
 * cannot tell which it is, the context is left for the end of the process to release. */
static void release_context(const ascend_device *npu, void *previous) {
    bool may_end = previous && previous == npu->context;
    if (may_end && !npu->acl->aclrtGetPrimaryCtxState)
        return;
    npu->acl->aclrtResetDevice(npu->index);
    if (previous && (!may_end || context_lives(npu)))
        npu->acl->aclrtSetCurrentContext(previous);
}

static void close_device(sw_device *device) {
    const ascend_device *npu = ascend_of(device);
    sw_failure failure = sw_failure_save();
    if (sw_acl_check_process() == SW_OK) {
        release_context(npu, current_context(npu->acl));
        sw_ascend_operators_let_go();
    }
    sw_failure_restore(&failure);
    sw_os_free(device);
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
    .workspace_bytes = sw_ascend_workspace_bytes,
    .gather = sw_ascend_gather,
    .pool = sw_ascend_pool,
    .divide = sw_ascend_divide,
    .scatter = sw_ascend_scatter,
    .update = sw_ascend_update,
    .pack = sw_ascend_pack,
    .unpack = sw_ascend_unpack,
    .fill = sw_ascend_fill,
};

static const char *model_name(const sw_acl *acl) {
    const char *name = acl->aclrtGetSocName ? acl->aclrtGetSocName() : NULL;
    return name ? name : "Ascend NPU";
}

static sw_status retain_context(ascend_device *npu) {
    const sw_acl *acl = npu->acl;
    void *previous = current_context(acl);
    SW_TRY(sw_acl_check(acl, acl->aclrtSetDevice(npu->index), "open the device"));
    sw_status status =
        sw_acl_check(acl, acl->aclrtGetCurrentContext(&npu->context), "find the device's context");
    if (status == SW_OK)
        sw_ascend_measure_operators();
    status = sw_ascend_leave(&npu->device, previous, status);
    if (status != SW_OK)
        release_context(npu, previous);
    return status;
}

static void note_first_warning(sw_device *device) {
    sw_ascend_library_info library = {.size = sizeof library};
    for (size_t i = 0; !library.warning; i++)
        if (sw_ascend_get_library(i, &library) != SW_OK)
            return;
    snprintf(device->warning, sizeof device->warning, "%s", library.detail);
}

sw_status sw_ascend_open(int index, sw_device **device) {
    const sw_acl *acl;
    uint32_t count;
    SW_TRY(sw_acl_load(&acl));
    SW_TRY(sw_acl_count_devices(acl, &count));
    if ((uint32_t)index >= count)
        return sw_fail(
            SW_ERROR_UNAVAILABLE,
            "there is no ascend:%d; the last device that this process sees is ascend:%u, "
            "so name that or an earlier one, or check ASCEND_RT_VISIBLE_DEVICES",
            index, count - 1);
    SW_TRY(sw_acl_start(acl, NULL));
    ascend_device *npu = sw_os_allocate(sizeof *npu);
    if (!npu)
        return SW_ERROR_SYSTEM;
    *npu = (ascend_device){
        .device = {.ops = &OPS, .padding = SW_PIECE_PADDING}, .acl = acl, .index = index};
    sw_status status = retain_context(npu);
    if (status != SW_OK) {
        sw_os_free(npu);
        return status;
    }
    sw_ascend_operators_hold();
    snprintf(npu->device.name, sizeof npu->device.name, "%s", model_name(acl));
    note_first_warning(&npu->device);
    *device = &npu->device;
    return SW_OK;
}

sw_status sw_ascend_describe(char *detail, size_t size) {
    const sw_acl *acl;
    uint32_t count;
    SW_TRY(sw_acl_load(&acl));
    SW_TRY(sw_acl_count_devices(acl, &count));
    for (uint32_t index = 0; index < count; index++) {
        size_t used = strlen(detail);
        snprintf(detail + used, size - used, "%sascend:%u %s", index ? "; " : "", index,
                 model_name(acl));
    }
    return SW_OK;
}
