#include "tensor/device/tier.h"

#include "base/os_memory.h"
#include "base/os_thread.h"
#include "tensor/device/quota.h"

/* A ring has a thread for each of these, which together keep up with the bus. */
#define RING_BYTES_PER_THREAD (4 * SW_MIB)
#define MOST_RING_THREADS 8
/* The stack that each but the first may touch. */
#define STACK_BYTES (32 * SW_KIB)

/* Opening and closing */

static size_t ring_threads(const sw_context *context) {
    uint64_t least_ring = context->layout.tensor_staging_bytes / 4;
    return sw_clamp(least_ring / RING_BYTES_PER_THREAD, 1,
                    sw_min(context->layout.threads, MOST_RING_THREADS));
}

/* What the layout has set aside holds the device tier too. The way up has the most, since the
 * caller can run ahead of the device by as much as that holds. */
static sw_status open_rings(sw_tensor_device_tier *tier) {
    sw_context *context = tier->store->context;
    size_t threads = ring_threads(context);
    uint64_t own = sizeof *tier + sw_workers_footprint(1) +
                   SW_WAYS * (sw_workers_footprint(threads) + (threads - 1) * STACK_BYTES);
    SW_TRY(sw_ledger_charge(&context->host, own));
    tier->host_bytes = own;
    size_t bytes = sw_round_down(context->layout.tensor_staging_bytes - own, sw_os_page_bytes());
    SW_TRY(sw_staging_create(&tier->staging, &context->host, tier->device,
                             context->config->enable_pinned_mem, bytes));
    char *memory = tier->staging.base;
    size_t quarter = bytes / 4;
    sw_device_stream *down = tier->streams[SW_DOWN];
    SW_TRY(sw_staging_ring_open(&tier->relay, context, down, memory, quarter, 1));
    SW_TRY(sw_staging_ring_open(&tier->rings[SW_DOWN], context, down, memory + quarter, quarter,
                                threads));
    return sw_staging_ring_open(&tier->rings[SW_UP], context, tier->streams[SW_UP],
                                memory + 2 * quarter, 2 * quarter, threads);
}

static sw_status start(sw_tensor_device_tier *tier) {
    static const char *const names[] = {"sw-to-device", "sw-from-device"};
    sw_device *device = tier->device;
    for (size_t way = 0; way < SW_WAYS; way++)
        SW_TRY(device->ops->stream_create(device, &tier->streams[way]));
    SW_TRY(device->ops->stream_create(device, &tier->reuse));
    SW_TRY(device->ops->event_create(device, &tier->link));
    SW_TRY(open_rings(tier));
    for (sw_carrier *carrier = tier->carriers; carrier < tier->carriers + SW_WAYS; carrier++) {
        SW_TRY(sw_os_thread_start(names[carrier->way], sw_carrier_run, carrier, &carrier->thread));
        carrier->running = true;
    }
    SW_TRY(sw_os_thread_start("sw-stall-timer", sw_timer_run, tier, &tier->timer.thread));
    tier->timer.running = true;
    return SW_OK;
}

static sw_status create(sw_tensor_store *store) {
    sw_tensor_device_tier *tier = sw_os_allocate(sizeof *tier);
    if (!tier)
        return SW_ERROR_SYSTEM;
    tier->store = store;
    tier->device = store->context->device;
    tier->arena.context = store->context;
    tier->arena.ceiling = UINT64_MAX;
    sw_list_init(&tier->wishes);
    pthread_cond_init(&tier->timer.work, NULL);
    for (size_t way = 0; way < SW_WAYS; way++) {
        sw_carrier *carrier = &tier->carriers[way];
        *carrier = (sw_carrier){.tier = tier, .way = (sw_way)way};
        sw_list_init(&carrier->queue);
        pthread_cond_init(&carrier->work, NULL);
    }
    sw_status status = start(tier);
    if (status != SW_OK) {
        sw_failure cause = sw_failure_save();
        sw_device_tier_close(tier);
        sw_failure_restore(&cause);
        return status;
    }
    store->context->device_sharing.ask_tensors = sw_slab_quota_give_back;
    sw_tensor_store_lock(store);
    store->tier = tier;
    sw_tensor_store_unlock(store);
    return SW_OK;
}

sw_status sw_device_tier_of(sw_tensor_store *store, sw_tensor_device_tier **tier) {
    sw_status status = sw_context_check_device(store->context);
    if (status == SW_OK && !store->tier) {
        sw_fair_lock_acquire(&store->context->lock);
        if (!store->tier)
            status = create(store);
        sw_fair_lock_release(&store->context->lock);
    }
    *tier = store->tier;
    return status;
}

static void stop(sw_tensor_device_tier *tier, pthread_t thread, bool running,
                 pthread_cond_t *work) {
    sw_tensor_store_lock(tier->store);
    tier->stopping = true;
    pthread_cond_signal(work);
    sw_tensor_store_unlock(tier->store);
    if (running)
        sw_os_thread_join(thread);
    pthread_cond_destroy(work);
}

static void destroy_event(sw_tensor_device_tier *tier, sw_device_event *event) {
    if (event)
        (void)tier->device->ops->event_destroy(tier->device, event);
}

static void destroy_stream(sw_tensor_device_tier *tier, sw_device_stream *stream) {
    if (stream)
        (void)tier->device->ops->stream_destroy(tier->device, stream);
}

void sw_device_tier_close(sw_tensor_device_tier *tier) {
    if (!tier)
        return;
    sw_context *context = tier->store->context;
    for (sw_carrier *carrier = tier->carriers; carrier < tier->carriers + SW_WAYS; carrier++)
        stop(tier, carrier->thread, carrier->running, &carrier->work);
    stop(tier, tier->timer.thread, tier->timer.running, &tier->timer.work);
    sw_slab_quota_trim(tier, true);
    destroy_stream(tier, tier->reuse);
    for (size_t way = 0; way < SW_WAYS; way++) {
        destroy_stream(tier, tier->streams[way]);
        sw_staging_ring_close(&tier->rings[way]);
    }
    sw_staging_ring_close(&tier->relay);
    sw_staging_destroy(&tier->staging, &context->host);
    destroy_event(tier, tier->link);
    while (tier->spares > 0)
        destroy_event(tier, tier->spare_events[--tier->spares]);
    for (size_t i = 0; i < SW_WATCHES; i++) {
        destroy_event(tier, tier->timer.watches[i].before);
        destroy_event(tier, tier->timer.watches[i].after);
    }
    sw_ledger_refund(&context->host, tier->host_bytes);
    sw_os_free(tier);
}

/* Order */

sw_status sw_device_tier_check(const sw_tensor_device_tier *tier) {
    if (tier->fault != SW_OK)
        sw_failure_restore(&tier->fault_cause);
    return tier->fault;
}

sw_status sw_device_tier_fail(sw_tensor_device_tier *tier) {
    if (tier->fault != SW_OK)
        return sw_device_tier_check(tier);
    tier->fault = sw_fail(SW_ERROR_DEVICE,
                          "%s; the tensors that were changed on the device are lost, so make a new "
                          "context and load a checkpoint",
                          sw_last_error());
    tier->fault_cause = sw_failure_save();
    return tier->fault;
}

sw_status sw_device_tier_follow(sw_tensor_device_tier *tier, sw_device_stream *stream,
                                sw_device_event *event) {
    SW_TRY(sw_device_tier_check(tier));
    return tier->device->ops->stream_follow(tier->device, stream, event);
}

sw_status sw_device_tier_order(sw_tensor_device_tier *tier, sw_device_stream *first,
                               sw_device_stream *stream) {
    SW_TRY(sw_device_tier_check(tier));
    SW_TRY(sw_device_record(tier->device, first, tier->link));
    return sw_device_follow(tier->device, stream, tier->link);
}

sw_status sw_device_tier_extend(sw_tensor_device_tier *tier, sw_device_event *event,
                                sw_device_stream *stream) {
    sw_status status = sw_device_follow(tier->device, stream, event);
    if (status == SW_OK)
        status = sw_device_record(tier->device, stream, event);
    if (status == SW_OK)
        return sw_device_tier_check(tier);
    (void)sw_device_tier_fail(tier);
    /* The memory may be freed next, and nothing else would wait for this work. */
    (void)tier->device->ops->stream_wait(tier->device, stream);
    return sw_device_tier_check(tier);
}

static void put_by(sw_tensor_device_tier *tier, sw_device_event *event) {
    if (tier->spares < SW_SPARE_EVENTS)
        tier->spare_events[tier->spares++] = event;
    else
        destroy_event(tier, event);
}

sw_status sw_device_tier_take_event(sw_tensor_device_tier *tier, sw_device_stream *stream,
                                    sw_device_event **event) {
    SW_TRY(sw_device_tier_check(tier));
    if (tier->spares > 0)
        *event = tier->spare_events[--tier->spares];
    else
        SW_TRY(tier->device->ops->event_create(tier->device, event));
    sw_status status = tier->device->ops->event_record(tier->device, stream, *event);
    if (status != SW_OK)
        put_by(tier, *event);
    return status;
}

void sw_device_tier_return_event(sw_tensor_device_tier *tier, sw_device_event *event) {
    if (sw_device_follow(tier->device, tier->reuse, event) != SW_OK)
        (void)sw_device_tier_fail(tier);
    put_by(tier, event);
}

sw_status sw_device_tier_await(sw_tensor_device_tier *tier, sw_way way) {
    sw_device_event *event;
    SW_TRY(sw_device_tier_take_event(tier, tier->streams[way], &event));
    sw_tensor_store_unlock(tier->store);
    sw_status status = tier->device->ops->event_wait(tier->device, event);
    sw_tensor_store_lock(tier->store);
    put_by(tier, event);
    return status;
}

void sw_device_tier_free_slab(sw_tensor_device_tier *tier, sw_slab *slab) {
    (void)tier->device->ops->stream_wait(tier->device, tier->reuse);
    sw_arena_free(&tier->arena, slab);
}
