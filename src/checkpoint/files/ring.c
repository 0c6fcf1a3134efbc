#include "checkpoint/files/ring.h"

#include "base/numbers.h"
#include "base/os_memory.h"

/* A part is large enough for the disk's full rate, yet still in the CPU's cache when it is hashed.
 * A smaller buffer is cut into a few parts all the same, so that the disk is never idle. */
#define MOST_PART_BYTES (512 * SW_KIB)
#define FEW_PARTS 4

static void cut_into_parts(sw_ring *ring, sw_buffer buffer) {
    ring->part_bytes =
        sw_clamp(sw_round_down(buffer.bytes / FEW_PARTS, SW_PAGE), SW_PAGE, MOST_PART_BYTES);
    ring->count = sw_min(buffer.bytes / ring->part_bytes, SW_MOST_PARTS);
    for (size_t i = 0; i < ring->count; i++)
        ring->parts[i].base = buffer.base + i * ring->part_bytes;
}

sw_status sw_ring_open(size_t bytes, sw_queue *queue, sw_file *file, uint64_t offset,
                       sw_buffer buffer, sw_ring **ring) {
    if (buffer.bytes < 2 * SW_PAGE)
        return sw_fail(SW_ERROR_ARGUMENT, "a buffer of %s is too small to stream '%s'",
                       sw_size_text(buffer.bytes).text, sw_file_path(file));
    sw_ring *made = sw_os_allocate(bytes);
    if (!made)
        return SW_ERROR_SYSTEM;
    made->checksummer = sw_checksummer_best();
    made->checksummer->reset(&made->hash);
    made->queue = queue;
    made->file = file;
    made->end_offset = offset;
    sw_ring_show(made, buffer.base, 0);
    cut_into_parts(made, buffer);
    *ring = made;
    return SW_OK;
}

void sw_ring_close(sw_ring *ring) {
    if (!ring)
        return;
    sw_failure failure = sw_failure_save();
    for (size_t i = 0; i < ring->count; i++)
        sw_queue_wait(ring->queue, &ring->parts[i].token);
    sw_failure_restore(&failure);
    sw_os_free(ring);
}

void sw_ring_submit(sw_ring *ring, sw_ring_part *part, sw_file_direction direction,
                    sw_file_span span) {
    part->span = span;
    sw_queue_submit(ring->queue, &part->token, ring->file, direction, &part->span, 1);
}

static void hash_what_passed(sw_ring *ring) {
    ring->checksummer->update(&ring->hash, ring->unhashed,
                              (size_t)(ring->window.next - ring->unhashed));
    ring->unhashed = ring->window.next;
}

void sw_ring_shut(sw_ring *ring) {
    hash_what_passed(ring);
    ring->end_offset = sw_ring_offset(ring);
    ring->window.end = ring->window.next;
}

void sw_ring_show(sw_ring *ring, char *bytes, size_t size) {
    ring->window = (sw_ring_window){bytes, bytes + size};
    ring->unhashed = bytes;
    ring->end_offset += size;
}

uint64_t sw_ring_take_checksum(sw_ring *ring) {
    hash_what_passed(ring);
    uint64_t checksum = ring->checksummer->digest(&ring->hash);
    ring->checksummer->reset(&ring->hash);
    return checksum;
}

sw_status sw_ring_note(sw_ring *ring, sw_status status) {
    if (status != SW_OK) {
        sw_ring_shut(ring);
        ring->status = status;
        ring->failure = sw_failure_save();
    }
    return status;
}

sw_status sw_ring_check(const sw_ring *ring) {
    if (ring->status != SW_OK)
        sw_failure_restore(&ring->failure);
    return ring->status;
}
