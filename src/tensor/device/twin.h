/* What a tensor has on the device. Every tensor of a context with a device has a twin.
 *
 * A twin has a piece for each chunk's worth of bytes, which tells where they are newest. A replica
 * is device memory for a run of pieces, so any range within one is contiguous. A tensor that is
 * small beside the device budget has one replica at most, for all of it; a large one has one for
 * each range in use. The store's mutex guards all of it. */
#ifndef SW_TENSOR_DEVICE_TWIN_H
#define SW_TENSOR_DEVICE_TWIN_H

#include "device/device.h"
#include "tensor/chunk.h"

#define SW_DEVICE_ALIGNMENT 256

typedef enum sw_way {
    SW_UP, /* To the device. */
    SW_DOWN,
    SW_WAYS,
} sw_way;

typedef struct sw_twin_piece {
    struct sw_replica *replica; /* Without one, all below is false. */
    bool valid : 1;             /* The replica has its newest bytes, once its event is done. */
    bool dirty : 1;             /* And the host has not. */
    bool wanted : 1;            /* By a prefetch. */
    bool loading : 1;
    bool saving : 1;
    bool touched : 1; /* It may have changed since the save began. */
} sw_twin_piece;

typedef struct sw_replica {
    sw_link link;            /* In its slab, by address. */
    sw_link queued[SW_WAYS]; /* Zeroed, or in that carrier's queue. */
    sw_tensor *tensor;
    struct sw_slab *slab; /* NULL while the struct is free. */
    char *data;
    uint64_t bytes;
    sw_chunks pieces;
    /* Stands for all that has been queued on this memory, on any stream, but for the work of open
     * views. Whoever uses the memory follows it first, and records it anew afterwards. */
    sw_device_event *event;

    uint64_t rank;    /* As a chunk's: the highest leaves first. */
    uint64_t recency; /* Its rank where no plan tells better. */
    uint64_t used_at; /* The arena's turnover at its last use. */
    uint32_t pins;    /* Callers' views. */
    uint32_t writers; /* Those that may change it. */
    uint32_t busy;    /* Uses that end without a caller's help, and so can be waited for. */
    uint32_t valid_pieces;
    uint32_t dirty_pieces;
    bool early : 1;    /* Fetched ahead, and not used yet. */
    bool arriving : 1; /* Its event may still stand for a copy from the host. */
    bool leaving : 1;  /* Whether or not its memory is needed. */
    bool stuck : 1; /* A carrier has failed to move it, and does not try again until it is used. */
} sw_replica;

typedef struct sw_twin {
    sw_tensor *tensor;
    sw_twin_piece *pieces;
    sw_replica *replicas; /* By first piece. */
    uint32_t piece_count;
    bool whole;
    bool lost; /* The device has failed while it overwrote chunks. Every use gives that fault. */
    sw_link views; /* The ranges that are acquired on the device. */

    uint32_t writers;      /* Calls and views that may be changing it on the device. */
    uint32_t host_writers; /* Likewise on the host. */
    uint32_t host_readers; /* Calls that have yet to pin chunks which they found to be newest. */
    sw_link wishing;       /* Zeroed, or among the device tier's wishes. */
    sw_chunks wish;

    /* See adamw/borrow.h. The context's `stream_turn` guards them. */
    uint32_t borrowers;
    bool lent;
} sw_twin;

static inline bool sw_twin_is_whole(uint64_t bytes, uint64_t device_budget) {
    return bytes <= device_budget / 4;
}

/* The host memory of a twin, which follows the tensor's struct. */
static inline size_t sw_twin_bytes(uint64_t bytes, size_t chunk_bytes, uint64_t device_budget) {
    if (device_budget == 0)
        return 0;
    uint64_t pieces = sw_divide_up(bytes, chunk_bytes);
    return sizeof(sw_twin) + pieces * sizeof(sw_twin_piece) +
           (sw_twin_is_whole(bytes, device_budget) ? 1 : pieces) * sizeof(sw_replica);
}

static inline sw_chunks sw_pieces_of(const sw_tensor *tensor, uint64_t offset, uint64_t size) {
    if (size == 0)
        return (sw_chunks){0, 0};
    return (sw_chunks){(uint32_t)(offset / tensor->chunk_bytes),
                       (uint32_t)sw_divide_up(offset + size, tensor->chunk_bytes)};
}

/* Where a piece starts, or past the last, where the tensor ends. */
static inline uint64_t sw_piece_offset(const sw_tensor *tensor, uint32_t piece) {
    return sw_min((uint64_t)piece * tensor->chunk_bytes, tensor->bytes);
}

static inline uint64_t sw_pieces_bytes(const sw_tensor *tensor, sw_chunks pieces) {
    return sw_piece_offset(tensor, pieces.end) - sw_piece_offset(tensor, pieces.first);
}

static inline sw_chunks sw_pieces_in_both(sw_chunks a, sw_chunks b) {
    return (sw_chunks){(uint32_t)sw_max(a.first, b.first), (uint32_t)sw_min(a.end, b.end)};
}

/* The pieces that a new replica for these would have. */
static inline sw_chunks sw_twin_extent(const sw_twin *twin, sw_chunks pieces) {
    return twin->whole ? (sw_chunks){0, twin->piece_count} : pieces;
}

/* The first replica that has any of the pieces, or NULL. */
static inline sw_replica *sw_twin_first_replica(const sw_twin *twin, sw_chunks pieces) {
    for (uint32_t i = pieces.first; i < sw_min(pieces.end, twin->piece_count); i++)
        if (twin->pieces[i].replica || twin->whole)
            return twin->pieces[i].replica;
    return NULL;
}

/* The one that has all of them, or NULL. */
static inline sw_replica *sw_twin_replica_of(const sw_twin *twin, sw_chunks pieces) {
    sw_replica *replica = twin->pieces[pieces.first].replica;
    return replica && pieces.end <= replica->pieces.end ? replica : NULL;
}

/* The loop's body may drop the replica, but must keep the mutex. */
#define SW_EACH_REPLICA(replica, twin, range)                                    \
    for (sw_replica * (replica) = sw_twin_first_replica(twin, range); (replica); \
         (replica) = sw_twin_first_replica(twin, (sw_chunks){(replica)->pieces.end, (range).end}))

#define SW_ALL_PIECES ((sw_chunks){0, UINT32_MAX})

/* The address on the device of one of the tensor's bytes. */
static inline char *sw_replica_at(const sw_replica *replica, uint64_t offset) {
    return replica->data + (offset - sw_piece_offset(replica->tensor, replica->pieces.first));
}

static inline bool sw_replica_is_all_valid(const sw_replica *replica) {
    return replica->valid_pieces == replica->pieces.end - replica->pieces.first;
}

/* Whether its memory could be taken at once. */
static inline bool sw_replica_is_ready(const sw_replica *replica) {
    return replica->pins == 0 && replica->busy == 0 && replica->dirty_pieces == 0;
}

#endif
