/* Reading rows. A call is first tried inside the table's gate, beside other readers. If that meets
 * a key to admit or a row in another tier, it goes on under the context's lock. */
#include <string.h>

#include "base/float_mode.h"
#include "table/cache/install.h"
#include "table/device/fetch.h"
#include "table/lookup/serve.h"
#include "table/prefetch/prefetch.h"
#include "table/write/admission.h"

/* An occurrence of a key whose row is staged. */
typedef struct gap {
    uint32_t position;
    uint32_t item;
} gap;

/* As many of a batch's keys as one filling of the stage can serve. */
typedef struct window {
    const sw_lookup *lookup;
    sw_stage *stage;
    size_t begin;
    size_t end;
    gap *gaps;
    size_t gap_count;
    size_t most_gaps;
} window;

/* Returns false if the window has no room for the key. */
static bool stage_key(window *part, size_t position, sw_location location) {
    const sw_table *table = part->lookup->table;
    sw_stage *stage = part->stage;
    int64_t key = part->lookup->batch->keys[position];
    sw_staged *item = sw_stage_find(stage, key);
    if (part->gap_count == part->most_gaps || (!item && sw_stage_is_full(stage)))
        return false;
    size_t number = item ? (size_t)(item - stage->items) : stage->count;
    part->gaps[part->gap_count++] = (gap){(uint32_t)position, (uint32_t)number};
    if (item) {
        item->heat += item->heat < SW_MOST_HEAT;
    } else if (sw_has_row(location)) {
        sw_stage_add(stage, key, location, SW_STAGED_WANTED, 1);
    } else {
        void *row = sw_stage_add(stage, key, location, SW_STAGED_PASSING, 0);
        table->context->kernels->initialize(&table->spec.format, &table->spec.initializer, &key,
                                            &row, 1);
    }
    return true;
}

/* Stages what the keys from the window's beginning on need, and returns how far that reaches. */
static size_t stage_window(window *part) {
    const sw_table *table = part->lookup->table;
    const sw_batch *batch = part->lookup->batch;
    bool stages_missing = sw_serve_stages_missing_rows(table);
    for (size_t first = part->begin; first < batch->count; first += SW_CHUNK) {
        sw_location locations[SW_CHUNK];
        size_t chunk = sw_min(batch->count - first, SW_CHUNK);
        sw_index_locate(&table->index, batch->keys + first, chunk, locations);
        for (size_t i = 0; i < chunk; i++) {
            bool needed =
                sw_has_row(locations[i]) ? sw_kind_of(locations[i]) != SW_CACHED : stages_missing;
            if (needed && !stage_key(part, first + i, locations[i]))
                return first + i;
        }
    }
    return batch->count;
}

static void serve_window(void *argument) {
    const window *part = argument;
    sw_serve(part->lookup, part->begin, part->end);
}

static void fill_gaps(const window *part) {
    const sw_table *table = part->lookup->table;
    const sw_row_format *format = &table->spec.format;
    for (size_t i = 0; i < part->gap_count; i++) {
        const void *row = sw_stage_row(part->stage, part->gaps[i].item);
        table->context->kernels->gather(format, &row, 1, false,
                                        part->lookup->out +
                                            (size_t)part->gaps[i].position * format->dim);
    }
}

/* A sum must wait for all its terms. Single rows are copied while the reads are in flight, and
 * those that had not arrived are copied again. */
static sw_status read_and_serve(window *part) {
    const sw_log *log = &part->lookup->table->log;
    if (part->lookup->batch->pooled) {
        SW_TRY(sw_stage_read(part->stage, log));
        serve_window(part);
    } else {
        SW_TRY(sw_stage_read_during(part->stage, log, serve_window, part));
        fill_gaps(part);
    }
    return SW_OK;
}

/* Keeping the rows is optional: the lookup has its result even if no other row can leave. */
static void keep_rows(sw_table *table, const sw_stage *stage) {
    sw_gate_close(&table->gate);
    for (size_t i = 0; i < stage->count; i++)
        table->misses += sw_staged_was_read(&stage->items[i]);
    size_t done;
    (void)sw_install_stage(table, stage, &done);
    sw_gate_open(&table->gate);
}

static sw_status serve_through_stage(sw_table *table, sw_lookup *lookup, size_t begin) {
    sw_table_store *store = table->store;
    size_t count = lookup->batch->count;
    size_t most_gaps = sw_min(count - begin, table->context->layout.scratch_bytes / sizeof(gap));
    char *scratch;
    SW_TRY(sw_table_store_scratch(store, most_gaps * sizeof(gap), &scratch));
    lookup->stage = &store->stage;
    while (begin < count) {
        window part = {lookup, &store->stage, begin, begin, (gap *)scratch, 0, most_gaps};
        SW_TRY(sw_stage_begin(part.stage, table->cache.row_bytes, count - begin));
        begin = part.end = stage_window(&part);
        SW_TRY(sw_fetch_staged(table, part.stage));
        SW_TRY(sw_stage_plan(part.stage, &table->log, &store->writer));
        SW_TRY(read_and_serve(&part));
        if (part.stage->count > 0)
            keep_rows(table, part.stage);
    }
    return SW_OK;
}

static sw_status finish(sw_table *table, sw_lookup *lookup, size_t begin) {
    const sw_batch *batch = lookup->batch;
    if (lookup->needs_rows) {
        sw_gate_close(&table->gate);
        sw_status status = sw_admit_for_lookup(table, lookup, &begin);
        sw_gate_open(&table->gate);
        SW_TRY(status);
    }
    if (table->log.live == 0)
        begin = sw_serve(lookup, begin, batch->count);
    return serve_through_stage(table, lookup, begin);
}

/* No key's run reaches the empty bags at the batch's end. */
static void zero_last_bags(const sw_lookup *lookup) {
    const sw_batch *batch = lookup->batch;
    size_t dim = lookup->table->spec.format.dim;
    size_t first = sw_first_bag_from(batch, batch->count);
    if (first < batch->bags)
        memset(lookup->out + first * dim, 0, (batch->bags - first) * dim * sizeof(float));
}

static sw_status look_up(sw_table *table, const sw_batch *batch, bool insert, float *rows) {
    SW_TRY(sw_batch_check(table, batch));
    SW_TRY(sw_batch_check_array(batch, rows, "rows"));
    sw_lookup lookup = {.table = table, .batch = batch, .needs_rows = insert};
    lookup.out = rows;
    sw_float_mode mode = sw_float_mode_reset();
    zero_last_bags(&lookup);

    sw_gate_enter(&table->gate);
    uint64_t version = table->gate.openings;
    size_t served = sw_serve(&lookup, 0, batch->count);
    sw_gate_leave(&table->gate);

    sw_status status = SW_OK;
    if (served < batch->count) {
        sw_prefetch_await(table, batch);
        if (insert)
            sw_fair_lock_acquire(&table->turn);
        sw_fair_lock_acquire(&table->context->lock);
        /* All of a call's rows are from one moment. */
        status = finish(table, &lookup, table->gate.openings == version ? served : 0);
        sw_fair_lock_release(&table->context->lock);
        if (insert)
            sw_fair_lock_release(&table->turn);
    }
    if (status == SW_OK)
        table->lookups += batch->count;
    sw_float_mode_restore(mode);
    return status;
}

sw_status sw_table_get(sw_table *table, const int64_t *keys, size_t count, bool insert,
                       float *rows) {
    return look_up(table, &(sw_batch){.keys = keys, .count = count}, insert, rows);
}

sw_status sw_table_pool(sw_table *table, const int64_t *keys, size_t count, const int64_t *offsets,
                        size_t bags, sw_pool_mode mode, const float *weights, bool insert,
                        float *rows) {
    return look_up(table, &(sw_batch){keys, count, true, offsets, bags, mode, weights}, insert,
                   rows);
}

sw_status sw_table_contains(sw_table *table, const int64_t *keys, size_t count, bool *found) {
    sw_batch batch = {.keys = keys, .count = count};
    SW_TRY(sw_batch_check(table, &batch));
    SW_TRY(sw_batch_check_array(&batch, found, "found"));
    sw_gate_enter(&table->gate);
    for (size_t first = 0; first < count; first += SW_CHUNK) {
        sw_location locations[SW_CHUNK];
        size_t chunk = sw_min(count - first, SW_CHUNK);
        sw_index_locate(&table->index, keys + first, chunk, locations);
        for (size_t i = 0; i < chunk; i++)
            found[first + i] = sw_has_row(locations[i]);
    }
    sw_gate_leave(&table->gate);
    return SW_OK;
}
