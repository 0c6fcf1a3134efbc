/* The part of the CUDA driver API that Stepwell calls, declared here so that building needs no
 * toolkit. A test compares every prototype and constant with the toolkit's cuda.h. */
#ifndef SW_DEVICE_CUDA_DRIVER_H
#define SW_DEVICE_CUDA_DRIVER_H

#include <stddef.h>

#include <stepwell/status.h>

typedef unsigned sw_cuda_result;
typedef unsigned long long sw_cuda_address;
typedef struct CUctx_st *sw_cuda_context;
typedef struct CUstream_st *sw_cuda_stream;
typedef struct CUevent_st *sw_cuda_event;
typedef struct CUmod_st *sw_cuda_module;
typedef struct CUfunc_st *sw_cuda_function;

/* Our name, the toolkit's, and the value. */
#define SW_CUDA_CONSTANTS(X)                                                      \
    X(SW_CUDA_SUCCESS, CUDA_SUCCESS, 0)                                           \
    X(SW_CUDA_OUT_OF_MEMORY, CUDA_ERROR_OUT_OF_MEMORY, 2)                         \
    X(SW_CUDA_STUB_LIBRARY, CUDA_ERROR_STUB_LIBRARY, 34)                          \
    X(SW_CUDA_NO_DEVICE, CUDA_ERROR_NO_DEVICE, 100)                               \
    X(SW_CUDA_NOT_READY, CUDA_ERROR_NOT_READY, 600)                               \
    X(SW_CUDA_MULTIPROCESSOR_COUNT, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16) \
    X(SW_CUDA_REGISTER_PORTABLE, CU_MEMHOSTREGISTER_PORTABLE, 1)                  \
    X(SW_CUDA_STREAM_NON_BLOCKING, CU_STREAM_NON_BLOCKING, 1)                     \
    X(SW_CUDA_CAPTURE_RELAXED, CU_STREAM_CAPTURE_MODE_RELAXED, 2)                 \
    X(SW_CUDA_EVENT_BLOCKING_SYNC, CU_EVENT_BLOCKING_SYNC, 1)                     \
    X(SW_CUDA_EVENT_DISABLE_TIMING, CU_EVENT_DISABLE_TIMING, 2)

/* Our name, the exported symbol, and the parameters. A symbol's suffix is part of its ABI: the
 * plain cuMemAlloc takes a 32-bit size. */
#define SW_CUDA_FUNCTIONS(X)                                                                       \
    X(init, cuInit, unsigned)                                                                      \
    X(version, cuDriverGetVersion, int *)                                                          \
    X(error_string, cuGetErrorString, sw_cuda_result, const char **)                               \
    X(device_count, cuDeviceGetCount, int *)                                                       \
    X(device_get, cuDeviceGet, int *, int)                                                         \
    X(device_name, cuDeviceGetName, char *, int, int)                                              \
    X(device_memory, cuDeviceTotalMem_v2, size_t *, int)                                           \
    X(device_attribute, cuDeviceGetAttribute, int *, unsigned, int)                                \
    X(context_retain, cuDevicePrimaryCtxRetain, sw_cuda_context *, int)                            \
    X(context_release, cuDevicePrimaryCtxRelease_v2, int)                                          \
    X(context_push, cuCtxPushCurrent_v2, sw_cuda_context)                                          \
    X(context_pop, cuCtxPopCurrent_v2, sw_cuda_context *)                                          \
    X(exchange_capture_mode, cuThreadExchangeStreamCaptureMode, unsigned *)                        \
    X(memory_info, cuMemGetInfo_v2, size_t *, size_t *)                                            \
    X(memory_allocate, cuMemAlloc_v2, sw_cuda_address *, size_t)                                   \
    X(memory_free, cuMemFree_v2, sw_cuda_address)                                                  \
    X(host_register, cuMemHostRegister_v2, void *, size_t, unsigned)                               \
    X(host_unregister, cuMemHostUnregister, void *)                                                \
    X(copy_to_device, cuMemcpyHtoDAsync_v2, sw_cuda_address, const void *, size_t, sw_cuda_stream) \
    X(copy_to_host, cuMemcpyDtoHAsync_v2, void *, sw_cuda_address, size_t, sw_cuda_stream)         \
    X(copy_on_device, cuMemcpyDtoDAsync_v2, sw_cuda_address, sw_cuda_address, size_t,              \
      sw_cuda_stream)                                                                              \
    X(set_words, cuMemsetD32Async, sw_cuda_address, unsigned, size_t, sw_cuda_stream)              \
    X(stream_create, cuStreamCreate, sw_cuda_stream *, unsigned)                                   \
    X(stream_destroy, cuStreamDestroy_v2, sw_cuda_stream)                                          \
    X(stream_synchronize, cuStreamSynchronize, sw_cuda_stream)                                     \
    X(stream_wait_event, cuStreamWaitEvent, sw_cuda_stream, sw_cuda_event, unsigned)               \
    X(event_create, cuEventCreate, sw_cuda_event *, unsigned)                                      \
    X(event_destroy, cuEventDestroy_v2, sw_cuda_event)                                             \
    X(event_record, cuEventRecord, sw_cuda_event, sw_cuda_stream)                                  \
    X(event_query, cuEventQuery, sw_cuda_event)                                                    \
    X(event_synchronize, cuEventSynchronize, sw_cuda_event)                                        \
    X(module_load, cuModuleLoadData, sw_cuda_module *, const void *)                               \
    X(module_unload, cuModuleUnload, sw_cuda_module)                                               \
    X(module_function, cuModuleGetFunction, sw_cuda_function *, sw_cuda_module, const char *)      \
    X(launch, cuLaunchKernel, sw_cuda_function, unsigned, unsigned, unsigned, unsigned, unsigned,  \
      unsigned, unsigned, sw_cuda_stream, void **, void **)

#define SW_CUDA_ENUMERATOR(name, toolkit_name, value) name = (value),
enum {
    SW_CUDA_CONSTANTS(SW_CUDA_ENUMERATOR)
};

#define SW_CUDA_FIELD(name, symbol, ...) sw_cuda_result (*(name))(__VA_ARGS__);
typedef struct sw_cuda_driver {
    const char *path;
    int devices; /* At least 1. */
    SW_CUDA_FUNCTIONS(SW_CUDA_FIELD)
} sw_cuda_driver;

/* Loads the driver and starts it, which does no harm if someone else has. No driver, the toolkit's
 * stub and no device are each SW_ERROR_UNAVAILABLE. There is nothing to undo. */
sw_status sw_cuda_driver_load(sw_cuda_driver *driver);

/* Turns a result into a status, and a failure into "CUDA cannot <step>: <why>; <remedy>". */
sw_status sw_cuda_check(const sw_cuda_driver *driver, sw_cuda_result result, const char *step);

/* One line on the driver and its devices. Creates no context. */
sw_status sw_cuda_describe(char *detail, size_t size);

#endif
