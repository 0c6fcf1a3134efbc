/* A strict double of the CUDA driver; double/core.h says how strict. Its kernels are the library's
 * own source, compiled for the CPU. */
#ifndef CUDA_DOUBLE_H
#define CUDA_DOUBLE_H

#include "../double/core.h"

#define DECLARE(name, symbol, ...) \
    __attribute__((visibility("default"))) sw_cuda_result symbol(__VA_ARGS__);
SW_CUDA_FUNCTIONS(DECLARE)
/* Only the benchmark calls these. */
DECLARE(, cuMemHostAlloc, void **, size_t, unsigned)
DECLARE(, cuMemFreeHost, void *)
/* PyTorch's operators run through this. Unlike a real host function, they see device memory. */
DECLARE(, cuLaunchHostFunc, sw_cuda_stream, void (*)(void *), void *)
/* Only another user of the GPU calls these. */
DECLARE(, cuStreamBeginCapture_v2, sw_cuda_stream, unsigned)
DECLARE(, cuStreamEndCapture, sw_cuda_stream, void **)
DECLARE(, cuGraphDestroy, void *)
#undef DECLARE

/* capture.c */

/* Refuses a call that this thread may not make during a capture, and ruins that. */
sw_cuda_result check_capture(void);

/* context.c */

/* Takes the lock, unless it returns a failure. */
sw_cuda_result begin_call(const char *function, bool needs_context);

/* The body of an exported function that frees something. After a fault it fails as all calls do,
 * but takes effect, so that a leak still shows. */
#define RETURN_RELEASING(result)                               \
    do {                                                       \
        sw_cuda_result refusal = begin_call(__func__, true);   \
        return refusal ? refusal : end_call(fault_or(result)); \
    } while (0)

/* The body of any other that needs a current context. */
#define RETURN_IN_CONTEXT(result) RETURN_RELEASING(fault_or(0) ? 0 : (result))

/* threads.c */

typedef struct grid_shape {
    unsigned blocks;
    unsigned lanes;
    unsigned teams;
} grid_shape;

/* Calls `kernel` once as each thread of the grid. */
void run_grid(grid_shape shape, void (*kernel)(const void *arguments), const void *arguments);

#endif
