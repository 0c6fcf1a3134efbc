/* libascendcl.so: the calls that Stepwell makes. */
#include <stdio.h>
#include <string.h>

#include "../double/core.h"
#include "device/ascend/symbols.h"
#include "double.h"

#define DECLARE(symbol, need, result, ...) EXPORTED result symbol(__VA_ARGS__);
#define DECLARE_GROUP(name, library, before, symbols) symbols(DECLARE, SW_ACL_SKIP)
SW_ACL_GROUPS(DECLARE_GROUP)

typedef struct context {
    int references;
} context;

static bool initialized;
static context contexts[DEVICES];
static _Thread_local context *current;
static _Thread_local char reason[256];
static _Thread_local char journal[1024];
static _Thread_local size_t journal_length;

void *current_context(void) {
    return current && current->references ? current : NULL;
}

outcome double_note(const char *function) {
    size_t length = strlen(function);
    if (journal_length + length + 1 < sizeof journal) {
        memcpy(journal + journal_length, function, length + 1);
        journal[journal_length + length] = ' ';
        journal_length += length + 1;
    }
    return planned_failure(function);
}

const char *double_read_journal(void) {
    journal[journal_length] = '\0';
    journal_length = 0;
    return journal;
}

outcome double_refuse(outcome result, const char *why) {
    snprintf(
        reason, sizeof reason,
        "EZ9999: Inner Error!\r\nEZ9999  %s\r\n        TraceBack (most recent call last):", why);
    return result;
}

void double_die(const char *why) {
    die(why);
}

/* Reading it clears it. */
const char *aclGetRecentErrMsg(void) {
    static _Thread_local char told[sizeof reason];
    memcpy(told, reason, sizeof told);
    reason[0] = '\0';
    return told[0] ? told : NULL;
}

/* Takes the lock, unless it returns a failure. */
static outcome begin_call(const char *function, bool needs_context) {
    outcome refusal = function ? double_note(function) : 0;
    take_lock();
    if (!refusal && !initialized)
        refusal = UNINITIALIZED;
    if (!refusal && needs_context && !current_context())
        refusal = NO_CONTEXT;
    return refusal ? end_call(refusal) : 0;
}

#define RETURN_AS(function, needs_context, result)             \
    do {                                                       \
        outcome refusal = begin_call(function, needs_context); \
        return refusal ? refusal : end_call(result);           \
    } while (0)
#define RETURN_LOCKED(result) RETURN_AS(__func__, false, result)
/* A stopped context refuses new calls. The one that meets the fault need not tell of it. */
#define UNLESS_STOPPED(result) (fault_or(0) ? fault_or(0) : (result))
#define RETURN_IN_CONTEXT(result) RETURN_AS(__func__, true, UNLESS_STOPPED(result))
/* Freeing then fails too, but takes effect, so that a leak still shows. */
#define RETURN_RELEASING(result) RETURN_AS(__func__, true, fault_or(result))

outcome double_check_context(void) {
    RETURN_AS(NULL, true, 0);
}

bool double_is_device_memory(const void *start, size_t bytes) {
    take_lock();
    return end_call(is_device_memory(start, bytes));
}

outcome double_enqueue(void *stream, void (*run)(const void *data), const void *data,
                       size_t bytes) {
    RETURN_AS(NULL, true, UNLESS_STOPPED(enqueue(stream, run, data, bytes)));
}

outcome double_enqueue_unexposed(void *stream, void (*run)(const void *data), const void *data,
                                 size_t bytes) {
    RETURN_AS(NULL, true, UNLESS_STOPPED(enqueue_unexposed(stream, run, data, bytes)));
}

/* Queued work runs under the lock. */
void double_expose(const void *start, size_t bytes) {
    if (bytes > 0)
        expose_allocation(start, bytes);
}

sw_acl_error aclInit(const char *configuration) {
    outcome refusal = configuration ? INVALID_VALUE : double_note(__func__);
    take_lock();
    if (!refusal && initialized)
        refusal = REPEAT_INITIALIZE;
    initialized = initialized || !refusal;
    return end_call(refusal);
}

const char *aclrtGetSocName(void) {
    return "Ascend double";
}

sw_acl_error aclrtGetDeviceCount(uint32_t *count) {
    *count = DEVICES;
    return double_note(__func__);
}

static outcome set_device(int32_t device) {
    if (device < 0 || device >= DEVICES)
        return INVALID_DEVICE;
    current = &contexts[device];
    current->references++;
    return 0;
}

sw_acl_error aclrtSetDevice(int32_t device) {
    RETURN_LOCKED(set_device(device));
}

static outcome reset_device(int32_t device) {
    if (device < 0 || device >= DEVICES || contexts[device].references == 0)
        die("a device was reset more often than it was set");
    if (--contexts[device].references == 0)
        die_if_objects_leaked(&contexts[device]);
    current = NULL;
    return 0;
}

sw_acl_error aclrtResetDevice(int32_t device) {
    RETURN_LOCKED(reset_device(device));
}

__attribute__((destructor)) static void check_devices_were_reset(void) {
    for (int device = 0; device < DEVICES; device++)
        if (contexts[device].references)
            die("a device was never reset");
}

static outcome get_context(void **found) {
    *found = current;
    return 0;
}

sw_acl_error aclrtGetCurrentContext(void **found) {
    RETURN_AS(__func__, true, get_context(found));
}

static outcome set_context(context *wanted) {
    if (!wanted)
        return INVALID_VALUE;
    if (!wanted->references)
        die("a thread was given the context of a device that was reset");
    current = wanted;
    return 0;
}

sw_acl_error aclrtSetCurrentContext(void *wanted) {
    RETURN_LOCKED(set_context(wanted));
}

static outcome get_state(int32_t device, int32_t *active) {
    if (device < 0 || device >= DEVICES)
        return INVALID_DEVICE;
    *active = contexts[device].references > 0;
    return 0;
}

sw_acl_error aclrtGetPrimaryCtxState(int32_t device, uint32_t *flags, int32_t *active) {
    RETURN_LOCKED(flags ? INVALID_VALUE : get_state(device, active));
}

sw_acl_error aclrtGetMemInfo(unsigned kind, size_t *unused, size_t *total) {
    RETURN_IN_CONTEXT(kind == SW_ACL_HBM ? measure_memory(unused, total) : INVALID_VALUE);
}

sw_acl_error aclrtMalloc(void **memory, size_t bytes, unsigned policy) {
    RETURN_IN_CONTEXT(policy == SW_ACL_HUGE_PAGES_FIRST ? allocate_memory(memory, bytes)
                                                        : INVALID_VALUE);
}

sw_acl_error aclrtFree(void *memory) {
    RETURN_RELEASING(free_memory(memory));
}

sw_acl_error aclrtMallocHost(void **host, size_t bytes) {
    RETURN_IN_CONTEXT(bytes ? allocate_pinned(host, bytes) : INVALID_VALUE);
}

sw_acl_error aclrtFreeHost(void *host) {
    RETURN_RELEASING(free_pinned(host));
}

static outcome copy(void *to, size_t room, const void *from, size_t bytes, unsigned kind,
                    void *stream) {
    if (bytes > room || kind < SW_ACL_HOST_TO_DEVICE || kind > SW_ACL_DEVICE_TO_DEVICE)
        return INVALID_VALUE;
    static const direction ways[] = {TO_DEVICE, TO_HOST, ON_DEVICE};
    return queue_copy(stream, ways[kind - SW_ACL_HOST_TO_DEVICE], to, from, bytes);
}

sw_acl_error aclrtMemcpyAsync(void *to, size_t room, const void *from, size_t bytes, unsigned kind,
                              void *stream) {
    bool unaligned = kind == SW_ACL_DEVICE_TO_DEVICE && ((uintptr_t)to | (uintptr_t)from) % 64;
    RETURN_IN_CONTEXT(unaligned ? UNALIGNED : copy(to, room, from, bytes, kind, stream));
}

/* It waits for no stream, so it has one of its own. */
static outcome copy_now(void *to, size_t room, const void *from, size_t bytes, unsigned kind) {
    void *own;
    create_stream(&own);
    outcome refusal = copy(to, room, from, bytes, kind, own);
    outcome failure = finish_stream(own);
    object_destroy(own, OBJECT_STREAM);
    return refusal ? refusal : failure;
}

sw_acl_error aclrtMemcpy(void *to, size_t room, const void *from, size_t bytes, unsigned kind) {
    RETURN_IN_CONTEXT(copy_now(to, room, from, bytes, kind));
}

sw_acl_error aclrtCreateStreamWithConfig(void **stream, uint32_t priority, uint32_t flags) {
    RETURN_IN_CONTEXT(priority <= 7 && flags <= 3 ? create_stream(stream) : INVALID_VALUE);
}

/* In none of the groups. */
EXPORTED sw_acl_error aclrtCreateStream(void **stream);
sw_acl_error aclrtCreateStream(void **stream) {
    RETURN_IN_CONTEXT(create_stream(stream));
}

static outcome set_failure_mode(const void *stream, uint64_t mode) {
    outcome refusal =
        mode == SW_ACL_STOP_ON_FAILURE ? object_check(stream, OBJECT_STREAM) : INVALID_VALUE;
    if (!refusal)
        stop_on_failure();
    return refusal;
}

sw_acl_error aclrtSetStreamFailureMode(void *stream, uint64_t mode) {
    RETURN_IN_CONTEXT(set_failure_mode(stream, mode));
}

static outcome destroy_stream(void *stream) {
    if (stream && stream_is_busy(stream))
        die("a stream was destroyed before its work was waited for");
    return object_destroy(stream, OBJECT_STREAM);
}

sw_acl_error aclrtDestroyStream(void *stream) {
    RETURN_RELEASING(destroy_stream(stream));
}

sw_acl_error aclrtSynchronizeStream(void *stream) {
    RETURN_IN_CONTEXT(finish_stream(stream));
}

sw_acl_error aclrtStreamWaitEvent(void *stream, void *event) {
    RETURN_IN_CONTEXT(follow_event(stream, event));
}

sw_acl_error aclrtCreateEventExWithFlag(void **event, uint32_t flags) {
    RETURN_IN_CONTEXT(flags == SW_ACL_EVENT_SYNC ? create_event(event) : INVALID_VALUE);
}

sw_acl_error aclrtDestroyEvent(void *event) {
    RETURN_RELEASING(object_destroy(event, OBJECT_EVENT));
}

sw_acl_error aclrtRecordEvent(void *event, void *stream) {
    RETURN_IN_CONTEXT(record_event(event, stream));
}

static outcome query(void *event, unsigned *state) {
    bool done = false;
    outcome refusal = query_event(event, &done);
    *state = done ? SW_ACL_EVENT_COMPLETE : 0;
    return refusal;
}

sw_acl_error aclrtQueryEventStatus(void *event, unsigned *state) {
    RETURN_IN_CONTEXT(query(event, state));
}

sw_acl_error aclrtSynchronizeEvent(void *event) {
    RETURN_IN_CONTEXT(finish_event(event));
}
