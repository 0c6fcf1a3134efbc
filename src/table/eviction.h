/* Moves rows from the cache to the log.
 *
 * Each leaves a ghost: one byte of its hash, in an array that later ghosts overwrite. A row that
 * comes back while its ghost lasts has left too early, and is protected at once. */
#ifndef SW_TABLE_EVICTION_H
#define SW_TABLE_EVICTION_H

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

/* Whether the key has a ghost, which is then gone. */
bool sw_ghost_take(const sw_table *table, int64_t key);

#endif
