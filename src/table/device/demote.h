/* Moves rows from the device into the host's cache. After a failure each row is in one or the
 * other.
 *
 * In the steady state rows depart ahead of need: their copy comes down behind the caller's work,
 * and a later call lands those that have not been used meanwhile. A table has one departure at a
 * time, so a slot that is still leaving then holds the row that was copied. */
#ifndef SW_TABLE_DEVICE_DEMOTE_H
#define SW_TABLE_DEVICE_DEMOTE_H

#include "table/store.h"

/* Blocks until `count` slots are available, or as many as the rows can leave. */
sw_status sw_demote_until(sw_table *table, size_t count);

/* Blocks until all rows have left. */
sw_status sw_demote_all(sw_table *table);

/* Starts the departure of up to `count` rows, if there is room for it. Only during a device call.
 */
sw_status sw_demote_ahead(sw_table *table, size_t count);

/* Lands the departures that have arrived. Rows that the host cannot take stay where they are. */
void sw_demote_land_arrived(sw_table_store *store);

/* The channel's notes begin with `spare` moves, whose rows have gone up from the host's cache.
 * Their slots there take the table's departure if it has arrived, and the rest are vacated. Such an
 * exchange leaves out the cache's lists, where each step is a miss that threads cannot share. */
void sw_demote_into_spare_slots(sw_table *table, size_t spare);

/* Gives up the table's departure, if it has one. */
void sw_demote_cancel(sw_table *table);

#endif
