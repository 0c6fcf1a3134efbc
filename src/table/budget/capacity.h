/* Keeps the tables' needs within the budgets, and grows what must stay in memory. */
#ifndef SW_TABLE_BUDGET_CAPACITY_H
#define SW_TABLE_BUDGET_CAPACITY_H

#include "table/store.h"

/* What a call adds to a table. A key that is only counted is no row; one that was is no new key. */
typedef struct sw_growth {
    uint64_t keys;
    uint64_t rows;
} sw_growth;

/* Whether the budgets, and the index at its present size, hold that much more. */
bool sw_capacity_has_room(const sw_table *table, sw_growth growth);

/* Makes the table ready for that much more, or refuses and names a budget that would do. It
 * changes no row. The gate must be closed. */
sw_status sw_capacity_reserve(sw_table *table, sw_growth growth);

/* Whether that many more rows could go straight to disk. */
bool sw_capacity_has_disk(const sw_table *table, uint64_t rows);

/* Refuses likewise unless the table, once cleared, could grow to that many keys and rows. */
sw_status sw_capacity_check_refill(const sw_table *table, uint64_t keys, uint64_t rows,
                                   bool keeps_index);

/* Serves as `tables_fit`. */
bool sw_capacity_would_fit(void *store, const sw_budgets *budgets, sw_share tensors, bool on_disk);

/* Brings the totals up to date after the table has gained or lost keys. */
void sw_capacity_settle(sw_table *table);

/* The same after a table has left the store. */
void sw_capacity_recount(sw_table_store *store);

#endif
