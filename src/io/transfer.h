/* A transfer: one read or write of the user's, from the call until its outcome is known. */
#ifndef SW_IO_TRANSFER_H
#define SW_IO_TRANSFER_H

#include <stepwell/io.h>

#include "base/list.h"
#include "queue/queue.h"

typedef enum sw_io_transfer_kind {
    SW_TRANSFER_READ,
    SW_TRANSFER_WRITE,
    SW_TRANSFER_FENCE, /* Moves nothing, and is complete once the file's earlier transfers are. */
} sw_io_transfer_kind;

typedef struct sw_io_transfer {
    sw_link link;
    struct sw_io_client *client;
    sw_io_token token;
    sw_io_transfer_kind kind;
    char *buffer;
    uint64_t offset;
    size_t size;

    /* The scheduler's thread alone uses these, until the transfer is complete. */
    struct sw_open_file *file;
    size_t cut_bytes;
    size_t pieces_in_flight;
    sw_io_stats moved;
    bool lacks_direct_io;

    sw_status status; /* The first failure's. */
    int error_number;
    char *message; /* NULL if there was no memory for it. */
    bool reported;

    char path[]; /* Absolute, since the program may change its folder before the transfer starts. */
} sw_io_transfer;

sw_status sw_io_transfer_create(sw_io_transfer_kind kind, const char *path, void *buffer,
                                size_t size, uint64_t offset, sw_io_transfer **transfer);
void sw_io_transfer_close(sw_io_transfer *transfer);

static inline uint64_t sw_io_transfer_end(const sw_io_transfer *transfer) {
    return transfer->offset + transfer->size;
}

static inline sw_io_transfer *sw_io_transfer_at(const sw_link *link) {
    return SW_MEMBER_OF(link, sw_io_transfer, link);
}

/* Keeps the calling thread's failure, if `status` is the transfer's first, and gives up what is not
 * cut yet. */
void sw_io_transfer_note(sw_io_transfer *transfer, sw_status status);

/* A complete transfer's outcome, with the calling thread's message set if it failed. */
sw_status sw_io_transfer_report(sw_io_transfer *transfer);

/* Each records a failure, as SW_ERROR_IO. `step` is such as "open". */
sw_status sw_io_fail(const char *step, const char *path, int error);
sw_status sw_io_transfer_fail_short(const sw_io_transfer *transfer);

#endif
