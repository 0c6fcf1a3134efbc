#include "table/walk/walk.h"

#include "table/device/fetch.h"

enum {
    AHEAD = 12,
    LISTED = 256,
    STEP_KEYS = 16384,
    STEP_BUCKETS = 1 << 18,
    /* A random read costs about as much as this many bytes of a sequential one. */
    RANDOM_READ_BYTES = 16384,
};

#define STEP_BYTES (2 * SW_MIB)

typedef struct step {
    sw_walk *walk;
    uint64_t left;
    sw_visitor visit;
    void *user;
} step;

static sw_status visit_entry(step *now, int64_t key, sw_entry entry, const void *row) {
    sw_walk *walk = now->walk;
    const sw_table *table = walk->table;
    const sw_index *index = &table->index;
    unsigned notes = sw_entry_notes(index, entry);
    sw_visit visit = {
        .key = key,
        .row = row,
        .count = row ? 0 : (uint32_t)sw_payload_of(sw_entry_location(entry)),
        .modified = !(sw_entry_marks(entry) & SW_MARK_EXPORTED) || (notes & SW_NOTE_MODIFIED),
    };
    if (index->stamped && (row || visit.count > 0))
        visit.age = (uint32_t)table->clock - *sw_index_stamp(index, entry);
    SW_TRY(now->visit(now->user, &visit));
    sw_entry_set_notes(index, entry, notes & ~walk->note);
    walk->owed--;
    now->left--;
    return SW_OK;
}

static uint8_t *owed_in(const sw_walk *walk, sw_segment *segment) {
    return &segment->owed[walk->note == SW_NOTE_OWED_TO_EXPORT];
}

static void prefetch_start(const char *bytes, size_t size) {
    for (size_t at = 0; at < sw_min(size, 512); at += 64)
        __builtin_prefetch(bytes + at);
}

/* Through the index */

static void prefetch_row(const sw_cache *cache, sw_entry entry) {
    sw_location location = sw_entry_location(entry);
    if (sw_kind_of(location) == SW_CACHED)
        prefetch_start(sw_slot_row(cache, sw_payload_of(location)), cache->row_bytes);
}

/* Visits the keys that need no read. The others' rows are staged; but before the last phase, those
 * on disk are only tallied. */
static sw_status take_entries(step *now, const sw_entry *entries, size_t count, sw_stage *stage) {
    sw_table *table = now->walk->table;
    for (size_t i = 0; i < count; i++) {
        if (i + AHEAD < count)
            prefetch_row(&table->cache, entries[i + AHEAD]);
        sw_location location = sw_entry_location(entries[i]);
        uint64_t payload = sw_payload_of(location);
        int64_t key = sw_index_key(&table->index, entries[i]);
        if (!sw_has_row(location) || sw_kind_of(location) == SW_CACHED) {
            const void *row = sw_has_row(location) ? sw_slot_row(&table->cache, payload) : NULL;
            SW_TRY(visit_entry(now, key, entries[i], row));
        } else if (now->walk->keys_only) {
            SW_TRY(visit_entry(now, key, entries[i], table->first_row));
        } else if (sw_kind_of(location) == SW_LOGGED && now->walk->phase != SW_WALK_REST) {
            uint8_t *owed = owed_in(now->walk, sw_log_segment_at(&table->log, payload));
            *owed += *owed < UINT8_MAX;
        } else if (!sw_stage_find(stage, key)) {
            sw_stage_add(stage, key, location, SW_STAGED_WANTED, 0);
        }
    }
    return SW_OK;
}

/* Rows that were read whole are visited even if another was not. */
static sw_status visit_staged(step *now, sw_stage *stage) {
    sw_table *table = now->walk->table;
    sw_status status = sw_fetch_staged(table, stage);
    if (status == SW_OK)
        status = sw_stage_plan(stage, &table->log, &table->store->writer);
    if (status == SW_OK)
        status = sw_stage_read(stage, &table->log);
    for (size_t i = 0; i < stage->count; i++) {
        const sw_staged *item = &stage->items[i];
        if (i + AHEAD < stage->count)
            sw_index_prefetch(&table->index, item[AHEAD].key);
        if (item->state == SW_STAGED_CLEAN)
            SW_TRY(visit_entry(now, item->key, sw_index_find(&table->index, item->key),
                               sw_stage_row(stage, i)));
    }
    return status;
}

/* Rows on disk keep their notes, so a list that does not get past its first bucket moves on all
 * the same. The last phase finds what that leaves. */
static sw_status visit_memory(step *now) {
    sw_walk *walk = now->walk;
    sw_table *table = walk->table;
    const sw_index *index = &table->index;
    sw_stage *stage = table->device.slots.rows > 0 ? &table->store->stage : NULL;
    if (stage)
        SW_TRY(sw_stage_begin(stage, table->cache.row_bytes, now->left));
    uint64_t end = sw_min(walk->bucket + STEP_KEYS, sw_index_buckets(index));
    for (size_t room = 1; walk->bucket < end && room > 0;) {
        sw_entry entries[LISTED];
        uint64_t first = walk->bucket;
        room = stage ? sw_min(stage->capacity, now->left) - stage->count : now->left;
        size_t count = sw_index_list_noted(index, &walk->bucket, end, walk->note,
                                           sw_min(room, LISTED), entries);
        walk->bucket += walk->bucket == first && room > 0;
        SW_TRY(take_entries(now, entries, count, stage));
    }
    if (walk->bucket >= sw_index_buckets(index))
        walk->phase = SW_WALK_SEGMENTS;
    return stage ? visit_staged(now, stage) : SW_OK;
}

/* Entries move when the table changes, so this goes round until nothing is owed. */
static sw_status visit_rest(step *now) {
    sw_walk *walk = now->walk;
    sw_table *table = walk->table;
    sw_stage *stage = &table->store->stage;
    SW_TRY(sw_stage_begin(stage, table->cache.row_bytes, sw_min(now->left, walk->owed)));
    uint64_t buckets = sw_index_buckets(&table->index);
    uint64_t next = walk->bucket < buckets ? walk->bucket : 0;
    uint64_t end = sw_min(next + STEP_BUCKETS, buckets);
    for (size_t count = LISTED; count == LISTED;) {
        sw_entry entries[LISTED];
        size_t room = sw_min(stage->capacity, now->left) - stage->count;
        count = sw_index_list_noted(&table->index, &next, end, walk->note, sw_min(room, LISTED),
                                    entries);
        SW_TRY(take_entries(now, entries, count, stage));
    }
    SW_TRY(visit_staged(now, stage));
    walk->bucket = next;
    return SW_OK;
}

/* Through the segments */

/* The first segment from `number` on that is quicker to read whole. */
static uint32_t dense_segment(const sw_walk *walk, uint32_t number) {
    const sw_log *log = &walk->table->log;
    uint64_t enough = sw_clamp(log->swap->extent_bytes / RANDOM_READ_BYTES, 1,
                               sw_min(log->segment_records, UINT8_MAX));
    while (number < log->known && *owed_in(walk, sw_log_segment(log, number)) < enough)
        number++;
    return number;
}

static void read_ahead(sw_walk *walk) {
    sw_table *table = walk->table;
    sw_table_store *store = table->store;
    for (; walk->requested < table->context->layout.segments_ahead; walk->requested++) {
        walk->unrequested = dense_segment(walk, walk->unrequested);
        if (walk->unrequested == table->log.known)
            return;
        sw_ahead_request(&store->ahead, &store->writer, &table->log, walk->unrequested++);
    }
}

/* Finds the entries of the records that are live. The index's cache misses overlap only in loops
 * that do little else. */
static void find_live(const sw_table *table, const char *records, uint64_t first_place,
                      size_t count, sw_entry *entries) {
    const sw_index *index = &table->index;
    int64_t keys[LISTED] = {0};
    sw_location locations[LISTED];
    for (size_t i = 0; i < count; i++)
        keys[i] = sw_record_key(records + i * table->log.record_bytes);
    sw_search search;
    sw_index_search(index, keys, count, &search, locations);
    for (size_t i = 0; i < count; i++) {
        bool live = locations[i] == sw_location_make(SW_LOGGED, first_place + i);
        entries[i] = live ? sw_search_entry(&search, i) : (sw_entry){NULL, 0};
        if (live)
            __builtin_prefetch(sw_bucket_notes(index, entries[i].bucket));
        if (live && index->stamped)
            __builtin_prefetch(sw_index_stamp(index, entries[i]));
    }
}

static sw_status visit_records(step *now, const char *image, uint32_t records) {
    sw_walk *walk = now->walk;
    const sw_table *table = walk->table;
    const sw_log *log = &table->log;
    const uint64_t first_place = (uint64_t)walk->segment * log->segment_records;
    const uint32_t generation = sw_log_segment(log, walk->segment)->generation;
    while (walk->record < records && now->left > 0) {
        const char *record = image + walk->record * log->record_bytes;
        size_t count = sw_min(records - walk->record, sw_clamp(now->left, AHEAD, LISTED));
        sw_entry entries[LISTED];
        find_live(table, record, first_place + walk->record, count, entries);
        for (size_t i = 0; i < count && now->left > 0; i++, record += log->record_bytes) {
            if (i + AHEAD < count && entries[i + AHEAD].bucket)
                prefetch_start(record + AHEAD * log->record_bytes, log->record_bytes);
            int64_t key = sw_record_key(record);
            uint32_t seal = sw_log_seal(log, first_place + walk->record, generation);
            if (entries[i].bucket && (sw_entry_notes(&table->index, entries[i]) & walk->note) &&
                sw_record_is_valid(log, record, key, seal))
                SW_TRY(visit_entry(now, key, entries[i], record + SW_RECORD_KEY_BYTES));
            walk->record++;
        }
    }
    return SW_OK;
}

static sw_status visit_segment(step *now) {
    sw_walk *walk = now->walk;
    sw_table *table = walk->table;
    walk->segment = dense_segment(walk, walk->segment);
    if (walk->segment == table->log.known || walk->keys_only) {
        walk->phase = SW_WALK_REST;
        return SW_OK;
    }
    read_ahead(walk);
    uint32_t records;
    const char *image = sw_ahead_get(&table->store->ahead, &table->store->writer, &table->log,
                                     walk->segment, &records);
    SW_TRY(visit_records(now, image, records));
    if (walk->record >= records) {
        walk->segment++;
        walk->record = 0;
        walk->requested--;
    }
    return SW_OK;
}

/* The walk */

void sw_walk_begin(sw_walk *walk, sw_table *table, unsigned note) {
    *walk = (sw_walk){.table = table, .note = note};
    sw_fair_lock_acquire(&table->context->lock);
    table->index.walks++;
    for (uint32_t number = 0; number < table->log.known; number++)
        *owed_in(walk, sw_log_segment(&table->log, number)) = 0;
    sw_fair_lock_release(&table->context->lock);
}

sw_status sw_walk_step(sw_walk *walk, uint64_t most, sw_visitor visit, void *user) {
    if (walk->owed == 0 || most == 0)
        return SW_OK;
    sw_table *table = walk->table;
    step now = {walk, sw_min(most, sw_clamp(STEP_BYTES / table->cache.row_bytes, 1, STEP_KEYS)),
                visit, user};
    sw_fair_lock_acquire(&table->context->lock);
    sw_status status = walk->phase == SW_WALK_MEMORY     ? visit_memory(&now)
                       : walk->phase == SW_WALK_SEGMENTS ? visit_segment(&now)
                                                         : visit_rest(&now);
    sw_fair_lock_release(&table->context->lock);
    return status;
}

void sw_walk_end(sw_walk *walk) {
    sw_table *table = walk->table;
    sw_fair_lock_acquire(&table->context->lock);
    sw_ahead_forget(&table->store->ahead, &table->log);
    if (walk->owed > 0)
        sw_index_drop_notes(&table->index, walk->note);
    table->index.walks--;
    sw_fair_lock_release(&table->context->lock);
}
