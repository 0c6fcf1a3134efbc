/* Reading all of a table as it is at one moment, or all that has changed since its last save.
 *
 * The caller holds the table's turn throughout, and not the context's lock. Lookups go on, and may
 * move rows between the tiers. */
#ifndef SW_TABLE_WALK_SNAPSHOT_H
#define SW_TABLE_WALK_SNAPSHOT_H

#include "table/walk/walk.h"

typedef enum sw_snapshot_part {
    SW_SNAPSHOT_ROWS,
    SW_SNAPSHOT_COUNTS, /* Keys that wait for admission. */
    SW_SNAPSHOT_UNSAVED_ROWS,
    SW_SNAPSHOT_UNSAVED_COUNTS, /* With erased keys, whose count is 0. */
} sw_snapshot_part;

typedef struct sw_snapshot_size {
    uint64_t rows;
    uint64_t counts;
} sw_snapshot_size;

/* The keys in the whole parts, or in the unsaved ones. Those mean something only while
 * `changes.save_id` is not 0. */
sw_snapshot_size sw_snapshot_count(sw_table *table);
sw_snapshot_size sw_snapshot_count_unsaved(sw_table *table);

/* Starts a walk through one part, whose `owed` is then the number of keys. It goes on with
 * sw_walk_step, and may be ended at any point. */
void sw_snapshot_begin(sw_walk *walk, sw_table *table, sw_snapshot_part part);

/* Notes that the table as it is now has been saved under `save_id`, which is not 0. */
void sw_snapshot_mark_saved(sw_table *table, uint64_t save_id);

#endif
