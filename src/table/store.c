#include "table/store.h"

#include "base/os_memory.h"
#include "base/os_thread.h"

enum {
    SMALL_TABLE_ROWS = 1 << 17,
    SAMPLING_STRIDE = 64,
};

sw_demand sw_table_demand(const sw_spec *spec, uint64_t keys, uint64_t rows) {
    const sw_row_format *format = &spec->format;
    size_t float_rows = spec->options.default_value == SW_DEFAULT_ROW ? 2 : 1;
    return (sw_demand){
        .struct_bytes = sizeof(sw_table) + float_rows * format->dim * sizeof(float) +
                        format->row_bytes + format->state_offset,
        .row_bytes = format->row_bytes,
        .stamped = spec->options.evict_filter_value > 0,
        .keys = keys,
        .rows = rows,
    };
}

sw_status sw_table_check(const sw_table *table) {
    if (!table)
        return sw_fail(SW_ERROR_ARGUMENT, "the table is NULL; make one with sw_table_create");
    return sw_context_check(table->context);
}

void sw_table_lock(sw_table *table) {
    sw_fair_lock_acquire(&table->context->lock);
    sw_gate_close(&table->gate);
}

void sw_table_unlock(sw_table *table) {
    sw_gate_open(&table->gate);
    sw_fair_lock_release(&table->context->lock);
}

void sw_table_begin_change(sw_table *table) {
    sw_fair_lock_acquire(&table->turn);
    sw_table_lock(table);
}

void sw_table_end_change(sw_table *table) {
    sw_table_unlock(table);
    sw_fair_lock_release(&table->turn);
}

size_t sw_table_heat_stride(const sw_table *table) {
    if (table->context->layout.extents == 0)
        return 0;
    return table->store->crowded || table->cache.rows <= SMALL_TABLE_ROWS ? 1 : SAMPLING_STRIDE;
}

sw_status sw_table_store_create(sw_context *context, sw_table_store **store) {
    sw_table_store *made = sw_os_allocate(sizeof *made);
    if (!made)
        return SW_ERROR_SYSTEM;
    made->context = context;
    made->writer.context = context;
    made->ahead.context = context;
    made->stage.context = context;
    made->stage.salt = sw_os_entropy();
    made->needs.tensors = context->sharing.tensors;
    sw_list_init(&made->tables);
    *store = made;
    return SW_OK;
}

void sw_table_store_close(sw_table_store *store) {
    sw_ledger *host = &store->context->host;
    sw_writer_destroy(&store->writer);
    sw_stage_destroy(&store->stage);
    sw_region_release(&store->ahead.memory, host);
    sw_region_release(&store->next_cleaning.image, host);
    sw_region_release(&store->scratch, host);
    sw_region_release(&store->ghosts.words, host);
    sw_os_free(store);
}

sw_status sw_table_store_scratch(sw_table_store *store, size_t bytes, char **scratch) {
    sw_context *context = store->context;
    SW_TRY(sw_region_reserve(&store->scratch, context->layout.scratch_bytes));
    SW_TRY(sw_region_grow(&store->scratch, &context->host, bytes));
    *scratch = store->scratch.base;
    return SW_OK;
}
