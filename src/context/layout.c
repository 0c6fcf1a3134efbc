#include "context/layout.h"

#include "base/numbers.h"
#include "base/os_memory.h"
#include "base/workers.h"
#include "config/config.h"
#include "memory/swap.h"
#include "queue/queue.h"

/* Covers the context, its settings, and what the tables share. */
#define STRUCT_BYTES (16 * SW_KIB)

/* More addresses than any machine has memory for. */
#define LARGEST_POOL (UINT64_C(16) << 40)

/* The stack that a worker may touch. The first few fit in what a process may take beyond its
 * budget; the others are charged. */
#define WORKER_STACK_BYTES (96 * SW_KIB)
#define UNCHARGED_THREADS 32

#define CHUNK_BLOCKS 8
#define LEAST_CHUNKS 32
#define LARGEST_CHUNK (64 * SW_MIB)

/* Large enough for a write to run at the disk's full rate, where the budgets hold many; and no
 * smaller than a block, so that the block size alone limits a row. */
static size_t extent_bytes(const sw_budgets *budgets, size_t block_bytes) {
    uint64_t share = sw_min(budgets->host / 256, budgets->disk / 1024);
    return sw_max(sw_min(sw_floor_power_of_two(share), SW_MIB), block_bytes);
}

/* Unless the user has chosen, at least a huge page wherever the budget has room for enough: a
 * transfer of small pages has a segment for each, and can take twice as long. */
static size_t chunk_bytes(const sw_budgets *budgets, size_t block_bytes) {
    uint64_t most = sw_min(budgets->host / LEAST_CHUNKS, LARGEST_CHUNK);
    uint64_t least =
        budgets->block_bytes == 0 && most >= SW_HUGE_PAGE_BYTES ? SW_HUGE_PAGE_BYTES : 0;
    return sw_floor_power_of_two(sw_clamp(CHUNK_BLOCKS * block_bytes, least, most));
}

/* A fraction of the host budget, within bounds, in whole pages. */
static size_t portion(const sw_budgets *budgets, uint64_t divisor, uint64_t least, uint64_t most) {
    return sw_region_cost(sw_max(least, sw_min(budgets->host / divisor, most)));
}

/* For long transfers, which take up to twice as long from small pages. */
static size_t nearest_huge_pages(size_t bytes) {
    size_t half = SW_HUGE_PAGE_BYTES / 2;
    return bytes < half * 5 / 4 ? bytes : sw_round_down(bytes + half, SW_HUGE_PAGE_BYTES);
}

/* Rows have a ring for each way, which holds two of the widest. */
static void set_aside_for_device(const sw_budgets *budgets, sw_layout *layout) {
    uint64_t most = sw_min(budgets->device / 16, SW_GIB);
    layout->row_staging_bytes = portion(budgets, 32, 4 * (layout->block_bytes + SW_KIB), most);
    layout->tensor_staging_bytes = portion(budgets, 32, 64 * SW_KIB, 256 * SW_MIB);
    layout->device_tag_bytes = portion(budgets, 32, 4 * SW_KIB, budgets->device / 8);
}

static void divide_disk(const sw_budgets *budgets, sw_layout *layout) {
    layout->extent_bytes = extent_bytes(budgets, layout->block_bytes);
    /* The map of extents may take a 64th of the host budget: more than an index could fill. */
    layout->extents =
        sw_min(budgets->disk / layout->extent_bytes, sw_min(budgets->host / 16, UINT32_MAX - 1));
    layout->odd_disk_bytes = budgets->disk - layout->extents * layout->extent_bytes;
}

static void set_aside_for_calls(const sw_budgets *budgets, sw_layout *layout) {
    layout->stage_bytes = portion(budgets, 96, layout->block_bytes + SW_KIB, 16 * SW_MIB);
    layout->scratch_bytes = portion(budgets, 64, 48 * SW_KIB, 128 * SW_MIB);
    layout->prefetch_bytes = portion(budgets, 96, 16 * SW_KIB, 32 * SW_MIB);
    layout->stream_bytes =
        nearest_huge_pages(portion(budgets, 96, SW_LEAST_STREAM_BYTES, 16 * SW_MIB));
    layout->transfer_bytes = portion(budgets, 128, sw_os_page_bytes() + 16 * SW_KIB, 16 * SW_MIB);
}

static void set_aside_for_log(const sw_budgets *budgets, sw_layout *layout) {
    size_t extent = layout->extent_bytes;
    bool holds_many = extent <= budgets->host / 256;
    size_t widest_read = extent + (size_t)2 * SW_FILE_MAX_ALIGNMENT;
    layout->bounce_bytes = portion(budgets, 128, widest_read, 4 * SW_MIB);
    layout->ghost_bytes = portion(budgets, 160, 4 * SW_KIB, SW_GIB);
    layout->cleaning_bytes = holds_many ? sw_region_cost(extent) : 0;
    /* A fourth buffer only where that makes whole huge pages. */
    layout->write_buffers =
        SW_WRITE_BUFFERS - (SW_WRITE_BUFFERS * extent < SW_HUGE_PAGE_BYTES || !holds_many);
    layout->segments_ahead = sw_clamp(budgets->host / 80 / extent, 1, SW_MOST_SEGMENTS_AHEAD);
}

static void set_aside_for_context(const sw_budgets *budgets, sw_layout *layout) {
    layout->threads =
        sw_min(budgets->threads, UNCHARGED_THREADS + budgets->host / 128 / WORKER_STACK_BYTES);
    layout->base_bytes = STRUCT_BYTES + sw_queue_footprint((uint32_t)budgets->queue_depth) +
                         sw_workers_footprint(layout->threads) +
                         sw_excess(layout->threads, UNCHARGED_THREADS) * WORKER_STACK_BYTES;
}

static uint64_t working_bytes_of_tables(const sw_layout *layout, bool has_device) {
    uint64_t bytes = layout->scratch_bytes + layout->stage_bytes;
    if (layout->extents > 0 || has_device)
        bytes += layout->prefetch_bytes;
    if (has_device)
        bytes += layout->device_tag_bytes + layout->row_staging_bytes + SW_CHANNEL_STRUCT_BYTES +
                 sw_region_cost(layout->row_staging_bytes / SW_STAGING_BYTES_PER_NOTE_BYTE);
    if (layout->extents > 0)
        bytes += layout->ghost_bytes + layout->cleaning_bytes +
                 sw_region_cost(layout->write_buffers * layout->extent_bytes) +
                 sw_region_cost(layout->segments_ahead * layout->extent_bytes) +
                 2 * layout->bounce_bytes + layout->stage_bytes;
    return bytes;
}

static void share_the_rest(const sw_budgets *budgets, sw_layout *layout) {
    uint64_t working = layout->base_bytes + layout->stream_bytes + layout->table_bytes +
                       layout->transfer_bytes + layout->tensor_staging_bytes +
                       sw_swap_footprint(layout->extents);
    /* The pool's last page may be a partial one. */
    layout->shared_bytes = sw_excess(budgets->host, working + sw_os_page_bytes());
    layout->pool_blocks = sw_min(layout->shared_bytes, LARGEST_POOL) / layout->block_bytes;
}

sw_layout sw_layout_make(const sw_budgets *budgets) {
    sw_layout layout = {.block_bytes = budgets->block_bytes};
    if (layout.block_bytes == 0)
        layout.block_bytes = sw_default_block_size(budgets->host);
    layout.chunk_bytes = chunk_bytes(budgets, layout.block_bytes);
    divide_disk(budgets, &layout);
    set_aside_for_context(budgets, &layout);
    set_aside_for_calls(budgets, &layout);
    set_aside_for_log(budgets, &layout);
    if (budgets->device > 0)
        set_aside_for_device(budgets, &layout);
    layout.table_bytes = working_bytes_of_tables(&layout, budgets->device > 0);
    share_the_rest(budgets, &layout);
    return layout;
}

uint64_t sw_layout_extents_lost(const sw_layout *layout, uint64_t bytes) {
    return sw_divide_up(sw_excess(bytes, layout->odd_disk_bytes), layout->extent_bytes);
}
