/* Moves rows from the cache to the log. Each leaves its count of uses among the ghosts. */
#ifndef SW_TABLE_CACHE_EVICTION_H
#define SW_TABLE_CACHE_EVICTION_H

#include "table/store.h"

enum {
    SW_MOST_EVICTED = 256
};

/* Evicts the `count` least valuable rows: at most SW_MOST_EVICTED, and no more than the cache
 * holds. After a failure, those that could not leave are still in the cache. */
sw_status sw_evict_rows(sw_table *table, size_t count);

/* Readies a table for rows in its log. */
sw_status sw_evict_prepare(sw_table *table);

void sw_ghost_prefetch(const sw_table *table, int64_t key);

/* How often a key in the log was used before it left. */
unsigned sw_ghost_uses(const sw_table *table, int64_t key);

#endif
