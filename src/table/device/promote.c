#include "table/device/promote.h"

#include <string.h>

#include "table/cache/install.h"
#include "table/device/birth.h"
#include "table/device/demote.h"
#include "table/device/fetch.h"

enum {
    AHEAD = 12,
    NOTE_BYTES = sizeof(sw_move) + 2 * sizeof(uint32_t),
};

/* The host fills one load while the one before is on its way. */
#define MOST_LOAD_BYTES (16 * SW_MIB)

sw_status sw_arrivals_begin(sw_arrivals *arrivals, sw_table *table, sw_purpose purpose,
                            size_t wanted) {
    const sw_region *notes = &table->store->device.ferry->notes;
    const sw_slots *slots = &table->device.slots;
    size_t free_slots = purpose == SW_TO_PASS ? sw_slots_free(slots) : sw_slots_available(slots);
    size_t room = sw_min(sw_min(wanted, free_slots), notes->bytes / NOTE_BYTES);
    *arrivals = (sw_arrivals){table, purpose, notes->base, .room = room};
    arrivals->cells = (uint32_t *)(arrivals->moves + room);
    memset(arrivals->cells, 0, 2 * room * sizeof(uint32_t));
    if (table->log.live == 0 || room == 0)
        return SW_OK;
    arrivals->stage = &table->store->stage;
    return sw_stage_begin(arrivals->stage, table->cache.row_bytes, room);
}

/* Listing */

static size_t first_cell(const sw_arrivals *arrivals, int64_t key) {
    return sw_scale_hash(sw_trace_hash(arrivals->table, key), 2 * arrivals->room);
}

void sw_arrivals_prefetch(const sw_arrivals *arrivals, int64_t key) {
    __builtin_prefetch(&arrivals->cells[first_cell(arrivals, key)]);
}

static uint32_t *cell_of(const sw_arrivals *arrivals, int64_t key) {
    size_t at = first_cell(arrivals, key);
    while (arrivals->cells[at] != 0 && arrivals->moves[arrivals->cells[at] - 1].key != key)
        at = at + 1 == 2 * arrivals->room ? 0 : at + 1;
    return &arrivals->cells[at];
}

/* Returns false if the stage is full. */
static bool find_source(const sw_arrivals *arrivals, sw_move *move) {
    const sw_table *table = arrivals->table;
    if (!sw_has_row(move->location) && move->kept)
        move->from = table->spec.random ? NULL : table->first_row;
    else if (!sw_has_row(move->location))
        move->from = table->missing_row;
    else if (sw_kind_of(move->location) == SW_CACHED)
        move->from = sw_slot_row(&table->cache, sw_payload_of(move->location));
    else if (sw_stage_is_full(arrivals->stage))
        return false;
    else
        move->from = sw_stage_add(arrivals->stage, move->key, move->location, SW_STAGED_WANTED, 1);
    return true;
}

bool sw_arrivals_add(sw_arrivals *arrivals, int64_t key, sw_location location, uint32_t *slot) {
    if (arrivals->room == 0)
        return false;
    uint32_t *cell = cell_of(arrivals, key);
    if (*cell == 0) {
        sw_move move = {.key = key, .location = location};
        move.kept = arrivals->purpose == SW_TO_PUT ||
                    (arrivals->purpose != SW_TO_PASS && sw_has_row(location));
        if (arrivals->count == arrivals->room || !find_source(arrivals, &move))
            return false;
        move.slot = sw_slots_take(&arrivals->table->device.slots);
        arrivals->moves[arrivals->count++] = move;
        *cell = (uint32_t)arrivals->count;
    }
    sw_move *move = &arrivals->moves[*cell - 1];
    move->uses += move->uses < SW_MOST_HEAT;
    *slot = move->slot;
    return true;
}

/* Sending */

static sw_status read_staged(const sw_arrivals *arrivals) {
    sw_table *table = arrivals->table;
    if (!arrivals->stage)
        return SW_OK;
    SW_TRY(sw_stage_plan(arrivals->stage, &table->log, &table->store->writer));
    SW_TRY(sw_stage_read(arrivals->stage, &table->log));
    table->misses += arrivals->stage->count;
    return SW_OK;
}

static sw_status send_rows(const sw_table *table, sw_move *moves, size_t count) {
    sw_ferry *ferry = table->store->device.ferry;
    sw_load *load;
    SW_TRY(sw_ferry_take(ferry, count * sw_parcel_item_bytes(table), &load));
    sw_parcel parcel = sw_parcel_in(table, load, count);
    for (size_t i = 0; i < count; i++) {
        ((uint32_t *)parcel.slots.host)[i] = moves[i].slot;
        moves[i].to = (char *)parcel.rows.host + i * table->cache.row_bytes;
    }
    sw_moves_copy(table, moves, count);
    SW_TRY(sw_ferry_send(ferry, load));
    return sw_ferry_finish(ferry, load,
                           ferry->ops->unpack(ferry->device, &ferry->work, &table->device.pool,
                                              parcel.rows.device, parcel.slots.device,
                                              (uint32_t)count));
}

/* Entering */

static bool writes(const sw_arrivals *arrivals) {
    return arrivals->purpose == SW_TO_UPDATE || arrivals->purpose == SW_TO_PUT;
}

static void let_pass(sw_table *table, sw_move *move) {
    move->kept = false;
    sw_slots_leave_trace(&table->device.slots, sw_trace_hash(table, move->key));
    sw_cache_warm(&table->cache, &move->location, 1, 1);
}

static void enter(const sw_arrivals *arrivals, sw_move *move) {
    sw_table *table = arrivals->table;
    sw_device_cache *cache = &table->device;
    bool returns = sw_slots_take_trace(&cache->slots, sw_trace_hash(table, move->key));
    if (arrivals->purpose == SW_TO_SERVE && cache->cramped && !returns && move->uses == 1) {
        let_pass(table, move);
        return;
    }
    sw_slots_occupy(&cache->slots, move->slot, move->key, returns,
                    arrivals->purpose == SW_TO_PREFETCH ? 0 : move->uses);
    if (sw_kind_of(move->location) == SW_LOGGED)
        sw_log_retire(&table->log, sw_payload_of(move->location));
    ++*(sw_has_row(move->location) ? &cache->promoted : &table->admitted);
    if (writes(arrivals))
        sw_table_enter(table, move->key, move->entry, sw_device_location(move->slot));
}

sw_status sw_arrivals_send(sw_arrivals *arrivals) {
    sw_table *table = arrivals->table;
    SW_TRY(read_staged(arrivals));
    size_t item_bytes = sw_parcel_item_bytes(table);
    size_t most =
        sw_min(sw_ferry_most_terms(table->store->device.ferry, &table->spec.format, item_bytes),
               MOST_LOAD_BYTES / item_bytes + 1);
    for (size_t first = 0; first < arrivals->count; first += most)
        SW_TRY(send_rows(table, arrivals->moves + first, sw_min(arrivals->count - first, most)));
    for (size_t i = 0; i < arrivals->count; i++) {
        if (i + AHEAD < arrivals->count)
            sw_trace_prefetch(table, arrivals->moves[i + AHEAD].key);
        if (arrivals->moves[i].kept)
            enter(arrivals, &arrivals->moves[i]);
    }
    if (!writes(arrivals))
        sw_moves_point_up(table, arrivals->moves, arrivals->count);
    arrivals->entered = true;
    table->device.call_rows += arrivals->count;
    table->device.unreviewed_rows += arrivals->count;
    return SW_OK;
}

/* Ending */

void sw_arrivals_forget_new_rows(const sw_arrivals *arrivals) {
    for (size_t i = 0; arrivals->entered && i < arrivals->count; i++) {
        const sw_move *move = &arrivals->moves[i];
        if (!sw_has_row(move->location))
            sw_unmake_row(arrivals->table, move->key, sw_payload_of(move->location));
    }
}

/* Rows from disk that have only passed through stay in the host's cache, if that can take them. */
static void choose_rows_for_host(const sw_arrivals *arrivals) {
    sw_stage *stage = arrivals->stage;
    for (size_t i = 0; i < stage->count; i++)
        if (arrivals->moves[*cell_of(arrivals, stage->items[i].key) - 1].kept)
            stage->items[i].state = SW_STAGED_PASSING;
}

/* Returns how many have left a slot in the host's cache; they now come first. */
static size_t sort_out(const sw_arrivals *arrivals) {
    size_t spare = 0;
    for (size_t i = 0; i < arrivals->count; i++) {
        const sw_move *move = &arrivals->moves[i];
        if (!arrivals->entered || !move->kept)
            sw_slots_give_back(&arrivals->table->device.slots, move->slot);
        else if (sw_kind_of(move->location) == SW_CACHED)
            arrivals->moves[spare++].location = move->location;
    }
    return spare;
}

void sw_arrivals_end(sw_arrivals *arrivals) {
    sw_failure failure = sw_failure_save();
    bool installs = arrivals->entered && arrivals->stage &&
                    (arrivals->purpose == SW_TO_PASS || arrivals->purpose == SW_TO_SERVE);
    if (installs)
        choose_rows_for_host(arrivals);
    sw_demote_into_spare_slots(arrivals->table, sort_out(arrivals));
    size_t done;
    if (installs)
        (void)sw_install_stage(arrivals->table, arrivals->stage, &done);
    sw_failure_restore(&failure);
}
