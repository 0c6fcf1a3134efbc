/* Copies or pools a batch's rows into the caller's array, on the worker threads. It changes nothing
 * but the rows' heat, and needs the table's gate or the context's lock. */
#ifndef SW_TABLE_LOOKUP_SERVE_H
#define SW_TABLE_LOOKUP_SERVE_H

#include "table/batch.h"
#include "table/store.h"

typedef struct sw_lookup {
    const sw_table *table;
    const sw_batch *batch;
    float *out;
    bool needs_rows;       /* Whether a key without a row must be admitted first. */
    const sw_stage *stage; /* Holds the rows that are not in the cache; or NULL. */
} sw_lookup;

/* Whether the rows that keys without one read as are too wide to be drawn on a thread's stack, and
 * must be staged. */
bool sw_serve_stages_missing_rows(const sw_table *table);

/* Serves the keys from `begin` up to `end`. Returns `end`; or, if some row is not at hand, a
 * position to start again from. */
size_t sw_serve(const sw_lookup *lookup, size_t begin, size_t end);

#endif
