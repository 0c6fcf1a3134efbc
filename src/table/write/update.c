#include "table/write/update.h"

#include <string.h>

#include "table/cache/install.h"
#include "table/device/fetch.h"

enum {
    AHEAD = 16
};

/* Writes the groups from `first` on into `rows`, except the NULL ones. */
static void change_rows(const sw_write_job *work, const sw_write_partition *own, size_t first,
                        size_t count, void *const *rows) {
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

static void write_cached_rows(const sw_write_job *work, sw_write_partition *own) {
    const sw_table *table = work->table;
    const sw_groups *groups = &own->groups;
    size_t heat_stride = work->lone ? sw_table_heat_stride(table) : 0;
    own->waiting = own->done = 0;
    for (size_t first = 0; first < groups->count; first += SW_CHUNK) {
        sw_location locations[SW_CHUNK];
        void *rows[SW_CHUNK];
        size_t count = sw_min(groups->count - first, SW_CHUNK);
        sw_partitions_locate(table, groups->keys + first, count, SW_WRITES_CACHE, locations);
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
        if (heat_stride > 0)
            sw_cache_warm(&table->cache, locations, count, heat_stride);
    }
}

static void run_partition(void *argument, size_t number) {
    sw_write_job *work = argument;
    sw_write_partition *own = &work->partitions[number];
    while (!own->finished && own->done == own->waiting) {
        own->finished = !sw_groups_next(&own->groups);
        own->values = work->values.data;
        if (own->finished)
            return;
        if (own->groups.oversized)
            sw_partition_defer_oversized(own);
        else
            write_cached_rows(work, own);
    }
}

/* The other rows */

/* A put needs the old row only for its optimizer state. */
static void stage_waiting(const sw_write_job *work, const sw_write_partition *own,
                          sw_stage *stage) {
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
        table->misses += wanted && sw_kind_of(location) == SW_LOGGED;
        if (!wanted)
            memcpy(row + format->value_bytes, table->first_row + format->value_bytes,
                   format->row_bytes - format->value_bytes);
    }
}

static void change_staged_rows(const sw_write_job *work, const sw_write_partition *own,
                               sw_stage *stage) {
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

static sw_status write_waiting_rows(const sw_write_job *work, sw_write_partition *own) {
    sw_table *table = work->table;
    sw_stage *stage = &table->store->stage;
    if (own->done < own->waiting && own->groups.oversized) {
        if (!work->is_put) {
            sw_groups_sum_oversized(&own->groups, table->context->kernels, table->spec.format.dim,
                                    work->values.data, table->sum_row);
            own->groups.sources[0] = 0;
            own->values = table->sum_row;
        }
        write_cached_rows(work, own);
    }
    while (own->done < own->waiting) {
        SW_TRY(sw_stage_begin(stage, table->cache.row_bytes, own->waiting - own->done));
        stage_waiting(work, own, stage);
        SW_TRY(sw_fetch_staged(table, stage));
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

sw_status sw_host_run_partitions(sw_write_job *work) {
    sw_status status = SW_OK;
    for (bool finished = false; !finished && status == SW_OK;) {
        sw_workers_run(work->table->context->workers, work->partition_count, run_partition, work);
        finished = true;
        for (size_t i = 0; i < work->partition_count && status == SW_OK; i++) {
            status = write_waiting_rows(work, &work->partitions[i]);
            finished &= work->partitions[i].finished;
        }
    }
    for (size_t i = 0; i < work->partition_count; i++)
        work->table->changes.dirty |= work->partitions[i].changed;
    return status;
}
