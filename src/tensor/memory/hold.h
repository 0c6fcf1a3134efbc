/* Keeping a range of a tensor in memory. Whoever begins a hold has made sure that the room has
 * space for it; see budget/share.h. */
#ifndef SW_TENSOR_MEMORY_HOLD_H
#define SW_TENSOR_MEMORY_HOLD_H

#include "tensor/store.h"

typedef struct sw_hold {
    sw_tensor *tensor;
    uint64_t offset;
    size_t size;
    sw_access access;
    /* Its bytes are on their way to or from the device, whose side counts the stall and the change.
     */
    bool for_device;
} sw_hold;

static inline sw_hold sw_hold_of(sw_tensor *tensor, uint64_t offset, size_t size,
                                 sw_access access) {
    return (sw_hold){tensor, offset, size, access, false};
}

static inline char *sw_hold_data(const sw_hold *hold) {
    return hold->tensor->base + hold->offset;
}

/* Of its chunks, those that no caller has acquired. */
uint64_t sw_hold_unviewed_bytes(const sw_hold *hold);

/* Pins the chunks, which starts to bring them in. Settle afterwards. */
void sw_hold_begin(const sw_hold *hold);

bool sw_hold_is_ready(const sw_hold *hold);

/* Notes that a hold that is ready is now used. */
void sw_hold_use(const sw_hold *hold);

/* Waits until the range is ready, and does that. After a failure no byte has changed, and the hold
 * is still to be ended. See sw_room_overdraw. */
sw_status sw_hold_await(const sw_hold *hold, bool may_overdraw);

/* Settle afterwards. */
void sw_hold_end(const sw_hold *hold, sw_manner manner);

#endif
