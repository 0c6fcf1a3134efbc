/* The structs of a tensor and of its chunks.
 *
 * A tensor has addresses for all of its bytes, so any range of it is contiguous. Only the chunks
 * that have room have memory behind them. The store's mutex guards whatever changes here. */
#ifndef SW_TENSOR_CHUNK_H
#define SW_TENSOR_CHUNK_H

#include <stdbool.h>

#include <stepwell/tensor.h>

#include "base/fair_lock.h"
#include "base/list.h"
#include "base/numbers.h"

/* Where a chunk stands. But for the first two, a place is a list, first in, first out. */
typedef enum sw_chunk_place {
    SW_NOWHERE, /* Pinned and served, or else out of memory and not wanted. */
    SW_RANKED,  /* In memory and unused: in the heap. */
    SW_WAITING, /* Pinned, and without room. */
    SW_SOON,    /* Wanted soon, and without room. */
    SW_URGENT,  /* Pinned, and to be read. */
    SW_TO_READ, /* Wanted soon, and to be read. */
    SW_READING,
    SW_TO_WRITE, /* Chosen to leave. */
    SW_WRITING,
    SW_STANDBY, /* Chosen to leave, and clean: its room is anybody's. */
    SW_STUCK,   /* Chosen to leave, but its write failed. */
    SW_SPARE,   /* Of a closed tensor: kept for the sake of its pages. */
    SW_PLACES,
} sw_chunk_place;

/* The rank of a chunk that nothing is known of. Higher ranks leave memory first. */
#define SW_FIRST_OUT UINT64_MAX

typedef struct sw_chunk {
    sw_link link;
    struct sw_chunk *child; /* In the heap. */
    sw_tensor *tensor;
    uint64_t rank;
    uint64_t recency; /* Its rank where no plan tells better. */
    uint64_t checksum;
    uint32_t slot;
    uint32_t pins;
    uint32_t views; /* The pins that a caller has acquired. */
    uint8_t place;
    bool has_slot : 1; /* Without one, a chunk that is not dirty is zeros. */
    bool has_room : 1;
    bool loaded : 1;
    bool dirty : 1;
    bool needs_data : 1; /* For one of its pins. */
    bool wanted : 1;     /* By a prefetch. */
    bool early : 1;      /* Fetched by the plan, and not used yet. */
    bool leaving : 1;    /* Whether or not its room is needed. */
    bool failed : 1;     /* Its pins could not be served. */
} sw_chunk;

#define SW_NO_USE UINT32_MAX

/* A tensor's uses are chained, both in the step being recorded and in the one expected. */
typedef struct sw_chains {
    uint32_t first_recorded;
    uint32_t last_recorded;
    uint32_t first_expected;
    uint32_t next_expected;
    bool lasting; /* It outlived the last step, so it is expected in the next as well. */
} sw_chains;

struct sw_tensor {
    struct sw_tensor_store *store;
    sw_link link;
    sw_dtype dtype;
    sw_role role;
    size_t rank;
    uint64_t *shape;
    uint64_t bytes;

    char *base;
    uint64_t mapped_bytes; /* Whole pages. */
    size_t chunk_bytes;
    uint32_t chunk_count; /* 0 if it never leaves memory. */
    bool rests_on_disk;   /* This and the next are by a setting. */
    bool rests_in_memory;
    bool recycles; /* Whether its chunks may trade pages with others. */

    /* Held by a save throughout and by a write, and passed by whoever acquires it to change it. */
    sw_fair_lock turn;
    size_t references;  /* The user's handle, each acquired range, and savers. */
    sw_link views;      /* The acquired ranges; see access/view.h. */
    bool closed;        /* No reference is left. */
    uint64_t closed_in; /* The store's steps by then. */
    uint32_t spares;
    sw_chains chains;
    uint64_t last_update; /* The number of the latest optimizer step that was to change it. */
    uint64_t contents_id; /* Names its bytes as they are, for checkpoints; a change makes it 0. */
    bool may_change;      /* One of the acquired ranges may be for writing. */

    struct sw_twin *twin; /* NULL without a device. */

    uint64_t loaded_bytes;
    uint64_t bytes_read;
    uint64_t bytes_written;
    uint64_t stall_nanoseconds;
    sw_chunk chunks[];
};

/* Whether each step is likely to make it anew. */
static inline bool sw_tensor_recurs(const sw_tensor *tensor) {
    return tensor->role == SW_ROLE_GRADIENT || tensor->role == SW_ROLE_ACTIVATION;
}

/* Chunks `first` up to `end` of a tensor. */
typedef struct sw_chunks {
    uint32_t first;
    uint32_t end;
} sw_chunks;

static inline sw_chunks sw_chunks_of(const sw_tensor *tensor, uint64_t offset, uint64_t size) {
    if (tensor->chunk_count == 0 || size == 0)
        return (sw_chunks){0, 0};
    return (sw_chunks){(uint32_t)(offset / tensor->chunk_bytes),
                       (uint32_t)sw_divide_up(offset + size, tensor->chunk_bytes)};
}

static inline uint32_t sw_chunk_number(const sw_chunk *chunk) {
    return (uint32_t)(chunk - chunk->tensor->chunks);
}

static inline uint64_t sw_chunk_offset(const sw_chunk *chunk) {
    return (uint64_t)sw_chunk_number(chunk) * chunk->tensor->chunk_bytes;
}

static inline char *sw_chunk_data(const sw_chunk *chunk) {
    return chunk->tensor->base + sw_chunk_offset(chunk);
}

/* In whole pages. Only a tensor's last chunk may be short. */
static inline size_t sw_chunk_size(const sw_chunk *chunk) {
    const sw_tensor *tensor = chunk->tensor;
    return sw_min(tensor->chunk_bytes, tensor->mapped_bytes - sw_chunk_offset(chunk));
}

static inline bool sw_chunk_is_moving(const sw_chunk *chunk) {
    return chunk->place == SW_READING || chunk->place == SW_WRITING;
}

#endif
