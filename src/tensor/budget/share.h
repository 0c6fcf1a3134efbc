/* The tensors' side of context/sharing.h.
 *
 * Their share of memory is what is fixed, one chunk that is kept for reading with the disk full,
 * and the room. That always holds what callers have acquired and what streams may pin, so a pin is
 * sure to be served. Their share of the disk holds every disk slot. */
#ifndef SW_TENSOR_BUDGET_SHARE_H
#define SW_TENSOR_BUDGET_SHARE_H

#include "tensor/memory/hold.h"

/* The tensors, as far as their size goes. The store's fields say what the first three are. */
typedef struct sw_tensor_demand {
    uint64_t fixed;
    uint64_t movable;
    uint64_t viewed;
    uint64_t disk;
} sw_tensor_demand;

/* What they cannot do without, under that host budget. */
sw_share sw_share_least(sw_tensor_demand asked, uint64_t budget, uint64_t chunk_bytes);
/* What the store takes from its first tensor on: itself, and its records. */
uint64_t sw_share_overhead(const sw_tensor_store *store, uint64_t budget);
/* Their demand at its highest in this step and the last. */
sw_tensor_demand sw_share_lately(const sw_tensor_store *store);

uint64_t sw_share_room(const sw_tensor_store *store);

/* The most that all streams together pin. */
uint64_t sw_share_stream_bytes(const sw_tensor_store *store);

/* These may let go of the mutex for a while, to take the context's lock. They leave the message
 * of SW_ERROR_BUDGET to remedy.h. */

/* Charges a new tensor to the budgets, and promises its disk slots. */
sw_status sw_share_admit(sw_tensor_store *store, sw_tensor *tensor);
/* Makes sure that the range can be acquired, as long as the mutex is then held. */
sw_status sw_share_make_viewable(sw_tensor_store *store, const sw_hold *view);
/* Asks for more memory, if that is of use and there may be some. */
void sw_share_seek_more(sw_tensor_store *store);

/* Undo an admission: first of the chunks, and then of what is fixed. */
void sw_share_dismiss(sw_tensor_store *store, const sw_tensor *tensor);
void sw_share_refund(sw_tensor_store *store, const sw_tensor *tensor);

void sw_share_end_step(sw_tensor_store *store);

/* Serves as `ask_tensors`. It takes the mutex. */
sw_status sw_share_give_back(sw_tensor_store *store, bool firmly);

#endif
