/* How large a table's pool of device slots is.
 *
 * A pool is one allocation, so that a slot's address needs no lookup. It grows by being copied, or
 * where the budget has no room for both, by sending its rows down. A table's fair size is in
 * proportion to its traffic, up to what its rows could fill. No pool is given up, its own or one
 * that is over its fair size, until the table has evicted as many bytes; so making way never costs
 * more than the want of room has. */
#ifndef SW_TABLE_DEVICE_POOL_H
#define SW_TABLE_DEVICE_POOL_H

#include "table/store.h"

/* Gives a table without a pool its first. */
sw_status sw_device_pool_start(sw_table *table);

/* Enlarges the pool if it may, and otherwise notes that it is cramped. Only during a device call.
 * After a failure the table may have no pool. */
sw_status sw_device_pool_try_to_grow(sw_table *table);

#endif
