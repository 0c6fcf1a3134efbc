/* Queues the keys that callers announce, for one thread of the context that brings their rows. None
 * of this may be called with the context's lock, except to create and to close. */
#ifndef SW_TABLE_PREFETCH_PREFETCH_H
#define SW_TABLE_PREFETCH_PREFETCH_H

#include "table/batch.h"
#include "table/store.h"

typedef struct sw_prefetcher sw_prefetcher;

/* The thread starts when there is first work for it. */
sw_status sw_prefetcher_create(sw_context *context, sw_prefetcher **prefetcher);
/* Every table's work must have been cancelled. NULL is ignored. */
void sw_prefetcher_close(sw_prefetcher *prefetcher);

/* If this very batch is being prefetched, waits for that, so that no row is read twice. */
void sw_prefetch_await(sw_table *table, const sw_batch *batch);

/* Drops the table's work, and waits for the part that has begun. */
void sw_prefetch_cancel(sw_table *table);

#endif
