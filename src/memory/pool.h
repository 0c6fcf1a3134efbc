/* The host pool: equal blocks, leased to whoever needs them, in one stretch of addresses.
 *
 * One stretch lets small blocks share huge pages, and makes a block's address a matter of its
 * number. Memory goes back to the system only from the top, since a hole in a huge page is not
 * really returned; so to shrink the pool, holders move their highest blocks down. One thread at a
 * time uses a pool. */
#ifndef SW_MEMORY_POOL_H
#define SW_MEMORY_POOL_H

#include <stdbool.h>
#include <stdint.h>

#include "base/list.h"
#include "memory/region.h"

/* The start of every block. */
typedef struct sw_block {
    sw_link link; /* The holder's to use. */
    void *holder; /* NULL while the block is free. */
} sw_block;

typedef struct sw_pool {
    sw_ledger *ledger;
    sw_region arena;
    size_t block_bytes;
    uint64_t most_blocks; /* What the addresses allow. */
    uint64_t limit;       /* What the budget allows now. */
    uint64_t top;         /* One past the highest leased block. */
    uint64_t leased;
    sw_link free_blocks; /* Those below `top`. */
} sw_pool;

sw_status sw_pool_init(sw_pool *pool, sw_ledger *ledger, size_t block_bytes, uint64_t most_blocks);
void sw_pool_destroy(sw_pool *pool);

static inline bool sw_pool_is_exhausted(const sw_pool *pool) {
    return pool->leased >= pool->limit;
}

/* Leases a block of unspecified contents. The pool must not be exhausted, or must have a gap. */
sw_status sw_pool_lease(sw_pool *pool, void *holder, sw_block **block);
void sw_pool_return(sw_pool *pool, sw_block *block);

/* Whether a free block lies below a leased one. The next lease then takes such a block. */
static inline bool sw_pool_has_gap(const sw_pool *pool) {
    return pool->leased < pool->top;
}

static inline sw_block *sw_pool_block(const sw_pool *pool, uint64_t number) {
    return (sw_block *)((char *)pool->arena.base + number * pool->block_bytes);
}

/* Sets the limit, which must be at least `top`, and returns unused memory to the system. */
void sw_pool_set_limit(sw_pool *pool, uint64_t limit);

#endif
