/* Lookups into device memory, and prefetches to the device. They need the context's lock, and the
 * gate closed. */
#ifndef SW_TABLE_DEVICE_READ_H
#define SW_TABLE_DEVICE_READ_H

#include "table/batch.h"
#include "table/store.h"

/* During a device call. To insert, it also needs the table's turn. */
sw_status sw_device_read(sw_table *table, const sw_batch *batch, bool insert, float *out);

/* Brings up those of the keys' rows that are in the host's cache, as far as there are slots ready
 * for them. Returns whether there may be for more. */
bool sw_device_prefetch(sw_table *table, const int64_t *keys, size_t count);

#endif
