/* An NVIDIA GPU as a device, on its primary context: the one that the CUDA runtime, and so PyTorch,
 * uses too. */
#ifndef SW_DEVICE_CUDA_CUDA_DEVICE_H
#define SW_DEVICE_CUDA_CUDA_DEVICE_H

#include "base/error.h"
#include "device/cuda/arguments.h"
#include "device/cuda/driver.h"
#include "device/device.h"

#define SW_CUDA_KERNEL_FIELD(name, arguments) sw_cuda_function name;
typedef struct sw_cuda_kernels {
    SW_CUDA_KERNELS(SW_CUDA_KERNEL_FIELD)
} sw_cuda_kernels;

/* Nothing here changes once the device is open, so no call takes a lock. */
typedef struct sw_cuda_device {
    sw_device device;
    sw_cuda_driver driver;
    unsigned process_generation;
    int handle;
    int multiprocessors;
    sw_cuda_context context;
    sw_cuda_module module;
    sw_cuda_kernels kernels;
} sw_cuda_device;

/* The kernels, as the text of kernels.ptx. */
extern const unsigned char sw_cuda_ptx[];

sw_status sw_cuda_open(int index, sw_device **device);

static inline sw_cuda_device *sw_cuda_of(sw_device *device) {
    return (sw_cuda_device *)device;
}

/* Makes the device's context current on this thread, and relaxes the thread's capture mode: in the
 * usual one, an allocation or a wait ruins a graph that any thread is capturing. */
sw_status sw_cuda_enter(const sw_cuda_device *cuda, unsigned *own_mode);
/* Gives the thread its own context and mode back, and reports `result`. */
sw_status sw_cuda_leave(const sw_cuda_device *cuda, unsigned own_mode, sw_cuda_result result,
                        const char *step);

/* Calls a function of the driver in the device's context, and returns its status from the
 * enclosing function. */
#define SW_CUDA_RETURN(cuda, step, function, ...)                                         \
    do {                                                                                  \
        unsigned own_mode;                                                                \
        SW_TRY(sw_cuda_enter(cuda, &own_mode));                                           \
        return sw_cuda_leave(cuda, own_mode, (cuda)->driver.function(__VA_ARGS__), step); \
    } while (0)

#endif
