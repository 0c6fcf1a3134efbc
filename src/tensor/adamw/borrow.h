/* An optimizer's use of whole tensors. One that is newest on the device is lent from there, and so
 * takes no room on the host; any other is used in its chunks. The caller has the context's
 * `stream_turn`, and these take the mutex. */
#ifndef SW_TENSOR_ADAMW_BORROW_H
#define SW_TENSOR_ADAMW_BORROW_H

#include "tensor/device/twin.h"

/* A tensor that is only read may be taken many times. If it is lent, the device tier's stream down
 * follows the work on it. After a failure there is nothing to end. */
sw_status sw_borrow_begin(sw_tensor *tensor, sw_access access, bool may_lend);

/* If it is lent, all copies must be done. Otherwise what a change has outdated goes up again. */
void sw_borrow_end(sw_tensor *tensor, sw_access access);

/* Where it is lent from, or NULL. It needs no mutex. */
static inline char *sw_borrowed_data(const sw_tensor *tensor) {
    return tensor->twin && tensor->twin->lent ? tensor->twin->replicas[0].data : NULL;
}

#endif
