#include "table/cache/cooling.h"

#include "table/store.h"

enum {
    /* A count halves while the pool is emptied this many times. More would suit a steady workload a
     * little better, and one that changes worse. */
    TURNOVERS_TO_HALVE = 4,
    /* Narrow rows cool sooner, or they would fill the ghosts' cells. */
    GHOST_BITS_FOR_ROW = 6,
    /* 256 over the golden ratio, so that a few passes spread their chances evenly. */
    CHANCE_STEP = 159,
};

static void cool_next_block(sw_table_store *store) {
    const sw_pool *pool = &store->context->pool;
    sw_cooling *cooling = &store->cooling;
    if (cooling->next_block >= pool->top) {
        SW_EACH_TABLE(table, store) {
            sw_cache_cool_bar(&table->cache, cooling->chance);
        }
        cooling->next_block = 0;
        cooling->chance += CHANCE_STEP;
    }
    sw_block *block = sw_pool_block(pool, cooling->next_block++);
    const sw_table *holder = block->holder;
    if (holder)
        sw_cache_cool_block(&holder->cache, block, cooling->chance);
}

void sw_cool(sw_table *table, size_t evicted_rows) {
    sw_table_store *store = table->store;
    sw_cooling *cooling = &store->cooling;
    uint64_t blocks = table->context->pool.top;
    uint64_t rows_to_halve = sw_min(TURNOVERS_TO_HALVE * blocks * table->cache.block_slots,
                                    store->ghosts.words.bytes * 8 / GHOST_BITS_FOR_ROW);
    double halvings = (double)evicted_rows / (double)rows_to_halve;

    cooling->blocks_due += halvings * SW_COOLINGS_TO_HALVE * (double)blocks;
    uint64_t due = (uint64_t)cooling->blocks_due;
    for (uint64_t i = 0; i < due; i++)
        cool_next_block(store);
    cooling->blocks_due -= (double)due;

    cooling->words_due += halvings * (double)sw_ghosts_words(&store->ghosts);
    uint64_t words = (uint64_t)cooling->words_due;
    sw_ghosts_fade(&store->ghosts, words);
    cooling->words_due -= (double)words;
}
