#include "table/write/restore.h"

#include "kernels/optimizer.h"
#include "table/batch.h"
#include "table/cache/balance.h"
#include "table/cache/eviction.h"
#include "table/log/cleaner.h"
#include "table/walk/changes.h"
#include "table/write/admission.h"
#include "table/write/erase.h"

enum {
    BURST = 256
};

sw_history sw_restore_get_history(const sw_table *table) {
    return (sw_history){table->clock, table->updates, table->spec.options.seed,
                        table->spec.optimizer, table->changes.loaded};
}

sw_status sw_restore_check(sw_table *table, sw_growth size) {
    SW_TRY(sw_changes_check_no_export(table));
    sw_fair_lock_acquire(&table->context->lock);
    sw_status status = sw_capacity_check_refill(table, size.keys, size.rows, false);
    sw_fair_lock_release(&table->context->lock);
    return status;
}

void sw_restore_reset(sw_table *table, const sw_history *history) {
    sw_spec *spec = &table->spec;
    sw_table_lock(table);
    table->changes.tracked = 0;
    table->changes.loaded = history->loaded;
    sw_erase_all(table);
    table->clock = history->clock;
    table->updates = history->updates;
    spec->options.seed = spec->initializer.seed = history->seed;
    spec->optimizer = history->optimizer;
    sw_optimizer_reset_state(&spec->optimizer, &spec->format, table->first_row);
    sw_table_unlock(table);
}

sw_status sw_restore_reserve(sw_table *table, sw_growth size) {
    sw_table_lock(table);
    sw_status status = sw_capacity_reserve(table, size);
    sw_table_unlock(table);
    return status;
}

/* `entry` is the key's, and may be absent. */
static void enter(sw_table *table, int64_t key, sw_entry entry, sw_location location,
                  uint32_t age) {
    sw_erase_row(table, sw_entry_location(entry));
    entry = sw_table_enter(table, key, entry, location);
    if (table->index.stamped)
        *sw_index_stamp(&table->index, entry) -= age;
}

/* Rows */

typedef struct arrival {
    sw_table *table;
    bool may_skip_cache;
    sw_row_filler fill;
    void *user;
} arrival;

static sw_status add_to_log(const arrival *rows, size_t i, int64_t key, sw_location *location) {
    sw_table *table = rows->table;
    if (!table->spilled)
        SW_TRY(sw_evict_prepare(table));
    SW_TRY(sw_cleaner_make_room(table));
    uint64_t place;
    char *record;
    SW_TRY(sw_writer_append(&table->store->writer, &table->log, &place, &record));
    *location = sw_location_make(SW_LOGGED, place);
    SW_TRY(rows->fill(rows->user, i, record + SW_RECORD_KEY_BYTES));
    sw_record_write(&table->log, record, place, key, NULL);
    return SW_OK;
}

/* Once memory is full, going through the cache would only push out the rows that came first. */
static sw_status add_row(const arrival *rows, size_t i, int64_t key, sw_location *location) {
    sw_table *table = rows->table;
    sw_cache *cache = &table->cache;
    if (sw_cache_free_slots(cache) == 0) {
        if (rows->may_skip_cache && sw_pool_is_exhausted(&table->context->pool))
            return add_to_log(rows, i, key, location);
        SW_TRY(sw_balance_make_room(table));
    }
    uint64_t slot = sw_cache_occupy(cache, key, SW_SLOT_PROBATION, 0);
    *location = sw_location_make(SW_CACHED, slot);
    return rows->fill(rows->user, i, sw_slot_row(cache, slot));
}

/* The keys are searched for first, since the index's cache misses overlap only in a loop that does
 * little else. */
static sw_status add_burst(const arrival *rows, const int64_t *keys, const uint32_t *ages,
                           size_t first, size_t count) {
    sw_table *table = rows->table;
    sw_index *index = &table->index;
    sw_search search;
    sw_location locations[BURST];
    sw_index_search(index, keys + first, count, &search, locations);
    for (size_t i = 0; index->stamped && i < count; i++)
        __builtin_prefetch(sw_index_stamp(index, (sw_entry){sw_search_bucket(&search, i), 0}));
    for (size_t i = 0; i < count; i++) {
        int64_t key = keys[first + i];
        sw_location location = SW_ABSENT;
        sw_status status = add_row(rows, first + i, key, &location);
        if (status != SW_OK) {
            sw_erase_row(table, location);
            return status;
        }
        sw_entry entry = sw_search_resume(&search, i);
        if (sw_entry_location(entry) == SW_ABSENT)
            sw_index_claim(index, entry, &search, i);
        enter(table, key, entry, location, ages[first + i]);
    }
    return SW_OK;
}

sw_status sw_restore_rows(sw_table *table, const int64_t *keys, const uint32_t *ages, size_t count,
                          sw_row_filler fill, void *user) {
    SW_TRY(sw_batch_check(table, &(sw_batch){.keys = keys, .count = count}));
    sw_table_lock(table);
    sw_status status = sw_admission_reserve(table, keys, count);
    arrival rows = {table, sw_capacity_has_disk(table, count), fill, user};
    for (size_t first = 0; first < count && status == SW_OK; first += BURST)
        status = add_burst(&rows, keys, ages, first, sw_min(count - first, BURST));
    sw_capacity_settle(table);
    sw_table_unlock(table);
    return status;
}

/* Counts */

static sw_status add_counts(sw_table *table, const int64_t *keys, const uint32_t *ages,
                            size_t count, const uint32_t *counts) {
    sw_location locations[SW_CHUNK];
    sw_index_locate(&table->index, keys, count, locations);
    sw_growth growth = {0, 0};
    for (size_t i = 0; i < count; i++)
        growth.keys += counts[i] > 0 && locations[i] == SW_ABSENT;
    if (growth.keys > 0)
        SW_TRY(sw_capacity_reserve(table, growth));
    for (size_t i = 0; i < count; i++) {
        if (counts[i] == 0)
            sw_erase_key(table, keys[i]);
        else
            enter(table, keys[i], sw_index_find(&table->index, keys[i]),
                  sw_location_make(SW_COUNTED, counts[i]), ages[i]);
    }
    sw_erase_reclaim(table);
    return SW_OK;
}

sw_status sw_restore_counts(sw_table *table, const int64_t *keys, const uint32_t *ages,
                            size_t count, const uint32_t *counts) {
    SW_TRY(sw_batch_check(table, &(sw_batch){.keys = keys, .count = count}));
    sw_table_lock(table);
    sw_status status = add_counts(table, keys, ages, count, counts);
    sw_table_unlock(table);
    return status;
}
