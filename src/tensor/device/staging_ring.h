/* A ring of staging memory, through which bytes pass between the host and a stream of the device.
 *
 * Its buffers are taken and freed in order, each with an event for the last copy that uses it. So
 * the host fills or empties one while the device works on the others. Nothing here needs the
 * store's mutex, and all of it may wait for the device. */
#ifndef SW_TENSOR_DEVICE_STAGING_RING_H
#define SW_TENSOR_DEVICE_STAGING_RING_H

#include "context/context.h"

enum {
    SW_RING_BUFFERS = 48
};

typedef struct sw_staging_buffer {
    char *data;
    size_t bytes;
    sw_device_event *event;
} sw_staging_buffer;

typedef struct sw_staging_ring {
    sw_context *context;
    sw_device_stream *stream;
    /* Its own, since the context's would serve either a copy or an optimizer, and not both. */
    sw_workers *workers;
    sw_fair_lock turn;
    char *memory;
    size_t bytes;
    uint64_t first; /* Buffers `first` up to `end` are taken. */
    uint64_t end;
    sw_staging_buffer buffers[SW_RING_BUFFERS];
} sw_staging_ring;

/* `ring` starts zeroed, and is closed even after a failure, once its stream is done. */
sw_status sw_staging_ring_open(sw_staging_ring *ring, sw_context *context, sw_device_stream *stream,
                               char *memory, size_t bytes, size_t threads);
void sw_staging_ring_close(sw_staging_ring *ring);

/* Returns once the copy is queued, and done with `from`. */
sw_status sw_staging_ring_send(sw_staging_ring *ring, char *to, const char *from, size_t bytes);

/* Returns once the bytes are there. */
sw_status sw_staging_ring_fetch(sw_staging_ring *ring, char *to, const char *from, size_t bytes);

/* For whoever holds the turn. */

static inline sw_staging_buffer *sw_staging_ring_buffer(sw_staging_ring *ring, uint64_t number) {
    return &ring->buffers[number % SW_RING_BUFFERS];
}

/* NULL if older buffers must be freed first. */
sw_staging_buffer *sw_staging_ring_take(sw_staging_ring *ring, size_t bytes);

/* Queues a copy to or from a buffer's memory, and makes its event stand for that. */
sw_status sw_staging_ring_copy(sw_staging_ring *ring, sw_staging_buffer *buffer,
                               sw_device_stream *stream, sw_device_direction direction, void *to,
                               const void *from, size_t bytes);

/* After a failure: waits for what is still queued on `stream`, and frees every buffer. */
void sw_staging_ring_abandon(sw_staging_ring *ring, sw_device_stream *stream);

#endif
