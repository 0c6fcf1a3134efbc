/* Storing and erasing keys without moving the clock. */
#ifndef SW_TABLE_WRITE_IMPORT_H
#define SW_TABLE_WRITE_IMPORT_H

#include "table/store.h"

/* As sw_table_import with no statuses, or with NULL `rows` as sw_table_erase, for a caller that
 * holds the table's turn and no other lock. */
sw_status sw_import_in_turn(sw_table *table, const int64_t *keys, size_t count, const float *rows);

#endif
