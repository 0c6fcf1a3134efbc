/* Streams and events. Work runs as late as the contract allows: when something waits for it. */
#include <stdlib.h>
#include <string.h>

#include "double.h"

typedef struct task {
    struct task *next;
    void (*run)(const void *data);
    max_align_t data[];
} task;

struct CUstream_st {
    object header;
    task *first;
    task *last;
    uint64_t queued;
    uint64_t finished;
};

/* A stream's first `tasks` tasks. */
typedef struct position {
    sw_cuda_stream stream;
    uint64_t tasks;
} position;

struct CUevent_st {
    object header;
    position recorded;
    bool polled;
};

enum {
    MAX_CONTEXTS = 2
};

static sw_cuda_stream default_stream(void) {
    static struct CUstream_st streams[MAX_CONTEXTS];
    sw_cuda_stream stream = streams;
    while (stream->header.context && stream->header.context != current_context())
        stream++;
    stream->header.context = current_context();
    return stream;
}

static sw_cuda_stream find_stream(sw_cuda_stream handle) {
    if (!handle)
        return default_stream();
    return object_is_usable(handle, OBJECT_STREAM) ? handle : NULL;
}

static bool is_reached(position goal) {
    return !goal.stream || goal.stream->finished >= goal.tasks;
}

/* Also the task that makes one stream wait for another. */
static void run_until(const void *data) {
    const position *goal = data;
    while (!is_reached(*goal)) {
        task *next = goal->stream->first;
        next->run(next->data);
        goal->stream->first = next->next;
        goal->stream->finished++;
        free(next);
    }
}

static sw_cuda_result reach(position goal) {
    expose_device_memory(true);
    run_until(&goal);
    expose_device_memory(false);
    return SW_CUDA_SUCCESS;
}

sw_cuda_result enqueue(sw_cuda_stream handle, void (*run)(const void *data), const void *data,
                       size_t bytes) {
    sw_cuda_stream stream = find_stream(handle);
    if (!stream)
        return INVALID_HANDLE;
    task *added = calloc(1, sizeof *added + bytes);
    if (!added)
        die("out of host memory");
    added->run = run;
    memcpy(added->data, data, bytes);
    *(stream->first ? &stream->last->next : &stream->first) = added;
    stream->last = added;
    stream->queued++;
    return SW_CUDA_SUCCESS;
}

sw_cuda_result finish_stream(sw_cuda_stream handle) {
    sw_cuda_stream stream = find_stream(handle);
    return stream ? reach((position){stream, stream->queued}) : INVALID_HANDLE;
}

static sw_cuda_result create_stream(sw_cuda_stream *stream) {
    *stream = object_create(OBJECT_STREAM, sizeof **stream);
    return SW_CUDA_SUCCESS;
}

sw_cuda_result cuStreamCreate(sw_cuda_stream *stream, unsigned flags) {
    RETURN_IN_CONTEXT(flags == SW_CUDA_STREAM_NON_BLOCKING ? create_stream(stream) : INVALID_VALUE);
}

static sw_cuda_result destroy(void *handle, object_kind kind) {
    if (!object_is_usable(handle, kind))
        return INVALID_HANDLE;
    object_destroy(handle);
    return SW_CUDA_SUCCESS;
}

sw_cuda_result cuStreamDestroy_v2(sw_cuda_stream stream) {
    RETURN_IN_CONTEXT(destroy(stream, OBJECT_STREAM));
}

sw_cuda_result cuStreamSynchronize(sw_cuda_stream stream) {
    RETURN_IN_CONTEXT(finish_stream(stream));
}

sw_cuda_result cuStreamWaitEvent(sw_cuda_stream stream, sw_cuda_event event, unsigned flags) {
    RETURN_IN_CONTEXT(!flags && object_is_usable(event, OBJECT_EVENT)
                          ? enqueue(stream, run_until, &event->recorded, sizeof event->recorded)
                          : INVALID_HANDLE);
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

static sw_cuda_result create_event(sw_cuda_event *event) {
    *event = object_create(OBJECT_EVENT, sizeof **event);
    return SW_CUDA_SUCCESS;
}

sw_cuda_result cuEventCreate(sw_cuda_event *event, unsigned flags) {
    RETURN_IN_CONTEXT(flags == SW_CUDA_EVENT_DISABLE_TIMING ? create_event(event) : INVALID_VALUE);
}

sw_cuda_result cuEventDestroy_v2(sw_cuda_event event) {
    RETURN_IN_CONTEXT(destroy(event, OBJECT_EVENT));
}

static sw_cuda_result record(sw_cuda_event event, sw_cuda_stream handle) {
    sw_cuda_stream stream = find_stream(handle);
    if (!stream || !object_is_usable(event, OBJECT_EVENT))
        return INVALID_HANDLE;
    event->recorded = (position){stream, stream->queued};
    event->polled = false;
    return SW_CUDA_SUCCESS;
}

sw_cuda_result cuEventRecord(sw_cuda_event event, sw_cuda_stream stream) {
    RETURN_IN_CONTEXT(record(event, stream));
}

/* Asking a second time counts as waiting, or a loop that polls would never end. */
static sw_cuda_result query(sw_cuda_event event) {
    if (event->polled || is_reached(event->recorded))
        return reach(event->recorded);
    event->polled = true;
    return SW_CUDA_NOT_READY;
}

sw_cuda_result cuEventQuery(sw_cuda_event event) {
    RETURN_IN_CONTEXT(object_is_usable(event, OBJECT_EVENT) ? query(event) : INVALID_HANDLE);
}

sw_cuda_result cuEventSynchronize(sw_cuda_event event) {
    RETURN_IN_CONTEXT(object_is_usable(event, OBJECT_EVENT) ? reach(event->recorded)
                                                            : INVALID_HANDLE);
}
