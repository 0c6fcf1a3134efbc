#include "tensor/device/deck.h"

#include "base/os_memory.h"
#include "base/os_thread.h"
#include "tensor/device/portion.h"

/* A lane has a thread for each of these, which together keep up with the bus. */
#define LANE_BYTES_PER_THREAD (4 * SW_MIB)
#define MOST_LANE_THREADS 8
/* The stack that each but the first may touch. */
#define STACK_BYTES (32 * SW_KIB)

/* Opening and closing */

static size_t lane_threads(const sw_context *context) {
    uint64_t least_lane = context->layout.tensor_staging_bytes / 4;
    return sw_clamp(least_lane / LANE_BYTES_PER_THREAD, 1,
                    sw_min(context->layout.threads, MOST_LANE_THREADS));
}

/* What the layout has set aside holds the deck too. The way up has the most, since the caller
 * can run ahead of the device by as much as that holds. */
static sw_status open_lanes(sw_deck *deck) {
    sw_context *context = deck->vault->context;
    size_t threads = lane_threads(context);
    uint64_t own = sizeof *deck + sw_workers_footprint(1) +
                   SW_WAYS * (sw_workers_footprint(threads) + (threads - 1) * STACK_BYTES);
    SW_TRY(sw_ledger_charge(&context->host, own));
    deck->host_bytes = own;
    size_t bytes = sw_round_down(context->layout.tensor_staging_bytes - own, sw_os_page_bytes());
    SW_TRY(sw_staging_create(&deck->staging, &context->host, deck->device,
                             context->config->enable_pinned_mem, bytes));
    char *memory = deck->staging.base;
    size_t quarter = bytes / 4;
    sw_device_stream *down = deck->streams[SW_DOWN];
    SW_TRY(sw_lane_open(&deck->relay, context, down, memory, quarter, 1));
    SW_TRY(sw_lane_open(&deck->lanes[SW_DOWN], context, down, memory + quarter, quarter, threads));
    return sw_lane_open(&deck->lanes[SW_UP], context, deck->streams[SW_UP], memory + 2 * quarter,
                        2 * quarter, threads);
}

static sw_status start(sw_deck *deck) {
    static const char *const names[] = {"sw-to-device", "sw-from-device"};
    sw_device *device = deck->device;
    for (size_t way = 0; way < SW_WAYS; way++)
        SW_TRY(device->ops->stream_create(device, &deck->streams[way]));
    SW_TRY(device->ops->stream_create(device, &deck->reuse));
    SW_TRY(device->ops->event_create(device, &deck->link));
    SW_TRY(open_lanes(deck));
    for (sw_ferry *ferry = deck->ferries; ferry < deck->ferries + SW_WAYS; ferry++) {
        SW_TRY(sw_os_thread_start(names[ferry->way], sw_ferry_run, ferry, &ferry->thread));
        ferry->running = true;
    }
    SW_TRY(sw_os_thread_start("sw-stall-timer", sw_timer_run, deck, &deck->timer.thread));
    deck->timer.running = true;
    return SW_OK;
}

static sw_status create(sw_vault *vault) {
    sw_deck *deck = sw_os_allocate(sizeof *deck);
    if (!deck)
        return SW_ERROR_SYSTEM;
    deck->vault = vault;
    deck->device = vault->context->device;
    deck->arena.context = vault->context;
    deck->arena.ceiling = UINT64_MAX;
    sw_list_init(&deck->wishes);
    pthread_cond_init(&deck->timer.work, NULL);
    for (size_t way = 0; way < SW_WAYS; way++) {
        sw_ferry *ferry = &deck->ferries[way];
        *ferry = (sw_ferry){.deck = deck, .way = (sw_way)way};
        sw_list_init(&ferry->queue);
        pthread_cond_init(&ferry->work, NULL);
    }
    sw_status status = start(deck);
    if (status != SW_OK) {
        sw_failure cause = sw_failure_save();
        sw_deck_close(deck);
        sw_failure_restore(&cause);
        return status;
    }
    vault->context->device_sharing.ask_tensors = sw_portion_give_back;
    sw_vault_lock(vault);
    vault->deck = deck;
    sw_vault_unlock(vault);
    return SW_OK;
}

sw_status sw_deck_of(sw_vault *vault, sw_deck **deck) {
    sw_status status = sw_context_check_device(vault->context);
    if (status == SW_OK && !vault->deck) {
        sw_fair_lock_acquire(&vault->context->lock);
        if (!vault->deck)
            status = create(vault);
        sw_fair_lock_release(&vault->context->lock);
    }
    *deck = vault->deck;
    return status;
}

static void stop(sw_deck *deck, pthread_t thread, bool running, pthread_cond_t *work) {
    sw_vault_lock(deck->vault);
    deck->stopping = true;
    pthread_cond_signal(work);
    sw_vault_unlock(deck->vault);
    if (running)
        sw_os_thread_join(thread);
    pthread_cond_destroy(work);
}

static void destroy_event(sw_deck *deck, sw_device_event *event) {
    if (event)
        (void)deck->device->ops->event_destroy(deck->device, event);
}

static void destroy_stream(sw_deck *deck, sw_device_stream *stream) {
    if (stream)
        (void)deck->device->ops->stream_destroy(deck->device, stream);
}

void sw_deck_close(sw_deck *deck) {
    if (!deck)
        return;
    sw_context *context = deck->vault->context;
    for (sw_ferry *ferry = deck->ferries; ferry < deck->ferries + SW_WAYS; ferry++)
        stop(deck, ferry->thread, ferry->running, &ferry->work);
    stop(deck, deck->timer.thread, deck->timer.running, &deck->timer.work);
    sw_portion_trim(deck, true);
    destroy_stream(deck, deck->reuse);
    for (size_t way = 0; way < SW_WAYS; way++) {
        destroy_stream(deck, deck->streams[way]);
        sw_lane_close(&deck->lanes[way]);
    }
    sw_lane_close(&deck->relay);
    sw_staging_destroy(&deck->staging, &context->host);
    destroy_event(deck, deck->link);
    while (deck->spares > 0)
        destroy_event(deck, deck->spare_events[--deck->spares]);
    for (size_t i = 0; i < SW_WATCHES; i++) {
        destroy_event(deck, deck->timer.watches[i].before);
        destroy_event(deck, deck->timer.watches[i].after);
    }
    sw_ledger_refund(&context->host, deck->host_bytes);
    sw_os_free(deck);
}

/* Order */

sw_status sw_deck_check(const sw_deck *deck) {
    if (deck->fault != SW_OK)
        sw_failure_restore(&deck->fault_cause);
    return deck->fault;
}

sw_status sw_deck_fail(sw_deck *deck) {
    if (deck->fault != SW_OK)
        return sw_deck_check(deck);
    deck->fault = sw_fail(SW_ERROR_DEVICE,
                          "%s; the tensors that were changed on the device are lost, so make a new "
                          "context and load a checkpoint",
                          sw_last_error());
    deck->fault_cause = sw_failure_save();
    return deck->fault;
}

sw_status sw_deck_follow(sw_deck *deck, sw_device_stream *stream, sw_device_event *event) {
    SW_TRY(sw_deck_check(deck));
    return deck->device->ops->stream_follow(deck->device, stream, event);
}

sw_status sw_deck_order(sw_deck *deck, sw_device_stream *first, sw_device_stream *stream) {
    SW_TRY(sw_deck_check(deck));
    SW_TRY(sw_device_record(deck->device, first, deck->link));
    return sw_device_follow(deck->device, stream, deck->link);
}

sw_status sw_deck_extend(sw_deck *deck, sw_device_event *event, sw_device_stream *stream) {
    sw_status status = sw_device_follow(deck->device, stream, event);
    if (status == SW_OK)
        status = sw_device_record(deck->device, stream, event);
    if (status == SW_OK)
        return sw_deck_check(deck);
    (void)sw_deck_fail(deck);
    /* The memory may be freed next, and nothing else would wait for this work. */
    (void)deck->device->ops->stream_wait(deck->device, stream);
    return sw_deck_check(deck);
}

static void put_by(sw_deck *deck, sw_device_event *event) {
    if (deck->spares < SW_SPARE_EVENTS)
        deck->spare_events[deck->spares++] = event;
    else
        destroy_event(deck, event);
}

sw_status sw_deck_take_event(sw_deck *deck, sw_device_stream *stream, sw_device_event **event) {
    SW_TRY(sw_deck_check(deck));
    if (deck->spares > 0)
        *event = deck->spare_events[--deck->spares];
    else
        SW_TRY(deck->device->ops->event_create(deck->device, event));
    sw_status status = deck->device->ops->event_record(deck->device, stream, *event);
    if (status != SW_OK)
        put_by(deck, *event);
    return status;
}

void sw_deck_return_event(sw_deck *deck, sw_device_event *event) {
    if (sw_device_follow(deck->device, deck->reuse, event) != SW_OK)
        (void)sw_deck_fail(deck);
    put_by(deck, event);
}

sw_status sw_deck_await(sw_deck *deck, sw_way way) {
    sw_device_event *event;
    SW_TRY(sw_deck_take_event(deck, deck->streams[way], &event));
    sw_vault_unlock(deck->vault);
    sw_status status = deck->device->ops->event_wait(deck->device, event);
    sw_vault_lock(deck->vault);
    put_by(deck, event);
    return status;
}

void sw_deck_free_slab(sw_deck *deck, sw_slab *slab) {
    (void)deck->device->ops->stream_wait(deck->device, deck->reuse);
    sw_arena_free(&deck->arena, slab);
}
