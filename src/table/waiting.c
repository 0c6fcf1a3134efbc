/* Gradients that wait for their update, within the budgets: in the caller's memory, or summed in
 * another table. */
#include "base/float_mode.h"
#include "table/capacity.h"
#include "table/device/quota.h"
#include "table/device/read.h"
#include "table/device/trip.h"
#include "table/sharing.h"
#include "table/snapshot.h"
#include "table/write.h"

/* In the caller's memory */

static bool find_room(const sw_table *table) {
    while (!sw_capacity_has_room(table, (sw_growth){0, 0}))
        if (sw_sharing_reclaim(table->store, true) != SW_OK)
            return false;
    return true;
}

static sw_status hold(sw_table *table, uint64_t bytes) {
    sw_ledger *host = &table->context->host;
    sw_store *store = table->store;
    uint64_t before = table->held_bytes;
    uint64_t room = host->budget / 4 - (store->held_bytes - before);
    table->held_bytes = sw_min(bytes, room);
    sw_status status = SW_OK;
    if (bytes <= before)
        sw_ledger_refund(host, before - bytes);
    else if (bytes > room || !find_room(table))
        status = sw_fail(SW_ERROR_BUDGET,
                         "host budget of %s has no room for %s of the caller's; hold less, or "
                         "raise offload_cpu_size",
                         sw_size_text(host->budget).text, sw_size_text(bytes).text);
    else if ((status = sw_capacity_reserve(table, (sw_growth){0, 0})) == SW_OK)
        status = sw_ledger_charge(host, bytes - before);
    if (status != SW_OK)
        table->held_bytes = before;
    store->held_bytes += table->held_bytes - before;
    sw_capacity_settle(table);
    return status;
}

sw_status sw_table_hold_bytes(sw_table *table, uint64_t bytes) {
    SW_TRY(sw_table_check(table));
    sw_table_begin_change(table);
    sw_status status = hold(table, bytes);
    sw_table_end_change(table);
    return status;
}

/* In another table */

typedef struct piece {
    sw_table *table;
    sw_table *sums;
    float scale;
    size_t room;
    size_t count;
    int64_t *keys;
    float *gradients; /* NULL if they pass from table to table on the device. */
} piece;

static sw_status add_sum(void *user, const sw_visit *visit) {
    piece *into = user;
    size_t dim = into->table->spec.format.dim;
    const float *sum = visit->row;
    for (size_t i = 0; into->gradients && i < dim; i++)
        into->gradients[into->count * dim + i] = sum[i] * into->scale;
    into->keys[into->count++] = visit->key;
    return SW_OK;
}

static sw_status read_sums(sw_table *sums, const int64_t *keys, size_t count) {
    sw_batch batch = {.keys = keys, .count = count};
    sw_gate_close(&sums->gate);
    sw_status status = sw_trip_begin_aside(sums, count);
    if (status == SW_OK)
        status = sw_trip_end(sums, sw_device_read(sums, &batch, false, sums->store->device.buffer));
    sw_gate_open(&sums->gate);
    return status;
}

static sw_status apply_on_device(const piece *next, sw_tick *tick) {
    sw_table *table = next->table;
    const sw_device_tier *tier = &table->store->device;
    SW_TRY(sw_quota_prepare_buffer(table, next->count));
    size_t room = tier->buffer_bytes / (table->spec.format.dim * sizeof(float));
    for (size_t first = 0; first < next->count; first += room) {
        size_t count = sw_min(next->count - first, room);
        SW_TRY(read_sums(next->sums, next->keys + first, count));
        SW_TRY(sw_trip_begin_aside(table, count));
        sw_values gradients = {tier->buffer, true, next->scale};
        SW_TRY(sw_trip_end(table,
                           sw_write_gradients(table, tick, next->keys + first, count, gradients)));
    }
    return SW_OK;
}

static sw_status apply_pieces(sw_table *table, sw_tick *tick, sw_walk *walk, piece *next) {
    walk->keys_only = !next->gradients;
    while (walk->owed > 0) {
        for (next->count = 0; walk->owed > 0 && next->count < next->room;)
            SW_TRY(sw_snapshot_step(walk, next->room - next->count, add_sum, next));
        sw_table_lock(table);
        sw_status status = next->gradients
                               ? sw_write_gradients(table, tick, next->keys, next->count,
                                                    (sw_values){.data = next->gradients})
                               : apply_on_device(next, tick);
        sw_table_unlock(table);
        /* The clock has moved, so this is no refusal that changes nothing. */
        SW_TRY(status == SW_ERROR_BUDGET ? SW_ERROR_SYSTEM : status);
    }
    return SW_OK;
}

/* The sums are applied in the tier in which they were taken. */
static piece lay_out_piece(sw_table *table, sw_table *sums, float scale) {
    const sw_region *memory = &table->context->stream_memory;
    piece next = {table, sums, scale, memory->bytes / sizeof(int64_t), .keys = memory->base};
    if (sums->device.in_use)
        return next;
    size_t room = memory->bytes / (sizeof(int64_t) + table->spec.format.dim * sizeof(float));
    next.room = sw_max(room, 1);
    next.gradients = room > 0 ? (float *)(next.keys + room) : sums->sum_row;
    return next;
}

static sw_status apply_sums(sw_table *table, sw_table *sums, float scale) {
    sw_context *context = table->context;
    SW_TRY(sw_region_grow(&context->stream_memory, &context->host, context->layout.stream_bytes));
    piece next = lay_out_piece(table, sums, scale);

    sw_walk walk;
    sw_snapshot_begin(&walk, sums, SW_SNAPSHOT_ROWS);
    sw_table_lock(table);
    sw_tick tick = sw_write_begin_tick(table, false, walk.owed);
    sw_table_unlock(table);
    sw_status status = apply_pieces(table, &tick, &walk, &next);
    sw_snapshot_end(&walk);
    sw_table_lock(table);
    sw_write_end_tick(table, &tick, status);
    sw_table_unlock(table);
    return status;
}

sw_status sw_table_apply_sums(sw_table *table, sw_table *sums, float scale) {
    SW_TRY(sw_table_check(table));
    SW_TRY(sw_table_check(sums));
    SW_TRY(sw_write_check_optimizer(table));
    if (sums == table || sums->context != table->context || sums->spec.format.dtype != SW_FLOAT32 ||
        sums->spec.format.dim != table->spec.format.dim)
        return sw_fail(SW_ERROR_ARGUMENT,
                       "`sums` does not suit the table; make it another of the same context, with "
                       "rows of %u float32",
                       table->spec.format.dim);
    /* The turns are taken in order of address, as a save takes them. */
    bool table_first = (uintptr_t)table < (uintptr_t)sums;
    sw_float_mode mode = sw_float_mode_reset();
    sw_fair_lock_acquire(&table->context->stream_turn);
    sw_fair_lock_acquire(table_first ? &table->turn : &sums->turn);
    sw_fair_lock_acquire(table_first ? &sums->turn : &table->turn);
    sw_status status = apply_sums(table, sums, scale);
    sw_fair_lock_release(&table->turn);
    sw_fair_lock_release(&sums->turn);
    sw_fair_lock_release(&table->context->stream_turn);
    sw_float_mode_restore(mode);
    return status;
}
