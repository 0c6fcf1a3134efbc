#include "tensor/device/timer.h"

#include "base/os_thread.h"
#include "tensor/device/deck.h"

void sw_timer_count(sw_deck *deck, sw_tensor *tensor, sw_role role, uint64_t nanoseconds) {
    sw_context *context = deck->vault->context;
    if (tensor)
        tensor->stall_nanoseconds += nanoseconds;
    context->stall_nanoseconds += nanoseconds;
    context->tensor_counts.stalls[role] += nanoseconds;
    context->device_counts.stall_nanoseconds += nanoseconds;
}

/* The time at which the event is done, or 0 after a fault. */
static uint64_t time_of(sw_deck *deck, sw_device_event *event) {
    sw_vault_unlock(deck->vault);
    sw_status status = deck->device->ops->event_wait(deck->device, event);
    uint64_t now = sw_os_nanoseconds();
    sw_vault_lock(deck->vault);
    return status == SW_OK ? now : 0;
}

/* Waiting for an event that is done takes time too, which would add up. */
static bool was_in_time(sw_deck *deck, const sw_watch *watch) {
    bool done = false;
    return watch->ended &&
           deck->device->ops->event_poll(deck->device, watch->after, &done) == SW_OK && done;
}

static void time_watch(sw_deck *deck, const sw_watch *watch) {
    uint64_t start = time_of(deck, watch->before);
    if (was_in_time(deck, watch))
        return;
    while (!watch->ended)
        pthread_cond_wait(&deck->timer.work, &deck->vault->mutex);
    uint64_t end = time_of(deck, watch->after);
    if (start > 0)
        sw_timer_count(deck, watch->tensor, watch->role, sw_excess(end, start));
}

void *sw_timer_run(void *argument) {
    sw_deck *deck = argument;
    sw_timer *timer = &deck->timer;
    sw_vault_lock(deck->vault);
    while (!deck->stopping) {
        if (timer->first == timer->end) {
            pthread_cond_wait(&timer->work, &deck->vault->mutex);
            continue;
        }
        time_watch(deck, &timer->watches[timer->first % SW_WATCHES]);
        timer->first++;
    }
    sw_vault_unlock(deck->vault);
    return NULL;
}

static sw_status mark(sw_deck *deck, sw_device_stream *stream, sw_device_event **event) {
    if (!*event)
        SW_TRY(deck->device->ops->event_create(deck->device, event));
    return deck->device->ops->event_record(deck->device, stream, *event);
}

/* NULL if all are in use. The device is then far behind its callers, and not waiting for them. */
static sw_watch *start_watch(sw_deck *deck, const sw_waiter *waiter) {
    sw_timer *timer = &deck->timer;
    sw_watch *watch = &timer->watches[timer->end % SW_WATCHES];
    if (timer->end - timer->first == SW_WATCHES ||
        (!watch->after && mark(deck, waiter->stream, &watch->after) != SW_OK) ||
        mark(deck, waiter->stream, &watch->before) != SW_OK)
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
        waiter->watch = start_watch(waiter->tensor->vault->deck, waiter);
}

void sw_waiter_end(sw_waiter *waiter) {
    if (!waiter->late)
        return;
    sw_deck *deck = waiter->tensor->vault->deck;
    if (waiter->watch) {
        sw_failure cause = sw_failure_save();
        (void)mark(deck, waiter->stream, &waiter->watch->after);
        sw_failure_restore(&cause);
        waiter->watch->ended = true;
        pthread_cond_signal(&deck->timer.work);
    } else if (!waiter->has_stream) {
        sw_timer_count(deck, waiter->tensor, waiter->tensor->role,
                       sw_excess(sw_os_nanoseconds() - waiter->since, waiter->excused));
    }
    *waiter = (sw_waiter){
        .tensor = waiter->tensor, .has_stream = waiter->has_stream, .stream = waiter->stream};
}

void sw_waiter_wait(sw_waiter *waiter, sw_vault *vault) {
    sw_waiter_begin(waiter);
    sw_vault_wait(vault);
}

void sw_timer_forget(sw_timer *timer, const sw_tensor *tensor) {
    for (uint64_t number = timer->first; number < timer->end; number++)
        if (timer->watches[number % SW_WATCHES].tensor == tensor)
            timer->watches[number % SW_WATCHES].tensor = NULL;
}
