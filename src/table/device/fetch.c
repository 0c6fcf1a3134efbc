#include "table/device/fetch.h"

#include <string.h>

sw_row_packet sw_row_packet_in(const sw_table *table, sw_packet *packet, size_t count) {
    const sw_channel *channel = table->store->device.channel;
    sw_row_packet row_packet = {.packet = packet, .count = count};
    packet->used = 0;
    row_packet.slots = sw_channel_add(channel, packet, count * sizeof(uint32_t));
    row_packet.rows = sw_channel_add(channel, packet, count * table->cache.row_bytes);
    return row_packet;
}

sw_status sw_row_packet_pack(const sw_table *table, const sw_row_packet *row_packet) {
    sw_channel *channel = table->store->device.channel;
    SW_TRY(sw_channel_copy(channel, SW_HOST_TO_DEVICE, row_packet->slots,
                           row_packet->count * sizeof(uint32_t)));
    return channel->ops->pack(channel->device, &channel->work, &table->device.pool,
                              row_packet->slots.device, (uint32_t)row_packet->count,
                              row_packet->rows.device);
}

sw_status sw_fetch_open(sw_table *table, size_t wanted, sw_row_packet *row_packet) {
    sw_table_device_tier *tier = &table->store->device;
    if (!tier->channel)
        SW_TRY(sw_channel_create(table->context, tier->size, &tier->channel));
    sw_channel *channel = tier->channel;
    size_t item_bytes = sw_row_packet_item_bytes(table);
    size_t count =
        sw_clamp(wanted, 1, sw_channel_most_terms(channel, &table->spec.format, item_bytes));
    sw_packet *packet;
    SW_TRY(sw_channel_take(channel, count * item_bytes, &packet));
    *row_packet = sw_row_packet_in(table, packet, count);
    return SW_OK;
}

static sw_status queue_fetch(const sw_table *table, const sw_row_packet *row_packet) {
    sw_channel *channel = table->store->device.channel;
    sw_status status = sw_row_packet_pack(table, row_packet);
    if (status == SW_OK)
        status = sw_channel_copy(channel, SW_DEVICE_TO_HOST, row_packet->rows,
                                 row_packet->count * table->cache.row_bytes);
    return sw_channel_finish(channel, row_packet->packet, status);
}

sw_status sw_fetch(sw_table *table, const sw_row_packet *row_packet) {
    sw_channel *channel = table->store->device.channel;
    if (row_packet->count == 0)
        return SW_OK;
    if (channel->underway) {
        SW_TRY(queue_fetch(table, row_packet));
    } else {
        SW_TRY(sw_channel_begin(channel, channel->up_stream));
        SW_TRY(sw_channel_end(channel, queue_fetch(table, row_packet)));
    }
    return sw_channel_wait(channel, row_packet->packet->done);
}

/* The stage's first such item from `item` on, or its count. */
static size_t next_wanted(const sw_stage *stage, size_t item) {
    while (item < stage->count && (stage->items[item].state != SW_STAGED_WANTED ||
                                   !sw_is_on_device(stage->items[item].location)))
        item++;
    return item;
}

sw_status sw_fetch_staged(sw_table *table, sw_stage *stage) {
    size_t item = table->device.slots.rows > 0 ? next_wanted(stage, 0) : stage->count;
    while (item < stage->count) {
        sw_row_packet row_packet;
        SW_TRY(sw_fetch_open(table, stage->count - item, &row_packet));
        uint32_t *slots = row_packet.slots.host;
        size_t count = 0;
        for (size_t i = item; i < stage->count && count < row_packet.count;
             i = next_wanted(stage, i + 1))
            slots[count++] = sw_device_slot_of(stage->items[i].location);
        row_packet.count = count;
        SW_TRY(sw_fetch(table, &row_packet));
        for (size_t i = 0; i < count; i++, item = next_wanted(stage, item)) {
            memcpy(sw_stage_row(stage, item), (char *)row_packet.rows.host + i * stage->row_bytes,
                   stage->row_bytes);
            stage->items[item].state = SW_STAGED_CLEAN;
        }
    }
    return SW_OK;
}

sw_status sw_fetch_each(sw_table *table, void (*visit)(void *user, int64_t key, const void *row),
                        void *user) {
    const sw_device_slots *slots = &table->device.slots;
    uint32_t next = 0;
    for (size_t left = slots->rows; left > 0;) {
        sw_row_packet row_packet;
        SW_TRY(sw_fetch_open(table, left, &row_packet));
        uint32_t *listed = row_packet.slots.host;
        left -= sw_device_slots_list(slots, &next, row_packet.count, listed);
        SW_TRY(sw_fetch(table, &row_packet));
        for (size_t i = 0; i < row_packet.count; i++)
            visit(user, slots->keys[listed[i]],
                  (char *)row_packet.rows.host + i * table->cache.row_bytes);
    }
    return SW_OK;
}
