/* Which chunks have memory.
 *
 * Callers change a chunk's flags and refile it; settling then gives room to those that wait, and
 * chooses the ones that are to leave. It keeps a little room clean ahead of need, so that writes
 * run behind the callers. A chunk that arrives takes the very pages of one that leaves, where it
 * can. */
#ifndef SW_TENSOR_MEMORY_ROOM_H
#define SW_TENSOR_MEMORY_ROOM_H

#include "tensor/store.h"

/* The first chunk in a list, or NULL. */
sw_chunk *sw_room_first(const sw_tensor_store *store, sw_chunk_place place);

void sw_room_put(sw_tensor_store *store, sw_chunk *chunk, sw_chunk_place place);

/* Puts a chunk where its flags say, unless it is moving. Settle afterwards. */
void sw_room_refile(sw_tensor_store *store, sw_chunk *chunk);

void sw_room_set_rank(sw_tensor_store *store, sw_chunk *chunk, uint64_t rank);
void sw_room_set_loaded(sw_chunk *chunk, bool loaded);
void sw_room_set_early(sw_tensor_store *store, sw_chunk *chunk, bool early);

/* Has a chunk fetched, at the cost only of those with a higher rank. Settle afterwards. */
void sw_room_want(sw_tensor_store *store, sw_chunk *chunk, uint64_t rank);

/* Does all that can be done without waiting, and wakes whoever can do more. */
void sw_room_settle(sw_tensor_store *store);

/* For the mover. Both settle. */
void sw_room_end_read(sw_tensor_store *store, sw_chunk *chunk, bool succeeded);
void sw_room_end_write(sw_tensor_store *store, sw_chunk *chunk, bool succeeded);

/* Lets the chunks whose writes failed be tried again. */
void sw_room_unstick(sw_tensor_store *store);

/* Gives a chunk the room that is kept for reading with the disk full, which must be free. Until the
 * chunks are within the limit again, only a stream that runs alone may use that one, since any
 * other hold might change it or keep it. It leaves with its last pin. */
bool sw_room_overdraw(sw_tensor_store *store, sw_chunk *chunk);

/* Waits until the chunks are within the limit again. It counts as a stall of `waiter`, if any. */
sw_status sw_room_shrink(sw_tensor_store *store, sw_tensor *waiter);

/* Takes a closed tensor's room, and frees the tensor now or with its last spare. Where there is
 * room for all, closing one that no step makes anew drops every spare. */
void sw_room_retire(sw_tensor_store *store, sw_tensor *tensor);

/* Tries failed writes again, and drops the spares that the whole of this step has not needed.
 * Settle afterwards. */
void sw_room_end_step(sw_tensor_store *store);

/* Frees the closed tensors that are kept for their pages, and tells whether there were any. */
bool sw_room_drop_spares(sw_tensor_store *store);

/* Whether the tensors are more than their room. */
bool sw_room_is_short(const sw_tensor_store *store);

/* Makes the latest failure in that direction the calling thread's. */
sw_status sw_room_fail(const sw_tensor_store *store, sw_file_direction direction);

#endif
