/* Streams and events. Work runs as late as the contract allows: when something waits for it. But
 * that share of it which DOUBLE_EAGER_PERCENT names runs at once. */
#include <stdlib.h>
#include <string.h>

#include "core.h"

typedef struct task {
    struct task *next;
    void (*run)(const void *data);
    bool exposes;
    bool fails;
    max_align_t data[];
} task;

typedef struct queue {
    object header;
    task *first;
    task *last;
    uint64_t queued;
    uint64_t finished;
    outcome untold;
    /* Only of a default stream, for its whole context. */
    bool stops;
    outcome fault;
} queue;

/* A stream's first `tasks` tasks. */
typedef struct position {
    queue *stream;
    uint64_t tasks;
} position;

typedef struct marker {
    object header;
    position recorded;
    bool polled;
} marker;

static queue *default_stream_of(void *context) {
    static queue streams[DEVICES];
    queue *stream = streams;
    while (stream->header.context && stream->header.context != context)
        stream++;
    stream->header.context = context;
    return stream;
}

static queue *default_stream(void) {
    return default_stream_of(current_context());
}

void stop_on_failure(void) {
    default_stream()->stops = true;
}

outcome fault_or(outcome result) {
    outcome fault = default_stream()->fault;
    return fault ? fault : result;
}

static outcome find_stream(void *handle, queue **stream) {
    *stream = handle ? handle : default_stream();
    return handle ? object_check(handle, OBJECT_STREAM) : 0;
}

static bool is_reached(position goal) {
    return !goal.stream || goal.stream->finished >= goal.tasks;
}

static void run_task(queue *stream, const task *next) {
    queue *context = default_stream_of(stream->header.context);
    if (next->fails)
        *(context->stops ? &context->fault : &stream->untold) = TASK_FAILED;
    if (next->fails || context->fault)
        return;
    if (next->exposes)
        expose_device_memory();
    next->run(next->data);
}

/* Also the task that makes one stream wait for another. */
static void run_until(const void *data) {
    const position *goal = data;
    while (!is_reached(*goal)) {
        task *next = goal->stream->first;
        run_task(goal->stream, next);
        goal->stream->first = next->next;
        goal->stream->finished++;
        free(next);
    }
}

static outcome reach(position goal) {
    if (!is_reached(goal)) {
        run_until(&goal);
        hide_device_memory();
    }
    return 0;
}

outcome create_stream(void **stream) {
    *stream = object_create(OBJECT_STREAM, sizeof(queue));
    return 0;
}

static outcome append_to(queue *found, const task *head, const void *data, size_t bytes) {
    task *added = malloc(sizeof *added + bytes);
    if (!added)
        die("out of host memory");
    *added = *head;
    memcpy(added->data, data, bytes);
    *(found->first ? &found->last->next : &found->first) = added;
    found->last = added;
    found->queued++;
    static unsigned seed;
    const char *percent = getenv("DOUBLE_EAGER_PERCENT");
    if (percent && rand_r(&seed) % 100 < strtol(percent, NULL, 10))
        return reach((position){found, found->queued});
    return 0;
}

static bool next_task_fails(void) {
    static uint64_t tasks;
    const char *failing = getenv("DOUBLE_FAILING_TASK");
    tasks++;
    return failing && strtoull(failing, NULL, 10) == tasks;
}

static outcome append(void *stream, task *head, const void *data, size_t bytes) {
    queue *found;
    outcome refusal = find_stream(stream, &found);
    if (refusal)
        return refusal;
    head->fails = next_task_fails();
    return append_to(found, head, data, bytes);
}

outcome enqueue(void *stream, void (*run)(const void *data), const void *data, size_t bytes) {
    return append(stream, &(task){.run = run, .exposes = true}, data, bytes);
}

outcome enqueue_unexposed(void *stream, void (*run)(const void *data), const void *data,
                          size_t bytes) {
    return append(stream, &(task){.run = run}, data, bytes);
}

outcome finish_stream(void *stream) {
    queue *found;
    outcome refusal = find_stream(stream, &found);
    if (refusal)
        return refusal;
    reach((position){found, found->queued});
    outcome failure = found->untold;
    found->untold = 0;
    return fault_or(failure);
}

bool stream_is_busy(void *stream) {
    queue *found;
    return !find_stream(stream, &found) && found->first && !fault_or(0);
}

outcome create_event(void **event) {
    *event = object_create(OBJECT_EVENT, sizeof(marker));
    return 0;
}

outcome record_event(void *event, void *stream) {
    queue *found;
    outcome refusal = find_stream(stream, &found);
    if (refusal || (refusal = object_check(event, OBJECT_EVENT)))
        return refusal;
    marker *mark = event;
    mark->recorded = (position){found, found->queued};
    mark->polled = false;
    return 0;
}

outcome follow_any_event(void *stream, void *event) {
    if (!object_is_alive(event, OBJECT_EVENT) ||
        (stream && !object_is_alive(stream, OBJECT_STREAM)))
        return INVALID_HANDLE;
    const marker *mark = event;
    return append_to(stream ? stream : default_stream(), &(task){.run = run_until}, &mark->recorded,
                     sizeof(position));
}

outcome follow_event(void *stream, void *event) {
    queue *found;
    outcome refusal = find_stream(stream, &found);
    if (refusal || (refusal = object_check(event, OBJECT_EVENT)))
        return refusal;
    return follow_any_event(stream, event);
}

outcome finish_event(void *event) {
    const marker *mark = event;
    outcome refusal = object_check(event, OBJECT_EVENT);
    return refusal ? refusal : reach(mark->recorded);
}

outcome query_event(void *event, bool *done) {
    marker *mark = event;
    outcome refusal = object_check(event, OBJECT_EVENT);
    if (refusal)
        return refusal;
    *done = mark->polled || is_reached(mark->recorded);
    mark->polled = true;
    return *done ? reach(mark->recorded) : 0;
}
