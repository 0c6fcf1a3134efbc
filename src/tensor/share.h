/* The tensors' side of context/sharing.h.
 *
 * Their share of memory is what is fixed, one chunk that is kept for reading with the disk full,
 * and the room. That always holds what callers have acquired and what streams may pin, so a pin is
 * sure to be served. Their share of the disk holds every home. */
#ifndef SW_TENSOR_SHARE_H
#define SW_TENSOR_SHARE_H

#include "tensor/vault.h"

uint64_t sw_share_room(const sw_vault *vault);

/* The most that all streams together pin. */
uint64_t sw_share_stream_bytes(const sw_vault *vault);

/* These may let go of the mutex for a while, to take the context's lock. */

/* Charges a new tensor to the budgets, and promises its homes. */
sw_status sw_share_admit(sw_vault *vault, const sw_tensor *tensor);
/* Makes sure that `bytes` more can be acquired, as long as the mutex is then held. */
sw_status sw_share_make_viewable(sw_vault *vault, uint64_t bytes);
/* Asks for more memory, if that is of use and there may be some. */
void sw_share_seek_more(sw_vault *vault);

/* Undo an admission: first of the chunks, and then of what is fixed. */
void sw_share_dismiss(sw_vault *vault, const sw_tensor *tensor);
void sw_share_refund(sw_vault *vault, const sw_tensor *tensor);

void sw_share_end_step(sw_vault *vault);

/* Serves as `ask_tensors`. It takes the mutex. */
void sw_share_give_back(sw_vault *vault, bool firmly);

#endif
