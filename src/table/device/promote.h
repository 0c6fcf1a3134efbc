/* Brings rows to the device, a window of distinct keys at a time. The gate must be closed, a device
 * call must be underway, and nothing else may move rows or touch the host's cache until the window
 * has ended. */
#ifndef SW_TABLE_DEVICE_PROMOTE_H
#define SW_TABLE_DEVICE_PROMOTE_H

#include "table/device/moves.h"

/* Which rows stay on the device. The others, and what a key without a row reads as, have their
 * slots only until the window ends. */
typedef enum sw_purpose {
    SW_TO_PASS,     /* None: no row can leave. */
    SW_TO_SERVE,    /* Those that have been wanted before, unless there is room for all. */
    SW_TO_TRAIN,    /* All. */
    SW_TO_PREFETCH, /* All, with no use counted. */
    SW_TO_UPDATE,   /* All, and they count as written. */
    SW_TO_PUT,      /* Likewise, and a key without a row gets one. */
} sw_purpose;

typedef struct sw_promotion {
    sw_table *table;
    sw_purpose purpose;
    sw_move *moves;
    size_t count;
    size_t room;
    uint32_t *cells; /* A hash table of twice the room: a move's number plus 1, or 0. */
    sw_stage *stage; /* Holds the rows that are on disk; or NULL. */
    bool entered;
} sw_promotion;

/* Begins a window of up to `wanted` rows. It takes at least one, if there is a slot for that. */
sw_status sw_promotion_begin(sw_promotion *promotion, sw_table *table, sw_purpose purpose,
                             size_t wanted);

/* Gives the slot of a key that is not on the device, or returns false if the window is full. */
bool sw_promotion_add(sw_promotion *promotion, int64_t key, sw_location location, uint32_t *slot);

void sw_promotion_prefetch(const sw_promotion *promotion, int64_t key);

/* Queues the rows' copies into their slots. A failure leaves every row where it was. */
sw_status sw_promotion_send(sw_promotion *promotion);

/* For a put that could not be queued: the keys that got their rows here are again as they were. */
void sw_promotion_forget_new_rows(const sw_promotion *promotion);

/* After the operations that use the slots have been queued, or after a failure. Rows may move. */
void sw_promotion_end(sw_promotion *promotion);

#endif
