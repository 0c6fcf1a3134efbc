/* A table's rows in memory, in blocks leased from the pool, and the choice of which leave first.
 *
 * The policy keeps the rows that are used most often, by a count that cools as rows are evicted:
 * their heat. Two clock hands run it, so it needs no lists. A row starts on probation, and has a
 * whole turn of the first hand there. That hand then protects it if it is hotter than the bar, and
 * otherwise evicts it. The second hand puts protected rows that are no hotter than the bar back on
 * probation, while they crowd out its share; and each of its turns raises the bar. So the bar
 * follows the coldest rows worth keeping, and keys that come once never push out a hot row. */
#ifndef SW_TABLE_CACHE_CACHE_H
#define SW_TABLE_CACHE_CACHE_H

#include <stdatomic.h>

#include "memory/pool.h"
#include "table/location.h"

typedef enum sw_slot_state {
    SW_SLOT_FREE,
    SW_SLOT_PROBATION,
    SW_SLOT_PROTECTED,
    SW_SLOT_LEAVING, /* Chosen for eviction. */
} sw_slot_state;

/* The most uses that a staged row or a device slot counts. */
enum {
    SW_MOST_HEAT = 7
};

/* A tag's heat is a count in fixed point, above two flags. It stops at about six uses, so that a
 * row which is no longer wanted cools soon, however hot it was. */
enum {
    SW_HEAT_FRESH = 1,     /* Used since a hand last looked at it, so it stays another turn. */
    SW_HEAT_ANNOUNCED = 2, /* A prefetch has counted its next use already. */
    SW_HEAT_FLAGS = 3,
    SW_HEAT_STEP = 4,
    SW_HEAT_OF_USE = 10 * SW_HEAT_STEP,
    SW_FULL_HEAT = 63 * SW_HEAT_STEP,
    SW_COOLINGS_TO_HALVE = 8,
};

/* What is known of a slot. Tags are kept apart from rows, so that rows stay aligned. */
typedef struct sw_tag {
    int64_t key; /* In a free slot, the number of the block's next free one. */
    /* While the row is unchanged since it was read: its place in the log, and the generation of
     * that segment. It can then leave without a write. */
    uint32_t copy_low;
    uint8_t copy_high : 2;
    uint8_t has_copy : 1;
    uint8_t copy_generation;
    uint8_t state;
    _Atomic uint8_t heat; /* Readers race to raise it, and may lose a count. */
} sw_tag;

/* A block is this header, its rows from SW_BLOCK_HEADER_BYTES on, then their tags. */
typedef struct sw_cache_block {
    sw_block block; /* Linked into `ring`. */
    sw_link vacancy;
    uint64_t first_slot;
    uint32_t used;
    uint32_t first_free;
} sw_cache_block;

enum {
    SW_BLOCK_HEADER_BYTES = 64
};

typedef struct sw_hand {
    sw_link *link;
    uint32_t number;
} sw_hand;

/* A slot is its block's number in the pool, shifted, plus its number in the block. */
typedef struct sw_cache {
    char *arena;
    size_t block_bytes;
    size_t row_bytes;
    size_t tags_offset;
    uint32_t block_slots;
    unsigned shift;

    sw_link ring;      /* All blocks. */
    sw_link vacancies; /* Blocks with a free slot. */
    uint64_t blocks;
    uint64_t rows;
    uint64_t protected_rows;
    uint64_t working_rows; /* Rows not yet hot that one training step has lately needed. */
    sw_hand probation_hand;
    sw_hand protected_hand;
    unsigned bar;          /* At least one use. */
    unsigned coldest_kept; /* By the second hand, in this turn. */
} sw_cache;

/* How many rows fit a block, in a pool of `pool_blocks`. 0 if a row is too wide. */
uint32_t sw_cache_block_slots(size_t block_bytes, size_t row_bytes, uint64_t pool_blocks);

void sw_cache_init(sw_cache *cache, const sw_pool *pool, size_t row_bytes);

static inline char *sw_slot_block(const sw_cache *cache, uint64_t slot) {
    return cache->arena + (slot >> cache->shift) * cache->block_bytes;
}

static inline uint64_t sw_slot_number(const sw_cache *cache, uint64_t slot) {
    return slot & ((UINT64_C(1) << cache->shift) - 1);
}

static inline void *sw_slot_row(const sw_cache *cache, uint64_t slot) {
    return sw_slot_block(cache, slot) + SW_BLOCK_HEADER_BYTES +
           sw_slot_number(cache, slot) * cache->row_bytes;
}

static inline sw_tag *sw_slot_tag(const sw_cache *cache, uint64_t slot) {
    return (sw_tag *)(sw_slot_block(cache, slot) + cache->tags_offset) +
           sw_slot_number(cache, slot);
}

static inline uint64_t sw_cache_first_slot(const sw_block *block) {
    return ((const sw_cache_block *)block)->first_slot;
}

static inline uint64_t sw_cache_free_slots(const sw_cache *cache) {
    return cache->blocks * cache->block_slots - cache->rows;
}

static inline uint64_t sw_tag_copy(const sw_tag *tag) {
    return (uint64_t)tag->copy_high << 32 | tag->copy_low;
}

/* For a row without a copy. */
static inline void sw_tag_reset(sw_tag *tag, int64_t key, sw_slot_state state, uint8_t uses) {
    tag->key = key;
    tag->has_copy = false;
    tag->state = (uint8_t)state;
    unsigned heat = uses * SW_HEAT_OF_USE;
    atomic_store_explicit(&tag->heat, heat < SW_FULL_HEAT ? heat : SW_FULL_HEAT,
                          memory_order_relaxed);
}

/* Its count in whole uses, rounded up or down by `chance`. */
static inline unsigned sw_tag_uses(const sw_tag *tag, uint8_t chance) {
    unsigned heat = atomic_load_explicit(&tag->heat, memory_order_relaxed) & SW_FULL_HEAT;
    return (heat + chance * SW_HEAT_OF_USE / 256) / SW_HEAT_OF_USE;
}

static inline void sw_tag_set_copy(sw_tag *tag, uint64_t place, uint32_t generation) {
    tag->copy_low = (uint32_t)place;
    tag->copy_high = place >> 32 & 3;
    tag->copy_generation = (uint8_t)generation;
    tag->has_copy = true;
}

/* Gives each cached location's row, and NULL for the others. Returns whether all were cached. */
bool sw_cache_find_rows(const sw_cache *cache, const sw_location *locations, size_t count,
                        void **rows);

/* Counts a use of every `stride`th location that is cached. Readers may do this side by side. */
void sw_cache_warm(const sw_cache *cache, const sw_location *locations, size_t count,
                   size_t stride);

/* Counts the use that a prefetch foretells, which then adds nothing itself. */
void sw_cache_announce(const sw_cache *cache, const sw_location *locations, size_t count);
void sw_tag_announce(sw_tag *tag);

/* Cools a block's rows, or the bar. `chance` decides how they round. Needs no gate. */
void sw_cache_cool_block(const sw_cache *cache, sw_block *block, uint8_t chance);
void sw_cache_cool_bar(sw_cache *cache, uint8_t chance);

/* Notes that the cached ones no longer equal their copies. Returns how many are on probation. */
size_t sw_cache_mark_changed(const sw_cache *cache, const sw_location *locations, size_t count);

/* Adds a leased block, all of it free. */
void sw_cache_attach(sw_cache *cache, sw_block *block);

/* Takes a block out of the cache. Its rows no longer count; the caller moves them with
 * sw_cache_adopt, or drops them. */
void sw_cache_detach(sw_cache *cache, sw_block *block);

/* The block that is cheapest to empty, among the few that are quick to find. */
sw_block *sw_cache_sparse_block(const sw_cache *cache);

/* Takes a free slot, which must exist, for a row without a copy. */
uint64_t sw_cache_occupy(sw_cache *cache, int64_t key, sw_slot_state state, uint8_t uses);

/* The same for `count` rows on probation, a block's worth at a time. */
void sw_cache_occupy_many(sw_cache *cache, const int64_t *keys, size_t count, uint8_t uses,
                          uint64_t *slots);

/* Copies a detached block's slot, with all that is known of it, into a free one. */
uint64_t sw_cache_adopt(sw_cache *cache, uint64_t detached_slot);

void sw_cache_vacate(sw_cache *cache, uint64_t slot);

/* Marks the `count` least valuable rows as leaving; the cache must have that many. The caller
 * vacates each, or puts it back on probation. */
void sw_cache_choose_victims(sw_cache *cache, size_t count, uint64_t *slots);

/* Notes that a step needs `rows` rows that are not yet hot, so that probation lasts from their
 * prefetch to their update. */
void sw_cache_note_working_rows(sw_cache *cache, uint64_t rows);

/* Calls `visit` on each occupied slot. */
void sw_cache_each(const sw_cache *cache, void (*visit)(void *user, uint64_t slot), void *user);

#endif
