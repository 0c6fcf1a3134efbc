/* What has changed since a table's last export, and since its last save.
 *
 * Each of the two has a mark on the keys that it is up to date on, and a write clears both. An
 * erased key stays in the index as a tombstone until it has both marks again. Neither is tracked
 * until its first use, so a table that is never exported or saved keeps no tombstones.
 *
 * A save can always fall back to writing everything, so it stops being tracked when its tombstones
 * grow many or are in the way. An export cannot.
 *
 * These functions need the table's turn, and all but the last two its gate closed. */
#ifndef SW_TABLE_WALK_CHANGES_H
#define SW_TABLE_WALK_CHANGES_H

#include "table/store.h"

/* For a key whose row or count has just been dropped. Returns whether to remove its entry. */
bool sw_changes_note_erasure(sw_table *table, sw_entry entry);

/* The same for every key. The index can then be cleared, unless it has tombstones or a walk. */
void sw_changes_note_clearing(sw_table *table);

/* For a key that has gained a mark or lost a note. Returns whether to remove its entry. */
bool sw_changes_settle(sw_table *table, sw_entry entry);

/* Stops tracking the save if an increment would no longer be worth its tombstones. */
void sw_changes_limit_erasures(sw_table *table);

/* Stops tracking the save if it has tombstones, or would get some from `coming` erasures. Returns
 * whether it did. */
bool sw_changes_shed_erasures(sw_table *table, uint64_t coming);

/* Refuses a table that has an open export. */
sw_status sw_changes_check_no_export(const sw_table *table);

/* Visits the chosen entries. It takes the context's lock, and with `closes_gate` the gate, for a
 * stretch at a time, so that lookups go on. */
void sw_changes_pass(sw_table *table, sw_choice choice, bool closes_gate, sw_entry_visitor visit,
                     void *user);

#endif
