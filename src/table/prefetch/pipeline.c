#include "table/prefetch/pipeline.h"

#include "base/os_thread.h"
#include "table/cache/install.h"

enum {
    AHEAD = 8
};

void sw_prefetch_pipeline_init(sw_prefetch_pipeline *pipeline, sw_context *context) {
    *pipeline = (sw_prefetch_pipeline){.context = context};
    sw_log_reader_init(&pipeline->reader, &pipeline->bounce);
    uint64_t salt = sw_os_entropy();
    for (size_t i = 0; i < SW_MOST_PIECES; i++)
        pipeline->pieces[i].stage =
            (sw_stage){.context = context, .background = true, .salt = salt};
}

void sw_prefetch_pipeline_destroy(sw_prefetch_pipeline *pipeline) {
    sw_region_release(&pipeline->memory, &pipeline->context->host);
    sw_region_release(&pipeline->bounce, &pipeline->context->host);
}

static sw_prefetch_piece *piece_at(sw_prefetch_pipeline *pipeline, size_t number) {
    return &pipeline->pieces[(pipeline->oldest + number) % SW_MOST_PIECES];
}

static bool has_landed(const sw_prefetch_piece *piece) {
    return piece->stage.reads_finished == piece->stage.read_count;
}

static void give_up(sw_prefetch_request *request) {
    request->given_up = true;
    request->planned = request->count;
}

/* Only the newest piece can have reads that are not started. */
static void start_reads(sw_prefetch_pipeline *pipeline) {
    sw_prefetch_piece *piece = piece_at(pipeline, pipeline->count - 1);
    sw_prefetch_request *request = piece->request;
    if (request->cancelled || request->given_up ||
        sw_log_reader_start(&pipeline->reader, &piece->stage, &request->table->log) != SW_OK) {
        give_up(request);
        piece->stage.read_count = piece->stage.reads_started;
    }
}

/* Planning */

static bool wants_more(sw_prefetch_pipeline *pipeline) {
    if (pipeline->count == 0)
        return true;
    const sw_stage *newest = &piece_at(pipeline, pipeline->count - 1)->stage;
    return pipeline->count < SW_MOST_PIECES && newest->reads_started == newest->read_count &&
           !sw_log_reader_is_full(&pipeline->reader) && !has_landed(piece_at(pipeline, 0));
}

/* Where in the ring the next piece goes, and how many bytes it can have there. */
static size_t find_room(sw_prefetch_pipeline *pipeline, size_t *begin) {
    size_t size = pipeline->context->layout.stage_bytes;
    *begin = 0;
    if (pipeline->count == 0)
        return size;
    size_t start = piece_at(pipeline, 0)->begin;
    size_t end = piece_at(pipeline, pipeline->count - 1)->end;
    if (end > start && size - end < start)
        return start;
    *begin = end;
    return (end > start ? size : start) - end;
}

/* Whether this piece or one before it brings the key. */
static bool is_underway(sw_prefetch_pipeline *pipeline, const sw_table *table, int64_t key) {
    for (size_t i = 0; i <= pipeline->count; i++) {
        const sw_prefetch_piece *piece = piece_at(pipeline, i);
        if (piece->request->table == table && sw_stage_find(&piece->stage, key))
            return true;
    }
    return false;
}

/* Stages the request's next logged rows, as far as there is room. Its cached rows count as used:
 * one that left before the lookup would be read behind all of the next batch's. */
static sw_status plan(sw_prefetch_pipeline *pipeline, sw_prefetch_piece *piece, bool *any_logged) {
    sw_prefetch_request *request = piece->request;
    sw_stage *stage = &piece->stage;
    const sw_table *table = request->table;
    while (!sw_prefetch_request_is_planned(request) && !sw_stage_is_full(stage)) {
        sw_location locations[SW_CHUNK];
        const int64_t *keys = request->keys + request->planned;
        size_t chunk = sw_min(request->count - request->planned, SW_CHUNK);
        sw_index_locate(&table->index, keys, chunk, locations);
        size_t done = 0;
        for (; done < chunk && !sw_stage_is_full(stage); done++) {
            if (sw_kind_of(locations[done]) != SW_LOGGED)
                continue;
            *any_logged = true;
            if (!is_underway(pipeline, table, keys[done]))
                sw_stage_add(stage, keys[done], locations[done], SW_STAGED_WANTED, 0);
        }
        sw_cache_announce(&table->cache, locations, done);
        request->planned += done;
    }
    return sw_stage_plan(stage, &table->log, &table->store->writer);
}

static sw_status add_piece(sw_prefetch_pipeline *pipeline, sw_prefetch_request *request,
                           size_t begin, size_t capacity) {
    sw_context *context = pipeline->context;
    size_t row_bytes = request->table->cache.row_bytes;
    SW_TRY(sw_region_reserve(&pipeline->memory, context->layout.stage_bytes));
    SW_TRY(sw_region_grow(&pipeline->memory, &context->host,
                          begin + capacity * sw_stage_item_bytes(row_bytes)));
    char *memory = pipeline->memory.base;
    sw_prefetch_piece *piece = piece_at(pipeline, pipeline->count);
    piece->request = request;
    sw_stage_begin_in(&piece->stage, memory + begin, row_bytes, capacity);
    sw_fair_lock_acquire_urgently(&context->lock);
    bool any_logged = false;
    sw_status status = plan(pipeline, piece, &any_logged);
    sw_fair_lock_release(&context->lock);
    /* An empty piece holds its request back until the earlier ones have brought its rows. */
    if (status != SW_OK || !any_logged)
        return status;
    const char *end = sw_stage_row(&piece->stage, piece->stage.count);
    piece->begin = begin;
    piece->end = sw_round_up((size_t)(end - memory), sizeof(uint64_t));
    request->pieces++;
    pipeline->count++;
    start_reads(pipeline);
    return SW_OK;
}

/* A piece takes a third of the ring: the more reads are sorted together, the more of them merge. */
bool sw_prefetch_pipeline_take(sw_prefetch_pipeline *pipeline, sw_prefetch_request *request) {
    if (request->cancelled || !request->table->spilled) {
        request->planned = request->count;
        return true;
    }
    size_t item_bytes = sw_stage_item_bytes(request->table->cache.row_bytes);
    size_t most =
        sw_clamp(pipeline->context->layout.stage_bytes / 3 / item_bytes, 1, SW_MOST_STAGED);
    size_t capacity = sw_min(request->count - request->planned, most);
    size_t begin;
    if (!wants_more(pipeline) || find_room(pipeline, &begin) < capacity * item_bytes)
        return false;
    if (add_piece(pipeline, request, begin, capacity) != SW_OK)
        give_up(request);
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

/* Past half the pool, a request's rows would push each other out. */
static void install(sw_prefetch_request *request, sw_stage *stage) {
    sw_table *table = request->table;
    sw_context *context = table->context;
    sw_fair_lock_acquire_urgently(&context->lock);
    sw_gate_close(&table->gate);
    context->in_background = true;
    follow_moved_rows(table, stage);
    sw_cache_note_working_rows(&table->cache, request->installed + stage->count);
    size_t done;
    sw_status status = sw_install_stage(table, stage, &done);
    for (size_t i = 0; i < done; i++)
        table->prefetched += stage->items[i].state == SW_STAGED_CLEAN;
    request->installed += done;
    if (status != SW_OK || request->installed >= context->pool.limit * table->cache.block_slots / 2)
        give_up(request);
    context->in_background = false;
    sw_table_unlock(table);
}

sw_prefetch_request *sw_prefetch_pipeline_advance(sw_prefetch_pipeline *pipeline) {
    sw_prefetch_piece *piece = piece_at(pipeline, 0);
    sw_prefetch_request *request = piece->request;
    if (has_landed(piece)) {
        if (!request->cancelled && !request->given_up)
            install(request, &piece->stage);
        request->pieces--;
        pipeline->oldest++;
        pipeline->count--;
    } else {
        if (sw_log_reader_finish_part(&pipeline->reader) != SW_OK)
            give_up(request);
        start_reads(pipeline);
    }
    return request;
}
