#include "table/write/admission.h"

#include <string.h>

#include "table/budget/capacity.h"
#include "table/cache/balance.h"
#include "table/write/candidates.h"

enum {
    AHEAD = 16,
    LEAST_SHARED_KEYS = 4 * SW_CHUNK,
};

sw_status sw_admission_reserve(sw_table *table, const int64_t *keys, size_t count) {
    return sw_candidates_reserve(table, 1, &(sw_batch){.keys = keys, .count = count}, false);
}

/* Keys that are due a row. Their entries are yet to name its slot, so nothing may be evicted. */
typedef struct new_rows {
    size_t count;
    size_t room;
    int64_t keys[SW_CHUNK];
    sw_entry entries[SW_CHUNK];
} new_rows;

static void fill_rows(const sw_table *table, const int64_t *keys, void *const *rows, size_t count) {
    const sw_spec *spec = &table->spec;
    size_t drawn_bytes = spec->random ? spec->format.value_bytes : 0;
    if (spec->random)
        table->context->kernels->initialize(&spec->format, &spec->initializer, keys, rows, count);
    for (size_t i = 0; i < count && drawn_bytes < spec->format.row_bytes; i++)
        memcpy((char *)rows[i] + drawn_bytes, table->first_row + drawn_bytes,
               spec->format.row_bytes - drawn_bytes);
}

static void give_rows(sw_table *table, new_rows *fresh) {
    uint64_t slots[SW_CHUNK];
    void *rows[SW_CHUNK];
    size_t count = fresh->count;
    const sw_cache cache = table->cache;
    sw_cache_occupy_many(&table->cache, fresh->keys, count, 0, slots);
    for (size_t i = 0; i < count; i++) {
        sw_entry_set(fresh->entries[i], sw_location_make(SW_CACHED, slots[i]));
        rows[i] = sw_slot_row(&cache, slots[i]);
        __builtin_prefetch(rows[i], 1, 2);
    }
    fill_rows(table, fresh->keys, rows, count);
    table->admitted += count;
    table->activity.fills += count;
    fresh->count = fresh->room = 0;
}

static sw_status make_room(sw_table *table, new_rows *fresh) {
    give_rows(table, fresh);
    if (sw_cache_free_slots(&table->cache) == 0)
        SW_TRY(sw_balance_make_room(table));
    fresh->room = sw_min(sw_cache_free_slots(&table->cache), SW_CHUNK);
    return SW_OK;
}

static sw_location admit_to_device(sw_table *table, int64_t key, sw_device_intake *intake) {
    uint32_t slot = sw_device_slots_take(&table->device.slots);
    sw_device_slots_occupy(&table->device.slots, slot, key, false, 0);
    table->admitted++;
    intake->keys[intake->count] = key;
    intake->slots[intake->count++] = slot;
    return sw_device_location(slot);
}

/* Counts an occurrence of a key that had no row at the time of the search. */
static sw_status admit_key(sw_table *table, int64_t key, const sw_search *search, size_t i,
                           new_rows *fresh, sw_device_intake *intake) {
    sw_entry entry = sw_search_resume(search, i);
    sw_location old = sw_lane_location(entry.bucket, entry.lane);
    if (sw_has_row(old))
        return SW_OK;

    uint64_t seen = sw_payload_of(old) + 1;
    sw_location location = sw_location_make(SW_CACHED, 0);
    if (seen < table->spec.options.permit_filter_value) {
        location = sw_location_make(SW_COUNTED, seen);
    } else if (intake && intake->count < intake->room) {
        location = admit_to_device(table, key, intake);
    } else {
        if (fresh->count == fresh->room)
            SW_TRY(make_room(table, fresh));
        fresh->keys[fresh->count] = key;
        fresh->entries[fresh->count++] = entry;
    }
    if (old == SW_ABSENT) {
        sw_index_claim(&table->index, entry, search, i);
        sw_table_enter_new(table, entry, location);
    } else {
        sw_table_enter(table, key, entry, location);
    }
    return SW_OK;
}

/* Inlined, its arrays would still be on the stack under those of serving. */
__attribute__((noinline)) static sw_status admit_chunk(sw_table *table, const int64_t *keys,
                                                       size_t count, sw_device_intake *intake) {
    sw_search search;
    sw_location locations[SW_CHUNK];
    sw_index_search(&table->index, keys, count, &search, locations);
    uint16_t rowless[SW_CHUNK];
    size_t rowless_count = 0;
    for (size_t i = 0; i < count; i++) {
        rowless[rowless_count] = (uint16_t)i;
        rowless_count += !sw_has_row(locations[i]);
    }

    new_rows fresh;
    fresh.count = fresh.room = 0;
    sw_status status = SW_OK;
    for (size_t n = 0; n < rowless_count && status == SW_OK; n++) {
        if (n + AHEAD < rowless_count) {
            sw_entry later = {sw_search_bucket(&search, rowless[n + AHEAD]), 0};
            __builtin_prefetch(later.bucket, 1);
            if (table->index.stamped)
                __builtin_prefetch(sw_index_stamp(&table->index, later), 1);
        }
        status = admit_key(table, keys[rowless[n]], &search, rowless[n], &fresh, intake);
    }
    give_rows(table, &fresh);
    return status;
}

/* Serves the whole bags among the keys up to `end`. Returns whether their rows were at hand. */
static bool serve_admitted(const sw_lookup *lookup, size_t end, size_t *served) {
    const sw_batch *batch = lookup->batch;
    if (batch->pooled && end < batch->count)
        end = sw_bag_start(batch, sw_first_bag_from(batch, end + 1) - 1);
    if (end > *served)
        *served = sw_serve(lookup, *served, end);
    return *served >= end;
}

/* With a lookup, each chunk is served while its buckets and new rows are still in the processor's
 * cache. That is not done where a later occurrence could yet admit a key, or where threads can
 * share the serving. */
static sw_status admit(sw_table *table, const int64_t *keys, size_t count, sw_device_intake *intake,
                       const sw_lookup *lookup, size_t *served) {
    uint64_t permit = table->spec.options.permit_filter_value;
    sw_batch batch = {.keys = keys, .count = count};
    SW_TRY(sw_candidates_reserve(table, permit, &batch, true));
    bool shared = table->context->layout.threads > 1 && count >= LEAST_SHARED_KEYS;
    bool serves = lookup && permit == 1 && !shared && batch.keys == keys && table->log.live == 0;
    size_t begin = serves ? *served : 0;
    sw_status status = SW_OK;
    for (size_t i = 0; i < batch.count && status == SW_OK; i += SW_CHUNK) {
        size_t chunk = sw_min(batch.count - i, SW_CHUNK);
        status = admit_chunk(table, batch.keys + i, chunk, intake);
        serves = serves && status == SW_OK && serve_admitted(lookup, begin + i + chunk, served);
    }
    sw_capacity_settle(table);
    return status;
}

sw_status sw_admit(sw_table *table, const int64_t *keys, size_t count, sw_device_intake *intake) {
    return admit(table, keys, count, intake, NULL, NULL);
}

sw_status sw_admit_for_lookup(sw_table *table, sw_lookup *lookup, size_t *served) {
    const sw_batch *batch = lookup->batch;
    lookup->needs_rows = false;
    return admit(table, batch->keys + *served, batch->count - *served, NULL, lookup, served);
}
