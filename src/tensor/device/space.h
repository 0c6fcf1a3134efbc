/* Finding device memory for a replica: in a gap, in a new slab, or in the place of others. */
#ifndef SW_TENSOR_DEVICE_SPACE_H
#define SW_TENSOR_DEVICE_SPACE_H

#include "tensor/device/tier.h"

/* The replica that has all of those pieces, made if need be. It may let go of the mutex before
 * that, but not after. SW_ERROR_BUDGET if views are in the way, and SW_ERROR_SYSTEM if the device
 * has less than the budget. */
sw_status sw_space_claim(sw_tensor *tensor, sw_chunks pieces, sw_waiter *waiter,
                         sw_replica **replica);

/* The same without waiting, and at the cost only of replicas that rank above `rank`; or NULL. Those
 * in the way that are dirty start to go down. */
sw_replica *sw_space_try(sw_tensor *tensor, sw_chunks pieces, uint64_t rank);

/* Frees a slab if its spot is ready. Otherwise it waits until that is nearer, after which the spot
 * must be found anew. */
sw_status sw_space_free_slab(sw_tensor_device_tier *tier, sw_spot *spot, sw_waiter *waiter);

#endif
