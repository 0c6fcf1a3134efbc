/* libnnopbase.so: operators' arguments and executors. */
#ifndef ASCEND_DOUBLE_BASE_H
#define ASCEND_DOUBLE_BASE_H

#include "device/ascend/aclnn.h"
#include "device/ascend/symbols.h"
#include "double.h"

#define DECLARE(symbol, result, ...) EXPORTED result symbol(__VA_ARGS__);
SW_ACLNN_FUNCTIONS(DECLARE)
#undef DECLARE

enum {
    MAX_RANK = 8,
    MAX_OPERANDS = 4,
};

typedef struct view {
    char *data;
    int dtype;
    int rank;
    int64_t shape[MAX_RANK];
    int64_t strides[MAX_RANK];
} view;

/* An element or a scalar: `real` if its type is floating, else `whole`. */
typedef union number {
    float real;
    int64_t whole;
} number;

/* What an executor does. The first operand is the output. */
typedef struct operation {
    const char *name;
    void (*compute)(const struct operation *self);
    int count;
    view operands[MAX_OPERANDS];
    number scalars[2];
    int code;
    uint64_t output_serial; /* For double_reshape. */
    void *workspace;
    uint64_t workspace_bytes;
} operation;

static inline size_t element_bytes(int dtype) {
    if (dtype == SW_ACL_FLOAT || dtype == SW_ACL_INT32)
        return 4;
    if (dtype == SW_ACL_FLOAT16 || dtype == SW_ACL_BF16)
        return 2;
    return dtype == SW_ACL_BOOL ? 1 : 8;
}

static inline bool is_floating(int dtype) {
    return dtype == SW_ACL_FLOAT || dtype == SW_ACL_FLOAT16 || dtype == SW_ACL_BF16;
}

static inline int64_t count_elements(const view *of) {
    int64_t count = 1;
    for (int axis = 0; axis < of->rank; axis++)
        count *= of->shape[axis];
    return count;
}

/* These abort on an object that is dead, or of another kind. */
EXPORTED const view *double_view(const sw_acl_tensor *tensor);
/* False if it is floating and `dtype` is not. */
EXPORTED bool double_scalar(const sw_acl_scalar *scalar, int dtype, number *value);
/* Of an array of any kind, or of a list of tensors. */
EXPORTED const void *double_items(const void *array, size_t *count);

/* The end of a first phase: takes the operands from `tensors`, the output first. */
EXPORTED outcome double_prepare(operation *planned, const sw_acl_tensor *const *tensors,
                                uint64_t *workspace_bytes, sw_acl_executor **executor);
EXPORTED outcome double_launch(const char *name, void *workspace, uint64_t workspace_bytes,
                               sw_acl_executor *executor, void *stream);
/* Sets the length of the output's first axis, if that tensor still lives. */
EXPORTED void double_reshape(const operation *running, int64_t length);

/* Defines an operator's second phase, and begins its first. */
#define OPERATOR(name, ...)                                                                  \
    EXPORTED outcome name(void *workspace, uint64_t bytes, sw_acl_executor *executor,        \
                          void *stream);                                                     \
    outcome name(void *workspace, uint64_t bytes, sw_acl_executor *executor, void *stream) { \
        return double_launch(#name, workspace, bytes, executor, stream);                     \
    }                                                                                        \
    EXPORTED outcome name##GetWorkspaceSize(__VA_ARGS__, uint64_t *bytes,                    \
                                            sw_acl_executor **executor);                     \
    outcome name##GetWorkspaceSize(__VA_ARGS__, uint64_t *bytes, sw_acl_executor **executor)

#endif
