/* Making and closing a table, and what it tells of itself. */
#include <string.h>

#include "base/float_mode.h"
#include "base/os_memory.h"
#include "base/os_thread.h"
#include "base/sized.h"
#include "kernels/optimizer.h"
#include "table/budget/capacity.h"
#include "table/budget/sharing.h"
#include "table/cache/balance.h"
#include "table/device/buffers.h"
#include "table/device/call.h"
#include "table/log/cleaner.h"
#include "table/prefetch/prefetch.h"

/* Points the options at copies of their own. Returns the memory that is left. */
static float *keep_options(sw_spec *spec, float *memory) {
    sw_table_options *options = &spec->options;
    options->optimizer = spec->optimizer.kind == SW_OPTIMIZER_NONE ? NULL : &spec->optimizer;
    if (options->default_value != SW_DEFAULT_ROW) {
        options->default_row = NULL;
        return memory;
    }
    options->default_row = memcpy(memory, options->default_row, spec->format.dim * sizeof(float));
    return memory + spec->format.dim;
}

static void make_first_rows(sw_table *table) {
    const sw_spec *spec = &table->spec;
    const sw_row_format *format = &spec->format;
    table->sum_row = keep_options(&table->spec, table->memory);
    void *first_row = table->sum_row + format->dim;
    const char *zero_row = (char *)first_row + format->row_bytes;

    const float *values = spec->options.default_row;
    if (spec->options.default_value == SW_DEFAULT_CONSTANT) {
        for (uint32_t i = 0; i < format->dim; i++)
            table->sum_row[i] = (float)spec->options.default_constant;
        values = table->sum_row;
    }
    if (!spec->random)
        table->context->kernels->scatter(format, values, &(uint32_t){0}, &first_row, 1);
    sw_optimizer_reset_state(&spec->optimizer, format, first_row);
    table->first_row = first_row;
    if (spec->options.missing_value == SW_MISSING_ZEROS)
        table->missing_row = zero_row;
    else if (!spec->random)
        table->missing_row = first_row;
}

static void close_store_if_unused(sw_context *context) {
    if (!context->table_store || !sw_list_is_empty(&context->table_store->tables))
        return;
    sw_prefetcher_close(context->table_store->prefetcher);
    sw_device_buffers_close(context->table_store);
    sw_table_store_close(context->table_store);
    context->table_store = NULL;
}

/* The table is out of its user's hands, so nobody is inside its gate. */
static void leave_store(sw_table *table) {
    sw_ledger *host = &table->context->host;
    sw_device_cache_destroy(table);
    sw_balance_drop_cache(table);
    sw_cleaner_drop_log(table);
    sw_region_release(&table->log.directory, host);
    sw_index_destroy(&table->index, host);
    sw_link_remove(&table->link);
    sw_capacity_recount(table->store);
}

static sw_status join_store(sw_table *table, size_t struct_bytes) {
    sw_context *context = table->context;
    if (!context->table_store) {
        SW_TRY(sw_table_store_create(context, &context->table_store));
        context->sharing.ask_tables = sw_sharing_lend;
        context->sharing.tables_fit = sw_capacity_would_fit;
        SW_TRY(sw_prefetcher_create(context, &context->table_store->prefetcher));
    }
    table->store = context->table_store;
    sw_link_insert_before(&table->store->tables, &table->link);
    sw_status status = sw_capacity_reserve(table, (sw_growth){0, 0});
    if (status == SW_OK)
        status = sw_ledger_charge(&context->host, struct_bytes);
    if (status != SW_OK)
        leave_store(table);
    return status;
}

static void free_table(sw_table *table) {
    sw_gate_destroy(&table->gate);
    sw_fair_lock_destroy(&table->turn);
    sw_os_free(table);
}

static sw_status refuse_wide_row(const sw_context *context, size_t row_bytes) {
    uint64_t block_bytes = 2 * sw_floor_power_of_two(row_bytes + SW_KIB);
    return sw_fail(SW_ERROR_ARGUMENT,
                   "a row of %s with its optimizer state does not fit a block of %s; set "
                   "host_mem_block_size to at least %s, within an offload_cpu_size of at least %s",
                   sw_size_text(row_bytes).text, sw_size_text(context->layout.block_bytes).text,
                   sw_size_text(block_bytes).text, sw_size_text(16 * block_bytes).text);
}

static sw_status create(sw_context *context, const sw_table_options *options, sw_table **table) {
    sw_spec spec;
    SW_TRY(sw_spec_read(options, &spec));
    sw_demand demand = sw_table_demand(&spec, 0, 0);
    if (!sw_demand_fits_block(&demand, &context->layout))
        return refuse_wide_row(context, demand.row_bytes);
    sw_table *made = sw_os_allocate(demand.struct_bytes);
    if (!made)
        return SW_ERROR_SYSTEM;
    made->context = context;
    made->spec = spec;
    made->index.kernels = context->kernels;
    made->index.salt = sw_os_entropy();
    made->index.stamped = demand.stamped;
    made->references = 1;
    sw_fair_lock_init(&made->turn);
    sw_gate_init(&made->gate);
    sw_log_init(&made->log, &context->swap, demand.row_bytes, sw_os_entropy());
    make_first_rows(made);
    sw_device_cache_init(made);

    sw_fair_lock_acquire(&context->lock);
    sw_cache_init(&made->cache, &context->pool, demand.row_bytes);
    sw_status status = join_store(made, demand.struct_bytes);
    close_store_if_unused(context);
    sw_fair_lock_release(&context->lock);
    if (status != SW_OK) {
        free_table(made);
        return status;
    }
    sw_context_retain(context);
    *table = made;
    return SW_OK;
}

sw_status sw_table_create(sw_context *context, const sw_table_options *options, sw_table **table) {
    if (!table)
        return sw_fail(SW_ERROR_ARGUMENT, "`table` is NULL; pass where to put the new table");
    *table = NULL;
    SW_TRY(sw_context_check(context));
    sw_float_mode mode = sw_float_mode_reset();
    sw_status status = create(context, options, table);
    sw_float_mode_restore(mode);
    return status;
}

void sw_table_close(sw_table *table) {
    if (!table || sw_context_is_inherited(table->context) || --table->references > 0)
        return;
    sw_context *context = table->context;
    sw_prefetch_cancel(table);
    sw_fair_lock_acquire(&context->lock);
    sw_ledger_refund(&context->host,
                     sw_table_demand(&table->spec, 0, 0).struct_bytes + table->held_bytes);
    table->store->held_bytes -= table->held_bytes;
    leave_store(table);
    close_store_if_unused(context);
    sw_fair_lock_release(&context->lock);
    free_table(table);
    sw_context_close(context);
}

static sw_status check_has_lr(const sw_table *table) {
    SW_TRY(sw_table_check(table));
    if (table->spec.format.optimizer == SW_OPTIMIZER_NONE)
        return sw_fail(SW_ERROR_ARGUMENT, "the table has no optimizer, so no learning rate; give "
                                          "it one when it is made");
    return SW_OK;
}

sw_status sw_table_set_lr(sw_table *table, double lr) {
    SW_TRY(check_has_lr(table));
    sw_table_begin_change(table);
    sw_optimizer changed = table->spec.optimizer;
    changed.lr = lr;
    sw_status status = sw_optimizer_check(&changed);
    if (status == SW_OK)
        table->spec.optimizer.lr = lr;
    sw_table_end_change(table);
    return status;
}

sw_status sw_table_get_lr(sw_table *table, double *lr) {
    SW_TRY(check_has_lr(table));
    if (!lr)
        return sw_fail(SW_ERROR_ARGUMENT, "`lr` is NULL; pass where to put it");
    sw_gate_enter(&table->gate);
    *lr = table->spec.optimizer.lr;
    sw_gate_leave(&table->gate);
    return SW_OK;
}

sw_status sw_table_get_stats(sw_table *table, sw_table_stats *stats) {
    SW_TRY(sw_table_check(table));
    sw_gate_enter(&table->gate);
    uint64_t rows = sw_table_rows(table);
    sw_table_stats now = {
        .rows = rows,
        .device_rows = table->device.slots.rows,
        .host_rows = table->cache.rows,
        .disk_rows = table->log.live,
        .pending_keys = sw_table_pending_keys(table),
        .clock = table->clock,
        .row_bytes = table->cache.row_bytes,
        .table_bytes = rows * table->cache.row_bytes,
        .index_bytes =
            table->index.buckets.bytes + table->index.stamps.bytes + table->index.notes.bytes,
        .host_bytes = table->cache.blocks * table->cache.block_bytes,
        .device_bytes = sw_device_cache_bytes(&table->device),
        .disk_bytes = table->log.segments * table->context->layout.extent_bytes,
        .lookups = table->lookups,
        .misses = table->misses,
        .promoted = table->device.promoted,
        .prefetched = table->prefetched,
        .admitted = table->admitted,
        .expired = table->expired,
        .skipped = table->skipped,
        .erased_keys = table->changes.tombstones,
    };
    sw_gate_leave(&table->gate);
    return sw_sized_write(stats, &now, sizeof now, "sw_table_stats");
}
