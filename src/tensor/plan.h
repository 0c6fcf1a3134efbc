/* The planner: it records each step's uses of tensors, and expects the next step to repeat them.
 *
 * A use has a position: the bytes used before it in its step. A chunk's rank is the position of its
 * next use, so the one needed latest leaves first, which is the best that any order can do. A
 * tensor that was closed leaves its uses to the first new one that turns up in its place; so
 * gradients and activations are planned for, though each step makes them anew. A few uses more or
 * fewer do no harm. After many, and where there is no plan, ranks go by recency. */
#ifndef SW_TENSOR_PLAN_H
#define SW_TENSOR_PLAN_H

#include "memory/region.h"
#include "tensor/chunk.h"

typedef struct sw_use {
    sw_tensor *tensor; /* NULL once it is closed. */
    uint64_t position;
    sw_chunks chunks; /* For a whole tensor, up to UINT32_MAX. */
    uint32_t next;    /* The same tensor's. */
    uint8_t role;
    bool reads : 1;
    bool writes : 1;
    bool on_device : 1;
    bool is_first : 1;
} sw_use;

typedef struct sw_use_list {
    sw_region memory;
    uint32_t count;
    uint64_t bytes;
    bool overflowed;
} sw_use_list;

typedef struct sw_plan {
    sw_use_list recorded;
    sw_use_list expected;
    bool following;
    uint32_t cursor;    /* The next use expected. */
    uint32_t surprises; /* In a row. */
    /* How far prefetching has come. It goes on into the next step. */
    uint64_t scanned_use;
    uint32_t scanned_chunk;
    uint64_t clock;
} sw_plan;

/* How a chunk was used. */
typedef enum sw_manner {
    SW_USED,
    SW_SCANNED, /* In a pass over more than fits: without a plan, the newest leaves first. */
    SW_PEEKED,  /* As by a save: it changes nothing about what stays. */
    SW_FETCHED, /* To be in memory, even if it rests on disk. */
} sw_manner;

/* A use that is expected. */
typedef struct sw_outlook {
    bool known;        /* Whether the plan tells anything. */
    const sw_use *use; /* NULL if there is none. */
    uint64_t position; /* It goes on into the next step. Without a use, the end of this one. */
} sw_outlook;

struct sw_hold;
struct sw_tensor_store;

/* The most memory that the records take under this host budget. */
size_t sw_plan_footprint(uint64_t budget);
void sw_plan_destroy(struct sw_tensor_store *store);

/* Notes that a range is being used. Settle afterwards, here and below. */
void sw_plan_note(const struct sw_hold *range);

/* Wants the chunks that the next uses will read. */
void sw_plan_look_ahead(struct sw_tensor_store *store);

/* Gives a chunk its rank after a use. */
void sw_plan_rank(struct sw_tensor_store *store, sw_chunk *chunk, sw_manner manner);

/* The rank of a chunk that is about to be used. */
uint64_t sw_plan_rank_now(struct sw_tensor_store *store);

/* Ranks chunks anew after a use that has not pinned them. */
void sw_plan_rank_chunks(sw_tensor *tensor, sw_chunks chunks);

/* The position of the next use, and the rank by recency of what has just been used. */
uint64_t sw_plan_position(const sw_plan *plan);
uint64_t sw_plan_tick(sw_plan *plan);

/* The next use of any of those chunks. */
sw_outlook sw_plan_outlook(sw_tensor *tensor, sw_chunks chunks, bool only_on_device);

/* The use that comes after `distance` others. It is known if its tensor is. */
sw_outlook sw_plan_ahead(const sw_plan *plan, uint32_t distance);
/* Whether another use will first change any of its chunks. */
bool sw_plan_is_changed_before(sw_tensor *tensor, const sw_outlook *ahead);
uint64_t sw_plan_bytes_of(const sw_plan *plan, const sw_use *use);

void sw_plan_forget(struct sw_tensor_store *store, sw_tensor *tensor);
void sw_plan_end_step(struct sw_tensor_store *store);

#endif
