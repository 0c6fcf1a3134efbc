/* Which of a batch's keys may be new, and the room that they need. The gate must be closed. */
#ifndef SW_TABLE_WRITE_CANDIDATES_H
#define SW_TABLE_WRITE_CANDIDATES_H

#include "table/batch.h"
#include "table/store.h"

/* Makes room to count the keys without a row, and for a row for each that reaches `permit`; or
 * refuses. It may leave keys that have rows out of `batch`, whose keys are then in the store's
 * scratch memory. With `narrow` it does so wherever that saves the caller time. */
sw_status sw_candidates_reserve(sw_table *table, uint64_t permit, sw_batch *batch, bool narrow);

#endif
