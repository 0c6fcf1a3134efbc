/* Refusals that name the budgets under which the same calls would succeed.
 *
 * Other budgets give other chunks, and other tensors a place on disk. So each candidate is tried on
 * paper: the open tensors are made again, in their order, beside the tables. */
#ifndef SW_TENSOR_BUDGET_REMEDY_H
#define SW_TENSOR_BUDGET_REMEDY_H

#include "tensor/memory/hold.h"

/* Both give SW_ERROR_BUDGET. They let go of the mutex for a while, to take the context's lock. */
sw_status sw_remedy_refuse_tensor(const sw_tensor *newcomer);
sw_status sw_remedy_refuse_view(const sw_hold *view);

/* Serves as `seek_budget`. It takes the mutex. */
uint64_t sw_remedy_seek(sw_tensor_store *store, bool disk, sw_tables_test tables_fit, void *tables);

#endif
