/* The part of moving rows that threads can share: copying them, and finding their entries. */
#ifndef SW_TABLE_DEVICE_MOVES_H
#define SW_TABLE_DEVICE_MOVES_H

#include "table/store.h"

typedef struct sw_move {
    int64_t key;
    sw_location location; /* Below the device. */
    const void *from;     /* NULL for a row of first values. */
    void *to;
    sw_entry entry;
    uint32_t slot;
    uint8_t uses;
    bool kept;
} sw_move;

/* Copies each row, and sets each entry. */
void sw_moves_run(const sw_table *table, sw_move *moves, size_t count);

static inline uint64_t sw_trace_hash(const sw_table *table, int64_t key) {
    return sw_mix((uint64_t)key ^ table->index.salt);
}

/* Asks for the lines that the bookkeeping of a move will touch. */
static inline void sw_move_prefetch(const sw_table *table, const sw_move *move) {
    const sw_slots *slots = &table->device.slots;
    __builtin_prefetch(move->entry.bucket, 1);
    __builtin_prefetch(
        &slots->ghosts[sw_scale_hash(sw_trace_hash(table, move->key), slots->capacity)], 1);
}

#endif
