/* Forgetting keys. */
#ifndef SW_TABLE_ERASE_H
#define SW_TABLE_ERASE_H

#include "table/store.h"

/* Erases what has expired, and returns how many rows that was. The gate must be closed. */
uint64_t sw_sweep(sw_table *table);

#endif
