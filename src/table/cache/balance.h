/* Shares the pool's blocks among the tables. Memory goes to whichever table is in use. */
#ifndef SW_TABLE_CACHE_BALANCE_H
#define SW_TABLE_CACHE_BALANCE_H

#include "table/store.h"

/* Gives a cache without a free slot some: from the pool, from another table, or by eviction. No
 * index gains or loses an entry. The table's gate must be closed. */
sw_status sw_balance_make_room(sw_table *table);

/* Lets the pool hold `blocks`, evicting what is over. A failure leaves the limit as it was. */
sw_status sw_balance_limit_pool(sw_table_store *store, uint64_t blocks);

/* Drops all of a table's cached rows, and gives their memory back to the system. Its gate must be
 * closed. */
void sw_balance_drop_cache(sw_table *table);

#endif
