/* Forgetting keys. */
#ifndef SW_TABLE_WRITE_ERASE_H
#define SW_TABLE_WRITE_ERASE_H

#include "table/store.h"

/* Erases what has expired, and returns how many rows that was. The gate must be closed. */
uint64_t sw_sweep(sw_table *table);

/* Frees a row's slot or record. The key's entry still points there. */
void sw_erase_row(sw_table *table, sw_location location);

/* Forgets one key. sw_erase_reclaim follows the last of them. */
void sw_erase_key(sw_table *table, int64_t key);
void sw_erase_reclaim(sw_table *table);

void sw_erase_all(sw_table *table);

#endif
