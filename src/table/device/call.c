#include "table/device/call.h"

#include "table/device/buffers.h"
#include "table/device/channel.h"
#include "table/device/demote.h"
#include "table/device/pool.h"
#include "table/device/quota.h"

static sw_status prepare(sw_table *table, size_t keys) {
    sw_device_cache *cache = &table->device;
    SW_TRY(sw_device_buffers_prepare_channel(table, keys));
    if (cache->pool.capacity == 0)
        SW_TRY(sw_device_pool_start(table));
    cache->in_use = true;
    cache->traffic += (uint64_t)keys * cache->pool.pitch;
    return SW_OK;
}

sw_status sw_device_call_begin(sw_table *table, size_t keys, sw_device_stream *stream) {
    SW_TRY(prepare(table, keys));
    return sw_channel_begin(table->store->device.channel, stream);
}

sw_status sw_device_call_begin_aside(sw_table *table, size_t keys) {
    SW_TRY(prepare(table, keys));
    return sw_channel_begin(table->store->device.channel, table->store->device.channel->up_stream);
}

static size_t most_at_once(const sw_device_slots *slots) {
    return slots->capacity / 4 + 1;
}

sw_status sw_device_call_make_room(sw_table *table, size_t rows) {
    const sw_device_slots *slots = &table->device.slots;
    if (sw_device_slots_available(slots) >= sw_min(rows, most_at_once(slots)))
        return SW_OK;
    SW_TRY(sw_device_pool_try_to_grow(table));
    return sw_demote_until(table, table->device.cramped ? sw_min(rows, most_at_once(slots)) : 1);
}

/* A step's worth of slots is kept free, and another is on its way. */
static sw_status tend(sw_table *table) {
    sw_device_cache *cache = &table->device;
    sw_device_slots *slots = &cache->slots;
    if (cache->call_rows > 0)
        slots->working_rows =
            sw_max(cache->call_rows, slots->working_rows - slots->working_rows / 8);
    cache->call_rows = 0;
    /* Otherwise a departure waits for the next rows that come up, to take their places below. */
    if (sw_device_slots_available(slots) < slots->working_rows)
        sw_demote_land_arrived(table->store);
    uint64_t wanted = sw_min(slots->working_rows / 4 * 9, most_at_once(slots));
    if (sw_device_slots_available(slots) >= wanted)
        return SW_OK;
    SW_TRY(sw_device_pool_try_to_grow(table));
    return cache->cramped
               ? sw_demote_ahead(table, sw_excess(wanted, sw_device_slots_available(slots)))
               : SW_OK;
}

/* The call has its result. Want of memory or of disk, even if it has cost the pool, is for the next
 * call to report. */
sw_status sw_device_call_end(sw_table *table, sw_status status) {
    if (status == SW_OK && tend(table) == SW_ERROR_DEVICE)
        status = SW_ERROR_DEVICE;
    return sw_channel_end(table->store->device.channel, status);
}

void sw_device_cache_init(sw_table *table) {
    const sw_row_format *format = &table->spec.format;
    table->device.pool.format = *format;
    table->device.pool.pitch =
        format->row_bytes < 16 ? format->row_bytes : (uint32_t)sw_round_up(format->row_bytes, 16);
}

void sw_device_cache_clear(sw_table *table) {
    table->device.cleared_rows = sw_table_rows(table);
    sw_demote_cancel(table);
    sw_device_slots_clear(&table->device.slots);
}

void sw_device_cache_destroy(sw_table *table) {
    sw_quota_free_pool(table);
    sw_quota_refund(table->context, table->device.held_bytes);
}
