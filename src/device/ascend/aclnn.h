/* The functions around CANN's operators, which are found as the operators are. */
#ifndef SW_DEVICE_ASCEND_ACLNN_H
#define SW_DEVICE_ASCEND_ACLNN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef int32_t sw_aclnn_status;
typedef struct aclTensor sw_acl_tensor;
typedef struct aclTensorList sw_acl_tensor_list;
typedef struct aclScalar sw_acl_scalar;
typedef struct aclIntArray sw_acl_int_array;
typedef struct aclFloatArray sw_acl_float_array;
typedef struct aclBoolArray sw_acl_bool_array;
typedef struct aclOpExecutor sw_acl_executor;

/* The symbol, its result and its parameters. */
#define SW_ACLNN_FUNCTIONS(X)                                                                     \
    X(aclnnInit, sw_aclnn_status, const char *)                                                   \
    X(aclnnFinalize, sw_aclnn_status, void)                                                       \
    X(aclCreateTensor, sw_acl_tensor *, const int64_t *, uint64_t, int, const int64_t *, int64_t, \
      int, const int64_t *, uint64_t, void *)                                                     \
    X(aclCreateTensorList, sw_acl_tensor_list *, const sw_acl_tensor *const *, uint64_t)          \
    X(aclCreateScalar, sw_acl_scalar *, void *, int)                                              \
    X(aclCreateIntArray, sw_acl_int_array *, const int64_t *, uint64_t)                           \
    X(aclCreateFloatArray, sw_acl_float_array *, const float *, uint64_t)                         \
    X(aclCreateBoolArray, sw_acl_bool_array *, const bool *, uint64_t)                            \
    X(aclDestroyTensor, sw_aclnn_status, const sw_acl_tensor *)                                   \
    X(aclDestroyTensorList, sw_aclnn_status, const sw_acl_tensor_list *)                          \
    X(aclDestroyScalar, sw_aclnn_status, const sw_acl_scalar *)                                   \
    X(aclDestroyIntArray, sw_aclnn_status, const sw_acl_int_array *)                              \
    X(aclDestroyFloatArray, sw_aclnn_status, const sw_acl_float_array *)                          \
    X(aclDestroyBoolArray, sw_aclnn_status, const sw_acl_bool_array *)                            \
    X(aclDestroyAclOpExecutor, sw_aclnn_status, sw_acl_executor *)                                \
    X(aclGetViewShape, sw_aclnn_status, const sw_acl_tensor *, int64_t **, uint64_t *)            \
    X(InitHugeMemThreadLocal, int, void *, bool)                                                  \
    X(ReleaseHugeMem, void, void *, bool)                                                         \
    X(UnInitHugeMemThreadLocal, void, void *, bool)

/* C++'s operator delete[](void *). */
#define SW_DELETE_ARRAY_SYMBOL "_ZdaPv"

/* Any may be NULL. */
#define SW_ACLNN_FIELD(symbol, result, ...) result (*(symbol))(__VA_ARGS__);
typedef struct sw_aclnn {
    SW_ACLNN_FUNCTIONS(SW_ACLNN_FIELD)
    void (*delete_array)(void *);
} sw_aclnn;

/* An operator's second phase. */
typedef sw_aclnn_status (*sw_aclnn_launch)(void *workspace, uint64_t workspace_bytes,
                                           sw_acl_executor *executor, void *stream);

#endif
