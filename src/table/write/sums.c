/* One update from gradients that were summed in another table. */
#include "base/float_mode.h"
#include "table/device/buffers.h"
#include "table/device/call.h"
#include "table/device/read.h"
#include "table/walk/snapshot.h"
#include "table/write/write.h"

typedef struct piece {
    sw_table *table;
    sw_table *sums;
    float scale;
    sw_tick tick;
    bool on_device; /* Whether the walk gives only keys, and the sums pass from table to table
                       there. */
    size_t room;
    size_t count;
    int64_t *keys;
    float *gradients;
    size_t gradient_room;
} piece;

/* On the host */

static void scale_sums(const piece *next, const float *sums, size_t first, size_t count) {
    size_t dim = next->table->spec.format.dim;
    for (size_t i = 0; i < count * dim; i++)
        next->gradients[first * dim + i] = sums[i] * next->scale;
}

static sw_status add_sum(void *user, const sw_visit *visit) {
    piece *into = user;
    if (!into->on_device)
        scale_sums(into, visit->row, into->count, 1);
    into->keys[into->count++] = visit->key;
    return SW_OK;
}

static sw_status apply_on_host(piece *next, const int64_t *keys, size_t count) {
    sw_table_lock(next->table);
    sw_status status = sw_write_gradients(next->table, &next->tick, keys, count,
                                          (sw_values){.data = next->gradients});
    sw_table_unlock(next->table);
    return status;
}

/* On the device */

static sw_status read_sums(sw_table *sums, const int64_t *keys, size_t count) {
    sw_batch batch = {.keys = keys, .count = count};
    sw_gate_close(&sums->gate);
    sw_status status = sw_device_call_begin_aside(sums, count);
    if (status == SW_OK)
        status = sw_device_call_end(
            sums, sw_device_read(sums, &batch, false, sums->store->device.buffer));
    sw_gate_open(&sums->gate);
    return status;
}

/* Stops without a failure where the device has no room, and tells how many keys it got through. */
static sw_status apply_on_device(piece *next, size_t *done) {
    sw_table *table = next->table;
    const sw_table_device_tier *tier = &table->store->device;
    *done = 0;
    if (sw_device_buffers_prepare_rows(table, next->count) != SW_OK)
        return SW_OK;
    size_t room = tier->buffer_bytes / (table->spec.format.dim * sizeof(float));
    while (*done < next->count) {
        const int64_t *keys = next->keys + *done;
        size_t count = sw_min(next->count - *done, room);
        if (read_sums(next->sums, keys, count) != SW_OK ||
            sw_device_call_begin_aside(table, count) != SW_OK)
            return SW_OK;
        sw_values gradients = {tier->buffer, true, next->scale};
        SW_TRY(sw_device_call_end(table,
                                  sw_write_gradients(table, &next->tick, keys, count, gradients)));
        *done += count;
    }
    return SW_OK;
}

static sw_status apply_by_keys(piece *next) {
    size_t done;
    sw_table_lock(next->table);
    sw_status status = apply_on_device(next, &done);
    sw_table_unlock(next->table);
    SW_TRY(status);
    for (; done < next->count; done += next->gradient_room) {
        size_t count = sw_min(next->count - done, next->gradient_room);
        SW_TRY(sw_table_get(next->sums, next->keys + done, count, false, next->gradients));
        scale_sums(next, next->gradients, 0, count);
        SW_TRY(apply_on_host(next, next->keys + done, count));
    }
    return SW_OK;
}

/* The call */

static sw_status apply_pieces(sw_walk *walk, piece *next) {
    walk->keys_only = next->on_device;
    while (walk->owed > 0) {
        for (next->count = 0; walk->owed > 0 && next->count < next->room;)
            SW_TRY(sw_walk_step(walk, next->room - next->count, add_sum, next));
        SW_TRY(next->on_device ? apply_by_keys(next)
                               : apply_on_host(next, next->keys, next->count));
    }
    return SW_OK;
}

/* The sums are applied in the tier in which they were taken. */
static piece lay_out_piece(sw_table *table, sw_table *sums, float scale) {
    const sw_region *memory = &table->context->stream_memory;
    size_t gradient_bytes = table->spec.format.dim * sizeof(float);
    piece next = {table, sums, scale, .on_device = sums->device.in_use, .keys = memory->base};
    next.room = next.on_device ? memory->bytes / 2 / sizeof(int64_t)
                               : sw_max(memory->bytes / (sizeof(int64_t) + gradient_bytes), 1);
    size_t fitting = (memory->bytes - next.room * sizeof(int64_t)) / gradient_bytes;
    next.gradient_room = sw_max(fitting, 1);
    next.gradients = fitting > 0 ? (float *)(next.keys + next.room) : sums->sum_row;
    return next;
}

static sw_status apply_sums(sw_table *table, sw_table *sums, float scale) {
    sw_context *context = table->context;
    SW_TRY(sw_region_grow(&context->stream_memory, &context->host, context->layout.stream_bytes));
    piece next = lay_out_piece(table, sums, scale);

    sw_walk walk;
    sw_snapshot_begin(&walk, sums, SW_SNAPSHOT_ROWS);
    sw_table_lock(table);
    next.tick = sw_write_begin_tick(table, false, walk.owed);
    sw_table_unlock(table);
    sw_status status = apply_pieces(&walk, &next);
    sw_walk_end(&walk);
    sw_table_lock(table);
    sw_write_end_tick(table, &next.tick, status);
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
