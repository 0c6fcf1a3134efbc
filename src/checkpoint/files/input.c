/* The inputs of stream.h, which read ahead of their caller. */
#include "base/numbers.h"
#include "checkpoint/files/ring.h"

struct sw_input {
    sw_ring ring;
    uint64_t end;
    /* The parts from the current one on that were asked for. They hold consecutive pages, up to
     * `requested`. */
    size_t busy;
    uint64_t requested;
    /* How many parts to keep busy. It starts again from one after a long skip, so that hopping
     * through a file does not read all of it. */
    size_t lead;
};

static void read_ahead(sw_input *input) {
    sw_ring *ring = &input->ring;
    while (input->busy < input->lead && input->requested < input->end) {
        sw_ring_part *part = sw_ring_part_at(ring, input->busy++);
        size_t size = sw_min(ring->part_bytes, sw_round_up(input->end - input->requested, SW_PAGE));
        sw_ring_submit(ring, part, SW_FILE_READ,
                       (sw_file_span){part->base, input->requested, size});
        input->requested += size;
    }
}

/* Frees the parts that lie wholly before `offset`. What they hold, or failed to, is not needed. */
static void retire_parts(sw_input *input, uint64_t offset) {
    sw_ring *ring = &input->ring;
    for (; input->busy > 0; input->busy--) {
        sw_ring_part *part = sw_ring_part_at(ring, 0);
        if (offset < part->span.offset + part->span.size)
            return;
        sw_queue_wait(ring->queue, &part->token);
        sw_ring_turn(ring);
        input->lead = sw_min(2 * input->lead, ring->count);
    }
    if (offset - input->requested >= SW_PAGE) {
        input->requested = sw_round_down(offset, SW_PAGE);
        input->lead = 1;
    }
}

/* Opens the window on the next bytes, of which there must be some. */
static sw_status refill(sw_input *input) {
    sw_ring *ring = &input->ring;
    sw_ring_shut(ring);
    uint64_t offset = sw_ring_offset(ring);
    retire_parts(input, offset);
    read_ahead(input);
    sw_ring_part *part = sw_ring_part_at(ring, 0);
    SW_TRY(sw_ring_note(ring, sw_queue_wait(ring->queue, &part->token)));
    uint64_t end = sw_min(part->span.offset + part->span.size, input->end);
    sw_ring_show(ring, part->base + (offset - part->span.offset), end - offset);
    return SW_OK;
}

static sw_status fail_past_end(const sw_file *file, uint64_t offset, uint64_t size, uint64_t end) {
    return sw_fail(SW_ERROR_CORRUPT,
                   "'%s' is truncated or damaged: %s bytes are expected at offset %s, but there "
                   "are only %s; restore it from a copy",
                   sw_file_path(file), sw_count_text(size).text, sw_count_text(offset).text,
                   sw_count_text(sw_excess(end, offset)).text);
}

static sw_status check_request(const sw_input *input, uint64_t size) {
    SW_TRY(sw_ring_check(&input->ring));
    uint64_t offset = sw_ring_offset(&input->ring);
    if (size > input->end - offset)
        return fail_past_end(input->ring.file, offset, size, input->end);
    return SW_OK;
}

sw_status sw_input_open(sw_queue *queue, sw_file *file, uint64_t offset, uint64_t size,
                        sw_buffer buffer, sw_input **input) {
    uint64_t length = sw_file_length(file);
    if (size > sw_excess(length, offset))
        return fail_past_end(file, offset, size, length);
    sw_ring *ring;
    SW_TRY(sw_ring_open(sizeof(sw_input), queue, file, offset, buffer, &ring));
    sw_input *made = (sw_input *)ring;
    made->end = offset + size;
    made->requested = sw_round_down(offset, SW_PAGE);
    made->lead = ring->count;
    if (size > 0)
        read_ahead(made);
    *input = made;
    return SW_OK;
}

void sw_input_close(sw_input *input) {
    sw_ring_close((sw_ring *)input);
}

sw_status sw_input_pour(sw_input *input, uint64_t size, sw_sink sink) {
    SW_TRY(check_request(input, size));
    sw_ring *ring = &input->ring;
    while (size > 0) {
        if (sw_ring_room(ring) == 0)
            SW_TRY(refill(input));
        const char *bytes = ring->window.next;
        size_t piece = sw_min(size, sw_ring_room(ring));
        ring->window.next += piece;
        size -= piece;
        SW_TRY(sink.take(sink.user, bytes, piece));
    }
    return SW_OK;
}

sw_status sw_input_read_across(sw_input *input, void *bytes, size_t size) {
    char *to = bytes;
    return sw_input_pour(input, size, sw_copying_sink(&to));
}

sw_status sw_input_skip(sw_input *input, uint64_t size) {
    SW_TRY(check_request(input, size));
    sw_ring *ring = &input->ring;
    size_t room = sw_ring_room(ring);
    sw_ring_shut(ring);
    ring->end_offset += size;
    if (size < room)
        sw_ring_show(ring, ring->window.next + size, room - size);
    return SW_OK;
}

uint64_t sw_input_offset(const sw_input *input) {
    return sw_ring_offset(&input->ring);
}

uint64_t sw_input_take_checksum(sw_input *input) {
    return sw_ring_take_checksum(&input->ring);
}

sw_status sw_input_read_once(sw_queue *queue, sw_file *file, uint64_t offset, sw_buffer buffer,
                             void *bytes, size_t size) {
    sw_input *input;
    SW_TRY(sw_input_open(queue, file, offset, size, buffer, &input));
    sw_status status = sw_input_read(input, bytes, size);
    sw_input_close(input);
    return status;
}
