/* The tensors' device memory: slabs, and the replicas in them.
 *
 * A runtime takes long to allocate, and waits for the whole device to free. So slabs are kept, and
 * replicas take each other's places in them. They start small and double up to a standard size. A
 * larger one is only for replicas of at least half its size, so that a small view cannot block it.
 */
#ifndef SW_TENSOR_DEVICE_ARENA_H
#define SW_TENSOR_DEVICE_ARENA_H

#include "context/context.h"
#include "tensor/device/twin.h"

enum {
    SW_MOST_SLABS = 128
};

typedef struct sw_slab {
    char *memory; /* NULL while the struct is free. */
    uint64_t bytes;
    uint64_t taken_bytes;
    sw_link replicas;
    uint64_t used_at;     /* The turnover at its last use. */
    uint64_t ended_steps; /* Since then. */
} sw_slab;

typedef struct sw_arena {
    sw_context *context;
    uint64_t bytes;    /* Of all slabs. */
    uint64_t ceiling;  /* Where the device itself has had no more. */
    uint64_t slack;    /* What a slab may lose to alignment, once the runtime has shown that. */
    uint64_t turnover; /* The bytes of all replicas so far. */
    sw_slab slabs[SW_MOST_SLABS];
} sw_arena;

/* A place for a replica, and the replicas from `first` up to `end` that are in its way. */
typedef struct sw_spot {
    sw_slab *slab; /* NULL for no place. */
    char *data;
    sw_link *first;
    sw_link *end;
    uint64_t rank; /* The lowest of theirs. */
    uint64_t displaced_bytes;
    bool ready; /* Whether all of them are. */
} sw_spot;

#define SW_EACH_IN_SPOT(replica, spot)                                 \
    for (sw_replica * (replica) = (sw_replica *)(void *)(spot)->first; \
         &(replica)->link != (spot)->end; (replica) = (sw_replica *)(void *)(replica)->link.next)

/* The slab that would be made next for a replica, were there room; and the least that would do. */
uint64_t sw_arena_next_slab(const sw_arena *arena, uint64_t bytes);
uint64_t sw_arena_least_slab(const sw_arena *arena, uint64_t bytes);

/* What may still be allocated: within the tensors' share, and as far as the device is known to
 * have it. */
uint64_t sw_arena_room(const sw_arena *arena);

/* What the tensors could have without taking any from the tables. */
uint64_t sw_arena_reach(const sw_arena *arena);

/* The smallest gap that fits. */
sw_spot sw_arena_find_gap(sw_arena *arena, uint64_t bytes);

/* The place whose replicas are needed latest, of those where none is pinned or ranks below `least`.
 */
sw_spot sw_arena_find_victims(sw_arena *arena, uint64_t bytes, uint64_t least, bool only_ready);

/* The same among whole slabs. `total` gets the bytes of all that have no pinned replica. */
sw_spot sw_arena_find_slab(sw_arena *arena, bool only_ready, uint64_t *total);

/* A slab of no use to such a replica, and long unused by those that it suits. */
sw_spot sw_arena_find_stale_slab(sw_arena *arena, uint64_t bytes);

/* Makes a slab for a replica. Without room, or if the device has none, there is no spot. */
sw_status sw_arena_grow(sw_arena *arena, uint64_t bytes, sw_spot *spot);

/* It must be empty, and out of use by every stream. */
void sw_arena_free(sw_arena *arena, sw_slab *slab);

/* The most of that budget which a pinned replica can keep from one of `wanted` bytes; and what
 * that one needs itself. */
uint64_t sw_arena_blocked_by(const sw_arena *arena, uint64_t budget, uint64_t pinned,
                             uint64_t wanted);
uint64_t sw_arena_needed_for(const sw_arena *arena, uint64_t budget, uint64_t wanted);

#endif
