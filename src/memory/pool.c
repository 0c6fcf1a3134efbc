#include "memory/pool.h"

#include "base/error.h"
#include "base/numbers.h"
#include "base/os_memory.h"

/* The memory behind the first `blocks`. Past the first huge page it comes in whole ones, as far as
 * the limit allows. */
static size_t backing(const sw_pool *pool, uint64_t blocks) {
    size_t bytes = blocks * pool->block_bytes;
    if (bytes > SW_HUGE_PAGE_BYTES)
        bytes = sw_round_up(bytes, SW_HUGE_PAGE_BYTES);
    return sw_min(bytes, pool->limit * pool->block_bytes);
}

sw_status sw_pool_init(sw_pool *pool, sw_ledger *ledger, size_t block_bytes, uint64_t most_blocks) {
    *pool = (sw_pool){.ledger = ledger, .block_bytes = block_bytes, .most_blocks = most_blocks};
    sw_list_init(&pool->free_blocks);
    return sw_region_reserve(&pool->arena, most_blocks * block_bytes);
}

void sw_pool_destroy(sw_pool *pool) {
    if (pool->ledger)
        sw_region_release(&pool->arena, pool->ledger);
}

sw_status sw_pool_lease(sw_pool *pool, void *holder, sw_block **block) {
    if (sw_pool_has_gap(pool)) {
        *block = SW_MEMBER_OF(pool->free_blocks.next, sw_block, link);
        sw_link_remove(&(*block)->link);
    } else {
        SW_TRY(sw_region_grow(&pool->arena, pool->ledger, backing(pool, pool->top + 1)));
        *block = sw_pool_block(pool, pool->top++);
    }
    (*block)->holder = holder;
    pool->leased++;
    return SW_OK;
}

void sw_pool_return(sw_pool *pool, sw_block *block) {
    block->holder = NULL;
    sw_link_insert_before(&pool->free_blocks, &block->link);
    pool->leased--;
    while (pool->top > 0 && !sw_pool_block(pool, pool->top - 1)->holder)
        sw_link_remove(&sw_pool_block(pool, --pool->top)->link);
}

void sw_pool_set_limit(sw_pool *pool, uint64_t limit) {
    pool->limit = sw_min(limit, pool->most_blocks);
    sw_region_shrink(&pool->arena, pool->ledger, backing(pool, pool->top));
}
