#include "table/cache/cache.h"

#include <string.h>

#include "base/numbers.h"

enum {
    TAGS_AHEAD = 32,
    COOLING_FACTOR = 235, /* In 256ths. */
    LEAST_PROBATION_DIVISOR = 32,
};

_Static_assert(sizeof(sw_tag) == 16, "a tag is a quarter of a cache line");
_Static_assert(sizeof(sw_cache_block) <= SW_BLOCK_HEADER_BYTES, "the header fits its line");

uint32_t sw_cache_block_slots(size_t block_bytes, size_t row_bytes, uint64_t pool_blocks) {
    uint64_t room = sw_excess(block_bytes, SW_BLOCK_HEADER_BYTES);
    uint64_t nameable = sw_floor_power_of_two(SW_PAYLOAD_LIMIT / sw_max(pool_blocks, 8));
    return (uint32_t)sw_min(room / (row_bytes + sizeof(sw_tag)), nameable);
}

void sw_cache_init(sw_cache *cache, const sw_pool *pool, size_t row_bytes) {
    uint32_t slots = sw_cache_block_slots(pool->block_bytes, row_bytes, pool->most_blocks);
    *cache = (sw_cache){
        .arena = pool->arena.base,
        .block_bytes = pool->block_bytes,
        .row_bytes = row_bytes,
        .tags_offset = pool->block_bytes - slots * sizeof(sw_tag),
        .block_slots = slots,
        .shift = sw_ceil_log2(slots),
        .probation_hand = {&cache->ring, 0},
        .protected_hand = {&cache->ring, 0},
        .bar = SW_HEAT_OF_USE,
    };
    sw_list_init(&cache->ring);
    sw_list_init(&cache->vacancies);
}

static sw_tag *tags_of(const sw_cache *cache, void *block) {
    return (sw_tag *)((char *)block + cache->tags_offset);
}

/* Blocks */

void sw_cache_attach(sw_cache *cache, sw_block *block) {
    sw_cache_block *header = (sw_cache_block *)block;
    sw_tag *tags = tags_of(cache, block);
    for (uint32_t i = 0; i < cache->block_slots; i++) {
        tags[i].key = i + 1;
        tags[i].state = SW_SLOT_FREE;
    }
    header->first_slot = (uint64_t)((char *)block - cache->arena) / cache->block_bytes
                         << cache->shift;
    header->used = 0;
    header->first_free = 0;
    /* Just behind the hand, where its rows get a whole turn. */
    sw_link_insert_before(cache->probation_hand.link, &block->link);
    sw_link_insert_before(&cache->vacancies, &header->vacancy);
    cache->blocks++;
}

static void step_off(sw_hand *hand, const sw_link *link) {
    if (hand->link == link)
        *hand = (sw_hand){link->next, 0};
}

void sw_cache_detach(sw_cache *cache, sw_block *block) {
    sw_cache_block *header = (sw_cache_block *)block;
    const sw_tag *tags = tags_of(cache, block);
    for (uint32_t i = 0; i < cache->block_slots && cache->protected_rows > 0; i++)
        cache->protected_rows -= tags[i].state == SW_SLOT_PROTECTED;
    step_off(&cache->probation_hand, &block->link);
    step_off(&cache->protected_hand, &block->link);
    sw_link_remove(&block->link);
    if (header->used < cache->block_slots)
        sw_link_remove(&header->vacancy);
    cache->rows -= header->used;
    cache->blocks--;
}

sw_block *sw_cache_sparse_block(const sw_cache *cache) {
    sw_cache_block *best = (sw_cache_block *)SW_MEMBER_OF(cache->ring.next, sw_block, link);
    sw_link *link = cache->vacancies.next;
    for (int tried = 0; tried < 8 && link != &cache->vacancies; tried++, link = link->next) {
        sw_cache_block *header = SW_MEMBER_OF(link, sw_cache_block, vacancy);
        if (header->used < best->used)
            best = header;
    }
    return &best->block;
}

/* Slots */

/* sw_slot_row, rearranged to need fewer instructions. */
bool sw_cache_find_rows(const sw_cache *cache, const sw_location *locations, size_t count,
                        void **rows) {
    char *first_row = cache->arena + SW_BLOCK_HEADER_BYTES;
    size_t row_bytes = cache->row_bytes;
    unsigned shift = cache->shift;
    size_t block_skip = cache->block_bytes - (row_bytes << shift);
    bool all_cached = true;
#pragma GCC unroll 4
    for (size_t i = 0; i < count; i++) {
        uint64_t slot = sw_payload_of(locations[i]);
        if (sw_kind_of(locations[i]) == SW_CACHED) {
            rows[i] = first_row + (slot * row_bytes + (slot >> shift) * block_skip);
        } else {
            rows[i] = NULL;
            all_cached = false;
        }
    }
    return all_cached;
}

uint64_t sw_cache_occupy(sw_cache *cache, int64_t key, sw_slot_state state, uint8_t uses) {
    sw_cache_block *header = SW_MEMBER_OF(cache->vacancies.next, sw_cache_block, vacancy);
    uint32_t number = header->first_free;
    sw_tag *tag = &tags_of(cache, header)[number];
    header->first_free = (uint32_t)tag->key;
    if (++header->used == cache->block_slots)
        sw_link_remove(&header->vacancy);
    cache->rows++;
    cache->protected_rows += state == SW_SLOT_PROTECTED;
    sw_tag_reset(tag, key, state, uses);
    return header->first_slot + number;
}

void sw_cache_occupy_many(sw_cache *cache, const int64_t *keys, size_t count, uint8_t uses,
                          uint64_t *slots) {
    cache->rows += count;
    for (size_t i = 0; i < count;) {
        sw_cache_block *header = SW_MEMBER_OF(cache->vacancies.next, sw_cache_block, vacancy);
        size_t end = sw_min(count, i + cache->block_slots - header->used);
        header->used += (uint32_t)(end - i);
        if (header->used == cache->block_slots)
            sw_link_remove(&header->vacancy);
        sw_tag *tags = tags_of(cache, header);
        uint64_t first_slot = header->first_slot;
        uint32_t number = header->first_free;
        for (; i < end; i++) {
            sw_tag *tag = &tags[number];
            slots[i] = first_slot + number;
            number = (uint32_t)tag->key;
            sw_tag_reset(tag, keys[i], SW_SLOT_PROBATION, uses);
        }
        header->first_free = number;
    }
}

uint64_t sw_cache_adopt(sw_cache *cache, uint64_t detached_slot) {
    const sw_tag *tag = sw_slot_tag(cache, detached_slot);
    uint64_t slot = sw_cache_occupy(cache, tag->key, tag->state, 0);
    memcpy(sw_slot_tag(cache, slot), tag, sizeof *tag);
    memcpy(sw_slot_row(cache, slot), sw_slot_row(cache, detached_slot), cache->row_bytes);
    return slot;
}

void sw_cache_vacate(sw_cache *cache, uint64_t slot) {
    sw_cache_block *header = (sw_cache_block *)sw_slot_block(cache, slot);
    sw_tag *tag = sw_slot_tag(cache, slot);
    cache->rows--;
    cache->protected_rows -= tag->state == SW_SLOT_PROTECTED;
    tag->state = SW_SLOT_FREE;
    tag->key = header->first_free;
    header->first_free = (uint32_t)sw_slot_number(cache, slot);
    if (header->used-- == cache->block_slots)
        sw_link_insert_before(&cache->vacancies, &header->vacancy);
}

void sw_cache_each(const sw_cache *cache, void (*visit)(void *user, uint64_t slot), void *user) {
    for (sw_link *link = cache->ring.next; link != &cache->ring; link = link->next) {
        sw_block *block = SW_MEMBER_OF(link, sw_block, link);
        uint64_t first = sw_cache_first_slot(block);
        const sw_tag *tags = tags_of(cache, block);
        for (uint32_t i = 0; i < cache->block_slots; i++)
            if (tags[i].state != SW_SLOT_FREE)
                visit(user, first + i);
    }
}

/* The policy */

/* Moves the hand just past the next slot in `state`; or to the ring's start, and returns NULL. */
static sw_tag *advance(const sw_cache *cache, sw_hand *hand, sw_slot_state state) {
    for (; hand->link != &cache->ring; *hand = (sw_hand){hand->link->next, 0}) {
        sw_tag *tags = tags_of(cache, SW_MEMBER_OF(hand->link, sw_block, link));
        for (uint32_t i = hand->number; i < cache->block_slots; i++) {
            if (tags[i].state == state) {
                hand->number = i + 1;
                return &tags[i];
            }
        }
    }
    *hand = (sw_hand){cache->ring.next, 0};
    return NULL;
}

static uint8_t heat_of(const sw_tag *tag) {
    return atomic_load_explicit(&tag->heat, memory_order_relaxed);
}

static void set_heat(sw_tag *tag, unsigned heat) {
    atomic_store_explicit(&tag->heat, (uint8_t)heat, memory_order_relaxed);
}

static unsigned with_use(unsigned heat) {
    return sw_min((heat & SW_FULL_HEAT) + (heat & SW_HEAT_ANNOUNCED ? 0 : SW_HEAT_OF_USE),
                  SW_FULL_HEAT) |
           SW_HEAT_FRESH;
}

/* What finding a tag needs, where no store to a tag can alias it. The rest may change meanwhile. */
static sw_cache tag_view(const sw_cache *cache) {
    return (sw_cache){.arena = cache->arena,
                      .block_bytes = cache->block_bytes,
                      .tags_offset = cache->tags_offset,
                      .shift = cache->shift};
}

/* The tag at `i`, or NULL if that location is not cached. Asks for a later one. */
static inline sw_tag *tag_at(const sw_cache *cache, const sw_location *locations, size_t i,
                             size_t later, size_t count) {
    if (later < count && sw_kind_of(locations[later]) == SW_CACHED)
        __builtin_prefetch(sw_slot_tag(cache, sw_payload_of(locations[later])), 0, 2);
    return sw_kind_of(locations[i]) == SW_CACHED ? sw_slot_tag(cache, sw_payload_of(locations[i]))
                                                 : NULL;
}

void sw_cache_warm(const sw_cache *cache, const sw_location *locations, size_t count,
                   size_t stride) {
    const sw_cache view = tag_view(cache);
    size_t ahead = TAGS_AHEAD * stride;
    for (size_t i = 0; i < sw_min(ahead, count); i += stride)
        tag_at(&view, locations, i, i, count);
    for (size_t i = 0; i < count; i += stride) {
        sw_tag *tag = tag_at(&view, locations, i, i + ahead, count);
        if (tag && heat_of(tag) != (SW_FULL_HEAT | SW_HEAT_FRESH))
            set_heat(tag, with_use(heat_of(tag)));
    }
}

void sw_tag_announce(sw_tag *tag) {
    if (heat_of(tag) != (SW_FULL_HEAT | SW_HEAT_FRESH))
        set_heat(tag, with_use(heat_of(tag)) | SW_HEAT_ANNOUNCED);
}

void sw_cache_announce(const sw_cache *cache, const sw_location *locations, size_t count) {
    const sw_cache view = tag_view(cache);
    for (size_t i = 0; i < count; i++) {
        sw_tag *tag = tag_at(&view, locations, i, i + TAGS_AHEAD, count);
        if (tag)
            sw_tag_announce(tag);
    }
}

static unsigned cooled(unsigned heat, uint8_t chance) {
    return (heat / SW_HEAT_STEP * COOLING_FACTOR + chance) / 256 * SW_HEAT_STEP |
           (heat & SW_HEAT_FLAGS);
}

void sw_cache_cool_block(const sw_cache *cache, sw_block *block, uint8_t chance) {
    sw_tag *tags = tags_of(cache, block);
    for (uint32_t i = 0, slots = cache->block_slots; i < slots; i++)
        set_heat(&tags[i], cooled(heat_of(&tags[i]), chance));
}

void sw_cache_cool_bar(sw_cache *cache, uint8_t chance) {
    cache->bar = sw_max(cooled(cache->bar, chance), SW_HEAT_OF_USE);
    cache->coldest_kept = cooled(cache->coldest_kept, chance);
}

size_t sw_cache_mark_changed(const sw_cache *cache, const sw_location *locations, size_t count) {
    const sw_cache view = tag_view(cache);
    size_t on_probation = 0;
    for (size_t i = 0; i < count; i++) {
        sw_tag *tag = tag_at(&view, locations, i, i + TAGS_AHEAD, count);
        if (tag) {
            tag->has_copy = false;
            on_probation += tag->state == SW_SLOT_PROBATION;
        }
    }
    return on_probation;
}

/* A row that is about to be used counts double. */
static unsigned worth_of(unsigned heat) {
    return sw_min((heat & SW_FULL_HEAT) << !!(heat & SW_HEAT_ANNOUNCED), SW_FULL_HEAT);
}

static void demote_one(sw_cache *cache) {
    for (;;) {
        sw_tag *tag = advance(cache, &cache->protected_hand, SW_SLOT_PROTECTED);
        if (!tag) {
            cache->bar =
                sw_min(sw_max(cache->coldest_kept, cache->bar + SW_HEAT_STEP), SW_FULL_HEAT);
            cache->coldest_kept = SW_FULL_HEAT;
            continue;
        }
        unsigned worth = worth_of(heat_of(tag));
        if (worth <= cache->bar) {
            tag->state = SW_SLOT_PROBATION;
            cache->protected_rows--;
            return;
        }
        cache->coldest_kept = sw_min(cache->coldest_kept, worth);
        set_heat(tag, heat_of(tag) & ~SW_HEAT_FRESH);
    }
}

/* At least enough for the batches being prefetched, computed and left behind. */
static uint64_t probation_share(const sw_cache *cache) {
    return sw_clamp(3 * cache->working_rows, cache->rows / LEAST_PROBATION_DIVISOR,
                    cache->rows - cache->rows / 4);
}

void sw_cache_choose_victims(sw_cache *cache, size_t count, uint64_t *slots) {
    /* The victims come on top of the share, or they would be the rows that it is kept for. */
    uint64_t most_protected = sw_excess(cache->rows, probation_share(cache) + count);
    for (size_t chosen = 0; chosen < count;) {
        while (cache->protected_rows > most_protected)
            demote_one(cache);
        sw_hand *hand = &cache->probation_hand;
        sw_tag *tag = advance(cache, hand, SW_SLOT_PROBATION);
        if (!tag)
            continue;
        unsigned heat = heat_of(tag);
        if (worth_of(heat) > cache->bar) {
            tag->state = SW_SLOT_PROTECTED;
            cache->protected_rows++;
        } else if (heat & SW_HEAT_FRESH) {
            set_heat(tag, heat - SW_HEAT_FRESH);
        } else {
            tag->state = SW_SLOT_LEAVING;
            slots[chosen++] =
                sw_cache_first_slot(SW_MEMBER_OF(hand->link, sw_block, link)) + hand->number - 1;
        }
    }
}

void sw_cache_note_working_rows(sw_cache *cache, uint64_t rows) {
    cache->working_rows = sw_max(rows, cache->working_rows - sw_divide_up(cache->working_rows, 8));
}
