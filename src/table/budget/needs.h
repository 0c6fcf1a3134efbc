/* What tables need of the budgets: arithmetic, with no state.
 *
 * A key is admitted only if every row then has a place, whichever rows are in memory. So moving
 * rows between the tiers never meets a spent budget; only calls that add keys do, before they
 * change anything. */
#ifndef SW_TABLE_BUDGET_NEEDS_H
#define SW_TABLE_BUDGET_NEEDS_H

#include <stdbool.h>

#include "context/layout.h"
#include "context/sharing.h"

/* One table, as far as its size goes. */
typedef struct sw_demand {
    size_t struct_bytes;
    size_t row_bytes;
    bool stamped;
    uint64_t keys;
    uint64_t rows;
} sw_demand;

/* Of one table or of several. Disk is counted in parts of an extent. */
typedef struct sw_needs {
    uint64_t fixed_bytes; /* What never leaves memory: structs, indexes and log directories. */
    uint64_t blocks;      /* To hold every row in memory. */
    uint64_t disk_parts;  /* To hold every row on disk. */
    uint64_t tables_with_rows;
    uint64_t block_parts; /* The least disk that a full block saves; 0 for no tables. */
    sw_share tensors;     /* In a total: what the tables cannot have. */
} sw_needs;

/* Whether a row fits a block. The rest of this file takes that for granted. */
bool sw_demand_fits_block(const sw_demand *demand, const sw_layout *layout);

/* With an index of `homes`, and a log directory of at least `directory_bytes`. */
sw_needs sw_needs_of(const sw_demand *demand, const sw_layout *layout, uint64_t homes,
                     size_t directory_bytes);

/* Takes `old` out of the total, unless it is NULL, and puts `needs` in. */
void sw_needs_replace(sw_needs *total, const sw_needs *old, const sw_needs *needs);

/* How many blocks are left for the pool. */
uint64_t sw_needs_pool_blocks(const sw_needs *needs, const sw_layout *layout);

bool sw_needs_are_met(const sw_needs *needs, const sw_layout *layout);

/* Whether the disk could hold every row, whatever is in memory. */
bool sw_needs_fit_on_disk(const sw_needs *needs, const sw_layout *layout);

/* The most homes that growth can leave an index of `keys` with. */
uint64_t sw_most_homes(uint64_t keys);

typedef enum sw_sought {
    SW_SOUGHT_HOST,
    SW_SOUGHT_DISK,
    SW_SOUGHT_HOST_ALONE,   /* A host budget under which no row leaves memory. */
    SW_SOUGHT_DISK_FOR_ALL, /* A disk budget that has a place for every row. */
} sw_sought;

/* Gives demand number `i`, or returns false past the last. It is asked for them in order. */
typedef bool (*sw_demand_reader)(void *user, size_t i, sw_demand *demand);

/* Whether a new context would hold these tables, beside tensors with that share. */
bool sw_budgets_suffice(const sw_budgets *budgets, sw_share tensors, sw_sought sought,
                        sw_demand_reader read, void *user);

/* Raises one of the budgets until a new context would hold these tables, and returns it; or 0 if
 * that budget alone cannot do it. */
uint64_t sw_seek_budget(sw_budgets budgets, sw_sought sought, sw_demand_reader read, void *user);

#endif
