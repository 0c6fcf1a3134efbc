#include "table/lookup/conveyor.h"

#include "base/os_thread.h"
#include "table/cache/install.h"

enum {
    AHEAD = 8
};

void sw_conveyor_init(sw_conveyor *conveyor, sw_context *context) {
    *conveyor = (sw_conveyor){.context = context};
    sw_reading_init(&conveyor->reading, &conveyor->bounce);
    uint64_t salt = sw_os_entropy();
    for (size_t i = 0; i < SW_MOST_PIECES; i++)
        conveyor->pieces[i].stage =
            (sw_stage){.context = context, .background = true, .salt = salt};
}

void sw_conveyor_destroy(sw_conveyor *conveyor) {
    sw_region_release(&conveyor->memory, &conveyor->context->host);
    sw_region_release(&conveyor->bounce, &conveyor->context->host);
}

static sw_piece *piece_at(sw_conveyor *conveyor, size_t number) {
    return &conveyor->pieces[(conveyor->oldest + number) % SW_MOST_PIECES];
}

static bool has_landed(const sw_piece *piece) {
    return piece->stage.reads_finished == piece->stage.read_count;
}

static void give_up(sw_errand *errand) {
    errand->given_up = true;
    errand->planned = errand->count;
}

/* Only the newest piece can have reads that are not started. */
static void start_reads(sw_conveyor *conveyor) {
    sw_piece *piece = piece_at(conveyor, conveyor->count - 1);
    sw_errand *errand = piece->errand;
    if (errand->cancelled || errand->given_up ||
        sw_reading_start(&conveyor->reading, &piece->stage, &errand->table->log) != SW_OK) {
        give_up(errand);
        piece->stage.read_count = piece->stage.reads_started;
    }
}

/* Planning */

static bool wants_more(sw_conveyor *conveyor) {
    if (conveyor->count == 0)
        return true;
    const sw_stage *newest = &piece_at(conveyor, conveyor->count - 1)->stage;
    return conveyor->count < SW_MOST_PIECES && newest->reads_started == newest->read_count &&
           !sw_reading_is_full(&conveyor->reading) && !has_landed(piece_at(conveyor, 0));
}

/* Where in the ring the next piece goes, and how many bytes it can have there. */
static size_t find_room(sw_conveyor *conveyor, size_t *begin) {
    size_t size = conveyor->context->layout.stage_bytes;
    *begin = 0;
    if (conveyor->count == 0)
        return size;
    size_t start = piece_at(conveyor, 0)->begin;
    size_t end = piece_at(conveyor, conveyor->count - 1)->end;
    if (end > start && size - end < start)
        return start;
    *begin = end;
    return (end > start ? size : start) - end;
}

/* Whether this piece or one before it brings the key. */
static bool is_underway(sw_conveyor *conveyor, const sw_table *table, int64_t key) {
    for (size_t i = 0; i <= conveyor->count; i++) {
        const sw_piece *piece = piece_at(conveyor, i);
        if (piece->errand->table == table && sw_stage_find(&piece->stage, key))
            return true;
    }
    return false;
}

/* Stages the errand's next logged rows, as far as there is room. Its cached rows count as used: one
 * that left before the lookup would be read behind all of the next batch's. */
static sw_status plan(sw_conveyor *conveyor, sw_piece *piece, bool *any_logged) {
    sw_errand *errand = piece->errand;
    sw_stage *stage = &piece->stage;
    const sw_table *table = errand->table;
    while (!sw_errand_is_planned(errand) && !sw_stage_is_full(stage)) {
        sw_location locations[SW_CHUNK];
        const int64_t *keys = errand->keys + errand->planned;
        size_t chunk = sw_min(errand->count - errand->planned, SW_CHUNK);
        sw_index_locate(&table->index, keys, chunk, locations);
        size_t done = 0;
        for (; done < chunk && !sw_stage_is_full(stage); done++) {
            if (sw_kind_of(locations[done]) != SW_LOGGED)
                continue;
            *any_logged = true;
            if (!is_underway(conveyor, table, keys[done]))
                sw_stage_add(stage, keys[done], locations[done], SW_STAGED_WANTED, 0);
        }
        sw_cache_announce(&table->cache, locations, done);
        errand->planned += done;
    }
    return sw_stage_plan(stage, &table->log, &table->store->writer);
}

static sw_status add_piece(sw_conveyor *conveyor, sw_errand *errand, size_t begin,
                           size_t capacity) {
    sw_context *context = conveyor->context;
    size_t row_bytes = errand->table->cache.row_bytes;
    SW_TRY(sw_region_reserve(&conveyor->memory, context->layout.stage_bytes));
    SW_TRY(sw_region_grow(&conveyor->memory, &context->host,
                          begin + capacity * sw_stage_item_bytes(row_bytes)));
    char *memory = conveyor->memory.base;
    sw_piece *piece = piece_at(conveyor, conveyor->count);
    piece->errand = errand;
    sw_stage_begin_in(&piece->stage, memory + begin, row_bytes, capacity);
    sw_fair_lock_acquire_urgently(&context->lock);
    bool any_logged = false;
    sw_status status = plan(conveyor, piece, &any_logged);
    sw_fair_lock_release(&context->lock);
    /* An empty piece holds its errand back until the earlier ones have brought its rows. */
    if (status != SW_OK || !any_logged)
        return status;
    const char *end = sw_stage_row(&piece->stage, piece->stage.count);
    piece->begin = begin;
    piece->end = sw_round_up((size_t)(end - memory), sizeof(uint64_t));
    errand->pieces++;
    conveyor->count++;
    start_reads(conveyor);
    return SW_OK;
}

/* A piece takes a third of the ring: the more reads are sorted together, the more of them merge. */
bool sw_conveyor_take(sw_conveyor *conveyor, sw_errand *errand) {
    if (errand->cancelled || !errand->table->spilled) {
        errand->planned = errand->count;
        return true;
    }
    size_t item_bytes = sw_stage_item_bytes(errand->table->cache.row_bytes);
    size_t most =
        sw_clamp(conveyor->context->layout.stage_bytes / 3 / item_bytes, 1, SW_MOST_STAGED);
    size_t capacity = sw_min(errand->count - errand->planned, most);
    size_t begin;
    if (!wants_more(conveyor) || find_room(conveyor, &begin) < capacity * item_bytes)
        return false;
    if (add_piece(conveyor, errand, begin, capacity) != SW_OK)
        give_up(errand);
    return true;
}

/* Installing */

/* A record never changes while its segment keeps its generation. One that the cleaner has moved is
 * most likely still in a write buffer, and is taken from there. */
static void follow_moved_rows(const sw_table *table, sw_stage *stage) {
    bool any_wanted = false;
    for (size_t i = 0; i < stage->count; i++) {
        sw_staged *item = &stage->items[i];
        if (i + AHEAD < stage->count)
            sw_index_prefetch(&table->index, item[AHEAD].key);
        sw_location location = sw_entry_location(sw_index_find(&table->index, item->key));
        if (sw_kind_of(location) != SW_LOGGED) {
            item->state = SW_STAGED_PASSING;
        } else if (location != item->location ||
                   sw_log_segment_at(&table->log, sw_payload_of(location))->generation !=
                       item->generation) {
            item->location = location;
            item->state = SW_STAGED_WANTED;
            any_wanted = true;
        }
    }
    if (any_wanted)
        (void)sw_stage_plan(stage, &table->log, &table->store->writer);
}

/* Past half the pool, an errand's rows would push each other out. */
static void install(sw_errand *errand, sw_stage *stage) {
    sw_table *table = errand->table;
    sw_context *context = table->context;
    sw_fair_lock_acquire_urgently(&context->lock);
    sw_gate_close(&table->gate);
    context->in_background = true;
    follow_moved_rows(table, stage);
    sw_cache_note_working_rows(&table->cache, errand->installed + stage->count);
    size_t done;
    sw_status status = sw_install_stage(table, stage, &done);
    for (size_t i = 0; i < done; i++)
        table->prefetched += stage->items[i].state == SW_STAGED_CLEAN;
    errand->installed += done;
    if (status != SW_OK || errand->installed >= context->pool.limit * table->cache.block_slots / 2)
        give_up(errand);
    context->in_background = false;
    sw_table_unlock(table);
}

sw_errand *sw_conveyor_advance(sw_conveyor *conveyor) {
    sw_piece *piece = piece_at(conveyor, 0);
    sw_errand *errand = piece->errand;
    if (has_landed(piece)) {
        if (!errand->cancelled && !errand->given_up)
            install(errand, &piece->stage);
        errand->pieces--;
        conveyor->oldest++;
        conveyor->count--;
    } else {
        if (sw_reading_finish_part(&conveyor->reading) != SW_OK)
            give_up(errand);
        start_reads(conveyor);
    }
    return errand;
}
