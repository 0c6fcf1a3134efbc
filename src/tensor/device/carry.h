/* Bytes on their way between a tensor's chunks and the device. Carriers carry them ahead of need,
 * and a caller carries what it cannot go on without, so a failure reaches whoever it concerns.
 *
 * All of these let go of the mutex while they wait. */
#ifndef SW_TENSOR_DEVICE_CARRY_H
#define SW_TENSOR_DEVICE_CARRY_H

#include "tensor/device/tier.h"

/* Between a range of the chunks and any device memory, in the order of that way's stream. On the
 * way up, the copy is only queued. `access` is to the chunks, and tells the way. */
sw_status sw_carry_range(sw_tensor *tensor, uint64_t offset, uint64_t size, sw_access access,
                         char *memory);

/* Waits until none of those pieces is being carried that way. */
void sw_carry_await(sw_tensor *tensor, sw_chunks pieces, sw_way way, sw_waiter *waiter);

/* Waits until the work that is queued on a replica is done. That is no stall. */
sw_status sw_carry_await_users(sw_replica *replica, sw_waiter *waiter);

/* Makes those of a replica's pieces valid. It must be pinned or busy. */
sw_status sw_carry_up(sw_replica *replica, sw_chunks range, sw_waiter *waiter);

/* Gives the chunks what those of its pieces have now, and settles it, which may be its end. The
 * pieces stay dirty if they may have changed meanwhile. */
sw_status sw_carry_down(sw_replica *replica, sw_chunks range, sw_waiter *waiter);

#endif
