/* Carries arrays between the host and the device, and orders the tables' work there.
 *
 * A load is a stretch of staging memory with a twin on the device. Loads are taken from two rings
 * and come back in order, so the host waits for the device only when it is a whole ring ahead.
 *
 * All row operations form one chain, whatever their streams: a trip begins by having its stream
 * follow the one before. Large loads go up on a stream of their own, which waits for nothing, and
 * rows that leave ahead of need come down on another. Everything here needs the context's lock. */
#ifndef SW_TABLE_DEVICE_FERRY_H
#define SW_TABLE_DEVICE_FERRY_H

#include "context/context.h"
#include "memory/staging.h"
#include "table/device/state.h"

enum {
    SW_LOADS_UP = 192,
    SW_LOADS_DOWN = 64,
    SW_LOAD_SLACK = 512, /* For the alignment and padding of a load's arrays, at most five. */
};

typedef struct sw_load {
    size_t offset;
    size_t bytes;
    size_t used;
    sw_device_event *done;  /* After which its memory may be used again. */
    struct sw_table *owner; /* Of rows that are on their way down and still wanted. */
    size_t rows;
} sw_load;

typedef struct sw_ring {
    size_t offset;
    size_t bytes;
    sw_load *loads;
    size_t most_loads;
    uint64_t oldest;
    uint64_t next;
} sw_ring;

typedef struct sw_ferry {
    sw_context *context;
    sw_device *device;
    const sw_device_ops *ops;
    sw_ferry_size size;
    sw_staging staging;
    sw_region notes; /* Host memory for the moves of one window of rows. */
    char *twin;      /* Of the staging memory, with the workspace and the spare row after it. */
    float *spare_row;

    sw_device_work work; /* Of the present trip. */
    bool underway;
    sw_device_event *last_trip;
    sw_device_event *handover;
    sw_device_stream *up_stream; /* Also for trips that no caller's stream has a part in. */
    sw_device_stream *down_stream;
    sw_ring up;
    sw_ring down;
    sw_load loads[SW_LOADS_UP + SW_LOADS_DOWN];
} sw_ferry;

/* One array of a load, on both sides. */
typedef struct sw_twin {
    void *host;
    void *device;
} sw_twin;

static inline uint64_t sw_ferry_device_bytes(sw_ferry_size size) {
    return size.staging_bytes + size.workspace_bytes + size.spare_bytes;
}

/* Charges the host's ledger, but not the device's. Sizes are whole pages. */
sw_status sw_ferry_create(sw_context *context, sw_ferry_size size, sw_ferry **ferry);
/* Waits for all its work. NULL is ignored. */
void sw_ferry_close(sw_ferry *ferry);

sw_status sw_ferry_begin(sw_ferry *ferry, sw_device_stream *stream);
/* Returns `status`, unless that is SW_OK and the trip cannot be ended. */
sw_status sw_ferry_end(sw_ferry *ferry, sw_status status);
/* Blocks until all row operations so far are done. */
sw_status sw_ferry_drain(sw_ferry *ferry);
/* Blocks until the event is done, and counts that as a stall. */
sw_status sw_ferry_wait(sw_ferry *ferry, sw_device_event *event);

/* How many terms one operation on such rows may have, each taking `term_bytes` of a load. That
 * leaves room for another load to be filled meanwhile. */
size_t sw_ferry_most_terms(const sw_ferry *ferry, const sw_row_format *format, size_t term_bytes);
/* How many rows a load on the way down may have. */
size_t sw_ferry_most_departing(const sw_ferry *ferry, const sw_row_format *format,
                               size_t row_bytes);

/* The life of a load on its way up, of which one is open at a time: it is taken, its arrays are
 * added and filled, it is sent, operations that use it are queued, and it is finished. */
sw_status sw_ferry_take(sw_ferry *ferry, size_t bytes, sw_load **load);
sw_twin sw_ferry_add(const sw_ferry *ferry, sw_load *load, size_t bytes);
sw_status sw_ferry_send(sw_ferry *ferry, sw_load *load);
/* Returns the `status` of those operations, or a failure of its own. */
sw_status sw_ferry_finish(sw_ferry *ferry, sw_load *load, sw_status status);

/* Queues a copy of the start of an array, in the trip's order. */
sw_status sw_ferry_copy(sw_ferry *ferry, sw_device_direction direction, sw_twin array,
                        size_t bytes);

/* The same for the way down. Taking gives NULL if the ring has no room. Sending queues the copy of
 * that array behind the trip's work so far, and finishes the load. */
sw_status sw_ferry_take_down(sw_ferry *ferry, size_t bytes, sw_load **load);
sw_status sw_ferry_send_down(sw_ferry *ferry, sw_load *load, sw_twin array, size_t bytes);

/* NULL if the ring is empty. */
static inline sw_load *sw_ring_oldest(const sw_ring *ring) {
    return ring->oldest < ring->next ? &ring->loads[ring->oldest % ring->most_loads] : NULL;
}

#endif
