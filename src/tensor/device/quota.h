/* The tensors' side of sw_device_sharing, in context/sharing.h. Their share is their slabs, and
 * about as much more as the next one takes. */
#ifndef SW_TENSOR_DEVICE_QUOTA_H
#define SW_TENSOR_DEVICE_QUOTA_H

#include "tensor/device/tier.h"

/* Both let go of the mutex, to take the context's lock. */

/* Asks for room for the next slab of such a replica, if there may be some. Tells whether it did. */
bool sw_slab_quota_seek(sw_tensor_device_tier *tier, uint64_t bytes);
/* Asks for a share of `least`, even beyond the tensors' half. */
sw_status sw_slab_quota_demand(sw_tensor_device_tier *tier, uint64_t least);

/* Frees the empty slabs, or only those that have long been unused, and gives up their share. */
void sw_slab_quota_trim(sw_tensor_device_tier *tier, bool all);

void sw_slab_quota_end_step(sw_tensor_device_tier *tier);

/* Serves as `ask_tensors`. It takes the mutex. */
sw_status sw_slab_quota_give_back(sw_tensor_store *store, uint64_t most);

#endif
