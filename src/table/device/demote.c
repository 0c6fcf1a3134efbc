#include "table/device/demote.h"

#include "table/cache/balance.h"
#include "table/device/fetch.h"
#include "table/device/moves.h"

enum {
    AHEAD = 12
};

/* Landing */

/* Rows that have a slot in the host's cache and are yet to fill it. Nothing there may be evicted
 * meanwhile. The first `spare` moves come with a slot that a promoted row has left. */
typedef struct landing {
    sw_move *moves;
    size_t count;
    size_t spare;
    size_t room;
} landing;

static landing start_landing(const sw_table *table, size_t spare) {
    const sw_region *notes = &table->store->device.channel->notes;
    return (landing){notes->base, 0, spare, notes->bytes / sizeof(sw_move)};
}

static void complete(sw_table *table, landing *rows) {
    sw_device_slots *slots = &table->device.slots;
    sw_moves_copy(table, rows->moves, rows->count);
    sw_moves_point_down(table, rows->moves, rows->count);
    for (size_t i = 0; i < rows->count; i++) {
        const sw_move *move = &rows->moves[i];
        if (i + AHEAD < rows->count)
            sw_trace_prefetch(table, move[AHEAD].key);
        table->cache.protected_rows -= move->was_protected;
        sw_device_slots_leave_trace(slots, sw_trace_hash(table, move->key));
        sw_device_slots_vacate(slots, move->slot);
    }
    for (size_t i = rows->count; i < rows->spare; i++)
        sw_cache_vacate(&table->cache, sw_payload_of(rows->moves[i].location));
    table->activity.fills += rows->count;
    table->device.evicted_bytes += rows->count * table->cache.row_bytes;
    table->store->device.evicted_bytes += rows->count * table->cache.row_bytes;
    rows->count = rows->spare = 0;
}

static sw_status find_slot_below(sw_table *table, landing *rows, int64_t key) {
    sw_cache *cache = &table->cache;
    bool cache_is_full = sw_cache_free_slots(cache) == 0;
    if (rows->count == rows->room || (cache_is_full && sw_pool_is_exhausted(&table->context->pool)))
        complete(table, rows);
    if (cache_is_full)
        SW_TRY(sw_balance_make_room(table));
    rows->moves[rows->count].location =
        sw_location_make(SW_CACHED, sw_cache_occupy(cache, key, SW_SLOT_PROBATION, 0));
    return SW_OK;
}

static sw_status land_row(sw_table *table, landing *rows, uint32_t slot, const void *row) {
    const sw_device_slots *slots = &table->device.slots;
    if (rows->count >= rows->spare)
        SW_TRY(find_slot_below(table, rows, slots->keys[slot]));
    sw_move *move = &rows->moves[rows->count++];
    *move = (sw_move){.key = slots->keys[slot],
                      .location = move->location,
                      .from = row,
                      .to = sw_slot_row(&table->cache, sw_payload_of(move->location)),
                      .slot = slot,
                      .uses = (uint8_t)sw_device_slots_heat(slots, slot)};
    return SW_OK;
}

static void keep(sw_table *table, const sw_row_packet *row_packet) {
    sw_device_slots_use(&table->device.slots, row_packet->slots.host, row_packet->count, 0);
}

/* `fetched` tells whether the packet's rows have arrived. No slot is leaving afterwards. */
static sw_status land(sw_table *table, const sw_row_packet *row_packet, sw_status fetched,
                      size_t spare) {
    landing rows = start_landing(table, spare);
    const uint32_t *slots = row_packet->slots.host;
    sw_status status = fetched;
    sw_gate_close(&table->gate);
    for (size_t i = 0; i < row_packet->count && status == SW_OK; i++) {
        if (i + AHEAD < row_packet->count)
            __builtin_prefetch(&table->device.slots.keys[slots[i + AHEAD]], 1);
        if (sw_device_slots_state(&table->device.slots, slots[i]) == SW_SLOT_LEAVING)
            status = land_row(table, &rows, slots[i],
                              (char *)row_packet->rows.host + i * table->cache.row_bytes);
    }
    complete(table, &rows);
    sw_gate_open(&table->gate);
    if (status != SW_OK)
        keep(table, row_packet);
    return status;
}

/* Departures */

/* The oldest of the table; or with NULL, of any. */
static sw_packet *find_departure(const sw_table_store *store, const sw_table *table) {
    const sw_packet_ring *ring = &store->device.channel->down;
    for (uint64_t number = ring->oldest; number < ring->next; number++) {
        sw_packet *packet = &ring->packets[number % ring->most_packets];
        if (packet->owner && (!table || packet->owner == table))
            return packet;
    }
    return NULL;
}

static sw_row_packet end_departure(sw_packet *packet) {
    sw_table *table = packet->owner;
    table->device.departing = false;
    packet->owner = NULL;
    return sw_row_packet_in(table, packet, packet->rows);
}

static sw_status land_departure(sw_packet *packet, size_t spare) {
    sw_table *table = packet->owner;
    sw_row_packet row_packet = end_departure(packet);
    return land(table, &row_packet, sw_channel_wait(table->store->device.channel, packet->done),
                spare);
}

void sw_demote_cancel(sw_table *table) {
    if (!table->device.departing)
        return;
    sw_row_packet row_packet = end_departure(find_departure(table->store, table));
    keep(table, &row_packet);
}

/* A device that has failed says so again when it is next waited for. */
static bool has_arrived(const sw_table_store *store, const sw_packet *packet) {
    const sw_channel *channel = store->device.channel;
    bool arrived = false;
    return packet && channel->ops->event_poll(channel->device, packet->done, &arrived) == SW_OK &&
           arrived;
}

void sw_demote_land_arrived(sw_table_store *store) {
    for (sw_packet *packet; has_arrived(store, packet = find_departure(store, NULL));)
        (void)land_departure(packet, 0);
}

void sw_demote_into_spare_slots(sw_table *table, size_t spare) {
    sw_packet *packet =
        spare > 0 && table->device.departing ? find_departure(table->store, table) : NULL;
    if (has_arrived(table->store, packet)) {
        (void)land_departure(packet, spare);
    } else {
        landing none = start_landing(table, spare);
        complete(table, &none);
    }
}

sw_status sw_demote_ahead(sw_table *table, size_t count) {
    sw_channel *channel = table->store->device.channel;
    size_t item_bytes = sw_row_packet_item_bytes(table);
    count = sw_min(sw_min(count, table->device.slots.rows),
                   sw_channel_most_departing(channel, &table->spec.format, item_bytes));
    if (count == 0 || table->device.departing)
        return SW_OK;
    sw_packet *packet;
    SW_TRY(sw_channel_take_down(channel, count * item_bytes, &packet));
    if (!packet) {
        sw_demote_land_arrived(table->store);
        SW_TRY(sw_channel_take_down(channel, count * item_bytes, &packet));
    }
    if (!packet)
        return SW_OK;
    sw_row_packet row_packet = sw_row_packet_in(table, packet, count);
    sw_device_slots_choose_victims(&table->device.slots, count, row_packet.slots.host);
    sw_status status = sw_row_packet_pack(table, &row_packet);
    if (status == SW_OK)
        status =
            sw_channel_send_down(channel, packet, row_packet.rows, count * table->cache.row_bytes);
    if (status != SW_OK) {
        keep(table, &row_packet);
        return sw_channel_finish(channel, packet, status);
    }
    packet->owner = table;
    packet->rows = count;
    table->device.departing = true;
    return SW_OK;
}

/* Leaving at once */

sw_status sw_demote_until(sw_table *table, size_t count) {
    sw_device_slots *slots = &table->device.slots;
    if (sw_device_slots_available(slots) < count && table->device.departing)
        SW_TRY(land_departure(find_departure(table->store, table), 0));
    while (sw_device_slots_available(slots) < count && slots->rows > 0) {
        sw_row_packet row_packet;
        SW_TRY(sw_fetch_open(table, sw_min(count - sw_device_slots_available(slots), slots->rows),
                             &row_packet));
        sw_device_slots_choose_victims(slots, row_packet.count, row_packet.slots.host);
        SW_TRY(land(table, &row_packet, sw_fetch(table, &row_packet), 0));
    }
    return SW_OK;
}

sw_status sw_demote_all(sw_table *table) {
    sw_device_slots *slots = &table->device.slots;
    sw_demote_cancel(table);
    for (uint32_t next = 0; slots->rows > 0;) {
        sw_row_packet row_packet;
        SW_TRY(sw_fetch_open(table, slots->rows, &row_packet));
        uint32_t *listed = row_packet.slots.host;
        sw_device_slots_list(slots, &next, row_packet.count, listed);
        for (size_t i = 0; i < row_packet.count; i++)
            sw_device_slots_mark_leaving(slots, listed[i]);
        SW_TRY(land(table, &row_packet, sw_fetch(table, &row_packet), 0));
    }
    return SW_OK;
}
