/* The driver's calls for memory, streams and events. */
#include "double.h"

static void *pointer(sw_cuda_address address) {
    return (void *)(uintptr_t)address;
}

sw_cuda_result cuMemGetInfo_v2(size_t *unused, size_t *total) {
    RETURN_IN_CONTEXT(measure_memory(unused, total));
}

static sw_cuda_result allocate(sw_cuda_address *address, size_t bytes) {
    void *memory;
    sw_cuda_result result = allocate_memory(&memory, bytes);
    if (result == SW_CUDA_SUCCESS)
        *address = (uintptr_t)memory;
    return result;
}

sw_cuda_result cuMemAlloc_v2(sw_cuda_address *address, size_t bytes) {
    RETURN_IN_CONTEXT(allocate(address, bytes));
}

sw_cuda_result cuMemFree_v2(sw_cuda_address address) {
    RETURN_RELEASING(free_memory(pointer(address)));
}

sw_cuda_result cuMemHostRegister_v2(void *host, size_t bytes, unsigned flags) {
    RETURN_IN_CONTEXT(flags == SW_CUDA_REGISTER_PORTABLE ? pin_memory(host, bytes) : INVALID_VALUE);
}

sw_cuda_result cuMemHostUnregister(void *host) {
    RETURN_RELEASING(unpin_memory(host));
}

sw_cuda_result cuMemHostAlloc(void **host, size_t bytes, unsigned flags) {
    RETURN_IN_CONTEXT(bytes && !flags ? allocate_pinned(host, bytes) : INVALID_VALUE);
}

sw_cuda_result cuMemFreeHost(void *host) {
    RETURN_RELEASING(free_pinned(host));
}

sw_cuda_result cuMemcpyHtoDAsync_v2(sw_cuda_address to, const void *from, size_t bytes,
                                    sw_cuda_stream stream) {
    RETURN_IN_CONTEXT(queue_copy(stream, TO_DEVICE, pointer(to), from, bytes));
}

sw_cuda_result cuMemcpyDtoHAsync_v2(void *to, sw_cuda_address from, size_t bytes,
                                    sw_cuda_stream stream) {
    RETURN_IN_CONTEXT(queue_copy(stream, TO_HOST, to, pointer(from), bytes));
}

sw_cuda_result cuMemcpyDtoDAsync_v2(sw_cuda_address to, sw_cuda_address from, size_t bytes,
                                    sw_cuda_stream stream) {
    RETURN_IN_CONTEXT(queue_copy(stream, ON_DEVICE, pointer(to), pointer(from), bytes));
}

typedef struct word_fill {
    uint32_t *words;
    size_t count;
    uint32_t value;
} word_fill;

static void run_fill(const void *data) {
    const word_fill *fill = data;
    for (size_t i = 0; i < fill->count; i++)
        fill->words[i] = fill->value;
}

sw_cuda_result cuMemsetD32Async(sw_cuda_address to, unsigned value, size_t count,
                                sw_cuda_stream stream) {
    word_fill fill = {pointer(to), count, value};
    RETURN_IN_CONTEXT(is_device_memory(fill.words, count * sizeof value)
                          ? enqueue(stream, run_fill, &fill, sizeof fill)
                          : INVALID_VALUE);
}

sw_cuda_result cuStreamCreate(sw_cuda_stream *stream, unsigned flags) {
    RETURN_IN_CONTEXT(flags == SW_CUDA_STREAM_NON_BLOCKING ? create_stream((void **)stream)
                                                           : INVALID_VALUE);
}

sw_cuda_result cuStreamDestroy_v2(sw_cuda_stream stream) {
    RETURN_RELEASING(object_destroy(stream, OBJECT_STREAM));
}

sw_cuda_result cuStreamSynchronize(sw_cuda_stream stream) {
    RETURN_IN_CONTEXT(finish_stream(stream));
}

sw_cuda_result cuStreamWaitEvent(sw_cuda_stream stream, sw_cuda_event event, unsigned flags) {
    RETURN_IN_CONTEXT(flags ? INVALID_VALUE : follow_any_event(stream, event));
}

typedef struct host_call {
    void (*function)(void *data);
    void *data;
} host_call;

static void run_host_call(const void *data) {
    const host_call *call = data;
    call->function(call->data);
}

sw_cuda_result cuLaunchHostFunc(sw_cuda_stream stream, void (*function)(void *), void *data) {
    host_call call = {function, data};
    RETURN_IN_CONTEXT(enqueue(stream, run_host_call, &call, sizeof call));
}

/* Waiting for any other would spin. */
sw_cuda_result cuEventCreate(sw_cuda_event *event, unsigned flags) {
    const unsigned wanted = SW_CUDA_EVENT_BLOCKING_SYNC | SW_CUDA_EVENT_DISABLE_TIMING;
    RETURN_IN_CONTEXT(flags == wanted ? create_event((void **)event) : INVALID_VALUE);
}

sw_cuda_result cuEventDestroy_v2(sw_cuda_event event) {
    RETURN_RELEASING(object_destroy(event, OBJECT_EVENT));
}

sw_cuda_result cuEventRecord(sw_cuda_event event, sw_cuda_stream stream) {
    RETURN_IN_CONTEXT(record_event(event, stream));
}

static sw_cuda_result query(sw_cuda_event event) {
    bool done;
    sw_cuda_result refusal = query_event(event, &done);
    return refusal || done ? refusal : SW_CUDA_NOT_READY;
}

sw_cuda_result cuEventQuery(sw_cuda_event event) {
    RETURN_IN_CONTEXT(query(event));
}

sw_cuda_result cuEventSynchronize(sw_cuda_event event) {
    RETURN_IN_CONTEXT(finish_event(event));
}
