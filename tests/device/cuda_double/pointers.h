/* Whether a GPU could follow each pointer of a kernel's arguments. The CPU that stands in for it
 * would read the host's heap, or another device's memory, without a fault. */
#ifndef CUDA_DOUBLE_POINTERS_H
#define CUDA_DOUBLE_POINTERS_H

#include "device/cuda/arguments.h"
#include "double.h"

/* An empty array may start where its allocation ends. */
static bool can_reach(const void *array) {
    return !array || is_reachable((uintptr_t)array) || is_reachable((uintptr_t)array - 1);
}

static bool can_reach_terms(const sw_cuda_terms *terms) {
    return can_reach(terms->base) && can_reach(terms->indexes) && can_reach(terms->factors);
}

static bool can_reach_rows(const sw_cuda_selection *rows) {
    return can_reach(rows->pool.base) && can_reach(rows->slots);
}

#define CAN_REACH(type, condition)                        \
    static bool can_reach_##type(const void *arguments) { \
        const type *call = arguments;                     \
        return condition;                                 \
    }

CAN_REACH(sw_cuda_gather_arguments, can_reach_terms(&call->terms) && can_reach(call->out))
CAN_REACH(sw_cuda_sum_arguments, can_reach_terms(&call->terms) && can_reach(call->runs.starts) &&
                                     can_reach(call->long_runs.count) && can_reach(call->out))
CAN_REACH(sw_cuda_divide_arguments, can_reach(call->values) && can_reach(call->divisors))
CAN_REACH(sw_cuda_scatter_arguments, can_reach_rows(&call->rows) && can_reach_terms(&call->values))
CAN_REACH(sw_cuda_initialize_arguments, can_reach_rows(&call->rows) && can_reach(call->keys))
CAN_REACH(sw_cuda_update_arguments, can_reach_rows(&call->rows) && can_reach(call->keys) &&
                                        can_reach_sw_cuda_sum_arguments(&call->sums))
CAN_REACH(sw_cuda_pack_arguments, can_reach_rows(&call->rows) && can_reach(call->packed))
CAN_REACH(sw_cuda_unpack_arguments, can_reach_rows(&call->rows) && can_reach(call->packed))

#endif
