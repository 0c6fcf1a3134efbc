#include "table/device/promote.h"

#include <string.h>

#include "table/cache/install.h"
#include "table/device/admission.h"
#include "table/device/demote.h"
#include "table/device/fetch.h"

enum {
    AHEAD = 12,
    NOTE_BYTES = sizeof(sw_move) + 2 * sizeof(uint32_t),
};

/* The host fills one packet while the one before is on its way. */
#define MOST_PACKET_BYTES (16 * SW_MIB)

sw_status sw_promotion_begin(sw_promotion *promotion, sw_table *table, sw_purpose purpose,
                             size_t wanted) {
    const sw_region *notes = &table->store->device.channel->notes;
    const sw_device_slots *slots = &table->device.slots;
    size_t free_slots =
        purpose == SW_TO_PASS ? sw_device_slots_free(slots) : sw_device_slots_available(slots);
    size_t room = sw_min(sw_min(wanted, free_slots), notes->bytes / NOTE_BYTES);
    *promotion = (sw_promotion){table, purpose, notes->base, .room = room};
    promotion->cells = (uint32_t *)(promotion->moves + room);
    memset(promotion->cells, 0, 2 * room * sizeof(uint32_t));
    if (table->log.live == 0 || room == 0)
        return SW_OK;
    promotion->stage = &table->store->stage;
    return sw_stage_begin(promotion->stage, table->cache.row_bytes, room);
}

/* Listing */

static size_t first_cell(const sw_promotion *promotion, int64_t key) {
    return sw_scale_hash(sw_trace_hash(promotion->table, key), 2 * promotion->room);
}

void sw_promotion_prefetch(const sw_promotion *promotion, int64_t key) {
    __builtin_prefetch(&promotion->cells[first_cell(promotion, key)]);
}

static uint32_t *cell_of(const sw_promotion *promotion, int64_t key) {
    size_t at = first_cell(promotion, key);
    while (promotion->cells[at] != 0 && promotion->moves[promotion->cells[at] - 1].key != key)
        at = at + 1 == 2 * promotion->room ? 0 : at + 1;
    return &promotion->cells[at];
}

/* Returns false if the stage is full. */
static bool find_source(const sw_promotion *promotion, sw_move *move) {
    const sw_table *table = promotion->table;
    if (!sw_has_row(move->location) && move->kept)
        move->from = table->spec.random ? NULL : table->first_row;
    else if (!sw_has_row(move->location))
        move->from = table->missing_row;
    else if (sw_kind_of(move->location) == SW_CACHED)
        move->from = sw_slot_row(&table->cache, sw_payload_of(move->location));
    else if (sw_stage_is_full(promotion->stage))
        return false;
    else
        move->from = sw_stage_add(promotion->stage, move->key, move->location, SW_STAGED_WANTED, 1);
    return true;
}

bool sw_promotion_add(sw_promotion *promotion, int64_t key, sw_location location, uint32_t *slot) {
    if (promotion->room == 0)
        return false;
    uint32_t *cell = cell_of(promotion, key);
    if (*cell == 0) {
        sw_move move = {.key = key, .location = location};
        move.kept = promotion->purpose == SW_TO_PUT ||
                    (promotion->purpose != SW_TO_PASS && sw_has_row(location));
        if (promotion->count == promotion->room || !find_source(promotion, &move))
            return false;
        move.slot = sw_device_slots_take(&promotion->table->device.slots);
        promotion->moves[promotion->count++] = move;
        *cell = (uint32_t)promotion->count;
    }
    sw_move *move = &promotion->moves[*cell - 1];
    move->uses += move->uses < SW_MOST_HEAT;
    *slot = move->slot;
    return true;
}

/* Sending */

static sw_status read_staged(const sw_promotion *promotion) {
    sw_table *table = promotion->table;
    if (!promotion->stage)
        return SW_OK;
    SW_TRY(sw_stage_plan(promotion->stage, &table->log, &table->store->writer));
    SW_TRY(sw_stage_read(promotion->stage, &table->log));
    table->misses += promotion->stage->count;
    return SW_OK;
}

static sw_status send_rows(const sw_table *table, sw_move *moves, size_t count) {
    sw_channel *channel = table->store->device.channel;
    sw_packet *packet;
    SW_TRY(sw_channel_take(channel, count * sw_row_packet_item_bytes(table), &packet));
    sw_row_packet row_packet = sw_row_packet_in(table, packet, count);
    for (size_t i = 0; i < count; i++) {
        ((uint32_t *)row_packet.slots.host)[i] = moves[i].slot;
        moves[i].to = (char *)row_packet.rows.host + i * table->cache.row_bytes;
    }
    sw_moves_copy(table, moves, count);
    SW_TRY(sw_channel_send(channel, packet));
    return sw_channel_finish(channel, packet,
                             channel->ops->unpack(channel->device, &channel->work,
                                                  &table->device.pool, row_packet.rows.device,
                                                  row_packet.slots.device, (uint32_t)count));
}

/* Entering */

static bool writes(const sw_promotion *promotion) {
    return promotion->purpose == SW_TO_UPDATE || promotion->purpose == SW_TO_PUT;
}

static void let_pass(sw_table *table, sw_move *move) {
    move->kept = false;
    sw_device_slots_leave_trace(&table->device.slots, sw_trace_hash(table, move->key));
    sw_cache_warm(&table->cache, &move->location, 1, 1);
}

static void enter(const sw_promotion *promotion, sw_move *move) {
    sw_table *table = promotion->table;
    sw_device_cache *cache = &table->device;
    bool returns = sw_device_slots_take_trace(&cache->slots, sw_trace_hash(table, move->key));
    if (promotion->purpose == SW_TO_SERVE && cache->cramped && !returns && move->uses == 1) {
        let_pass(table, move);
        return;
    }
    sw_device_slots_occupy(&cache->slots, move->slot, move->key, returns,
                           promotion->purpose == SW_TO_PREFETCH ? 0 : move->uses);
    if (sw_kind_of(move->location) == SW_LOGGED)
        sw_log_retire(&table->log, sw_payload_of(move->location));
    ++*(sw_has_row(move->location) ? &cache->promoted : &table->admitted);
    if (writes(promotion))
        sw_table_enter(table, move->key, move->entry, sw_device_location(move->slot));
}

sw_status sw_promotion_send(sw_promotion *promotion) {
    sw_table *table = promotion->table;
    SW_TRY(read_staged(promotion));
    size_t item_bytes = sw_row_packet_item_bytes(table);
    size_t most =
        sw_min(sw_channel_most_terms(table->store->device.channel, &table->spec.format, item_bytes),
               MOST_PACKET_BYTES / item_bytes + 1);
    for (size_t first = 0; first < promotion->count; first += most)
        SW_TRY(send_rows(table, promotion->moves + first, sw_min(promotion->count - first, most)));
    for (size_t i = 0; i < promotion->count; i++) {
        if (i + AHEAD < promotion->count)
            sw_trace_prefetch(table, promotion->moves[i + AHEAD].key);
        if (promotion->moves[i].kept)
            enter(promotion, &promotion->moves[i]);
    }
    if (!writes(promotion))
        sw_moves_point_up(table, promotion->moves, promotion->count);
    promotion->entered = true;
    table->device.call_rows += promotion->count;
    table->device.unreviewed_rows += promotion->count;
    return SW_OK;
}

/* Ending */

void sw_promotion_forget_new_rows(const sw_promotion *promotion) {
    for (size_t i = 0; promotion->entered && i < promotion->count; i++) {
        const sw_move *move = &promotion->moves[i];
        if (!sw_has_row(move->location))
            sw_unmake_row(promotion->table, move->key, sw_payload_of(move->location));
    }
}

/* Rows from disk that have only passed through stay in the host's cache, if that can take them. */
static void choose_rows_for_host(const sw_promotion *promotion) {
    sw_stage *stage = promotion->stage;
    for (size_t i = 0; i < stage->count; i++)
        if (promotion->moves[*cell_of(promotion, stage->items[i].key) - 1].kept)
            stage->items[i].state = SW_STAGED_PASSING;
}

/* Returns how many have left a slot in the host's cache; they now come first. */
static size_t sort_out(const sw_promotion *promotion) {
    size_t spare = 0;
    for (size_t i = 0; i < promotion->count; i++) {
        const sw_move *move = &promotion->moves[i];
        if (!promotion->entered || !move->kept)
            sw_device_slots_give_back(&promotion->table->device.slots, move->slot);
        else if (sw_kind_of(move->location) == SW_CACHED)
            promotion->moves[spare++].location = move->location;
    }
    return spare;
}

void sw_promotion_end(sw_promotion *promotion) {
    sw_failure failure = sw_failure_save();
    bool installs = promotion->entered && promotion->stage &&
                    (promotion->purpose == SW_TO_PASS || promotion->purpose == SW_TO_SERVE);
    if (installs)
        choose_rows_for_host(promotion);
    sw_demote_into_spare_slots(promotion->table, sort_out(promotion));
    size_t done;
    if (installs)
        (void)sw_install_stage(promotion->table, promotion->stage, &done);
    sw_failure_restore(&failure);
}
