/* The process's one search of the operator libraries, and what it has found so far. Every call
 * loads the runtime first, and may come from any thread. */
#ifndef SW_DEVICE_ASCEND_SEARCH_H
#define SW_DEVICE_ASCEND_SEARCH_H

#include "device/ascend/aclnn.h"
#include "device/ascend/runtime.h"

typedef struct sw_ascend_operator {
    sw_os_function prepare; /* GetWorkspaceSize. */
    sw_aclnn_launch launch;
} sw_ascend_operator;

sw_status sw_ascend_find_functions(sw_aclnn *aclnn);
sw_status sw_ascend_find_operator(const char *name, sw_ascend_operator *found, sw_aclnn *aclnn);

/* SW_ERROR_UNAVAILABLE, for a function that is needed and NULL. */
sw_status sw_ascend_fail_missing(const char *symbol);

#endif
