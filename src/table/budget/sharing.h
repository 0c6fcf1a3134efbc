/* The tables' side of context/sharing.h. */
#ifndef SW_TABLE_BUDGET_SHARING_H
#define SW_TABLE_BUDGET_SHARING_H

#include "table/store.h"

/* Serves as `ask_tables`. */
sw_status sw_sharing_lend(sw_table_store *store, sw_share least, uint64_t wanted);

/* Asks the tensors for a step of their share. SW_ERROR_BUDGET, with no message, if they have none
 * to spare. The pool's limit is left to the caller. */
sw_status sw_sharing_reclaim(sw_table_store *store, bool firmly);

#endif
