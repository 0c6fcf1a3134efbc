/* What the doubles of accelerators' runtimes share, compiled into each with its own vendor.h.
 *
 * They hold callers to the documented contract, where a real runtime is often more lenient:
 * - device memory faults if the host touches it, and has a guard behind it;
 * - queued work runs only once something waits for it;
 * - a call needs the context of the objects that it names to be current, where the contract does
 *   not say otherwise;
 * - the task that DOUBLE_FAILING_TASK counts to, from 1, fails: it leaves its memory as it was;
 * - what is freed twice is refused, and what is never freed aborts the process.
 *
 * One lock guards everything; exported functions take it, and those declared here expect it. */
#ifndef DOUBLE_CORE_H
#define DOUBLE_CORE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The type `outcome`, whose 0 is success, the names of its failures, and the double's own name. */
#include "vendor.h"

#define DEVICES 2
#define DEVICE_BYTES ((size_t)16 << 30)

/* Each double defines this. */
void *current_context(void);

/* objects.c */

void take_lock(void);
/* Drops the lock, and returns `result`. */
outcome end_call(outcome result);

_Noreturn void die(const char *why);

/* What FAILURE_VARIABLE, as NAME=RESULT, wants of this function; otherwise 0. */
outcome planned_failure(const char *function);

typedef enum object_kind {
    OBJECT_MEMORY,
    OBJECT_PINNED,
    OBJECT_STREAM,
    OBJECT_EVENT,
    OBJECT_MODULE,
    OBJECT_KINDS,
} object_kind;

/* The start of everything that a context owns. An object is never freed, so that a stale handle
 * cannot come to name a new one. */
typedef struct object {
    struct object *next;
    void *context;
} object;

/* A zeroed object of the current context. */
void *object_create(object_kind kind, size_t bytes);
/* In any context. */
bool object_is_alive(const void *handle, object_kind kind);
/* These two refuse what is not a live object of this kind, and of the current context. */
outcome object_check(const void *handle, object_kind kind);
outcome object_destroy(void *handle, object_kind kind);
/* The live objects of all contexts. */
object *first_object(object_kind kind);
void die_if_objects_leaked(const void *context);

/* memory.c */

outcome measure_memory(size_t *unused, size_t *total);
outcome allocate_memory(void **address, size_t bytes);
outcome free_memory(const void *address);
/* For queued work: make all device memory accessible, or the allocation that holds these bytes,
 * which is far quicker. Either lasts until it is hidden. */
void expose_device_memory(void);
void expose_allocation(const void *start, size_t bytes);
void hide_device_memory(void);
/* Whether the bytes lie within one allocation of the current context. */
bool is_device_memory(const void *start, size_t bytes);
/* Whether a kernel can reach the byte: on this device, or in pinned memory. */
bool is_reachable(uintptr_t address);

outcome pin_memory(void *host, size_t bytes);
outcome unpin_memory(const void *host);
outcome allocate_pinned(void **host, size_t bytes);
outcome free_pinned(void *host);

typedef enum direction {
    TO_DEVICE,
    TO_HOST,
    ON_DEVICE,
} direction;

/* A copy of pageable memory is done by the time that the call returns. */
outcome queue_copy(void *stream, direction way, void *to, const void *from, size_t bytes);

/* streams.c. A NULL stream is the current context's default one. */

/* From now on, a failed task stops the current context for good. Otherwise its stream goes on, and
 * only the next finish_stream tells of it. */
void stop_on_failure(void);
/* The fault that has stopped the current context, or else `result`. */
outcome fault_or(outcome result);

outcome create_stream(void **stream);
/* Queues a call of `run` on a copy of `data`. */
outcome enqueue(void *stream, void (*run)(const void *data), const void *data, size_t bytes);
/* The same for work that exposes what device memory it needs. */
outcome enqueue_unexposed(void *stream, void (*run)(const void *data), const void *data,
                          size_t bytes);
outcome finish_stream(void *stream);
bool stream_is_busy(void *stream);

outcome create_event(void **event);
outcome record_event(void *event, void *stream);
outcome follow_event(void *stream, void *event);
/* The same, with either of any context. */
outcome follow_any_event(void *stream, void *event);
outcome finish_event(void *event);
/* Asking a second time counts as waiting, or a loop that polls would never end. */
outcome query_event(void *event, bool *done);

#endif
