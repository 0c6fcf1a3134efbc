/* Carries arrays between the host and the device, and orders the tables' work there.
 *
 * A packet is a stretch of staging memory with as much memory on the device. Packets are taken
 * from two rings and come back in order, so the host waits for the device only when it is a whole
 * ring ahead.
 *
 * All row operations form one chain, whatever their streams: a device call begins by having its
 * stream follow the one before. Large packets go up on a stream of their own, which waits for
 * nothing, and rows that leave ahead of need come down on another. Everything here needs the
 * context's lock. */
#ifndef SW_TABLE_DEVICE_CHANNEL_H
#define SW_TABLE_DEVICE_CHANNEL_H

#include "context/context.h"
#include "memory/staging.h"
#include "table/device/state.h"

enum {
    SW_PACKETS_UP = 192,
    SW_PACKETS_DOWN = 64,
    SW_PACKET_SLACK = 512, /* For the alignment and padding of a packet's arrays, at most five. */
};

typedef struct sw_packet {
    size_t offset;
    size_t bytes;
    size_t used;
    sw_device_event *done;  /* After which its memory may be used again. */
    struct sw_table *owner; /* Of rows that are on their way down and still wanted. */
    size_t rows;
} sw_packet;

typedef struct sw_packet_ring {
    size_t offset;
    size_t bytes;
    sw_packet *packets;
    size_t most_packets;
    uint64_t oldest;
    uint64_t next;
} sw_packet_ring;

typedef struct sw_channel {
    sw_context *context;
    sw_device *device;
    const sw_device_ops *ops;
    sw_channel_size size;
    sw_staging staging;
    sw_region notes;     /* Host memory for the moves of one window of rows. */
    char *device_memory; /* The staging memory's counterpart, the workspace and the spare row. */
    float *spare_row;

    sw_device_work work; /* Of the present call. */
    bool underway;
    sw_device_event *last_call;
    sw_device_event *handover;
    sw_device_stream *up_stream; /* Also for calls that no caller's stream has a part in. */
    sw_device_stream *down_stream;
    sw_packet_ring up;
    sw_packet_ring down;
    sw_packet packets[SW_PACKETS_UP + SW_PACKETS_DOWN];
} sw_channel;

/* One array of a packet, on both sides. */
typedef struct sw_array_pair {
    void *host;
    void *device;
} sw_array_pair;

static inline uint64_t sw_channel_device_bytes(sw_channel_size size) {
    return size.staging_bytes + size.workspace_bytes + size.spare_bytes;
}

/* Charges the host's ledger, but not the device's. Sizes are whole pages. */
sw_status sw_channel_create(sw_context *context, sw_channel_size size, sw_channel **channel);
/* Waits for all its work. NULL is ignored. */
void sw_channel_close(sw_channel *channel);

sw_status sw_channel_begin(sw_channel *channel, sw_device_stream *stream);
/* Returns `status`, unless that is SW_OK and the call cannot be ended. */
sw_status sw_channel_end(sw_channel *channel, sw_status status);
/* Blocks until all row operations so far are done. */
sw_status sw_channel_drain(sw_channel *channel);
/* Blocks until the event is done, and counts that as a stall. */
sw_status sw_channel_wait(sw_channel *channel, sw_device_event *event);

/* How many terms one operation on such rows may have, each taking `term_bytes` of a packet. That
 * leaves room for another packet to be filled meanwhile. */
size_t sw_channel_most_terms(const sw_channel *channel, const sw_row_format *format,
                             size_t term_bytes);
/* How many rows a packet on the way down may have. */
size_t sw_channel_most_departing(const sw_channel *channel, const sw_row_format *format,
                                 size_t row_bytes);

/* The life of a packet on its way up, of which one is open at a time: it is taken, its arrays are
 * added and filled, it is sent, operations that use it are queued, and it is finished. */
sw_status sw_channel_take(sw_channel *channel, size_t bytes, sw_packet **packet);
sw_array_pair sw_channel_add(const sw_channel *channel, sw_packet *packet, size_t bytes);
sw_status sw_channel_send(sw_channel *channel, sw_packet *packet);
/* Returns the `status` of those operations, or a failure of its own. */
sw_status sw_channel_finish(sw_channel *channel, sw_packet *packet, sw_status status);

/* Queues a copy of the start of an array, in the call's order. */
sw_status sw_channel_copy(sw_channel *channel, sw_device_direction direction, sw_array_pair array,
                          size_t bytes);

/* The same for the way down. Taking gives NULL if the ring has no room. Sending queues the copy of
 * that array behind the call's work so far, and finishes the packet. */
sw_status sw_channel_take_down(sw_channel *channel, size_t bytes, sw_packet **packet);
sw_status sw_channel_send_down(sw_channel *channel, sw_packet *packet, sw_array_pair array,
                               size_t bytes);

/* NULL if the ring is empty. */
static inline sw_packet *sw_packet_ring_oldest(const sw_packet_ring *ring) {
    return ring->oldest < ring->next ? &ring->packets[ring->oldest % ring->most_packets] : NULL;
}

#endif
