/* Reclaims the log's space, by copying the live records out of its emptiest segments. */
#ifndef SW_TABLE_LOG_CLEANER_H
#define SW_TABLE_LOG_CLEANER_H

#include "table/store.h"

/* Makes sure that a record can be added to the log, and that one extent then stays free for the
 * cleaner itself. When the disk is short, it cleans any table's log. */
sw_status sw_cleaner_make_room(sw_table *table);

/* Cleans the segment that an earlier call began to read, if it has landed, and begins to read the
 * next one that this table will need. So sw_cleaner_make_room seldom waits for the disk. A failure
 * is left for it to meet. */
void sw_cleaner_work_ahead(sw_table *table);

/* Gives back the space of erased rows, as far as the disk lets it. */
void sw_cleaner_tidy(sw_table *table);

/* Releases every segment, with whatever it holds. The gate must be closed. */
void sw_cleaner_drop_log(sw_table *table);

/* Cleans and trims until the swap space has given up what is withheld from it. */
sw_status sw_cleaner_shrink_swap(sw_table_store *store);

#endif
