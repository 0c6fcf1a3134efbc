#include "tensor/device/staging_ring.h"

#include <string.h>

#include "base/error.h"
#include "base/numbers.h"

enum {
    ALIGNMENT = 64,
    /* A copy goes in parts of the ring, so that the host and the device work side by side. */
    PARTS = 8,
};

/* A smaller copy takes longer to queue than to run. */
#define LEAST_PART_BYTES (256 * SW_KIB)
/* Enough to be worth waking a worker for. */
#define WORKER_BYTES (512 * SW_KIB)

sw_status sw_staging_ring_open(sw_staging_ring *ring, sw_context *context, sw_device_stream *stream,
                               char *memory, size_t bytes, size_t threads) {
    sw_device *device = context->device;
    ring->context = context;
    ring->stream = stream;
    ring->memory = memory;
    ring->bytes = bytes;
    sw_fair_lock_init(&ring->turn);
    for (sw_staging_buffer *buffer = ring->buffers; buffer < ring->buffers + SW_RING_BUFFERS;
         buffer++)
        SW_TRY(device->ops->event_create(device, &buffer->event));
    return sw_workers_create(threads, &ring->workers);
}

void sw_staging_ring_close(sw_staging_ring *ring) {
    if (!ring->context)
        return;
    sw_device *device = ring->context->device;
    for (sw_staging_buffer *buffer = ring->buffers; buffer < ring->buffers + SW_RING_BUFFERS;
         buffer++)
        if (buffer->event)
            (void)device->ops->event_destroy(device, buffer->event);
    sw_workers_close(ring->workers);
    sw_fair_lock_destroy(&ring->turn);
}

/* Buffers */

static char *find_space(sw_staging_ring *ring, size_t bytes) {
    if (ring->first == ring->end)
        return ring->memory;
    const sw_staging_buffer *newest = sw_staging_ring_buffer(ring, ring->end - 1);
    char *oldest = sw_staging_ring_buffer(ring, ring->first)->data;
    char *next = newest->data + sw_round_up(newest->bytes, ALIGNMENT);
    if (next <= oldest)
        return (size_t)(oldest - next) >= bytes ? next : NULL;
    if ((size_t)(ring->memory + ring->bytes - next) >= bytes)
        return next;
    return (size_t)(oldest - ring->memory) >= bytes ? ring->memory : NULL;
}

sw_staging_buffer *sw_staging_ring_take(sw_staging_ring *ring, size_t bytes) {
    char *data = ring->end - ring->first < SW_RING_BUFFERS ? find_space(ring, bytes) : NULL;
    if (!data)
        return NULL;
    sw_staging_buffer *buffer = sw_staging_ring_buffer(ring, ring->end++);
    buffer->data = data;
    buffer->bytes = bytes;
    return buffer;
}

sw_status sw_staging_ring_copy(sw_staging_ring *ring, sw_staging_buffer *buffer,
                               sw_device_stream *stream, sw_device_direction direction, void *to,
                               const void *from, size_t bytes) {
    sw_device *device = ring->context->device;
    sw_device_counts *counts = &ring->context->device_counts;
    /* A copy that is given up may cost its tensor, and an idle stream may yet take it. */
    if (device->ops->copy(device, stream, direction, to, from, bytes) != SW_OK) {
        SW_TRY(device->ops->stream_wait(device, stream));
        SW_TRY(device->ops->copy(device, stream, direction, to, from, bytes));
    }
    if (direction == SW_HOST_TO_DEVICE)
        counts->bytes_to_device += bytes;
    else
        counts->bytes_from_device += bytes;
    return sw_device_record(device, stream, buffer->event);
}

/* Waits for the oldest buffer's event, and frees it. */
static sw_status free_oldest(sw_staging_ring *ring) {
    sw_device *device = ring->context->device;
    SW_TRY(device->ops->event_wait(device, sw_staging_ring_buffer(ring, ring->first)->event));
    ring->first++;
    return SW_OK;
}

void sw_staging_ring_abandon(sw_staging_ring *ring, sw_device_stream *stream) {
    sw_device *device = ring->context->device;
    sw_failure cause = sw_failure_save();
    (void)device->ops->stream_wait(device, stream);
    sw_failure_restore(&cause);
    ring->first = ring->end;
}

/* Copies */

typedef struct host_copy {
    char *to;
    const char *from;
    size_t bytes;
} host_copy;

static void copy_share(void *user, size_t index) {
    const host_copy *copy = user;
    size_t start = index * WORKER_BYTES;
    memcpy(copy->to + start, copy->from + start, sw_min(WORKER_BYTES, copy->bytes - start));
}

/* One core alone would not keep up with the bus. */
static void copy_on_host(sw_staging_ring *ring, char *to, const char *from, size_t bytes) {
    sw_workers_run(ring->workers, sw_divide_up(bytes, WORKER_BYTES), copy_share,
                   &(host_copy){to, from, bytes});
}

static size_t part_of(const sw_staging_ring *ring, size_t bytes) {
    size_t most = sw_max(ring->bytes / PARTS, sw_min(ring->bytes / 2, LEAST_PART_BYTES));
    return sw_min(bytes, sw_round_down(most, ALIGNMENT));
}

static sw_status send_parts(sw_staging_ring *ring, char *to, const char *from, size_t bytes) {
    for (size_t sent = 0; sent < bytes;) {
        sw_staging_buffer *buffer = sw_staging_ring_take(ring, part_of(ring, bytes - sent));
        if (!buffer) {
            SW_TRY(free_oldest(ring));
            continue;
        }
        copy_on_host(ring, buffer->data, from + sent, buffer->bytes);
        SW_TRY(sw_staging_ring_copy(ring, buffer, ring->stream, SW_HOST_TO_DEVICE, to + sent,
                                    buffer->data, buffer->bytes));
        sent += buffer->bytes;
    }
    return SW_OK;
}

static sw_status end_turn(sw_staging_ring *ring, sw_status status) {
    if (status != SW_OK)
        sw_staging_ring_abandon(ring, ring->stream);
    sw_fair_lock_release(&ring->turn);
    return status;
}

sw_status sw_staging_ring_send(sw_staging_ring *ring, char *to, const char *from, size_t bytes) {
    sw_fair_lock_acquire(&ring->turn);
    return end_turn(ring, send_parts(ring, to, from, bytes));
}

static sw_status fetch_parts(sw_staging_ring *ring, char *to, const char *from, size_t bytes) {
    for (size_t asked = 0, fetched = 0; fetched < bytes;) {
        sw_staging_buffer *buffer =
            asked < bytes ? sw_staging_ring_take(ring, part_of(ring, bytes - asked)) : NULL;
        if (buffer) {
            SW_TRY(sw_staging_ring_copy(ring, buffer, ring->stream, SW_DEVICE_TO_HOST, buffer->data,
                                        from + asked, buffer->bytes));
            asked += buffer->bytes;
        } else {
            buffer = sw_staging_ring_buffer(ring, ring->first);
            SW_TRY(free_oldest(ring));
            copy_on_host(ring, to + fetched, buffer->data, buffer->bytes);
            fetched += buffer->bytes;
        }
    }
    return SW_OK;
}

sw_status sw_staging_ring_fetch(sw_staging_ring *ring, char *to, const char *from, size_t bytes) {
    sw_fair_lock_acquire(&ring->turn);
    return end_turn(ring, fetch_parts(ring, to, from, bytes));
}
