#include "tensor/device/timer.h"

#include "base/os_thread.h"
#include "tensor/device/tier.h"

void sw_timer_count(sw_tensor_device_tier *tier, sw_tensor *tensor, sw_role role,
                    uint64_t nanoseconds) {
    sw_context *context = tier->store->context;
    if (tensor)
        tensor->stall_nanoseconds += nanoseconds;
    context->stall_nanoseconds += nanoseconds;
    context->tensor_counts.stalls[role] += nanoseconds;
    context->device_counts.stall_nanoseconds += nanoseconds;
}

/* The time at which the event is done, or 0 after a fault. */
static uint64_t time_of(sw_tensor_device_tier *tier, sw_device_event *event) {
    sw_tensor_store_unlock(tier->store);
    sw_status status = tier->device->ops->event_wait(tier->device, event);
    uint64_t now = sw_os_nanoseconds();
    sw_tensor_store_lock(tier->store);
    return status == SW_OK ? now : 0;
}

/* Waiting for an event that is done takes time too, which would add up. */
static bool was_in_time(sw_tensor_device_tier *tier, const sw_watch *watch) {
    bool done = false;
    return watch->ended &&
           tier->device->ops->event_poll(tier->device, watch->after, &done) == SW_OK && done;
}

static void time_watch(sw_tensor_device_tier *tier, const sw_watch *watch) {
    uint64_t start = time_of(tier, watch->before);
    if (was_in_time(tier, watch))
        return;
    while (!watch->ended)
        pthread_cond_wait(&tier->timer.work, &tier->store->mutex);
    uint64_t end = time_of(tier, watch->after);
    if (start > 0)
        sw_timer_count(tier, watch->tensor, watch->role, sw_excess(end, start));
}

void *sw_timer_run(void *argument) {
    sw_tensor_device_tier *tier = argument;
    sw_timer *timer = &tier->timer;
    sw_tensor_store_lock(tier->store);
    while (!tier->stopping) {
        if (timer->first == timer->end) {
            pthread_cond_wait(&timer->work, &tier->store->mutex);
            continue;
        }
        time_watch(tier, &timer->watches[timer->first % SW_WATCHES]);
        timer->first++;
    }
    sw_tensor_store_unlock(tier->store);
    return NULL;
}

static sw_status mark(sw_tensor_device_tier *tier, sw_device_stream *stream,
                      sw_device_event **event) {
    if (!*event)
        SW_TRY(tier->device->ops->event_create(tier->device, event));
    return tier->device->ops->event_record(tier->device, stream, *event);
}

/* NULL if all are in use. The device is then far behind its callers, and not waiting for them. */
static sw_watch *start_watch(sw_tensor_device_tier *tier, const sw_waiter *waiter) {
    sw_timer *timer = &tier->timer;
    sw_watch *watch = &timer->watches[timer->end % SW_WATCHES];
    if (timer->end - timer->first == SW_WATCHES ||
        (!watch->after && mark(tier, waiter->stream, &watch->after) != SW_OK) ||
        mark(tier, waiter->stream, &watch->before) != SW_OK)
        return NULL;
    watch->tensor = waiter->tensor;
    watch->role = waiter->tensor->role;
    watch->ended = false;
    timer->end++;
    pthread_cond_signal(&timer->work);
    return watch;
}

void sw_waiter_begin(sw_waiter *waiter) {
    if (!waiter || waiter->late)
        return;
    waiter->late = true;
    waiter->since = sw_os_nanoseconds();
    if (waiter->has_stream)
        waiter->watch = start_watch(waiter->tensor->store->tier, waiter);
}

void sw_waiter_end(sw_waiter *waiter) {
    if (!waiter->late)
        return;
    sw_tensor_device_tier *tier = waiter->tensor->store->tier;
    if (waiter->watch) {
        sw_failure cause = sw_failure_save();
        (void)mark(tier, waiter->stream, &waiter->watch->after);
        sw_failure_restore(&cause);
        waiter->watch->ended = true;
        pthread_cond_signal(&tier->timer.work);
    } else if (!waiter->has_stream) {
        sw_timer_count(tier, waiter->tensor, waiter->tensor->role,
                       sw_excess(sw_os_nanoseconds() - waiter->since, waiter->excused));
    }
    *waiter = (sw_waiter){
        .tensor = waiter->tensor, .has_stream = waiter->has_stream, .stream = waiter->stream};
}

void sw_waiter_wait(sw_waiter *waiter, sw_tensor_store *store) {
    sw_waiter_begin(waiter);
    sw_tensor_store_wait(store);
}

void sw_timer_forget(sw_timer *timer, const sw_tensor *tensor) {
    for (uint64_t number = timer->first; number < timer->end; number++)
        if (timer->watches[number % SW_WATCHES].tensor == tensor)
            timer->watches[number % SW_WATCHES].tensor = NULL;
}
