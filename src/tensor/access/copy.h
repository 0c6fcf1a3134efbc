/* A whole tensor's bytes, out and in, for checkpoints. Nothing here needs the mutex, and nothing is
 * told to the planner. The caller holds the tensor's turn, and the context's `stream_turn`. */
#ifndef SW_TENSOR_ACCESS_COPY_H
#define SW_TENSOR_ACCESS_COPY_H

#include "tensor/access/stream.h"

/* Gives the bytes to `take` in order, with no lock of the store's held. */
sw_status sw_tensor_pour(sw_tensor *tensor,
                         sw_status (*take)(void *user, const void *bytes, size_t size), void *user);

/* A number that names the tensor's bytes until they change: the one they have, or else `fresh`. It
 * is 0 while an acquired range may change them. */
uint64_t sw_tensor_identify(sw_tensor *tensor, uint64_t fresh);

/* Replaces a tensor's bytes from the first on. Starts zeroed, but for `tensor`. */
typedef struct sw_filler {
    sw_tensor *tensor;
    uint64_t filled;
    sw_stream_slice slice;
} sw_filler;

/* After a failure there is nothing to finish. */
sw_status sw_filler_begin(sw_filler *filler);

/* Takes the next bytes, in pieces of any size. `filler` is an sw_filler. */
sw_status sw_filler_take(void *filler, const void *bytes, size_t size);

/* Must follow, also after a failure. The rest of a chunk that was filled in part becomes zeros. */
void sw_filler_finish(sw_filler *filler);

#endif
