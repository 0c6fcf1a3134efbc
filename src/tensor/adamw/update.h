/* AdamW's pass over its parameters, wherever their arrays are. */
#ifndef SW_TENSOR_ADAMW_UPDATE_H
#define SW_TENSOR_ADAMW_UPDATE_H

#include <stepwell/adamw.h>

#include "tensor/access/stream.h"

/* The order of a parameter's tensors, and of a slice's holds. */
enum {
    SW_VALUES,
    SW_GRADIENT,
    SW_FIRST,
    SW_SECOND,
    SW_MASTER
};

/* A parameter, in this release's structs. */
typedef struct sw_parameter {
    sw_adamw_parameter given;
    sw_adamw_group group;
    sw_tensor *tensors[SW_MOST_HOLDS];
    uint64_t count;
} sw_parameter;

/* The caller's array has the stride of the caller's struct. */
static inline sw_adamw_parameter *sw_parameter_at(sw_adamw_parameter *parameters, size_t index) {
    return (sw_adamw_parameter *)((char *)parameters + index * parameters->size);
}

static inline size_t sw_element_bytes(sw_dtype dtype) {
    return sw_dtype_bits(dtype) / 8;
}

sw_status sw_parameter_read(const sw_adamw_parameter *theirs, sw_parameter *ours);

/* The parameters have been checked. Needs the context's `stream_turn`, and not the mutex. */
sw_status sw_update_run(sw_tensor_store *store, sw_adamw_parameter *parameters, size_t count);

#endif
