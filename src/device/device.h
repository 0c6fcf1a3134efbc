/* An accelerator, behind one table of functions. Its runtime is loaded when it is first asked for.
 *
 * Every call may come from any thread, and leaves that thread's own use of the runtime as it was;
 * but a thread that had no Ascend context keeps the device's, since CANN cannot take it away.
 * A device is shared with the rest of the process, such as PyTorch: addresses, streams and events
 * are the runtime's own, so the caller's may be passed as they are.
 *
 * A call that takes a stream only queues work, which runs in the stream's order. Its memory must
 * stay in place until the stream has got past it, and a fault shows at a later wait. Failures are
 * SW_ERROR_SYSTEM for want of memory, SW_ERROR_STATE in a forked child, and otherwise
 * SW_ERROR_DEVICE. Nothing here is charged to a budget; that is the caller's part. */
#ifndef SW_DEVICE_DEVICE_H
#define SW_DEVICE_DEVICE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <stepwell/status.h>

#include "device/rows.h"

typedef struct sw_device sw_device;
typedef struct sw_device_stream sw_device_stream; /* NULL is the runtime's default stream. */
typedef struct sw_device_event sw_device_event;

typedef enum sw_device_direction {
    SW_HOST_TO_DEVICE,
    SW_DEVICE_TO_HOST,
    SW_DEVICE_TO_DEVICE,
} sw_device_direction;

/* Where a row operation is queued, and device memory that it may use as it likes: aligned to 64,
 * and at least what `workspace_bytes` asks. Calls may share that if they cannot overlap. */
typedef struct sw_device_work {
    sw_device_stream *stream;
    void *workspace;
    size_t workspace_bytes;
} sw_device_work;

typedef struct sw_device_ops {
    void (*close)(sw_device *device);

    /* Memory. What is freed must be out of use by every stream. */

    sw_status (*free_bytes)(sw_device *device, uint64_t *bytes);
    /* At least 1 byte, aligned to 64. The contents are unspecified, and the host must not touch
     * them. */
    sw_status (*allocate)(sw_device *device, size_t bytes, void **memory);
    sw_status (*free)(sw_device *device, void *memory);
    /* Pinned host memory of unspecified contents, aligned to 64. `bytes` is whole pages. */
    sw_status (*allocate_pinned)(sw_device *device, size_t bytes, void **host);
    sw_status (*free_pinned)(sw_device *device, void *host, size_t bytes);
    /* Host memory lies within one pinned allocation, or outside all; outside, the call may block.
     * So may one within the device, unless both addresses are multiples of 64. */
    sw_status (*copy)(sw_device *device, sw_device_stream *stream, sw_device_direction direction,
                      void *to, const void *from, size_t bytes);

    /* Order. Only events order one stream after another, the default stream included. */

    sw_status (*stream_create)(sw_device *device, sw_device_stream **stream);
    /* Waits for the stream first. */
    sw_status (*stream_destroy)(sw_device *device, sw_device_stream *stream);
    /* Blocks until the stream's work is done. It may spin, and on Ascend so may `event_wait`. */
    sw_status (*stream_wait)(sw_device *device, sw_device_stream *stream);
    /* Holds back the stream's later work until what `event` now stands for is done. */
    sw_status (*stream_follow)(sw_device *device, sw_device_stream *stream, sw_device_event *event);
    /* A new event is done. */
    sw_status (*event_create)(sw_device *device, sw_device_event **event);
    sw_status (*event_destroy)(sw_device *device, sw_device_event *event);
    /* Makes `event` stand for the work queued on `stream` so far, in place of any earlier. */
    sw_status (*event_record)(sw_device *device, sw_device_stream *stream, sw_device_event *event);
    sw_status (*event_poll)(sw_device *device, sw_device_event *event, bool *done);
    sw_status (*event_wait)(sw_device *device, sw_device_event *event);

    /* Rows. Each computes what its namesake in kernels/kernels.h does, with slots in place of
     * addresses. Every array is on the device, and the slots that one call writes are distinct.
     * Slots and sources are in range. CUDA gives the CPU's bits; Ascend, its values to rounding. A
     * workspace that proves too small for one row is SW_ERROR_BUDGET. */

    /* The least workspace for calls of up to this many terms or rows; never 0. With more, Ascend
     * does a call in fewer pieces. */
    size_t (*workspace_bytes)(const sw_row_format *format, uint32_t terms);

    sw_status (*gather)(sw_device *device, const sw_device_work *work, const sw_device_pool *pool,
                        const uint32_t *slots, uint32_t count, float *out);
    sw_status (*pool)(sw_device *device, const sw_device_work *work, const sw_device_pool *pool,
                      const sw_device_bags *bags, float *out);
    /* Divides row i of `values` by divisors[i], in place. */
    sw_status (*divide)(sw_device *device, const sw_device_work *work, float *values, uint32_t dim,
                        const float *divisors, uint32_t count);
    sw_status (*scatter)(sw_device *device, const sw_device_work *work, const sw_device_pool *pool,
                         const sw_device_matrix *values, const uint32_t *sources,
                         const uint32_t *slots, uint32_t count);
    /* NULL if the device cannot draw the CPU's values. */
    sw_status (*initialize)(sw_device *device, const sw_device_work *work,
                            const sw_device_pool *pool, const sw_initializer *initializer,
                            const int64_t *keys, const uint32_t *slots, uint32_t count);
    sw_status (*update)(sw_device *device, const sw_device_work *work, const sw_device_pool *pool,
                        const sw_step *step, const sw_device_groups *groups);

    /* Whole rows, state included, between their slots and `packed`, where they follow one another
     * at format.row_bytes. */
    sw_status (*pack)(sw_device *device, const sw_device_work *work, const sw_device_pool *pool,
                      const uint32_t *slots, uint32_t count, void *packed);
    sw_status (*unpack)(sw_device *device, const sw_device_work *work, const sw_device_pool *pool,
                        const void *packed, const uint32_t *slots, uint32_t count);
    /* Copies one whole row into every slot, which is how new rows get their state. */
    sw_status (*fill)(sw_device *device, const sw_device_work *work, const sw_device_pool *pool,
                      const void *row, const uint32_t *slots, uint32_t count);
} sw_device_ops;

struct sw_device {
    const sw_device_ops *ops;
    size_t padding; /* Bytes to leave unused behind each array that is cut from an allocation. */
    char name[96];  /* The maker's, such as "NVIDIA H100 80GB HBM3". */
    char warning[1024]; /* What looked amiss as it was opened, or empty. */
};

/* The kinds of device that this library can drive, on any machine; NULL past the last. */
const char *sw_device_kind_name(size_t index);

/* Starts the runtime of `kind` and describes its devices in one line, cut to fit `size`, which is
 * at least 1. An absent runtime or device is SW_ERROR_UNAVAILABLE, and leaves `detail` empty. */
sw_status sw_device_probe(const char *kind, char *detail, size_t size);

/* Opens "KIND" or "KIND:N", such as "cuda:1". An absent runtime or device is
 * SW_ERROR_UNAVAILABLE. The first time on a machine, compiling the kernels can take seconds. */
sw_status sw_device_open(const char *name, sw_device **device);

/* `event_record` and `stream_follow`, for work that is queued already. If the runtime refuses, each
 * has the host wait instead, which keeps the same order. So a failure is a fault of the device. */
sw_status sw_device_record(sw_device *device, sw_device_stream *stream, sw_device_event *event);
sw_status sw_device_follow(sw_device *device, sw_device_stream *stream, sw_device_event *event);

/* For a backend whose `allocate` has found no room. It is SW_ERROR_SYSTEM. */
sw_status sw_device_fail_full(const sw_device *device, size_t bytes);

/* Its memory, pinned memory, streams and events must be gone. Whoever else uses the device goes on
 * undisturbed, and so does the parent of a forked child. NULL is ignored. */
void sw_device_close(sw_device *device);

#endif
