/* The driver calls that the back end makes, on the CANN double. Loaded first, they replace the CUDA
 * double's, so that one build of the back end serves both. */
#include "ascend_double/double.h"
#include "device/ascend/symbols.h"
#include "device/cuda/driver.h"

#define DECLARE(symbol, need, result, ...) result symbol(__VA_ARGS__);
#define DECLARE_GROUP(name, library, before, symbols) symbols(DECLARE, SW_ACL_SKIP)
SW_ACL_GROUPS(DECLARE_GROUP)

static _Thread_local void *earlier[8];
static _Thread_local int depth;

int cuInit(unsigned flags) {
    return flags ? INVALID_VALUE : aclInit(NULL);
}

int cuDevicePrimaryCtxRetain(void **context, int device) {
    int refusal = aclrtSetDevice(device);
    return refusal ? refusal : aclrtGetCurrentContext(context);
}

int cuDevicePrimaryCtxRelease_v2(int device) {
    return aclrtResetDevice(device);
}

int cuCtxPushCurrent_v2(void *context) {
    if (aclrtGetCurrentContext(&earlier[depth]))
        earlier[depth] = NULL;
    depth++;
    return aclrtSetCurrentContext(context);
}

int cuCtxPopCurrent_v2(void **context) {
    aclrtGetCurrentContext(context);
    return earlier[--depth] ? aclrtSetCurrentContext(earlier[depth]) : 0;
}

int cuMemAlloc_v2(void **memory, size_t bytes) {
    return aclrtMalloc(memory, bytes, SW_ACL_HUGE_PAGES_FIRST);
}

int cuMemFree_v2(void *memory) {
    return aclrtFree(memory);
}

int cuMemHostAlloc(void **host, size_t bytes, unsigned flags) {
    return flags ? INVALID_VALUE : aclrtMallocHost(host, bytes);
}

int cuMemFreeHost(void *host) {
    return aclrtFreeHost(host);
}

int cuMemcpyHtoDAsync_v2(void *to, const void *from, size_t bytes, void *stream) {
    return aclrtMemcpyAsync(to, bytes, from, bytes, SW_ACL_HOST_TO_DEVICE, stream);
}

int cuMemcpyDtoHAsync_v2(void *to, const void *from, size_t bytes, void *stream) {
    return aclrtMemcpyAsync(to, bytes, from, bytes, SW_ACL_DEVICE_TO_HOST, stream);
}

int cuMemcpyDtoDAsync_v2(void *to, const void *from, size_t bytes, void *stream) {
    return aclrtMemcpyAsync(to, bytes, from, bytes, SW_ACL_DEVICE_TO_DEVICE, stream);
}

typedef struct word_fill {
    unsigned *words;
    size_t count;
    unsigned value;
} word_fill;

static void run_fill(const void *data) {
    const word_fill *fill = data;
    for (size_t i = 0; i < fill->count; i++)
        fill->words[i] = fill->value;
}

int cuMemsetD32Async(void *words, unsigned value, size_t count, void *stream) {
    word_fill fill = {words, count, value};
    return double_enqueue(stream, run_fill, &fill, sizeof fill);
}

typedef struct host_call {
    void (*function)(void *data);
    void *data;
} host_call;

static void run_host_call(const void *data) {
    const host_call *call = data;
    call->function(call->data);
}

int cuLaunchHostFunc(void *stream, void (*function)(void *), void *data) {
    host_call call = {function, data};
    return double_enqueue(stream, run_host_call, &call, sizeof call);
}

int cuStreamCreate(void **stream, unsigned flags) {
    return flags ? aclrtCreateStreamWithConfig(stream, 0, 0) : INVALID_VALUE;
}

int cuStreamDestroy_v2(void *stream) {
    int refusal = aclrtSynchronizeStream(stream);
    return refusal ? refusal : aclrtDestroyStream(stream);
}

int cuStreamSynchronize(void *stream) {
    return aclrtSynchronizeStream(stream);
}

int cuStreamWaitEvent(void *stream, void *event, unsigned flags) {
    return flags ? INVALID_VALUE : aclrtStreamWaitEvent(stream, event);
}

int cuEventCreate(void **event, unsigned flags) {
    return flags ? aclrtCreateEventExWithFlag(event, SW_ACL_EVENT_SYNC) : INVALID_VALUE;
}

int cuEventDestroy_v2(void *event) {
    return aclrtDestroyEvent(event);
}

int cuEventRecord(void *event, void *stream) {
    return aclrtRecordEvent(event, stream);
}

int cuEventQuery(void *event) {
    unsigned state = 0;
    int refusal = aclrtQueryEventStatus(event, &state);
    return refusal || state == SW_ACL_EVENT_COMPLETE ? refusal : SW_CUDA_NOT_READY;
}

int cuEventSynchronize(void *event) {
    return aclrtSynchronizeEvent(event);
}
