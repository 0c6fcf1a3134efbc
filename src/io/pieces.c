#include "io/pieces.h"

#include <string.h>

#include "base/numbers.h"
#include "base/os_memory.h"
#include "io/open_files.h"

#define LARGEST_SLOT SW_MIB

enum {
    LEAST_SLOTS = 8, /* Where the buffer has that many pages. */
    MOST_SLOTS = 32,
    LEAST_PIECES = 8,
    MOST_PIECES = 1024,
};

typedef enum route {
    DIRECT,
    COPIED,
    CACHED,
} route;

typedef struct piece {
    sw_link link;
    sw_io_transfer *transfer;
    uint64_t offset; /* Of the transfer's bytes. A copied read's span has more around them. */
    size_t size;
    route way;
    sw_file_span span;
    sw_token token;
} piece;

struct sw_pieces {
    sw_context *context;
    size_t charged_bytes;

    sw_region buffer; /* Taken when the first piece is copied. */
    size_t slot_bytes;
    size_t slot_count;
    size_t free_slot_count;
    char *free_slots[MOST_SLOTS];

    sw_link in_flight;
    sw_link unused;
    piece all[];
};

sw_status sw_pieces_create(sw_context *context, size_t other_bytes, sw_pieces **pieces) {
    size_t total = context->layout.transfer_bytes;
    size_t count = sw_clamp(total / 16 / sizeof(piece), LEAST_PIECES, MOST_PIECES);
    size_t own_bytes = sizeof(sw_pieces) + count * sizeof(piece);
    sw_pieces *made = sw_os_allocate(own_bytes);
    if (!made)
        return SW_ERROR_SYSTEM;
    made->context = context;
    made->charged_bytes = own_bytes + other_bytes;
    sw_status status = sw_ledger_charge(&context->host, made->charged_bytes);
    if (status != SW_OK) {
        sw_os_free(made);
        return status;
    }
    size_t room = total - sw_region_cost(made->charged_bytes);
    made->slot_bytes =
        sw_clamp(sw_floor_power_of_two(total / LEAST_SLOTS), SW_FILE_MAX_ALIGNMENT, LARGEST_SLOT);
    made->slot_count = sw_min(room / made->slot_bytes, MOST_SLOTS);
    sw_list_init(&made->in_flight);
    sw_list_init(&made->unused);
    for (size_t i = 0; i < count; i++)
        sw_link_insert_before(&made->unused, &made->all[i].link);
    *pieces = made;
    return SW_OK;
}

void sw_pieces_close(sw_pieces *pieces) {
    if (!pieces)
        return;
    sw_region_release(&pieces->buffer, &pieces->context->host);
    sw_ledger_refund(&pieces->context->host, pieces->charged_bytes);
    sw_os_free(pieces);
}

static sw_status take_buffer(sw_pieces *self) {
    if (self->buffer.bytes > 0)
        return SW_OK;
    size_t bytes = self->slot_count * self->slot_bytes;
    SW_TRY(sw_region_reserve(&self->buffer, bytes));
    SW_TRY(sw_region_grow(&self->buffer, &self->context->host, bytes));
    for (size_t i = self->slot_count; i-- > 0;)
        self->free_slots[self->free_slot_count++] =
            (char *)self->buffer.base + i * self->slot_bytes;
    return SW_OK;
}

static char *callers_bytes(const piece *part) {
    return part->transfer->buffer + (part->offset - part->transfer->offset);
}

/* Direct pieces take whole pages of the caller's memory, though a disk may ask for less. A page
 * that is shared with other data could be copied on write after a fork, and a read then lost. */
static route choose_route(const sw_io_transfer *transfer, uint64_t offset, uint64_t *end) {
    const sw_open_file *file = transfer->file;
    *end = sw_io_transfer_end(transfer);
    if (!file->direct)
        return CACHED;
    bool aligned = ((uintptr_t)transfer->buffer - transfer->offset) % sw_os_page_bytes() == 0;
    if (transfer->kind == SW_TRANSFER_READ && !aligned)
        return COPIED;
    /* A block may be larger than a slot, and none may be written both directly and cached. */
    uint64_t block = sw_round_down(offset, file->block_bytes);
    if (block >= transfer->offset && *end - block >= file->block_bytes) {
        *end = sw_round_down(*end, file->block_bytes);
        return aligned ? DIRECT : COPIED;
    }
    *end = sw_min(*end, block + file->block_bytes);
    return transfer->kind == SW_TRANSFER_READ ? COPIED : CACHED;
}

static piece plan(const sw_pieces *self, sw_io_transfer *transfer) {
    piece part = {.transfer = transfer, .offset = transfer->offset + transfer->cut_bytes};
    uint64_t end;
    part.way = choose_route(transfer, part.offset, &end);
    if (part.way == COPIED) {
        uint64_t start = sw_round_down(part.offset, SW_FILE_MAX_ALIGNMENT);
        end = sw_min(end, start + self->slot_bytes);
        part.span = (sw_file_span){NULL, start, sw_round_up(end, SW_FILE_MAX_ALIGNMENT) - start};
    } else {
        part.span = (sw_file_span){callers_bytes(&part), part.offset, end - part.offset};
    }
    part.size = end - part.offset;
    return part;
}

bool sw_pieces_send(sw_pieces *pieces, sw_io_transfer *transfer) {
    if (sw_list_is_empty(&pieces->unused))
        return false;
    piece planned = plan(pieces, transfer);
    bool writing = transfer->kind == SW_TRANSFER_WRITE;
    if (planned.way == COPIED) {
        sw_io_transfer_note(transfer, take_buffer(pieces));
        if (pieces->free_slot_count == 0)
            return transfer->status != SW_OK;
        planned.span.buffer = pieces->free_slots[--pieces->free_slot_count];
        if (writing)
            memcpy(planned.span.buffer, callers_bytes(&planned), planned.size);
    }
    piece *part = SW_MEMBER_OF(pieces->unused.previous, piece, link);
    sw_link_remove(&part->link);
    *part = planned;
    sw_link_insert_before(&pieces->in_flight, &part->link);
    transfer->cut_bytes += part->size;
    transfer->pieces_in_flight++;
    sw_queue_submit_ringing(pieces->context->queue, SW_BELL_OF_NAMED_FILES, &part->token,
                            part->way == CACHED ? transfer->file->cached : transfer->file->direct,
                            writing ? SW_FILE_WRITE : SW_FILE_READ, &part->span, 1);
    return true;
}

/* A file may give up direct I/O at any transfer. */
static void count_bytes(const piece *part) {
    sw_io_transfer *transfer = part->transfer;
    bool refused = !transfer->file->direct || !sw_file_is_direct(transfer->file->direct);
    if (refused || part->way == CACHED)
        transfer->moved.cached_bytes += part->size;
    else if (part->way == COPIED)
        transfer->moved.copied_bytes += part->size;
    else
        transfer->moved.direct_bytes += part->size;
    transfer->lacks_direct_io |= refused;
}

static void finish(sw_pieces *self, piece *part) {
    sw_io_transfer *transfer = part->transfer;
    sw_status status = sw_queue_wait(self->context->queue, &part->token);
    sw_io_transfer_note(transfer,
                        status == SW_ERROR_CORRUPT ? sw_io_transfer_fail_short(transfer) : status);
    if (status == SW_OK)
        count_bytes(part);
    if (part->way == COPIED) {
        char *slot = part->span.buffer;
        if (status == SW_OK && transfer->kind == SW_TRANSFER_READ)
            memcpy(callers_bytes(part), slot + (part->offset - part->span.offset), part->size);
        self->free_slots[self->free_slot_count++] = slot;
    }
    transfer->pieces_in_flight--;
    sw_link_remove(&part->link);
    sw_link_insert_before(&self->unused, &part->link);
}

sw_io_transfer *sw_pieces_collect(sw_pieces *pieces) {
    for (sw_link *link = pieces->in_flight.next; link != &pieces->in_flight; link = link->next) {
        piece *part = SW_MEMBER_OF(link, piece, link);
        if (sw_queue_poll(pieces->context->queue, &part->token)) {
            finish(pieces, part);
            return part->transfer;
        }
    }
    return NULL;
}
