/* A strict double of the CUDA driver, with two devices.
 *
 * It holds callers to the driver's documented contract, where a real driver is often more lenient:
 * - device memory faults if the host touches it, and has a guard behind it;
 * - queued work runs only once something waits for it;
 * - a call needs the context of the objects that it names to be current;
 * - what is freed twice is refused, and what is never freed aborts the process.
 * Its kernels are the library's own source, compiled for the CPU.
 *
 * CUDA_DOUBLE_FAIL=NAME=RESULT, such as cuInit=100, makes that function fail. One lock guards
 * everything; the exported functions take it, and those declared here expect it. */
#ifndef CUDA_DOUBLE_H
#define CUDA_DOUBLE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "device/cuda/driver.h"

#define DECLARE(name, symbol, ...) \
    __attribute__((visibility("default"))) sw_cuda_result symbol(__VA_ARGS__);
SW_CUDA_FUNCTIONS(DECLARE)
/* Only the benchmark calls these. */
DECLARE(, cuMemHostAlloc, void **, size_t, unsigned)
DECLARE(, cuMemFreeHost, void *)
/* PyTorch's operators run through this. Unlike a real host function, they see device memory. */
DECLARE(, cuLaunchHostFunc, sw_cuda_stream, void (*)(void *), void *)
#undef DECLARE

enum {
    INVALID_VALUE = 1,
    NOT_INITIALIZED = 3,
    INVALID_DEVICE = 101,
    INVALID_CONTEXT = 201,
    INVALID_HANDLE = 400,
    NOT_FOUND = 500,
    ALREADY_REGISTERED = 712,
    NOT_REGISTERED = 713,
};

#define DEVICE_BYTES ((size_t)16 << 30)

/* context.c */

/* Takes the lock, unless it returns a failure. */
sw_cuda_result begin_call(const char *function, bool needs_context);
/* Drops the lock, and returns `result`. */
sw_cuda_result end_call(sw_cuda_result result);

/* The body of an exported function that needs a current context. */
#define RETURN_IN_CONTEXT(result)                            \
    do {                                                     \
        sw_cuda_result refusal = begin_call(__func__, true); \
        return refusal ? refusal : end_call(result);         \
    } while (0)

_Noreturn void die(const char *why);

typedef enum object_kind {
    OBJECT_MEMORY,
    OBJECT_PINNED,
    OBJECT_STREAM,
    OBJECT_EVENT,
    OBJECT_MODULE,
} object_kind;

/* The start of everything that a context owns. An object is never freed, so that a stale handle
 * cannot come to name a new one. */
typedef struct object {
    struct object *next;
    sw_cuda_context context;
    object_kind kind;
} object;

sw_cuda_context current_context(void);
/* A zeroed object of the current context. */
void *object_create(object_kind kind, size_t bytes);
void object_destroy(object *dead);
/* Whether `handle` is a live object of this kind, and of the current context. */
bool object_is_usable(const void *handle, object_kind kind);
/* The live objects of all contexts. */
object *first_object(void);

/* memory.c */

/* Makes all device memory accessible, or not. */
void expose_device_memory(bool exposed);

/* streams.c */

/* Queues a call of `run` on a copy of `data`. */
sw_cuda_result enqueue(sw_cuda_stream handle, void (*run)(const void *data), const void *data,
                       size_t bytes);
sw_cuda_result finish_stream(sw_cuda_stream handle);

/* threads.c */

typedef struct grid_shape {
    unsigned blocks;
    unsigned lanes;
    unsigned teams;
} grid_shape;

/* Calls `kernel` once as each thread of the grid. */
void run_grid(grid_shape shape, void (*kernel)(const void *arguments), const void *arguments);

#endif
