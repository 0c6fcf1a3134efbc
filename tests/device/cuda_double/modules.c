/* Modules and launches. A kernel's name must be in the PTX, but what runs is its source. */
#include <stdio.h>
#include <string.h>

#include "base/numbers.h"
#include "double.h"
#include "pointers.h"

#include "device/cuda/kernels/kernels.h"

typedef struct kernel {
    const char *name;
    void (*run)(const void *arguments);
    bool (*can_reach)(const void *arguments);
    size_t argument_bytes;
} kernel;

#define ADAPTER(name, type)                         \
    static void run_##name(const void *arguments) { \
        sw_cuda_##name(*(const type *)arguments);   \
    }
SW_CUDA_KERNELS(ADAPTER)

#define ENTRY(name, type) {"sw_cuda_" #name, run_##name, can_reach_##type, sizeof(type)},
static const kernel KERNELS[] = {SW_CUDA_KERNELS(ENTRY)};

struct CUfunc_st {
    sw_cuda_module module;
    const kernel *kernel;
};

struct CUmod_st {
    object header;
    struct CUfunc_st functions[SW_COUNT_OF(KERNELS)];
    const char *ptx;
};

#define MEMBER(name, type) type name;
typedef struct launch {
    struct CUfunc_st function;
    grid_shape shape;
    union {
        SW_CUDA_KERNELS(MEMBER)
    } arguments;
} launch;

static sw_cuda_result load(sw_cuda_module *module, const char *ptx) {
    *module = object_create(OBJECT_MODULE, sizeof **module);
    (*module)->ptx = ptx;
    return SW_CUDA_SUCCESS;
}

sw_cuda_result cuModuleLoadData(sw_cuda_module *module, const void *image) {
    RETURN_IN_CONTEXT(load(module, image));
}

sw_cuda_result cuModuleUnload(sw_cuda_module module) {
    RETURN_RELEASING(object_destroy(module, OBJECT_MODULE));
}

static sw_cuda_result find(sw_cuda_function *function, sw_cuda_module module, const char *name) {
    char entry[96];
    snprintf(entry, sizeof entry, ".entry %s(", name);
    for (size_t i = 0; i < SW_COUNT_OF(KERNELS); i++) {
        if (strcmp(KERNELS[i].name, name) == 0 && strstr(module->ptx, entry)) {
            module->functions[i] = (struct CUfunc_st){module, &KERNELS[i]};
            *function = &module->functions[i];
            return SW_CUDA_SUCCESS;
        }
    }
    return NOT_FOUND;
}

sw_cuda_result cuModuleGetFunction(sw_cuda_function *function, sw_cuda_module module,
                                   const char *name) {
    RETURN_IN_CONTEXT(!object_check(module, OBJECT_MODULE) ? find(function, module, name)
                                                           : INVALID_HANDLE);
}

static void run_launch(const void *data) {
    const launch *queued = data;
    if (!object_is_alive(queued->function.module, OBJECT_MODULE))
        die("a module was unloaded before its kernel ran");
    run_grid(queued->shape, queued->function.kernel->run, &queued->arguments);
}

static sw_cuda_result queue_launch(sw_cuda_function function, grid_shape shape,
                                   sw_cuda_stream stream, void **parameters) {
    if (object_check(function->module, OBJECT_MODULE))
        return INVALID_HANDLE;
    if (shape.blocks == 0 || shape.blocks > INT32_MAX ||
        shape.lanes * shape.teams != SW_CUDA_BLOCK_THREADS)
        return INVALID_VALUE;
    launch queued = {.function = *function, .shape = shape};
    memcpy(&queued.arguments, parameters[0], function->kernel->argument_bytes);
    if (!function->kernel->can_reach(&queued.arguments))
        return ILLEGAL_ADDRESS;
    return enqueue(stream, run_launch, &queued, sizeof queued);
}

sw_cuda_result cuLaunchKernel(sw_cuda_function function, unsigned grid_x, unsigned grid_y,
                              unsigned grid_z, unsigned block_x, unsigned block_y, unsigned block_z,
                              unsigned shared_bytes, sw_cuda_stream stream, void **parameters,
                              void **extra) {
    if (grid_y != 1 || grid_z != 1 || block_z != 1 || shared_bytes || extra)
        die("only the launches that Stepwell makes are imitated");
    RETURN_IN_CONTEXT(
        queue_launch(function, (grid_shape){grid_x, block_x, block_y}, stream, parameters));
}
