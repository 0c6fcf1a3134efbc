/* The ranges that callers have acquired. */
#ifndef SW_TENSOR_VIEW_H
#define SW_TENSOR_VIEW_H

#include "tensor/hold.h"

typedef struct sw_view {
    sw_link link;
    uint64_t offset;
    size_t size;
} sw_view;

/* Finds the budget for a hold, and waits until it can be used. After a failure it holds nothing.
 * The planner is told of it if it `is_use`. */
sw_status sw_view_begin(const sw_hold *hold, bool is_use);
void sw_view_end(const sw_hold *hold, sw_manner manner);

#endif
