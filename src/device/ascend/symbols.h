/* The part of CANN's runtime that Stepwell loads, declared here so that building needs no toolkit.
 * Where CANN's headers are at hand, a test compares the prototypes and constants with them. */
#ifndef SW_DEVICE_ASCEND_SYMBOLS_H
#define SW_DEVICE_ASCEND_SYMBOLS_H

#include <stddef.h>
#include <stdint.h>

typedef int sw_acl_error;

/* Our name, CANN's, and the value. */
#define SW_ACL_CONSTANTS(X)                                          \
    X(SW_ACL_SUCCESS, ACL_SUCCESS, 0)                                \
    X(SW_ACL_REPEAT_INITIALIZE, ACL_ERROR_REPEAT_INITIALIZE, 100002) \
    X(SW_ACL_NO_CONTEXT, ACL_ERROR_RT_CONTEXT_NULL, 107002)          \
    X(SW_ACL_FOREIGN_STREAM, ACL_ERROR_RT_STREAM_CONTEXT, 107003)    \
    X(SW_ACL_BAD_ALLOC, ACL_ERROR_BAD_ALLOC, 200000)                 \
    X(SW_ACL_OUT_OF_MEMORY, ACL_ERROR_RT_MEMORY_ALLOCATION, 207001)  \
    X(SW_ACL_HOST_TO_DEVICE, ACL_MEMCPY_HOST_TO_DEVICE, 1)           \
    X(SW_ACL_DEVICE_TO_HOST, ACL_MEMCPY_DEVICE_TO_HOST, 2)           \
    X(SW_ACL_DEVICE_TO_DEVICE, ACL_MEMCPY_DEVICE_TO_DEVICE, 3)       \
    X(SW_ACL_HUGE_PAGES_FIRST, ACL_MEM_MALLOC_HUGE_FIRST, 0)         \
    X(SW_ACL_HBM, ACL_HBM_MEM, 1)                                    \
    X(SW_ACL_STREAM_FAST_LAUNCH, ACL_STREAM_FAST_LAUNCH, 1)          \
    X(SW_ACL_STOP_ON_FAILURE, ACL_STOP_ON_FAILURE, 1)                \
    X(SW_ACL_EVENT_SYNC, ACL_EVENT_SYNC, 1)                          \
    X(SW_ACL_EVENT_COMPLETE, ACL_EVENT_RECORDED_STATUS_COMPLETE, 1)  \
    X(SW_ACL_FORMAT_NCHW, ACL_FORMAT_NCHW, 0)                        \
    X(SW_ACL_FORMAT_ND, ACL_FORMAT_ND, 2)                            \
    X(SW_ACL_FORMAT_NCDHW, ACL_FORMAT_NCDHW, 30)                     \
    X(SW_ACL_FORMAT_NCL, ACL_FORMAT_NCL, 47)                         \
    X(SW_ACL_FLOAT, ACL_FLOAT, 0)                                    \
    X(SW_ACL_FLOAT16, ACL_FLOAT16, 1)                                \
    X(SW_ACL_INT8, ACL_INT8, 2)                                      \
    X(SW_ACL_INT32, ACL_INT32, 3)                                    \
    X(SW_ACL_UINT8, ACL_UINT8, 4)                                    \
    X(SW_ACL_INT16, ACL_INT16, 6)                                    \
    X(SW_ACL_UINT16, ACL_UINT16, 7)                                  \
    X(SW_ACL_UINT32, ACL_UINT32, 8)                                  \
    X(SW_ACL_INT64, ACL_INT64, 9)                                    \
    X(SW_ACL_UINT64, ACL_UINT64, 10)                                 \
    X(SW_ACL_DOUBLE, ACL_DOUBLE, 11)                                 \
    X(SW_ACL_BOOL, ACL_BOOL, 12)                                     \
    X(SW_ACL_COMPLEX64, ACL_COMPLEX64, 16)                           \
    X(SW_ACL_COMPLEX128, ACL_COMPLEX128, 17)                         \
    X(SW_ACL_BF16, ACL_BF16, 27)                                     \
    X(SW_ACL_INT4, ACL_INT4, 29)

#define SW_ACL_ENUMERATOR(name, vendor_name, value) name = (value),
enum {
    SW_ACL_CONSTANTS(SW_ACL_ENUMERATOR)
};

/* The groups, in the order of loading: a name, the library, one that must be loaded before it, and
 * the list of its symbols. */
#define SW_ACL_GROUPS(X)                                                      \
    X("base", "libascendcl.so", NULL, SW_ACL_BASE_GROUP)                      \
    X("op_compiler", "libacl_op_compiler.so", NULL, SW_ACL_OP_COMPILER_GROUP) \
    X("model", "libascendcl.so", NULL, SW_ACL_MODEL_GROUP)                    \
    X("op", "libascendcl.so", NULL, SW_ACL_OP_GROUP)                          \
    X("profiler", "libmsprofiler.so", NULL, SW_ACL_PROFILER_GROUP)            \
    X("allocator", "libascendcl.so", NULL, SW_ACL_ALLOCATOR_GROUP)            \
    X("runtime", "libascendcl.so", NULL, SW_ACL_RUNTIME_GROUP)                \
    X("acl", "libascendcl.so", NULL, SW_ACL_ACL_GROUP)                        \
    X("tdt", "libacl_tdt_channel.so", "libacl_tdt_queue.so", SW_ACL_TDT_GROUP)

/* Stepwell calls a USED symbol, which has its need, its result and its parameters; without a VITAL
 * one there is no device. An OTHER symbol is there for sw_ascend_resolve. */
#define SW_ACL_BASE_GROUP(USED, OTHER) \
    OTHER(aclCreateDataBuffer)         \
    OTHER(aclCreateTensorDesc)         \
    OTHER(aclDataTypeSize)             \
    OTHER(aclDestroyDataBuffer)        \
    OTHER(aclDestroyTensorDesc)        \
    OTHER(aclGetTensorDescDimV2)       \
    OTHER(aclGetTensorDescNumDims)     \
    OTHER(aclSetTensorConst)           \
    OTHER(aclSetTensorDescName)        \
    OTHER(aclSetTensorFormat)          \
    OTHER(aclSetTensorPlaceMent)       \
    OTHER(aclSetTensorShape)           \
    USED(aclrtGetSocName, OPTIONAL, const char *, void)

#define SW_ACL_OP_COMPILER_GROUP(USED, OTHER) \
    OTHER(aclopCompileAndExecute)             \
    OTHER(aclopCompileAndExecuteV2)           \
    OTHER(aclSetCompileopt)                   \
    OTHER(aclopSetCompileFlag)                \
    OTHER(aclGenGraphAndDumpForOp)

#define SW_ACL_MODEL_GROUP(USED, OTHER) \
    OTHER(aclmdlAddDatasetBuffer)       \
    OTHER(aclmdlCreateDataset)          \
    OTHER(aclmdlCreateDesc)             \
    OTHER(aclmdlDestroyDataset)         \
    OTHER(aclmdlDestroyDesc)            \
    OTHER(aclmdlExecute)                \
    OTHER(aclmdlFinalizeDump)           \
    OTHER(aclmdlGetCurOutputDims)       \
    OTHER(aclmdlGetDatasetBuffer)       \
    OTHER(aclmdlGetDatasetNumBuffers)   \
    OTHER(aclmdlGetDesc)                \
    OTHER(aclmdlGetInputDataType)       \
    OTHER(aclmdlGetInputDims)           \
    OTHER(aclmdlGetInputIndexByName)    \
    OTHER(aclmdlGetInputNameByIndex)    \
    OTHER(aclmdlGetInputSizeByIndex)    \
    OTHER(aclmdlGetNumInputs)           \
    OTHER(aclmdlGetNumOutputs)          \
    OTHER(aclmdlGetOutputDataType)      \
    OTHER(aclmdlGetOutputDims)          \
    OTHER(aclmdlGetOutputNameByIndex)   \
    OTHER(aclmdlGetOutputSizeByIndex)   \
    OTHER(aclmdlInitDump)               \
    OTHER(aclmdlLoadFromMem)            \
    OTHER(aclmdlSetDump)                \
    OTHER(aclmdlSetDynamicBatchSize)    \
    OTHER(aclmdlUnload)

#define SW_ACL_OP_GROUP(USED, OTHER) \
    OTHER(aclopCreateAttr)           \
    OTHER(aclopSetAttrBool)          \
    OTHER(aclopSetAttrDataType)      \
    OTHER(aclopSetAttrFloat)         \
    OTHER(aclopSetAttrInt)           \
    OTHER(aclopSetAttrListBool)      \
    OTHER(aclopSetAttrListDataType)  \
    OTHER(aclopSetAttrListFloat)     \
    OTHER(aclopSetAttrListInt)       \
    OTHER(aclopSetAttrListListInt)   \
    OTHER(aclopSetAttrListString)    \
    OTHER(aclopSetAttrString)

#define SW_ACL_PROFILER_GROUP(USED, OTHER) \
    OTHER(aclprofCreateConfig)             \
    OTHER(aclprofDestroyConfig)            \
    OTHER(aclprofFinalize)                 \
    OTHER(aclprofInit)                     \
    OTHER(aclprofStart)                    \
    OTHER(aclprofStop)                     \
    OTHER(aclprofCreateStepInfo)           \
    OTHER(aclprofGetStepTimestamp)         \
    OTHER(aclprofDestroyStepInfo)

#define SW_ACL_ALLOCATOR_GROUP(USED, OTHER)            \
    OTHER(aclrtAllocatorCreateDesc)                    \
    OTHER(aclrtAllocatorDestroyDesc)                   \
    OTHER(aclrtAllocatorRegister)                      \
    OTHER(aclrtAllocatorUnregister)                    \
    OTHER(aclrtAllocatorSetAllocAdviseFuncToDesc)      \
    OTHER(aclrtAllocatorSetAllocFuncToDesc)            \
    OTHER(aclrtAllocatorSetFreeFuncToDesc)             \
    OTHER(aclrtAllocatorSetGetAddrFromBlockFuncToDesc) \
    OTHER(aclrtAllocatorSetObjToDesc)

#define SW_ACL_RUNTIME_GROUP(USED, OTHER)                                                       \
    USED(aclrtGetDeviceCount, VITAL, sw_acl_error, uint32_t *)                                  \
    USED(aclrtSetDevice, VITAL, sw_acl_error, int32_t)                                          \
    USED(aclrtResetDevice, VITAL, sw_acl_error, int32_t)                                        \
    USED(aclrtGetCurrentContext, VITAL, sw_acl_error, void **)                                  \
    USED(aclrtSetCurrentContext, VITAL, sw_acl_error, void *)                                   \
    USED(aclrtGetPrimaryCtxState, OPTIONAL, sw_acl_error, int32_t, uint32_t *, int32_t *)       \
    USED(aclrtGetMemInfo, VITAL, sw_acl_error, unsigned, size_t *, size_t *)                    \
    USED(aclrtMalloc, VITAL, sw_acl_error, void **, size_t, unsigned)                           \
    USED(aclrtFree, VITAL, sw_acl_error, void *)                                                \
    USED(aclrtMallocHost, VITAL, sw_acl_error, void **, size_t)                                 \
    USED(aclrtFreeHost, VITAL, sw_acl_error, void *)                                            \
    USED(aclrtMemcpy, VITAL, sw_acl_error, void *, size_t, const void *, size_t, unsigned)      \
    USED(aclrtMemcpyAsync, VITAL, sw_acl_error, void *, size_t, const void *, size_t, unsigned, \
         void *)                                                                                \
    USED(aclrtCreateStreamWithConfig, VITAL, sw_acl_error, void **, uint32_t, uint32_t)         \
    USED(aclrtSetStreamFailureMode, VITAL, sw_acl_error, void *, uint64_t)                      \
    USED(aclrtDestroyStream, VITAL, sw_acl_error, void *)                                       \
    USED(aclrtSynchronizeStream, VITAL, sw_acl_error, void *)                                   \
    USED(aclrtStreamWaitEvent, VITAL, sw_acl_error, void *, void *)                             \
    USED(aclrtCreateEventExWithFlag, VITAL, sw_acl_error, void **, uint32_t)                    \
    USED(aclrtDestroyEvent, VITAL, sw_acl_error, void *)                                        \
    USED(aclrtRecordEvent, VITAL, sw_acl_error, void *, void *)                                 \
    USED(aclrtQueryEventStatus, VITAL, sw_acl_error, void *, unsigned *)                        \
    USED(aclrtSynchronizeEvent, VITAL, sw_acl_error, void *)                                    \
    OTHER(aclrtCreateContext)                                                                   \
    OTHER(aclrtCreateEvent)                                                                     \
    OTHER(aclrtCreateEventWithFlag)                                                             \
    OTHER(aclrtDestroyContext)                                                                  \
    OTHER(aclrtEventElapsedTime)                                                                \
    OTHER(aclrtGetDevice)                                                                       \
    OTHER(aclrtGetDeviceIdFromExceptionInfo)                                                    \
    OTHER(aclrtGetErrorCodeFromExceptionInfo)                                                   \
    OTHER(aclrtGetRunMode)                                                                      \
    OTHER(aclrtGetStreamIdFromExceptionInfo)                                                    \
    OTHER(aclrtGetTaskIdFromExceptionInfo)                                                      \
    OTHER(aclrtGetThreadIdFromExceptionInfo)                                                    \
    OTHER(aclrtLaunchCallback)                                                                  \
    OTHER(aclrtMemset)                                                                          \
    OTHER(aclrtProcessReport)                                                                   \
    OTHER(aclrtResetEvent)                                                                      \
    OTHER(aclrtSetDeviceSatMode)                                                                \
    OTHER(aclrtSetExceptionInfoCallback)                                                        \
    OTHER(aclrtSetOpExecuteTimeOut)                                                             \
    OTHER(aclrtSetOpWaitTimeout)                                                                \
    OTHER(aclrtStreamQuery)                                                                     \
    OTHER(aclrtSubscribeReport)                                                                 \
    OTHER(aclrtSynchronizeStreamWithTimeout)

#define SW_ACL_ACL_GROUP(USED, OTHER)                      \
    USED(aclInit, VITAL, sw_acl_error, const char *)       \
    USED(aclGetRecentErrMsg, OPTIONAL, const char *, void) \
    OTHER(aclFinalize)

#define SW_ACL_TDT_GROUP(USED, OTHER)      \
    OTHER(acltdtAddDataItem)               \
    OTHER(acltdtCreateChannel)             \
    OTHER(acltdtCreateChannelWithCapacity) \
    OTHER(acltdtCreateDataItem)            \
    OTHER(acltdtCreateDataset)             \
    OTHER(acltdtDestroyChannel)            \
    OTHER(acltdtDestroyDataItem)           \
    OTHER(acltdtDestroyDataset)            \
    OTHER(acltdtGetDataAddrFromItem)       \
    OTHER(acltdtGetDataItem)               \
    OTHER(acltdtGetDatasetName)            \
    OTHER(acltdtGetDatasetSize)            \
    OTHER(acltdtGetDataSizeFromItem)       \
    OTHER(acltdtGetDataTypeFromItem)       \
    OTHER(acltdtGetDimNumFromItem)         \
    OTHER(acltdtGetDimsFromItem)           \
    OTHER(acltdtGetTensorTypeFromItem)     \
    OTHER(acltdtQueryChannelSize)          \
    OTHER(acltdtReceiveTensor)             \
    OTHER(acltdtSendTensor)                \
    OTHER(acltdtStopChannel)

#define SW_ACL_SKIP(...)

#endif
