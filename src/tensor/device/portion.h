/* The tensors' side of sw_device_sharing, in context/sharing.h. Their share is their slabs, and
 * about as much more as the next one takes. */
#ifndef SW_TENSOR_DEVICE_PORTION_H
#define SW_TENSOR_DEVICE_PORTION_H

#include "tensor/device/deck.h"

/* Both let go of the mutex, to take the context's lock. */

/* Asks for room for the next slab of such a replica, if there may be some. Tells whether it did. */
bool sw_portion_seek(sw_deck *deck, uint64_t bytes);
/* Asks for a share of `least`, even beyond the tensors' half. */
sw_status sw_portion_demand(sw_deck *deck, uint64_t least);

/* Frees the empty slabs, or only those that have long been unused, and gives up their share. */
void sw_portion_trim(sw_deck *deck, bool all);

void sw_portion_end_step(sw_deck *deck);

/* Serves as `ask_tensors`. It takes the mutex. */
sw_status sw_portion_give_back(sw_vault *vault, uint64_t most);

#endif
