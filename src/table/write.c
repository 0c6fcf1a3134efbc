/* Writing rows: puts and gradient updates.
 *
 * Each thread takes a lane of the batch, and changes the rows that are in the cache. It stops at a
 * piece that has others: rows on disk, or new ones. The calling thread takes those through the
 * stage, and the lanes go on. */
#include "table/write.h"

#include <string.h>

#include "base/float_mode.h"
#include "kernels/optimizer.h"
#include "table/admission.h"
#include "table/capacity.h"
#include "table/erase.h"
#include "table/groups.h"
#include "table/install.h"
#include "table/prefetch.h"

enum {
    /* Every lane reads every key, so more would gain little. */
    MOST_LANES = 16,
    LEAST_LANE_KEYS = 2048,
    AHEAD = 16,
};

typedef struct lane {
    _Alignas(64) sw_groups groups;
    const float *values; /* What the piece's sources count in. */
    bool finished;
    /* The piece's groups whose rows are not in the cache are listed, rising, in `groups.spare`. */
    size_t waiting;
    size_t done;
    bool changed;
    uint64_t skipped;
    uint64_t young_rows; /* Written, and not yet hot. */
} lane;

typedef struct job {
    lane lanes[MOST_LANES];
    size_t lane_count;
    sw_table *table;
    const sw_batch *batch;
    const float *values;
    const uint32_t *row_numbers; /* Each key's row of `values`; or NULL for its position. */
    bool is_put;
    sw_step step;
    size_t heat_stride;
} job;

/* Writes the groups from `first` on into `rows`, except the NULL ones. */
static void change_rows(const job *work, const lane *own, size_t first, size_t count,
                        void *const *rows) {
    const sw_groups *groups = &own->groups;
    const sw_kernels *kernels = work->table->context->kernels;
    const sw_row_format *format = &work->table->spec.format;
    const uint32_t *starts = groups->starts + first;
    if (work->is_put) {
        uint32_t last_sources[SW_CHUNK];
        for (size_t i = 0; i < count; i++)
            last_sources[i] = groups->sources[groups->oversized ? 0 : starts[i + 1] - 1];
        for (size_t i = 0; work->row_numbers && i < count; i++)
            last_sources[i] = work->row_numbers[last_sources[i]];
        kernels->scatter(format, own->values, last_sources, rows, count);
    } else {
        sw_gradient_groups gradients = {
            .count = count,
            .rows = rows,
            .keys = groups->keys + first,
            .starts = groups->oversized ? (const uint32_t[]){0, 1} : starts,
            .sources = groups->sources,
            .scales = groups->oversized ? NULL : groups->scales,
            .gradients = own->values,
        };
        kernels->update(format, &work->step, &gradients);
    }
}

/* Rows in the cache */

static void stamp_rows(const sw_table *table, const int64_t *keys, void *const *rows,
                       size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (i + AHEAD < count)
            sw_index_prefetch(&table->index, keys[i + AHEAD]);
        if (rows[i])
            sw_table_stamp(table, sw_index_find(&table->index, keys[i]));
    }
}

static void write_cached_rows(const job *work, lane *own) {
    const sw_table *table = work->table;
    const sw_groups *groups = &own->groups;
    own->waiting = own->done = 0;
    for (size_t first = 0; first < groups->count; first += SW_CHUNK) {
        sw_location locations[SW_CHUNK];
        void *rows[SW_CHUNK];
        size_t count = sw_min(groups->count - first, SW_CHUNK);
        if (table->changes.tracked)
            sw_index_locate_to_write(&table->index, groups->keys + first, count, locations);
        else
            sw_index_locate(&table->index, groups->keys + first, count, locations);
        bool all_cached = sw_cache_find_rows(&table->cache, locations, count, rows);
        own->changed |= all_cached;
        for (size_t i = 0, group = first; !all_cached && i < count; i++, group++) {
            if (rows[i])
                own->changed = true;
            else if (work->is_put || sw_has_row(locations[i]))
                groups->spare[own->waiting++] = (uint32_t)group;
            else
                own->skipped += groups->starts[group + 1] - groups->starts[group];
        }
        change_rows(work, own, first, count, rows);
        if (table->log.segments > 0)
            own->young_rows += sw_cache_mark_changed(&table->cache, locations, count);
        if (work->heat_stride > 0)
            sw_cache_warm(&table->cache, locations, count, work->heat_stride);
        if (table->index.stamped)
            stamp_rows(table, groups->keys + first, rows, count);
    }
}

static void run_lane(void *argument, size_t number) {
    job *work = argument;
    lane *own = &work->lanes[number];
    while (!own->finished && own->done == own->waiting) {
        own->finished = !sw_groups_next(&own->groups);
        own->values = work->values;
        if (own->finished)
            return;
        if (own->groups.oversized) {
            own->groups.spare[0] = 0;
            own->waiting = 1;
            own->done = 0;
        } else {
            write_cached_rows(work, own);
        }
    }
}

/* The other rows */

/* A put needs the old row only for its optimizer state. */
static void stage_waiting(const job *work, const lane *own, sw_stage *stage) {
    sw_table *table = work->table;
    const sw_row_format *format = &table->spec.format;
    bool needs_old_row = !work->is_put || format->row_bytes > format->state_offset;
    const uint32_t *waiting = own->groups.spare + own->done;
    for (size_t i = 0; i < stage->capacity; i++) {
        if (i + AHEAD < stage->capacity)
            sw_index_prefetch(&table->index, own->groups.keys[waiting[i + AHEAD]]);
        int64_t key = own->groups.keys[waiting[i]];
        sw_location location = sw_entry_location(sw_index_find(&table->index, key));
        bool wanted = needs_old_row && sw_has_row(location);
        char *row =
            sw_stage_add(stage, key, location, wanted ? SW_STAGED_WANTED : SW_STAGED_CHANGED, 1);
        table->misses += wanted;
        if (!wanted)
            memcpy(row + format->value_bytes, table->first_row + format->value_bytes,
                   format->row_bytes - format->value_bytes);
    }
}

static void change_staged_rows(const job *work, const lane *own, sw_stage *stage) {
    const uint32_t *waiting = own->groups.spare + own->done;
    for (size_t item = 0; item < stage->count;) {
        void *rows[SW_CHUNK] = {0};
        size_t first = waiting[item];
        for (; item < stage->count && waiting[item] < first + SW_CHUNK; item++) {
            rows[waiting[item] - first] = sw_stage_row(stage, item);
            stage->items[item].state = SW_STAGED_CHANGED;
        }
        change_rows(work, own, first, waiting[item - 1] + 1 - first, rows);
    }
}

static sw_status write_waiting_rows(const job *work, lane *own) {
    sw_table *table = work->table;
    sw_stage *stage = &table->store->stage;
    if (own->done < own->waiting && own->groups.oversized) {
        if (!work->is_put) {
            sw_groups_sum_oversized(&own->groups, table->context->kernels, table->spec.format.dim,
                                    work->values, table->sum_row);
            own->groups.sources[0] = 0;
            own->values = table->sum_row;
        }
        write_cached_rows(work, own);
    }
    while (own->done < own->waiting) {
        SW_TRY(sw_stage_begin(stage, table->cache.row_bytes, own->waiting - own->done));
        stage_waiting(work, own, stage);
        SW_TRY(sw_stage_plan(stage, &table->log, &table->store->writer));
        SW_TRY(sw_stage_read(stage, &table->log));
        change_staged_rows(work, own, stage);
        size_t installed;
        sw_status status = sw_install_stage(table, stage, &installed);
        own->done += installed;
        SW_TRY(status);
    }
    return SW_OK;
}

/* The call */

/* The lanes are many and large, so they are left for start_lanes. */
static void start_job(job *work, sw_table *table, const sw_batch *batch, const float *values,
                      bool is_put) {
    work->lane_count = 0;
    work->table = table;
    work->batch = batch;
    work->values = values;
    work->row_numbers = NULL;
    work->is_put = is_put;
    work->heat_stride = 0;
}

static sw_status start_lanes(job *work) {
    const sw_context *context = work->table->context;
    size_t count = work->batch->count;
    size_t scratch_bytes = context->layout.scratch_bytes;
    size_t most = sw_min(count, sw_groups_capacity(scratch_bytes)) / LEAST_LANE_KEYS;
    size_t lanes = sw_clamp(most, 1, sw_min(context->layout.threads, MOST_LANES));
    size_t capacity =
        sw_clamp(sw_min(count, 2 * count / lanes), 1, sw_groups_capacity(scratch_bytes / lanes));
    size_t bytes = sw_groups_bytes(capacity);
    char *scratch;
    SW_TRY(sw_store_scratch(work->table->store, lanes * bytes, &scratch));
    for (size_t i = 0; i < lanes; i++) {
        work->lanes[i] = (lane){0};
        sw_groups_init(&work->lanes[i].groups, work->batch, work->table->index.salt, i, lanes,
                       scratch + i * bytes, capacity);
    }
    work->lane_count = lanes;
    return SW_OK;
}

static sw_status run_lanes(job *work) {
    sw_status status = SW_OK;
    for (bool finished = false; !finished && status == SW_OK;) {
        sw_workers_run(work->table->context->workers, work->lane_count, run_lane, work);
        finished = true;
        for (size_t i = 0; i < work->lane_count && status == SW_OK; i++) {
            status = write_waiting_rows(work, &work->lanes[i]);
            finished &= work->lanes[i].finished;
        }
    }
    for (size_t i = 0; i < work->lane_count; i++)
        work->table->changes.dirty |= work->lanes[i].changed;
    return status;
}

static bool is_waiting(const lane *own, int64_t group) {
    size_t low = own->done;
    size_t high = own->waiting;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (own->groups.spare[middle] < group)
            low = middle + 1;
        else
            high = middle;
    }
    return low < own->waiting && own->groups.spare[low] == group;
}

static bool was_applied(const job *work, int64_t key) {
    for (size_t i = 0; i < work->lane_count; i++) {
        int64_t group = sw_groups_find(&work->lanes[i].groups, key);
        if (group != SW_GROUP_ELSEWHERE)
            return group != SW_GROUP_LATER && !is_waiting(&work->lanes[i], group);
    }
    return false;
}

sw_tick sw_write_begin_tick(sw_table *table, bool is_put, uint64_t keys) {
    sw_tick tick = {.misses = table->misses};
    table->clock++;
    if (!is_put)
        tick.step = sw_step_make(&table->spec.optimizer, ++table->updates, table->spec.options.seed,
                                 table->clock);
    /* A row that is looked up and then written has been used once. */
    uint64_t lookups = table->lookups;
    bool lone = lookups == table->lookups_at_last_write;
    tick.heat_stride = lone ? sw_table_heat_stride(table) : 0;
    table->lone_writes += lone ? keys : 0;
    table->lookups_at_last_write = lookups;
    return tick;
}

static sw_status run_in_tick(job *work, sw_tick *tick) {
    work->step = tick->step;
    work->heat_stride = tick->heat_stride;
    sw_status status = run_lanes(work);
    for (size_t i = 0; i < work->lane_count; i++) {
        work->table->skipped += work->lanes[i].skipped;
        tick->young_rows += work->lanes[i].young_rows;
    }
    return status;
}

void sw_write_end_tick(sw_table *table, const sw_tick *tick, sw_status status) {
    sw_cache_note_working_rows(&table->cache, table->misses - tick->misses + tick->young_rows);
    /* After a failure, a sweep could take rows that the caller is about to write again. */
    uint64_t period = table->spec.options.evict_filter_value;
    if (status == SW_OK && period > 0 && table->clock % period == 0)
        sw_sweep(table);
}

static sw_status write_batch(job *work) {
    sw_table *table = work->table;
    if (work->is_put)
        SW_TRY(sw_admission_reserve(table, work->batch->keys, work->batch->count));
    SW_TRY(start_lanes(work));
    sw_tick tick = sw_write_begin_tick(table, work->is_put, work->batch->count);
    sw_status status = run_in_tick(work, &tick);
    if (work->is_put)
        sw_capacity_settle(table);
    sw_write_end_tick(table, &tick, status);
    return status;
}

sw_status sw_write_gradients(sw_table *table, sw_tick *tick, const int64_t *keys, size_t count,
                             const float *gradients) {
    sw_batch batch = {.keys = keys, .count = count};
    job work;
    start_job(&work, table, &batch, gradients, false);
    SW_TRY(start_lanes(&work));
    return run_in_tick(&work, tick);
}

sw_status sw_write_imported(sw_table *table, const int64_t *keys, size_t count, const float *rows,
                            const uint32_t *row_numbers) {
    sw_batch batch = {.keys = keys, .count = count};
    job work;
    start_job(&work, table, &batch, rows, true);
    work.row_numbers = row_numbers;
    SW_TRY(start_lanes(&work));
    return run_lanes(&work);
}

sw_status sw_write_check_optimizer(const sw_table *table) {
    if (table->spec.format.optimizer == SW_OPTIMIZER_NONE)
        return sw_fail(SW_ERROR_ARGUMENT,
                       "the table has no optimizer; give it one when it is made, or use put");
    return SW_OK;
}

static sw_status check(const sw_table *table, const sw_batch *batch, const float *values,
                       bool is_put) {
    SW_TRY(sw_batch_check(table, batch));
    if (!is_put)
        SW_TRY(sw_write_check_optimizer(table));
    return sw_batch_check_array(batch, values, is_put ? "rows" : "gradients");
}

static sw_status write_rows(sw_table *table, const sw_batch *batch, const float *values,
                            bool is_put, bool *applied) {
    sw_status status = check(table, batch, values, is_put);
    if (status != SW_OK) {
        if (applied && batch->count <= SW_MAX_BATCH)
            memset(applied, 0, batch->count * sizeof *applied);
        return status;
    }
    job work;
    start_job(&work, table, batch, values, is_put);

    sw_float_mode mode = sw_float_mode_reset();
    sw_prefetch_await(table, batch);
    sw_table_begin_change(table);
    status = write_batch(&work);
    for (size_t i = 0; status != SW_OK && applied && i < batch->count; i++)
        applied[i] = was_applied(&work, batch->keys[i]);
    sw_table_end_change(table);
    sw_float_mode_restore(mode);
    return status;
}

sw_status sw_table_put(sw_table *table, const int64_t *keys, size_t count, const float *rows,
                       bool *applied) {
    return write_rows(table, &(sw_batch){.keys = keys, .count = count}, rows, true, applied);
}

sw_status sw_table_apply_gradients(sw_table *table, const int64_t *keys, size_t count,
                                   const float *gradients, bool *applied) {
    return write_rows(table, &(sw_batch){.keys = keys, .count = count}, gradients, false, applied);
}

sw_status sw_table_apply_pooled_gradients(sw_table *table, const int64_t *keys, size_t count,
                                          const int64_t *offsets, size_t bags, sw_pool_mode mode,
                                          const float *weights, const float *gradients,
                                          bool *applied) {
    return write_rows(table, &(sw_batch){keys, count, true, offsets, bags, mode, weights},
                      gradients, false, applied);
}
