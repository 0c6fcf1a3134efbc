#include "tensor/adamw/relay.h"

#include "base/os_thread.h"

enum {
    /* The fractions of the staging memory that a part and a batch may take. */
    PART_DIVISOR = 16,
    BATCH_DIVISOR = 4,
    ALIGNMENT = 64,
};

/* A smaller copy takes longer to queue than to run. */
#define LEAST_PART_BYTES (256 * SW_KIB)

static bool is_empty(const sw_relay_span *span) {
    return span->start == span->end || (!span->values && !span->gradient);
}

/* In a buffer the values come first. */
static size_t values_size(const sw_relay_span *part) {
    return part->values ? (part->end - part->start) * part->value_bytes : 0;
}

static size_t gradient_size(const sw_relay_span *part) {
    return part->gradient ? (part->end - part->start) * part->gradient_bytes : 0;
}

static size_t gradient_offset(const sw_relay_span *part) {
    return sw_round_up(values_size(part), ALIGNMENT);
}

sw_relay_span sw_relay_first_part(const sw_relay *relay, sw_relay_span span) {
    uint64_t ring_bytes = relay->tier->relay.bytes;
    uint64_t most =
        sw_max(ring_bytes / PART_DIVISOR, sw_min(ring_bytes / BATCH_DIVISOR, LEAST_PART_BYTES));
    uint64_t each =
        (span.values ? span.value_bytes : 0) + (span.gradient ? span.gradient_bytes : 0);
    uint64_t stride =
        sw_min(sw_floor_power_of_two(most / each), relay->tier->store->chunk_bytes / sizeof(float));
    span.end = sw_min(span.end, sw_round_up(span.start + 1, stride));
    return span;
}

sw_status sw_relay_start(sw_relay *relay) {
    sw_tensor_device_tier *tier = relay->tier;
    relay->sent = relay->received = relay->settled = tier->relay.end;
    sw_tensor_store_lock(tier->store);
    sw_status status = sw_device_tier_await(tier, SW_DOWN);
    sw_tensor_store_unlock(tier->store);
    return status;
}

/* A wait that is not needed is not timed. */
static sw_status await(sw_tensor_device_tier *tier, const sw_staging_buffer *buffer, sw_role role) {
    bool done;
    SW_TRY(tier->device->ops->event_poll(tier->device, buffer->event, &done));
    if (done)
        return SW_OK;
    uint64_t start = sw_os_nanoseconds();
    sw_status status = tier->device->ops->event_wait(tier->device, buffer->event);
    sw_timer_count(tier, NULL, role, sw_os_nanoseconds() - start);
    return status;
}

static sw_status free_oldest(sw_tensor_device_tier *tier) {
    SW_TRY(await(tier, sw_staging_ring_buffer(&tier->relay, tier->relay.first), SW_ROLE_PARAMETER));
    tier->relay.first++;
    return SW_OK;
}

static sw_status call_down(sw_staging_ring *ring, sw_staging_buffer *buffer,
                           const sw_relay_span *part) {
    if (part->values)
        SW_TRY(sw_staging_ring_copy(ring, buffer, ring->stream, SW_DEVICE_TO_HOST, buffer->data,
                                    part->values + part->start * part->value_bytes,
                                    values_size(part)));
    if (!part->gradient)
        return SW_OK;
    return sw_staging_ring_copy(
        ring, buffer, ring->stream, SW_DEVICE_TO_HOST, buffer->data + gradient_offset(part),
        part->gradient + part->start * part->gradient_bytes, gradient_size(part));
}

/* Calls for as many parts as there are buffers for, but for those that have only just gone up. */
static sw_status call_ahead(sw_relay *relay) {
    sw_staging_ring *ring = &relay->tier->relay;
    while (!relay->ended) {
        if (is_empty(&relay->coming)) {
            relay->ended = !relay->next(relay->user, &relay->coming);
            continue;
        }
        sw_relay_span part = sw_relay_first_part(relay, relay->coming);
        sw_staging_buffer *buffer =
            sw_staging_ring_take(ring, gradient_offset(&part) + gradient_size(&part));
        if (buffer) {
            SW_TRY(call_down(ring, buffer, &part));
            relay->coming.start = part.end;
        } else if (ring->first < relay->settled || relay->received == ring->end) {
            SW_TRY(free_oldest(relay->tier));
        } else {
            break;
        }
    }
    return SW_OK;
}

sw_status sw_relay_receive(sw_relay *relay, const sw_relay_span *part, void **values,
                           const void **gradient) {
    SW_TRY(call_ahead(relay));
    const sw_staging_buffer *buffer = sw_staging_ring_buffer(&relay->tier->relay, relay->received);
    SW_TRY(await(relay->tier, buffer, part->gradient ? SW_ROLE_GRADIENT : SW_ROLE_PARAMETER));
    relay->received++;
    relay->batch_bytes += buffer->bytes;
    if (part->values)
        *values = buffer->data;
    if (part->gradient)
        *gradient = buffer->data + gradient_offset(part);
    return SW_OK;
}

bool sw_relay_is_full(const sw_relay *relay) {
    return relay->batch_bytes >= relay->tier->relay.bytes / BATCH_DIVISOR ||
           relay->received - relay->sent >= SW_RING_BUFFERS / BATCH_DIVISOR;
}

sw_status sw_relay_send(sw_relay *relay, const sw_relay_span *part) {
    sw_tensor_device_tier *tier = relay->tier;
    if (relay->batch_bytes > 0)
        relay->settled = relay->sent;
    relay->batch_bytes = 0;
    sw_staging_buffer *buffer = sw_staging_ring_buffer(&tier->relay, relay->sent++);
    if (!part->values)
        return SW_OK;
    if (sw_staging_ring_copy(&tier->relay, buffer, tier->streams[SW_UP], SW_HOST_TO_DEVICE,
                             part->values + part->start * part->value_bytes, buffer->data,
                             values_size(part)) == SW_OK)
        return SW_OK;
    /* The optimizer's state has had this update, and the values never will. */
    sw_tensor_store_lock(tier->store);
    sw_status fault = sw_device_tier_fail(tier);
    sw_tensor_store_unlock(tier->store);
    return fault;
}

sw_status sw_relay_finish(sw_relay *relay, sw_status status) {
    sw_tensor_device_tier *tier = relay->tier;
    sw_failure cause = sw_failure_save();
    sw_status waited = SW_OK;
    while (waited == SW_OK && tier->relay.first < tier->relay.end)
        waited = free_oldest(tier);
    for (size_t way = 0; way < SW_WAYS && (waited != SW_OK || status != SW_OK); way++)
        sw_staging_ring_abandon(&tier->relay, tier->streams[way]);
    if (waited != SW_OK)
        return waited;
    if (status != SW_OK)
        sw_failure_restore(&cause);
    return status;
}
