#include "checkpoint/load/table.h"

#include <math.h>
#include <string.h>

#include "checkpoint/encoding/description.h"
#include "checkpoint/load/load.h"
#include "kernels/optimizer.h"
#include "table/write/restore.h"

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

sw_status sw_load_into_table(sw_job *job, const sw_checkpoint *checkpoint, const sw_stored *stored,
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
    sw_status status = sw_load_into_table(job, checkpoint, stored, options, *table);
    if (status != SW_OK) {
        sw_table_close(*table);
        *table = NULL;
    }
    return status;
}
