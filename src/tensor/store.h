/* What the tensors of a context share.
 *
 * One mutex guards it, which comes after the context's lock. The mover takes only the mutex, so
 * tables can ask for memory with the context's lock held. Unless they say otherwise, the functions
 * of this layer need the mutex. */
#ifndef SW_TENSOR_STORE_H
#define SW_TENSOR_STORE_H

#include "base/error.h"
#include "context/context.h"
#include "tensor/chunk.h"
#include "tensor/disk/mover.h"
#include "tensor/disk/slots.h"
#include "tensor/plan.h"

typedef struct sw_tensor_store {
    sw_context *context;
    pthread_mutex_t mutex;
    pthread_cond_t changed; /* A chunk was served, failed or left, or a stream let go of some. */
    sw_link tensors;
    size_t chunk_bytes;

    /* The share; see budget/share.h. */
    sw_share share;
    uint64_t fixed_bytes;   /* Structs, records, and tensors that never leave memory. */
    uint64_t movable_bytes; /* The other tensors, wherever they are. */
    uint64_t viewed_bytes;  /* Chunks that callers have acquired. */
    uint64_t asked_bytes;   /* The most that the tables have lately been asked for. */
    /* The most of each in this step, and in the last. */
    uint64_t movable_peaks[2];
    uint64_t viewed_peaks[2];
    uint64_t steps; /* Whose ends have been marked. */

    uint64_t streamed_bytes; /* Pinned by streams. */
    unsigned waiting_streams;
    unsigned lone_streams; /* Those that the disk has failed, and that keep all others out. */
    sw_status lone_status; /* How it failed the latest of them. */
    sw_failure lone_failure;
    unsigned lingering_streams; /* See sw_stream_begin_lingering. */

    /* The room; see memory/room.h. */
    uint64_t used_bytes;
    sw_chunk *overdrawn; /* The chunk, if any, that has the room that is kept for reading. */
    sw_chunk *heap;
    sw_link places[SW_PLACES];
    uint64_t bytes_in[SW_PLACES];
    uint64_t early_bytes;
    bool has_resting; /* Whether any tensor has rested on disk. */
    /* The latest transfer that failed, by direction. */
    sw_status failure_statuses[2];
    sw_failure failures[2];

    sw_disk_slots disk_slots;
    sw_plan plan;
    sw_mover mover;
    /* NULL until a tensor is first used on the device. */
    struct sw_tensor_device_tier *_Atomic tier;
    uint64_t updates; /* Optimizer steps so far. The context's `stream_turn` guards it. */
    atomic_bool warned;
} sw_tensor_store;

/* The context's store, made if need be. Needs no lock. */
sw_status sw_tensor_store_of(sw_context *context, sw_tensor_store **store);

static inline void sw_tensor_store_lock(sw_tensor_store *store) {
    pthread_mutex_lock(&store->mutex);
}

static inline void sw_tensor_store_unlock(sw_tensor_store *store) {
    pthread_mutex_unlock(&store->mutex);
}

static inline void sw_tensor_store_wait(sw_tensor_store *store) {
    pthread_cond_wait(&store->changed, &store->mutex);
}

/* The same, counted as a stall of that tensor's. */
void sw_tensor_stall(sw_tensor *tensor, bool for_room);

/* Takes the context's lock too, for which it lets go of the mutex for a while. */
void sw_tensor_store_lock_context(sw_tensor_store *store);

#endif
