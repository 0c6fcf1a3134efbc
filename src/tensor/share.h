/* The tensors' side of context/sharing.h.
 *
 * Their share of memory is what is fixed, one chunk that is kept for reading with the disk full,
 * and the room. That always holds what callers have acquired and what streams may pin, so a pin is
 * sure to be served. Their share of the disk holds every home. */
#ifndef SW_TENSOR_SHARE_H
#define SW_TENSOR_SHARE_H

#include "tensor/hold.h"

/* The tensors, as far as their size goes. The vault's fields say what the first three are. */
typedef struct sw_tensor_demand {
    uint64_t fixed;
    uint64_t movable;
    uint64_t viewed;
    uint64_t disk;
} sw_tensor_demand;

/* What they cannot do without, under that host budget. */
sw_share sw_share_least(sw_tensor_demand asked, uint64_t budget, uint64_t chunk_bytes);
/* What the vault takes from its first tensor on: itself, and its records. */
uint64_t sw_share_overhead(const sw_vault *vault, uint64_t budget);
/* Their demand at its highest in this step and the last. */
sw_tensor_demand sw_share_lately(const sw_vault *vault);

uint64_t sw_share_room(const sw_vault *vault);

/* The most that all streams together pin. */
uint64_t sw_share_stream_bytes(const sw_vault *vault);

/* These may let go of the mutex for a while, to take the context's lock. They leave the message
 * of SW_ERROR_BUDGET to remedy.h. */

/* Charges a new tensor to the budgets, and promises its homes. */
sw_status sw_share_admit(sw_vault *vault, sw_tensor *tensor);
/* Makes sure that the range can be acquired, as long as the mutex is then held. */
sw_status sw_share_make_viewable(sw_vault *vault, const sw_hold *view);
/* Asks for more memory, if that is of use and there may be some. */
void sw_share_seek_more(sw_vault *vault);

/* Undo an admission: first of the chunks, and then of what is fixed. */
void sw_share_dismiss(sw_vault *vault, const sw_tensor *tensor);
void sw_share_refund(sw_vault *vault, const sw_tensor *tensor);

void sw_share_end_step(sw_vault *vault);

/* Serves as `ask_tensors`. It takes the mutex. */
sw_status sw_share_give_back(sw_vault *vault, bool firmly);

#endif
