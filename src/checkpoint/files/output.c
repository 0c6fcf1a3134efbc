/* The outputs of stream.h, which write behind their caller.
 *
 * A page that an output fills by itself is written in the background. One that it fills in part may
 * be a neighbour's too, so it is read, merged and written back before the call returns. Since one
 * thread drives all of a file's streams, no two transfers of a page are ever in flight together. */
#include "base/numbers.h"
#include "checkpoint/files/ring.h"

struct sw_output {
    sw_ring ring;
    /* The offset of the first byte that is not handed over. The current part starts with its page.
     */
    uint64_t handed;
};

static sw_status transfer_now(sw_ring *ring, sw_file_direction direction, sw_file_span span) {
    sw_token token;
    sw_queue_submit(ring->queue, &token, ring->file, direction, &span, 1);
    return sw_queue_wait(ring->queue, &token);
}

/* Writes the bytes from `from` to `to`, which lie within the page that is buffered at `page`. */
static sw_status merge_page(sw_ring *ring, char *page, uint64_t from, uint64_t to) {
    char own[SW_PAGE];
    size_t start = from % SW_PAGE;
    sw_file_span span = {page, from - start, SW_PAGE};
    memcpy(own, page + start, to - from);
    memset(page, 0, SW_PAGE);
    if (span.offset < sw_file_length(ring->file))
        SW_TRY(transfer_now(ring, SW_FILE_READ, span));
    memcpy(page + start, own, to - from);
    return transfer_now(ring, SW_FILE_WRITE, span);
}

/* Sends what the current part holds to the file, and turns to the next. */
static sw_status hand_over(sw_output *output) {
    sw_ring *ring = &output->ring;
    sw_ring_shut(ring);
    uint64_t from = output->handed;
    uint64_t to = sw_ring_offset(ring);
    if (from == to)
        return SW_OK;
    SW_TRY(sw_file_extend(ring->file, sw_round_up(to, SW_PAGE)));

    sw_ring_part *part = sw_ring_part_at(ring, 0);
    uint64_t origin = sw_round_down(from, SW_PAGE);
    uint64_t whole_from = sw_min(sw_round_up(from, SW_PAGE), to);
    uint64_t whole_to = sw_max(sw_round_down(to, SW_PAGE), whole_from);
    sw_ring_submit(
        ring, part, SW_FILE_WRITE,
        (sw_file_span){part->base + (whole_from - origin), whole_from, whole_to - whole_from});
    if (from < whole_from)
        SW_TRY(merge_page(ring, part->base, from, whole_from));
    if (whole_to < to)
        SW_TRY(merge_page(ring, part->base + (whole_to - origin), whole_to, to));
    output->handed = to;
    sw_ring_turn(ring);
    return SW_OK;
}

static sw_status make_room(sw_output *output) {
    sw_ring *ring = &output->ring;
    SW_TRY(hand_over(output));
    sw_ring_part *part = sw_ring_part_at(ring, 0);
    SW_TRY(sw_queue_wait(ring->queue, &part->token));
    size_t start = output->handed % SW_PAGE;
    sw_ring_show(ring, part->base + start, ring->part_bytes - start);
    return SW_OK;
}

static sw_status drain(sw_output *output) {
    sw_ring *ring = &output->ring;
    SW_TRY(hand_over(output));
    for (size_t i = 0; i < ring->count; i++)
        SW_TRY(sw_queue_wait(ring->queue, &sw_ring_part_at(ring, i)->token));
    return SW_OK;
}

sw_status sw_output_open(sw_queue *queue, sw_file *file, uint64_t offset, sw_buffer buffer,
                         sw_output **output) {
    sw_ring *ring;
    SW_TRY(sw_ring_open(sizeof(sw_output), queue, file, offset, buffer, &ring));
    *output = (sw_output *)ring;
    (*output)->handed = offset;
    return SW_OK;
}

void sw_output_close(sw_output *output) {
    sw_ring_close((sw_ring *)output);
}

sw_status sw_output_write_across(sw_output *output, const void *bytes, size_t size) {
    sw_ring *ring = &output->ring;
    SW_TRY(sw_ring_check(ring));
    for (size_t done = 0; done < size;) {
        if (sw_ring_room(ring) == 0)
            SW_TRY(sw_ring_note(ring, make_room(output)));
        size_t piece = sw_min(size - done, sw_ring_room(ring));
        memcpy(ring->window.next, (const char *)bytes + done, piece);
        ring->window.next += piece;
        done += piece;
    }
    return SW_OK;
}

sw_status sw_output_flush(sw_output *output) {
    SW_TRY(sw_ring_check(&output->ring));
    return sw_ring_note(&output->ring, drain(output));
}

uint64_t sw_output_offset(const sw_output *output) {
    return sw_ring_offset(&output->ring);
}

uint64_t sw_output_take_checksum(sw_output *output) {
    return sw_ring_take_checksum(&output->ring);
}

sw_status sw_output_write_once(sw_queue *queue, sw_file *file, uint64_t offset, sw_buffer buffer,
                               const void *bytes, size_t size) {
    sw_output *output;
    SW_TRY(sw_output_open(queue, file, offset, buffer, &output));
    sw_status status = sw_output_write(output, bytes, size);
    if (status == SW_OK)
        status = sw_output_flush(output);
    sw_output_close(output);
    return status;
}
