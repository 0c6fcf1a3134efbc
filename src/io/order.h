/* An order: one call's transfer, from the call until its outcome is known. */
#ifndef SW_IO_ORDER_H
#define SW_IO_ORDER_H

#include <stepwell/io.h>

#include "base/list.h"
#include "queue/queue.h"

typedef enum sw_order_kind {
    SW_ORDER_READ,
    SW_ORDER_WRITE,
    SW_ORDER_FENCE, /* Moves nothing, and is complete once the file's earlier orders are. */
} sw_order_kind;

typedef struct sw_order {
    sw_link link;
    struct sw_account *account;
    sw_io_token token;
    sw_order_kind kind;
    char *buffer;
    uint64_t offset;
    size_t size;

    /* The courier's thread alone uses these, until the order is complete. */
    struct sw_open_file *file;
    size_t cut_bytes;
    size_t pieces_in_flight;
    sw_io_stats moved;
    bool lacks_direct_io;

    sw_status status; /* The first failure's. */
    int error_number;
    char *message; /* NULL if there was no memory for it. */
    bool reported;

    char path[]; /* Absolute, since the program may change its folder before the order starts. */
} sw_order;

sw_status sw_order_create(sw_order_kind kind, const char *path, void *buffer, size_t size,
                          uint64_t offset, sw_order **order);
void sw_order_close(sw_order *order);

static inline uint64_t sw_order_end(const sw_order *order) {
    return order->offset + order->size;
}

static inline sw_order *sw_order_at(const sw_link *link) {
    return SW_MEMBER_OF(link, sw_order, link);
}

/* Keeps the calling thread's failure, if `status` is the order's first, and gives up what is not
 * cut yet. */
void sw_order_note(sw_order *order, sw_status status);

/* A complete order's outcome, with the calling thread's message set if it failed. */
sw_status sw_order_report(sw_order *order);

/* Each records a failure, as SW_ERROR_IO. `step` is such as "open". */
sw_status sw_io_fail(const char *step, const char *path, int error);
sw_status sw_order_fail_short(const sw_order *order);

#endif
