/* Devices and their primary contexts. */
#include <stdio.h>
#include <stdlib.h>

#include "double.h"

enum {
    MULTIPROCESSORS = 2,
    MAX_NESTING = 8,
    CUDA_VERSION = 11000,
};

struct CUctx_st {
    int references;
};

static bool initialized;
static struct CUctx_st contexts[DEVICES];
static _Thread_local sw_cuda_context stack[MAX_NESTING];
static _Thread_local int depth;

void *current_context(void) {
    return depth ? stack[depth - 1] : NULL;
}

sw_cuda_result begin_call(const char *function, bool needs_context) {
    take_lock();
    sw_cuda_result refusal = initialized ? planned_failure(function) : NOT_INITIALIZED;
    if (!refusal && needs_context && (!depth || !stack[depth - 1]->references))
        refusal = INVALID_CONTEXT;
    if (!refusal && needs_context)
        refusal = check_capture();
    return refusal ? end_call(refusal) : SW_CUDA_SUCCESS;
}

#define RETURN_LOCKED(result)                                 \
    do {                                                      \
        sw_cuda_result refusal = begin_call(__func__, false); \
        return refusal ? refusal : end_call(result);          \
    } while (0)

sw_cuda_result cuInit(unsigned flags) {
    sw_cuda_result result = flags ? INVALID_VALUE : planned_failure(__func__);
    take_lock();
    initialized = initialized || result == SW_CUDA_SUCCESS;
    return end_call(result);
}

sw_cuda_result cuDriverGetVersion(int *version) {
    *version = CUDA_VERSION;
    return SW_CUDA_SUCCESS;
}

sw_cuda_result cuGetErrorString(sw_cuda_result result, const char **text) {
    *text = result == SW_CUDA_OUT_OF_MEMORY ? "out of memory" : "refused by the double";
    return SW_CUDA_SUCCESS;
}

static sw_cuda_result check_device(int device) {
    return device >= 0 && device < DEVICES ? SW_CUDA_SUCCESS : INVALID_DEVICE;
}

sw_cuda_result cuDeviceGetCount(int *count) {
    *count = DEVICES;
    RETURN_LOCKED(SW_CUDA_SUCCESS);
}

sw_cuda_result cuDeviceGet(int *device, int index) {
    *device = index;
    RETURN_LOCKED(check_device(index));
}

sw_cuda_result cuDeviceGetName(char *name, int size, int device) {
    snprintf(name, (size_t)size, "CUDA double %d", device);
    RETURN_LOCKED(check_device(device));
}

sw_cuda_result cuDeviceTotalMem_v2(size_t *bytes, int device) {
    *bytes = DEVICE_BYTES;
    RETURN_LOCKED(check_device(device));
}

sw_cuda_result cuDeviceGetAttribute(int *value, unsigned attribute, int device) {
    *value = MULTIPROCESSORS;
    RETURN_LOCKED(attribute == SW_CUDA_MULTIPROCESSOR_COUNT ? check_device(device) : INVALID_VALUE);
}

static sw_cuda_result retain(sw_cuda_context *context, int device) {
    if (check_device(device))
        return INVALID_DEVICE;
    *context = &contexts[device];
    contexts[device].references++;
    return SW_CUDA_SUCCESS;
}

sw_cuda_result cuDevicePrimaryCtxRetain(sw_cuda_context *context, int device) {
    RETURN_LOCKED(retain(context, device));
}

static sw_cuda_result release(int device) {
    if (check_device(device) || contexts[device].references == 0)
        die("a context was released more often than it was retained");
    if (--contexts[device].references == 0)
        die_if_objects_leaked(&contexts[device]);
    return SW_CUDA_SUCCESS;
}

sw_cuda_result cuDevicePrimaryCtxRelease_v2(int device) {
    RETURN_LOCKED(release(device));
}

__attribute__((destructor)) static void check_contexts_were_released(void) {
    if (getenv("DOUBLE_ALLOWS_EARLY_EXIT"))
        return;
    for (int device = 0; device < DEVICES; device++)
        if (contexts[device].references)
            die("a context was never released");
}

static sw_cuda_result push(sw_cuda_context context) {
    if (!context || !context->references)
        return INVALID_CONTEXT;
    if (depth == MAX_NESTING)
        die("contexts are pushed and not popped");
    stack[depth++] = context;
    stop_on_failure();
    return SW_CUDA_SUCCESS;
}

sw_cuda_result cuCtxPushCurrent_v2(sw_cuda_context context) {
    RETURN_LOCKED(push(context));
}

sw_cuda_result cuCtxPopCurrent_v2(sw_cuda_context *context) {
    if (!depth)
        return INVALID_CONTEXT;
    *context = stack[--depth];
    return SW_CUDA_SUCCESS;
}
