#include "table/cache/eviction.h"

#include "table/log/cleaner.h"

enum {
    AHEAD = 8
};

static uint64_t ghost_hash(const sw_table *table, int64_t key) {
    return sw_mix((uint64_t)key ^ table->log.salt);
}

void sw_ghost_prefetch(const sw_table *table, int64_t key) {
    sw_ghosts_prefetch(&table->store->ghosts, ghost_hash(table, key));
}

unsigned sw_ghost_uses(const sw_table *table, int64_t key) {
    return sw_ghosts_recall(&table->store->ghosts, ghost_hash(table, key));
}

static bool copy_is_intact(const sw_log *log, const sw_tag *tag) {
    return tag->has_copy &&
           (uint8_t)sw_log_segment_at(log, sw_tag_copy(tag))->generation == tag->copy_generation;
}

static sw_status append(sw_table *table, uint64_t slot, uint64_t *place) {
    SW_TRY(sw_cleaner_make_room(table));
    char *record;
    SW_TRY(sw_writer_append(&table->store->writer, &table->log, place, &record));
    sw_record_write(&table->log, record, *place, sw_slot_tag(&table->cache, slot)->key,
                    sw_slot_row(&table->cache, slot));
    return SW_OK;
}

static sw_status evict(sw_table *table, uint64_t slot) {
    const sw_tag *tag = sw_slot_tag(&table->cache, slot);
    uint64_t place;
    if (copy_is_intact(&table->log, tag)) {
        place = sw_tag_copy(tag);
        sw_log_revive(&table->log, place);
    } else {
        SW_TRY(append(table, slot, &place));
    }
    sw_entry_set(sw_index_find(&table->index, tag->key), sw_location_make(SW_LOGGED, place));
    uint64_t hash = ghost_hash(table, tag->key);
    sw_ghosts_leave(&table->store->ghosts, hash, sw_tag_uses(tag, (uint8_t)((hash >> 8) + slot)));
    sw_cache_vacate(&table->cache, slot);
    return SW_OK;
}

static void prefetch_victim(const sw_table *table, uint64_t slot) {
    const sw_tag *tag = sw_slot_tag(&table->cache, slot);
    sw_index_prefetch(&table->index, tag->key);
    sw_ghost_prefetch(table, tag->key);
    const char *row = sw_slot_row(&table->cache, slot);
    for (size_t at = 0; !tag->has_copy && at < sw_min(table->cache.row_bytes, 512); at += 64)
        __builtin_prefetch(row + at);
}

sw_status sw_evict_prepare(sw_table *table) {
    sw_context *context = table->context;
    SW_TRY(
        sw_region_grow(&table->store->ghosts.words, &context->host, context->layout.ghost_bytes));
    table->spilled = true;
    return SW_OK;
}

sw_status sw_evict_rows(sw_table *table, size_t count) {
    SW_TRY(sw_evict_prepare(table));
    uint64_t slots[SW_MOST_EVICTED];
    sw_status status = SW_OK;

    sw_gate_close(&table->gate);
    sw_cache_choose_victims(&table->cache, count, slots);
    for (size_t i = 0; i < sw_min(count, AHEAD); i++)
        prefetch_victim(table, slots[i]);
    for (size_t i = 0; i < count; i++) {
        if (i + AHEAD < count)
            prefetch_victim(table, slots[i + AHEAD]);
        if (status == SW_OK)
            status = evict(table, slots[i]);
        if (status != SW_OK)
            sw_slot_tag(&table->cache, slots[i])->state = SW_SLOT_PROBATION;
    }
    sw_gate_open(&table->gate);
    sw_cool(table, count);
    if (status == SW_OK)
        sw_cleaner_work_ahead(table);
    table->store->evicted_bytes += count * table->cache.row_bytes;
    return status;
}
