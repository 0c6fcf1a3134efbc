/* The ranges that callers have acquired. */
#ifndef SW_TENSOR_ACCESS_VIEW_H
#define SW_TENSOR_ACCESS_VIEW_H

#include "tensor/memory/hold.h"

typedef struct sw_view {
    sw_link link;
    uint64_t offset;
    size_t size;
    bool changes;
} sw_view;

static inline sw_view sw_view_of(const sw_hold *hold) {
    return (sw_view){
        .offset = hold->offset, .size = hold->size, .changes = hold->access != SW_ACCESS_READ};
}

/* Frees a list's view of that very range. Of several, one that changes it goes last. */
sw_status sw_view_remove(sw_link *views, uint64_t offset, size_t size, bool *changes);

/* Finds the budget for a hold, and waits until it can be used. After a failure it holds nothing.
 * The planner is told of it if it `is_use`. The tensor's twin is the caller's concern. */
sw_status sw_view_begin(const sw_hold *hold, bool is_use);
void sw_view_end(const sw_hold *hold, sw_manner manner);

#endif
