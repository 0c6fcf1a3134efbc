/* Lets past uses count for less, in all of a context's caches and in its ghosts. Time is measured
 * in evictions, so it passes faster when the rows in use change. */
#ifndef SW_TABLE_CACHE_COOLING_H
#define SW_TABLE_CACHE_COOLING_H

#include <stddef.h>
#include <stdint.h>

#include <stepwell/table.h>

typedef struct sw_cooling {
    double blocks_due;
    double words_due;
    uint64_t next_block;
    uint8_t chance; /* Of this pass over the pool. */
} sw_cooling;

/* Does the share of cooling that is owed for evicting that many of a table's rows. */
void sw_cool(sw_table *table, size_t evicted_rows);

#endif
