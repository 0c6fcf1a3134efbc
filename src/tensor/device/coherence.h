/* What the host's side of a tensor does about its twin, so that both always see the newest bytes.
 * All of it takes a tensor without a twin too. */
#ifndef SW_TENSOR_DEVICE_COHERENCE_H
#define SW_TENSOR_DEVICE_COHERENCE_H

#include "tensor/memory/hold.h"

/* `memory` is sw_twin_bytes of zeros. */
void sw_twin_init(sw_tensor *tensor, void *memory);

/* Takes a tensor that is being closed off the device. It may let go of the mutex, as may all below
 * but the last two. */
void sw_twin_close(sw_tensor *tensor);

/* Comes before a range is used in its chunks, and gives them what is newer on the device. A change
 * is SW_ERROR_STATE while the device may be making one. After a failure there is nothing to end. */
sw_status sw_twin_begin_host_use(const sw_hold *use);

/* Follows a read once its chunks are pinned, and a change once it is made. */
void sw_twin_end_host_use(const sw_hold *use);
/* The same for a change, after which the replicas that it has outdated are filled again. */
void sw_twin_end_and_refresh(const sw_hold *use);

/* A read that needs no room on the host for what is newer on the device. */
typedef struct sw_twin_request {
    sw_hold range;
    /* Where such bytes go: to their place in `data`, or else in order to `take`. That is only for
     * whoever has the context's `stream_turn`. */
    char *data;
    sw_status (*take)(void *taker, const void *bytes, size_t size);
    void *taker;
    /* Reads a part that is newest in its chunks. */
    sw_status (*read_chunks)(void *user, sw_hold part);
    void *user;
} sw_twin_request;

/* It takes the mutex, but calls back without it. */
sw_status sw_twin_read(const sw_twin_request *request);

/* Takes a tensor off the device, with its bytes. */
sw_status sw_twin_evict(sw_tensor *tensor);

/* Starts the replicas that have any of those pieces newest on their way down. */
void sw_twin_send_down(sw_tensor *tensor, sw_chunks pieces);

/* How many of its bytes are valid on the device. */
uint64_t sw_twin_valid_bytes(const sw_tensor *tensor);

#endif
