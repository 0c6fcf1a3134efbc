/* The device memory that a context's tables share: the channel, and a buffer for rows that pass
 * from one table to another. Both grow with the batches, within the tables' quota. */
#ifndef SW_TABLE_DEVICE_BUFFERS_H
#define SW_TABLE_DEVICE_BUFFERS_H

#include "table/store.h"

/* What they take, with the channel at the size that it may grow to. */
uint64_t sw_device_buffers_allowance(const sw_table_store *store);

/* Makes sure of a channel for the table's rows, and if it can of one that suits so many keys. */
sw_status sw_device_buffers_prepare_channel(sw_table *table, size_t keys);

/* Makes sure of a buffer for one float32 row, and if it can for that many. */
sw_status sw_device_buffers_prepare_rows(sw_table *table, size_t rows);

/* Frees both. No table may have a pool. */
void sw_device_buffers_close(sw_table_store *store);

#endif
