/* Writing rows on behalf of other calls. The gate must be closed; and for values on the device, a
 * device call underway. */
#ifndef SW_TABLE_WRITE_WRITE_H
#define SW_TABLE_WRITE_WRITE_H

#include "table/write/partitions.h"

/* A put that leaves the clock: keys[i] gets row row_numbers[i] of `rows`, or with NULL, row i.
 * Capacity must be reserved; the caller settles it. */
sw_status sw_write_imported(sw_table *table, const int64_t *keys, size_t count, const float *rows,
                            const uint32_t *row_numbers);

/* Refuses a table without an optimizer. Needs no lock. */
sw_status sw_write_check_optimizer(const sw_table *table);

/* One step of the clock, whose gradients may come in several batches of distinct keys. */
typedef struct sw_tick {
    sw_step step;
    bool lone;       /* Whether no lookup has come since the last write. */
    uint64_t misses; /* At its start. */
    uint64_t young_rows;
} sw_tick;

sw_tick sw_write_begin_tick(sw_table *table, bool is_put, uint64_t keys);
sw_status sw_write_gradients(sw_table *table, sw_tick *tick, const int64_t *keys, size_t count,
                             sw_values gradients);
void sw_write_end_tick(sw_table *table, const sw_tick *tick, sw_status status);

#endif
