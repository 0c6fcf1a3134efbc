/* An operator's arguments as CANN takes them, and the call of its first phase with them. */
#ifndef SW_DEVICE_ASCEND_ARGUMENTS_H
#define SW_DEVICE_ASCEND_ARGUMENTS_H

#include <ffi.h>

#include "device/ascend/search.h"

typedef union sw_ascend_value {
    void *pointer;
    int8_t int8;
    int16_t int16;
    int32_t int32;
    int64_t int64;
    float float32;
    double float64;
} sw_ascend_value;

/* The first phase has two more parameters, for its results. */
typedef struct sw_ascend_arguments {
    const sw_aclnn *aclnn;
    const sw_ascend_argument *given;
    size_t count; /* Of those made so far. */
    ffi_type *types[SW_ASCEND_MAX_ARGUMENTS + 2];
    sw_ascend_value values[SW_ASCEND_MAX_ARGUMENTS + 2];
} sw_ascend_arguments;

/* To be destroyed even if this fails. */
sw_status sw_ascend_arguments_make(sw_ascend_arguments *made, const sw_aclnn *aclnn,
                                   const sw_ascend_call *call);
void sw_ascend_arguments_destroy(sw_ascend_arguments *made);

/* Fails only if the call cannot be made; `result` is the operator's. */
sw_status sw_ascend_arguments_pass(sw_ascend_arguments *made, sw_os_function prepare,
                                   uint64_t *workspace_bytes, sw_acl_executor **executor,
                                   sw_aclnn_status *result);

#endif
