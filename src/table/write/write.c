/* Writing rows: the calls, and the clock's ticks. */
#include "table/write/write.h"

#include <string.h>

#include <stepwell/device.h>

#include "base/float_mode.h"
#include "kernels/optimizer.h"
#include "table/budget/capacity.h"
#include "table/device/call.h"
#include "table/device/update.h"
#include "table/prefetch/prefetch.h"
#include "table/write/admission.h"
#include "table/write/erase.h"
#include "table/write/update.h"

static sw_status start_partitions(sw_write_job *work) {
    return sw_partitions_start(
        work, work->values.on_device ? sw_device_most_occurrences(work->table) : SIZE_MAX);
}

sw_tick sw_write_begin_tick(sw_table *table, bool is_put, uint64_t keys) {
    sw_tick tick = {.misses = table->misses};
    table->clock++;
    if (!is_put)
        tick.step = sw_step_make(&table->spec.optimizer, ++table->updates, table->spec.options.seed,
                                 table->clock);
    /* A row that is looked up and then written has been used once. */
    uint64_t lookups = table->lookups;
    tick.lone = lookups == table->lookups_at_last_write;
    table->lone_writes += tick.lone ? keys : 0;
    table->lookups_at_last_write = lookups;
    return tick;
}

static sw_status run_in_tick(sw_write_job *work, sw_tick *tick) {
    work->step = tick->step;
    work->lone = tick->lone;
    sw_status status =
        work->values.on_device ? sw_device_run_partitions(work) : sw_host_run_partitions(work);
    for (size_t i = 0; i < work->partition_count; i++) {
        work->table->skipped += work->partitions[i].skipped;
        tick->young_rows += work->partitions[i].young_rows;
    }
    /* The clock has moved, so a device's want of room is no refusal that changes nothing. */
    return status == SW_ERROR_BUDGET && work->values.on_device ? SW_ERROR_DEVICE : status;
}

void sw_write_end_tick(sw_table *table, const sw_tick *tick, sw_status status) {
    sw_cache_note_working_rows(&table->cache, table->misses - tick->misses + tick->young_rows);
    /* After a failure, a sweep could take rows that the caller is about to write again. */
    uint64_t period = table->spec.options.evict_filter_value;
    if (status == SW_OK && period > 0 && table->clock % period == 0)
        sw_sweep(table);
}

static sw_status write_batch(sw_write_job *work) {
    sw_table *table = work->table;
    if (work->is_put)
        SW_TRY(sw_admission_reserve(table, work->batch->keys, work->batch->count));
    SW_TRY(start_partitions(work));
    sw_tick tick = sw_write_begin_tick(table, work->is_put, work->batch->count);
    sw_status status = run_in_tick(work, &tick);
    if (work->is_put)
        sw_capacity_settle(table);
    sw_write_end_tick(table, &tick, status);
    return status;
}

sw_status sw_write_gradients(sw_table *table, sw_tick *tick, const int64_t *keys, size_t count,
                             sw_values gradients) {
    sw_batch batch = {.keys = keys, .count = count};
    sw_write_job work;
    sw_write_job_init(&work, table, &batch, gradients, false);
    SW_TRY(start_partitions(&work));
    return run_in_tick(&work, tick);
}

sw_status sw_write_imported(sw_table *table, const int64_t *keys, size_t count, const float *rows,
                            const uint32_t *row_numbers) {
    sw_batch batch = {.keys = keys, .count = count};
    sw_write_job work;
    sw_write_job_init(&work, table, &batch, (sw_values){.data = rows}, true);
    work.row_numbers = row_numbers;
    SW_TRY(start_partitions(&work));
    return sw_host_run_partitions(&work);
}

sw_status sw_write_check_optimizer(const sw_table *table) {
    if (table->spec.format.optimizer == SW_OPTIMIZER_NONE)
        return sw_fail(SW_ERROR_ARGUMENT,
                       "the table has no optimizer; use put, or make a table with one, into which "
                       "these rows can be restored or imported");
    return SW_OK;
}

/* The calls */

static sw_status check(const sw_write_job *work) {
    SW_TRY(sw_batch_check(work->table, work->batch));
    if (work->values.on_device)
        SW_TRY(sw_context_check_device(work->table->context));
    if (!work->is_put)
        SW_TRY(sw_write_check_optimizer(work->table));
    return sw_batch_check_array(work->batch, work->values.data,
                                work->is_put ? "rows" : "gradients");
}

static sw_status write_in_its_tier(sw_write_job *work, void *stream) {
    if (!work->values.on_device)
        return write_batch(work);
    SW_TRY(sw_device_call_begin(work->table, work->batch->count, stream));
    return sw_device_call_end(work->table, write_batch(work));
}

static sw_status write_rows(sw_table *table, const sw_batch *batch, sw_values values, void *stream,
                            bool is_put, bool *applied) {
    sw_write_job work;
    sw_write_job_init(&work, table, batch, values, is_put);
    sw_status status = check(&work);
    if (status != SW_OK) {
        if (applied && batch->count <= SW_MAX_BATCH)
            memset(applied, 0, batch->count * sizeof *applied);
        return status;
    }

    sw_float_mode mode = sw_float_mode_reset();
    sw_prefetch_await(table, batch);
    sw_table_begin_change(table);
    status = write_in_its_tier(&work, stream);
    for (size_t i = 0; status != SW_OK && applied && i < batch->count; i++)
        applied[i] = sw_partitions_have_applied(&work, batch->keys[i]);
    sw_table_end_change(table);
    sw_float_mode_restore(mode);
    return status;
}

static sw_values on_host(const float *data) {
    return (sw_values){.data = data};
}

static sw_values on_device(const float *data) {
    return (sw_values){.data = data, .on_device = true, .scale = 1};
}

sw_status sw_table_put(sw_table *table, const int64_t *keys, size_t count, const float *rows,
                       bool *applied) {
    return write_rows(table, &(sw_batch){.keys = keys, .count = count}, on_host(rows), NULL, true,
                      applied);
}

sw_status sw_table_put_on_device(sw_table *table, const int64_t *keys, size_t count,
                                 const float *rows, void *stream, bool *applied) {
    return write_rows(table, &(sw_batch){.keys = keys, .count = count}, on_device(rows), stream,
                      true, applied);
}

sw_status sw_table_apply_gradients(sw_table *table, const int64_t *keys, size_t count,
                                   const float *gradients, bool *applied) {
    return write_rows(table, &(sw_batch){.keys = keys, .count = count}, on_host(gradients), NULL,
                      false, applied);
}

sw_status sw_table_apply_gradients_on_device(sw_table *table, const int64_t *keys, size_t count,
                                             const float *gradients, void *stream, bool *applied) {
    return write_rows(table, &(sw_batch){.keys = keys, .count = count}, on_device(gradients),
                      stream, false, applied);
}

sw_status sw_table_apply_pooled_gradients(sw_table *table, const int64_t *keys, size_t count,
                                          const int64_t *offsets, size_t bags, sw_pool_mode mode,
                                          const float *weights, const float *gradients,
                                          bool *applied) {
    return write_rows(table, &(sw_batch){keys, count, true, offsets, bags, mode, weights},
                      on_host(gradients), NULL, false, applied);
}

sw_status sw_table_apply_pooled_gradients_on_device(sw_table *table, const int64_t *keys,
                                                    size_t count, const int64_t *offsets,
                                                    size_t bags, sw_pool_mode mode,
                                                    const float *weights, const float *gradients,
                                                    void *stream, bool *applied) {
    return write_rows(table, &(sw_batch){keys, count, true, offsets, bags, mode, weights},
                      on_device(gradients), stream, false, applied);
}
