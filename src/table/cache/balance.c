#include "table/cache/balance.h"

#include "table/budget/sharing.h"
#include "table/cache/eviction.h"

enum {
    /* A row that left too early shows as much need for memory as this many hits. */
    HITS_PER_RETURN = 16,
    /* On average, an eviction pays for a look at no more tables than this. */
    TABLES_PER_EVICTION = 16,
};

static void note_crowding(sw_table_store *store) {
    const sw_pool *pool = &store->context->pool;
    store->crowded = pool->leased >= pool->limit - pool->limit / 8;
}

static sw_status add_block(sw_table *table) {
    sw_block *block;
    SW_TRY(sw_pool_lease(&table->context->pool, table, &block));
    sw_cache_attach(&table->cache, block);
    return SW_OK;
}

/* Moves a block's rows into the table's other blocks, which must have room, and returns it. */
static void dissolve(sw_table *table, sw_block *block) {
    sw_cache *cache = &table->cache;
    uint64_t first = sw_cache_first_slot(block);
    uint64_t end = first + cache->block_slots;
    sw_cache_detach(cache, block);
    for (uint64_t slot = first; slot < end; slot++) {
        if (slot + 8 < end)
            sw_index_prefetch(&table->index, sw_slot_tag(cache, slot + 8)->key);
        const sw_tag *tag = sw_slot_tag(cache, slot);
        if (tag->state != SW_SLOT_FREE)
            sw_entry_set(sw_index_find(&table->index, tag->key),
                         sw_location_make(SW_CACHED, sw_cache_adopt(cache, slot)));
    }
    sw_pool_return(&table->context->pool, block);
}

static uint64_t slots_short_of_a_block(const sw_table *table) {
    return sw_excess(table->cache.block_slots, sw_cache_free_slots(&table->cache));
}

static sw_status give_up_block(sw_table *table) {
    sw_status status = SW_OK;
    sw_gate_close(&table->gate);
    while (status == SW_OK && slots_short_of_a_block(table) > 0)
        status = sw_evict_rows(table, sw_min(slots_short_of_a_block(table), SW_MOST_EVICTED));
    if (status == SW_OK)
        dissolve(table, sw_cache_sparse_block(&table->cache));
    sw_gate_open(&table->gate);
    return status;
}

/* Choosing who gives */

/* Activity counts for half once a quarter of the pool has been evicted after it. */
static bool is_time_to_halve(sw_table_store *store) {
    const sw_pool *pool = &store->context->pool;
    bool halve = store->evicted_bytes > pool->limit * pool->block_bytes / 4;
    if (halve)
        store->evicted_bytes = 0;
    return halve;
}

static void update_activity(sw_table *table, bool halve) {
    sw_activity *activity = &table->activity;
    uint64_t uses = table->lookups + table->lone_writes;
    activity->uses = (activity->uses + uses - activity->uses_counted) >> halve;
    activity->uses_counted = uses;
    activity->fills >>= halve;
    activity->returns >>= halve;
}

/* What a block is worth to a table that has some. Keys that come once add nothing to it. */
static double worth(const sw_table *table) {
    if (slots_short_of_a_block(table) == 0)
        return -1;
    const sw_activity *activity = &table->activity;
    uint64_t hits = sw_excess(activity->uses, activity->fills);
    return (double)sw_max(activity->returns * HITS_PER_RETURN, hits) / (double)table->cache.blocks;
}

/* The table that loses least by giving up a block. Some table must have one. */
static sw_table *find_donor(sw_table_store *store) {
    bool halve = is_time_to_halve(store);
    sw_table *donor = NULL;
    uint64_t tables = 0;
    SW_EACH_TABLE(table, store) {
        tables++;
        update_activity(table, halve);
        if (table->cache.blocks > 0 && (!donor || worth(table) < store->least_worth)) {
            donor = table;
            store->least_worth = worth(table);
        }
    }
    store->evictions_until_search = tables / TABLES_PER_EVICTION;
    return donor;
}

static bool makes_own_room(const sw_table *table) {
    return table->cache.blocks > 0 && 2 * table->store->least_worth >= worth(table);
}

/* The table that gives this one a block, or NULL if it is to evict its own rows. */
static sw_table *find_donor_for(sw_table *table) {
    sw_table_store *store = table->store;
    update_activity(table, false);
    if (store->evictions_until_search > 0 && makes_own_room(table)) {
        store->evictions_until_search--;
        return NULL;
    }
    sw_table *donor = find_donor(store);
    return makes_own_room(table) ? NULL : donor;
}

sw_status sw_balance_make_room(sw_table *table) {
    const sw_cache *cache = &table->cache;
    sw_pool *pool = &table->context->pool;
    if (sw_pool_is_exhausted(pool) && sw_sharing_reclaim(table->store, false) == SW_OK)
        sw_pool_set_limit(pool,
                          sw_needs_pool_blocks(&table->store->needs, &table->context->layout));
    if (sw_pool_is_exhausted(pool)) {
        sw_table *donor = find_donor_for(table);
        if (!donor)
            return sw_evict_rows(
                table, sw_min(cache->rows / 16 + 1, sw_min(cache->block_slots, SW_MOST_EVICTED)));
        SW_TRY(give_up_block(donor));
    }
    SW_TRY(add_block(table));
    note_crowding(table->store);
    return SW_OK;
}

/* Shrinking the pool */

/* Leasing a gap cannot fail. */
static void close_gaps(sw_pool *pool, uint64_t top) {
    while (pool->top > top && sw_pool_has_gap(pool)) {
        sw_block *highest = sw_pool_block(pool, pool->top - 1);
        sw_table *table = highest->holder;
        sw_gate_close(&table->gate);
        if (slots_short_of_a_block(table) == 0 || add_block(table) == SW_OK)
            dissolve(table, highest);
        sw_gate_open(&table->gate);
    }
}

sw_status sw_balance_limit_pool(sw_table_store *store, uint64_t blocks) {
    sw_pool *pool = &store->context->pool;
    while (pool->leased > blocks) {
        SW_TRY(give_up_block(find_donor(store)));
        close_gaps(pool, blocks);
    }
    close_gaps(pool, blocks);
    sw_pool_set_limit(pool, blocks);
    note_crowding(store);
    return SW_OK;
}

void sw_balance_drop_cache(sw_table *table) {
    sw_pool *pool = &table->context->pool;
    while (table->cache.blocks > 0) {
        sw_block *block = SW_MEMBER_OF(table->cache.ring.next, sw_block, link);
        sw_cache_detach(&table->cache, block);
        sw_pool_return(pool, block);
    }
    close_gaps(pool, 0);
    sw_pool_set_limit(pool, pool->limit);
    note_crowding(table->store);
}
