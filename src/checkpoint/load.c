#include "checkpoint/load.h"

#include <math.h>
#include <string.h>

#include "base/sized.h"
#include "checkpoint/description.h"
#include "kernels/optimizer.h"
#include "table/restore.h"

static uint64_t listed_rows(const sw_stored *table) {
    return sw_max(table->listed_rows, table->most_rows);
}

uint64_t sw_load_work(const sw_stored *object) {
    if (object->info.kind == SW_OBJECT_ARRAY)
        return object->info.bytes;
    return listed_rows(object) * sw_description_format(object).row_bytes;
}

/* Arrays */

typedef struct meter {
    sw_job *job;
    sw_sink sink;
} meter;

static sw_status pass_on(void *user, const void *bytes, size_t size) {
    const meter *through = user;
    SW_TRY(through->sink.take(through->sink.user, bytes, size));
    return sw_job_advance(through->job, size);
}

sw_status sw_load_array(sw_job *job, const sw_checkpoint *checkpoint, const sw_stored *array,
                        sw_buffer memory, sw_sink sink) {
    meter through = {job, sink};
    return checkpoint->driver->read_array(checkpoint, array, memory, (sw_sink){pass_on, &through});
}

/* Tables */

typedef struct restoration {
    const sw_checkpoint *checkpoint;
    const sw_stored *stored;
    sw_table *table;
    sw_loading loading; /* Without its table. */
    bool merge;
} restoration;

static sw_status refuse(const restoration *work, const char *what, const char *saved,
                        const char *own, const char *remedy) {
    return sw_fail(SW_ERROR_ARGUMENT,
                   "'%.200s' in '%s' has %s %s, but the table has %s; make the table to match%s",
                   work->stored->info.name, work->checkpoint->path, what, saved, own, remedy);
}

static sw_status check_match(const restoration *work) {
    const sw_table_options *saved = &work->stored->options;
    const sw_spec *spec = &work->table->spec;
    const sw_table_options *own = &spec->options;
    if (strcmp(sw_shape_text(saved).text, sw_shape_text(own).text) != 0)
        return refuse(work, "value_shape", sw_shape_text(saved).text, sw_shape_text(own).text, "");
    bool wider_keys = saved->key_dtype == SW_INT64 && own->key_dtype == SW_INT32;
    if (work->stored->rows_only ? wider_keys : saved->key_dtype != own->key_dtype)
        return refuse(work, "key_dtype", sw_dtype_name(saved->key_dtype),
                      sw_dtype_name(own->key_dtype), "");
    if (!work->stored->rows_only && saved->value_dtype != own->value_dtype)
        return refuse(work, "value_dtype", sw_dtype_name(saved->value_dtype),
                      sw_dtype_name(own->value_dtype), "");
    if (work->loading.with_state && work->stored->optimizer.kind != spec->optimizer.kind)
        return refuse(work, "the optimizer", sw_optimizer_name(work->stored->optimizer.kind),
                      sw_optimizer_name(spec->optimizer.kind), ", or skip the optimizer");
    return SW_OK;
}

static sw_status read_into(restoration *work, sw_table *table) {
    work->loading.table = table;
    return work->checkpoint->driver->read_table(work->checkpoint, work->stored, &work->loading);
}

/* Exact unless keys are listed again. Then it takes the shard's share of those for granted, with a
 * margin. */
static uint64_t share_of(uint64_t most, uint64_t listed, uint64_t met) {
    if (listed <= most)
        return met;
    double expected = (double)most * (double)met / (double)listed;
    return sw_min(met, (uint64_t)(expected + 6 * sqrt(expected)) + 8);
}

/* Finds out what would fail while the table still has what it had. Without a trial, the size of a
 * shard is only a guess. */
static sw_status foresee(restoration *work, sw_growth *size) {
    const sw_stored *stored = work->stored;
    sw_table *table = work->table;
    sw_loading *loading = &work->loading;
    bool has_past = table->index.count > 0 || table->changes.tracked;
    *size = (sw_growth){stored->most_keys / loading->shards, stored->most_rows / loading->shards};
    if (loading->shards == 1)
        SW_TRY(sw_restore_check(table, *size));
    if (!has_past)
        return SW_OK;
    loading->job->total += sw_load_work(stored);
    SW_TRY(read_into(work, NULL));
    if (loading->shards > 1)
        *size = (sw_growth){share_of(stored->most_keys, stored->listed_keys,
                                     loading->rows_met + loading->counts_met),
                            share_of(stored->most_rows, stored->listed_rows, loading->rows_met)};
    return sw_restore_check(table, *size);
}

static sw_history history_after(const restoration *work) {
    const sw_stored *stored = work->stored;
    sw_history history = sw_restore_get_history(work->table);
    history.loaded = true;
    history.updates = work->loading.with_state ? stored->updates : 0;
    if (work->loading.with_state)
        history.optimizer = stored->optimizer;
    if (!stored->rows_only) {
        history.clock = stored->info.clock;
        history.seed = stored->options.seed;
    }
    return history;
}

/* An increment can only follow files that have the table's columns. */
static bool keeps_columns(const restoration *work) {
    const sw_stored *stored = work->stored;
    const sw_table *table = work->table;
    return (work->loading.with_state || stored->optimizer.kind == SW_OPTIMIZER_NONE) &&
           table->spec.optimizer.kind == stored->optimizer.kind &&
           table->index.stamped == (stored->options.evict_filter_value > 0);
}

static sw_status fill(restoration *work, sw_growth size) {
    const sw_object_info *info = &work->stored->info;
    bool whole = work->loading.shards == 1;
    sw_status status = sw_restore_reserve(work->table, size);
    if (whole || status != SW_ERROR_BUDGET)
        SW_TRY(status);
    SW_TRY(read_into(work, work->table));
    sw_snapshot_size loaded = sw_snapshot_count(work->table);
    if (whole && !work->stored->rows_only &&
        (loaded.rows != info->rows || loaded.counts != info->pending_keys))
        return sw_objects_fail(work->checkpoint, "'%.200s' has other keys than it states",
                               info->name);
    if (work->loading.save_id != 0 && keeps_columns(work))
        sw_snapshot_mark_saved(work->table, work->loading.save_id);
    return SW_OK;
}

static sw_status restore_in_turn(restoration *work) {
    SW_TRY(check_match(work));
    if (work->merge)
        return read_into(work, work->table);
    sw_growth size;
    SW_TRY(foresee(work, &size));
    sw_history before = sw_restore_get_history(work->table);
    sw_history after = history_after(work);
    before.loaded |= work->table->changes.tracked != 0;
    sw_restore_reset(work->table, &after);
    sw_status status = fill(work, size);
    if (status != SW_OK)
        sw_restore_reset(work->table, &before);
    return status;
}

static sw_status restore(sw_job *job, const sw_checkpoint *checkpoint, const sw_stored *stored,
                         const sw_load_options *options, sw_table *table) {
    bool with_state = !options->skip_optimizer && stored->optimizer.kind != SW_OPTIMIZER_NONE &&
                      table->spec.format.optimizer != SW_OPTIMIZER_NONE;
    restoration work = {
        .checkpoint = checkpoint,
        .stored = stored,
        .table = table,
        .loading = {.job = job,
                    .shard = options->shard,
                    .shards = options->shards,
                    .with_state = with_state},
        .merge = options->merge,
    };
    sw_fair_lock_acquire(&table->turn);
    sw_status status = restore_in_turn(&work);
    sw_fair_lock_release(&table->turn);
    return status;
}

sw_status sw_load_table(sw_job *job, const sw_checkpoint *checkpoint, const sw_stored *stored,
                        const sw_load_options *options, sw_table **table) {
    sw_table_options wanted = stored->options;
    if (options->skip_optimizer)
        wanted.optimizer = NULL;
    SW_TRY(sw_table_create(job->context, &wanted, table));
    sw_status status = restore(job, checkpoint, stored, options, *table);
    if (status != SW_OK) {
        sw_table_close(*table);
        *table = NULL;
    }
    return status;
}

/* The public calls */

typedef struct request {
    const sw_stored *object;
    sw_load_options options;
    sw_job job;
} request;

static sw_status read_options(const sw_load_options *given, sw_load_options *options) {
    *options = (sw_load_options){.size = sizeof *options};
    if (given)
        SW_TRY(sw_sized_read(options, sizeof *options, given, "sw_load_options"));
    options->shards = (uint32_t)sw_max(options->shards, 1);
    return sw_shard_check(options->shard, options->shards);
}

/* On success the caller ends the request's job. */
static sw_status begin(request *asked, const sw_checkpoint *checkpoint, const char *name,
                       sw_object_kind kind, const sw_load_options *options) {
    SW_TRY(sw_checkpoint_find(checkpoint, name, &asked->object));
    SW_TRY(read_options(options, &asked->options));
    if (asked->object->info.kind != kind)
        return sw_fail(SW_ERROR_ARGUMENT, "'%.200s' in '%s' is %s; read it as one", name,
                       checkpoint->path, kind == SW_OBJECT_TABLE ? "an array" : "a table");
    if (kind == SW_OBJECT_TABLE && asked->options.merge && !asked->object->rows_only)
        return sw_fail(SW_ERROR_ARGUMENT,
                       "only a MindSpore file can be merged into a table, and '%s' is none; load "
                       "it, and export from that table",
                       checkpoint->path);
    SW_TRY(sw_job_begin(&asked->job, checkpoint->context, asked->options.progress,
                        asked->options.user));
    asked->job.total = sw_load_work(asked->object);
    return SW_OK;
}

sw_status sw_checkpoint_load_table(sw_checkpoint *checkpoint, const char *name,
                                   const sw_load_options *options, sw_table **table) {
    if (!table)
        return sw_fail(SW_ERROR_ARGUMENT, "`table` is NULL; pass where to put the new table");
    *table = NULL;
    request asked;
    SW_TRY(begin(&asked, checkpoint, name, SW_OBJECT_TABLE, options));
    sw_status status = sw_load_table(&asked.job, checkpoint, asked.object, &asked.options, table);
    sw_job_end(&asked.job);
    return status;
}

sw_status sw_checkpoint_restore_table(sw_checkpoint *checkpoint, const char *name,
                                      const sw_load_options *options, sw_table *table) {
    SW_TRY(sw_table_check(table));
    request asked;
    SW_TRY(begin(&asked, checkpoint, name, SW_OBJECT_TABLE, options));
    sw_status status = restore(&asked.job, checkpoint, asked.object, &asked.options, table);
    sw_job_end(&asked.job);
    return status;
}

sw_status sw_checkpoint_read_array(sw_checkpoint *checkpoint, const char *name,
                                   const sw_load_options *options, void *data, size_t size) {
    request asked;
    SW_TRY(begin(&asked, checkpoint, name, SW_OBJECT_ARRAY, options));
    uint64_t bytes = asked.object->info.bytes;
    char *next = data;
    sw_status status =
        size != bytes || (!data && size > 0)
            ? sw_fail(SW_ERROR_ARGUMENT, "'%.200s' has %s bytes; pass `data` of just that size",
                      name, sw_count_text(bytes).text)
            : sw_load_array(&asked.job, checkpoint, asked.object, asked.job.memory,
                            size > 0 ? sw_copying_sink(&next) : sw_nowhere);
    sw_job_end(&asked.job);
    return status;
}
