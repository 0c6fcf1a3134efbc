/* The tables' share of the device budget: claiming it, and giving it back. */
#ifndef SW_TABLE_DEVICE_QUOTA_H
#define SW_TABLE_DEVICE_QUOTA_H

#include "table/store.h"

/* What all the pools together may take, as things stand. */
uint64_t sw_quota_for_pools(const sw_table_store *store);

/* What neither tables nor tensors have claimed. */
uint64_t sw_quota_unclaimed(const sw_context *context);

/* Charges device memory to the tables. It asks the tensors for what they have borrowed, and tells
 * whether that was enough. */
bool sw_quota_claim(sw_table_store *store, uint64_t bytes);

/* The same for what a call on `table` cannot do without: pools are given up, and the tensors are
 * asked for all that they can spare. */
sw_status sw_quota_demand(sw_table *table, uint64_t bytes);

void sw_quota_refund(sw_context *context, uint64_t bytes);

/* Frees and refunds memory, once the operations so far are done. NULL is ignored. */
void sw_quota_free(const sw_table_store *store, void *memory, uint64_t bytes);

/* NULL if no table has a pool. */
sw_table *sw_quota_largest_pool(const sw_table_store *store);

/* Brings the table's rows down and frees its pool. */
sw_status sw_quota_give_up_pool(sw_table *table);

/* Frees a pool that holds no row, and its tags. */
void sw_quota_free_pool(sw_table *table);

#endif
