#include "table/device/moves.h"

#include <string.h>

enum {
    TASK_BYTES = 131072,
    MOST_TASK_ROWS = 1024,
    AHEAD = 6,
    PREFETCHED_BYTES = 256,
};

typedef struct job {
    const sw_table *table;
    sw_move *moves;
    size_t count;
    size_t task_rows;
} job;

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

static void run_task(void *argument, size_t task) {
    const job *work = argument;
    const sw_table *table = work->table;
    size_t end = sw_min((task + 1) * work->task_rows, work->count);
    for (size_t i = task * work->task_rows; i < end; i++) {
        sw_move *move = &work->moves[i];
        if (i + AHEAD < end)
            prefetch(table, move + AHEAD);
        if (move->from)
            memcpy(move->to, move->from,
                   sw_has_row(move->location) || move->kept ? table->cache.row_bytes
                                                            : table->spec.format.state_offset);
        else
            draw_row(table, move);
        move->entry = sw_index_find(&table->index, move->key);
    }
}

void sw_moves_run(const sw_table *table, sw_move *moves, size_t count) {
    job work = {table, moves, count,
                sw_clamp(TASK_BYTES / table->cache.row_bytes, 1, MOST_TASK_ROWS)};
    sw_workers_run(table->context->workers, sw_divide_up(count, work.task_rows), run_task, &work);
}
