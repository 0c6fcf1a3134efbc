#include "table/cache/install.h"

#include <string.h>

#include "table/cache/balance.h"
#include "table/cache/eviction.h"

enum {
    AHEAD = 12
};

/* Gives a key without a row a free slot, which must exist, and returns that row for the caller to
 * fill. `entry` is the key's; if it has none, the index must have room. */
static void *install_new_row(sw_table *table, int64_t key, sw_entry entry, unsigned heat) {
    uint64_t slot = sw_cache_occupy(&table->cache, key, SW_SLOT_PROBATION, (uint8_t)heat);
    sw_table_enter(table, key, entry, sw_location_make(SW_CACHED, slot));
    table->admitted++;
    table->activity.fills++;
    return sw_slot_row(&table->cache, slot);
}

/* The record may have been moved by the cleaner since it was staged, but not changed. */
static void *install_logged_row(sw_table *table, const sw_staged *item, sw_entry entry) {
    unsigned earlier_uses = sw_ghost_uses(table, item->key);
    uint64_t slot = sw_cache_occupy(&table->cache, item->key, SW_SLOT_PROBATION,
                                    (uint8_t)(earlier_uses + item->heat));
    if (table->context->in_background)
        sw_tag_announce(sw_slot_tag(&table->cache, slot));
    uint64_t place = sw_payload_of(sw_entry_location(entry));
    if (item->state == SW_STAGED_CLEAN) {
        sw_tag_set_copy(sw_slot_tag(&table->cache, slot), place,
                        sw_log_segment_at(&table->log, place)->generation);
        sw_entry_set(entry, sw_location_make(SW_CACHED, slot));
    } else {
        sw_table_enter(table, item->key, entry, sw_location_make(SW_CACHED, slot));
    }
    sw_log_retire(&table->log, place);
    table->activity.fills++;
    table->activity.returns += earlier_uses >= 2;
    return sw_slot_row(&table->cache, slot);
}

static void *install_row_from_device(sw_table *table, const sw_staged *item, sw_entry entry) {
    uint64_t slot = sw_cache_occupy(&table->cache, item->key, SW_SLOT_PROBATION, item->heat);
    sw_device_slots_vacate(&table->device.slots, sw_device_slot_of(sw_entry_location(entry)));
    sw_table_enter(table, item->key, entry, sw_location_make(SW_CACHED, slot));
    table->activity.fills++;
    return sw_slot_row(&table->cache, slot);
}

static void *install_row(sw_table *table, const sw_staged *item) {
    sw_entry entry = sw_index_find(&table->index, item->key);
    sw_location location = sw_entry_location(entry);
    if (sw_kind_of(location) == SW_LOGGED)
        return install_logged_row(table, item, entry);
    if (sw_is_on_device(location))
        return install_row_from_device(table, item, entry);
    return install_new_row(table, item->key, entry, item->heat);
}

sw_status sw_install_stage(sw_table *table, const sw_stage *stage, size_t *done) {
    for (*done = 0; *done < stage->count; ++*done) {
        const sw_staged *item = &stage->items[*done];
        if (*done + AHEAD < stage->count) {
            sw_index_prefetch(&table->index, item[AHEAD].key);
            sw_ghost_prefetch(table, item[AHEAD].key);
        }
        if (item->state != SW_STAGED_CHANGED && !sw_staged_was_read(item))
            continue;
        if (sw_cache_free_slots(&table->cache) == 0)
            SW_TRY(sw_balance_make_room(table));
        memcpy(install_row(table, item), sw_stage_row(stage, *done), stage->row_bytes);
    }
    return SW_OK;
}
