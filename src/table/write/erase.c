#include "table/write/erase.h"

#include "table/batch.h"
#include "table/budget/capacity.h"
#include "table/cache/balance.h"
#include "table/device/call.h"
#include "table/log/cleaner.h"
#include "table/walk/changes.h"

enum {
    AHEAD = 16
};

void sw_erase_row(sw_table *table, sw_location location) {
    if (sw_kind_of(location) == SW_CACHED)
        sw_cache_vacate(&table->cache, sw_payload_of(location));
    else if (sw_kind_of(location) == SW_LOGGED)
        sw_log_retire(&table->log, sw_payload_of(location));
    else if (sw_is_on_device(location))
        sw_device_slots_vacate(&table->device.slots, sw_device_slot_of(location));
}

/* Returns whether to remove the entry. */
static bool forget(sw_table *table, sw_entry entry) {
    sw_erase_row(table, sw_entry_location(entry));
    return sw_changes_note_erasure(table, entry);
}

void sw_erase_key(sw_table *table, int64_t key) {
    sw_entry entry = sw_index_find(&table->index, key);
    if (entry.bucket && forget(table, entry))
        sw_index_remove(&table->index, entry);
}

void sw_erase_reclaim(sw_table *table) {
    sw_changes_limit_erasures(table);
    sw_cleaner_tidy(table);
    sw_capacity_settle(table);
}

sw_status sw_table_erase(sw_table *table, const int64_t *keys, size_t count) {
    SW_TRY(sw_batch_check(table, &(sw_batch){.keys = keys, .count = count}));
    sw_table_begin_change(table);
    for (size_t i = 0; i < count; i++) {
        if (i + AHEAD < count)
            sw_index_prefetch(&table->index, keys[i + AHEAD]);
        sw_erase_key(table, keys[i]);
    }
    sw_erase_reclaim(table);
    sw_table_end_change(table);
    return SW_OK;
}

void sw_erase_all(sw_table *table) {
    sw_changes_note_clearing(table);
    sw_device_cache_clear(table);
    sw_balance_drop_cache(table);
    sw_cleaner_drop_log(table);
    if (table->changes.tombstones == 0 && table->index.walks == 0)
        sw_index_clear(&table->index, &table->context->host);
    sw_capacity_settle(table);
}

sw_status sw_table_clear(sw_table *table) {
    SW_TRY(sw_table_check(table));
    sw_table_begin_change(table);
    sw_erase_all(table);
    sw_table_end_change(table);
    return SW_OK;
}

/* Sweeps keep every age far below 2^32, so a stamp's 32 bits tell it. */
static bool drop_if_expired(void *user, sw_entry entry) {
    sw_table *table = user;
    uint32_t age = (uint32_t)table->clock - *sw_index_stamp(&table->index, entry);
    return age > table->spec.options.evict_filter_value && forget(table, entry);
}

uint64_t sw_sweep(sw_table *table) {
    if (!table->index.stamped)
        return 0;
    uint64_t before = sw_table_rows(table);
    sw_index_filter(&table->index, drop_if_expired, table);
    uint64_t erased = before - sw_table_rows(table);
    table->expired += erased;
    sw_erase_reclaim(table);
    return erased;
}

sw_status sw_table_evict(sw_table *table, uint64_t *erased) {
    SW_TRY(sw_table_check(table));
    sw_table_begin_change(table);
    uint64_t count = sw_sweep(table);
    sw_table_end_change(table);
    if (erased)
        *erased = count;
    return SW_OK;
}
