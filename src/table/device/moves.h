/* The part of moving rows that threads can share: what misses the processor's caches. */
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
    bool was_protected; /* On the way down: whether the slot below had such a row. */
} sw_move;

/* Copies each row, and finds each entry. */
void sw_moves_copy(const sw_table *table, sw_move *moves, size_t count);

/* Points the entries of the kept moves, which must have some, at their slots on the device. */
void sw_moves_point_up(const sw_table *table, sw_move *moves, size_t count);

/* Points the entries at the slots in the host's cache, which are on probation from now on. */
void sw_moves_point_down(const sw_table *table, sw_move *moves, size_t count);

static inline uint64_t sw_trace_hash(const sw_table *table, int64_t key) {
    return sw_mix((uint64_t)key ^ table->index.salt);
}

static inline void sw_trace_prefetch(const sw_table *table, int64_t key) {
    const sw_device_slots *slots = &table->device.slots;
    __builtin_prefetch(&slots->traces[sw_scale_hash(sw_trace_hash(table, key), slots->capacity)],
                       1);
}

#endif
