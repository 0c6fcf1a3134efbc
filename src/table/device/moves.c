#include "table/device/moves.h"

#include <string.h>

enum {
    TASK_BYTES = 131072,
    MOST_TASK_ROWS = 1024,
    AHEAD = 12,
    PREFETCHED_BYTES = 256,
};

/* Does the moves from `move` up to `end`. */
typedef void (*pass)(const sw_table *table, sw_move *move, const sw_move *end);

typedef struct job {
    const sw_table *table;
    pass run;
    sw_move *moves;
    size_t count;
    size_t task_rows;
} job;

static void run_task(void *argument, size_t task) {
    const job *work = argument;
    work->run(work->table, work->moves + task * work->task_rows,
              work->moves + sw_min((task + 1) * work->task_rows, work->count));
}

static void share_out(job work) {
    sw_workers_run(work.table->context->workers, sw_divide_up(work.count, work.task_rows), run_task,
                   &work);
}

static void prefetch(const sw_table *table, const sw_move *move) {
    sw_index_prefetch(&table->index, move->key);
    for (size_t at = 0; at < sw_min(table->cache.row_bytes, PREFETCHED_BYTES); at += 64) {
        __builtin_prefetch((const char *)(move->from ? move->from : move->to) + at);
        __builtin_prefetch((char *)move->to + at, 1);
    }
}

static void draw_row(const sw_table *table, sw_move *move) {
    memcpy(move->to, table->first_row, table->cache.row_bytes);
    table->context->kernels->initialize(&table->spec.format, &table->spec.initializer, &move->key,
                                        &move->to, 1);
}

/* What a key without a row reads as has no optimizer state. */
static void copy_rows(const sw_table *table, sw_move *move, const sw_move *end) {
    for (; move < end; move++) {
        if (move + AHEAD < end)
            prefetch(table, move + AHEAD);
        bool whole = sw_has_row(move->location) || move->kept;
        if (move->from)
            memcpy(move->to, move->from,
                   whole ? table->cache.row_bytes : table->spec.format.state_offset);
        else
            draw_row(table, move);
        move->entry = sw_index_find(&table->index, move->key);
    }
}

void sw_moves_copy(const sw_table *table, sw_move *moves, size_t count) {
    share_out((job){table, copy_rows, moves, count,
                    sw_clamp(TASK_BYTES / table->cache.row_bytes, 1, MOST_TASK_ROWS)});
}

static void point_up(const sw_table *table, sw_move *move, const sw_move *end) {
    (void)table;
    for (; move < end; move++) {
        if (move + AHEAD < end)
            __builtin_prefetch(move[AHEAD].entry.bucket, 1);
        if (move->kept)
            sw_entry_set_beside_others(move->entry, sw_device_location(move->slot));
    }
}

void sw_moves_point_up(const sw_table *table, sw_move *moves, size_t count) {
    share_out((job){table, point_up, moves, count, MOST_TASK_ROWS});
}

static sw_tag *tag_below(const sw_table *table, const sw_move *move) {
    return sw_slot_tag(&table->cache, sw_payload_of(move->location));
}

static void point_down(const sw_table *table, sw_move *move, const sw_move *end) {
    for (; move < end; move++) {
        if (move + AHEAD < end) {
            __builtin_prefetch(move[AHEAD].entry.bucket, 1);
            __builtin_prefetch(tag_below(table, move + AHEAD), 1);
        }
        sw_entry_set_beside_others(move->entry, move->location);
        sw_tag *tag = tag_below(table, move);
        move->was_protected = tag->state == SW_SLOT_PROTECTED;
        sw_tag_reset(tag, move->key, SW_SLOT_PROBATION, move->uses);
    }
}

void sw_moves_point_down(const sw_table *table, sw_move *moves, size_t count) {
    share_out((job){table, point_down, moves, count, MOST_TASK_ROWS});
}
