/* What inputs and outputs share: a buffer cut into parts that take turns, a window on the part in
 * use, and the checksum of what has passed the window. */
#ifndef SW_CHECKPOINT_FILES_RING_H
#define SW_CHECKPOINT_FILES_RING_H

#include "checkpoint/files/stream.h"
#include "kernels/checksum/checksum.h"

#define SW_PAGE ((size_t)SW_FILE_MAX_ALIGNMENT)

enum {
    SW_MOST_PARTS = 16
};

typedef struct sw_ring_part {
    char *base;
    sw_file_span span;
    sw_token token;
} sw_ring_part;

typedef struct sw_ring {
    sw_ring_window window;
    uint64_t end_offset; /* In the file, of the window's end. */
    char *unhashed;      /* From here to the window, bytes have passed but are not in `hash`. */
    const sw_checksummer *checksummer;
    sw_checksum_state hash;

    sw_queue *queue;
    sw_file *file;
    size_t part_bytes;
    size_t count;
    size_t current;
    sw_ring_part parts[SW_MOST_PARTS];

    sw_status status; /* With `failure`, what ended the stream. */
    sw_failure failure;
} sw_ring;

/* Makes a zeroed stream of `bytes`, whose first member is a ring with an empty window at `offset`.
 */
sw_status sw_ring_open(size_t bytes, sw_queue *queue, sw_file *file, uint64_t offset,
                       sw_buffer buffer, sw_ring **ring);
/* Waits for the parts, and frees the stream. NULL is ignored. */
void sw_ring_close(sw_ring *ring);

/* The part that is `ahead` turns after the current one. */
static inline sw_ring_part *sw_ring_part_at(sw_ring *ring, size_t ahead) {
    return &ring->parts[(ring->current + ahead) % ring->count];
}

static inline void sw_ring_turn(sw_ring *ring) {
    ring->current = (ring->current + 1) % ring->count;
}

static inline size_t sw_ring_room(const sw_ring *ring) {
    return (size_t)(ring->window.end - ring->window.next);
}

static inline uint64_t sw_ring_offset(const sw_ring *ring) {
    return ring->end_offset - sw_ring_room(ring);
}

void sw_ring_submit(sw_ring *ring, sw_ring_part *part, sw_file_direction direction,
                    sw_file_span span);

/* Brings the checksum up to the window, and leaves the window empty where it is in the file. That
 * must come before the part is used again. */
void sw_ring_shut(sw_ring *ring);
/* Opens a shut window on the next `size` bytes of the stream, which belong at `bytes`. */
void sw_ring_show(sw_ring *ring, char *bytes, size_t size);

uint64_t sw_ring_take_checksum(sw_ring *ring);

/* Returns `status`, and if that is a failure ends the stream with it. */
sw_status sw_ring_note(sw_ring *ring, sw_status status);
/* Reports anew the failure that ended the stream, if one did. */
sw_status sw_ring_check(const sw_ring *ring);

#endif
