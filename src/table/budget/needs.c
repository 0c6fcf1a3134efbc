#include "table/budget/needs.h"

#include "base/numbers.h"
#include "table/cache/cache.h"
#include "table/index.h"
#include "table/log/log.h"

enum {
    EXTENT_PARTS = 65536,
    LEAST_POOL_BLOCKS = 2,
    /* One for the segment being opened, and one for the cleaner. */
    SPARE_EXTENTS = 2,
    /* A layout changes in steps, so a budget is named only if those just above it work too. */
    STEPS_TO_CONFIRM = 8,
};

#define LARGEST_BUDGET (UINT64_C(1) << 56)

static uint32_t block_slots(const sw_demand *demand, const sw_layout *layout) {
    return sw_cache_block_slots(layout->block_bytes, demand->row_bytes, layout->pool_blocks);
}

bool sw_demand_fits_block(const sw_demand *demand, const sw_layout *layout) {
    return block_slots(demand, layout) > 0;
}

sw_needs sw_needs_of(const sw_demand *demand, const sw_layout *layout, uint64_t homes,
                     size_t directory_bytes) {
    uint64_t slots = block_slots(demand, layout);
    uint32_t records = sw_log_segment_records(layout->extent_bytes, demand->row_bytes);
    if (layout->extents > 0)
        directory_bytes = sw_max(directory_bytes, sw_log_directory_bytes(demand->rows, records));
    return (sw_needs){
        .fixed_bytes = demand->struct_bytes + sw_index_cost(homes, demand->stamped) +
                       sw_region_cost(directory_bytes),
        .blocks = sw_divide_up(demand->rows, slots),
        .disk_parts = sw_divide_up(demand->rows * EXTENT_PARTS, records),
        .tables_with_rows = demand->rows > 0,
        .block_parts = sw_max(slots * EXTENT_PARTS / records, 1),
    };
}

void sw_needs_replace(sw_needs *total, const sw_needs *old, const sw_needs *needs) {
    const sw_needs none = {0};
    if (!old)
        old = &none;
    total->fixed_bytes += needs->fixed_bytes - old->fixed_bytes;
    total->blocks += needs->blocks - old->blocks;
    total->disk_parts += needs->disk_parts - old->disk_parts;
    total->tables_with_rows += needs->tables_with_rows - old->tables_with_rows;
    if (total->block_parts == 0 || needs->block_parts < total->block_parts)
        total->block_parts = needs->block_parts;
}

uint64_t sw_needs_pool_blocks(const sw_needs *needs, const sw_layout *layout) {
    return sw_min(sw_excess(layout->shared_bytes, needs->fixed_bytes + needs->tensors.host) /
                      layout->block_bytes,
                  layout->pool_blocks);
}

static bool fit_in_memory(const sw_needs *needs, const sw_layout *layout) {
    return needs->fixed_bytes + needs->tensors.host <= layout->shared_bytes &&
           needs->blocks <= sw_needs_pool_blocks(needs, layout);
}

/* Each table may have a segment nearly empty. A tenth of the disk is kept free, so that cleaning
 * always gains something. */
static uint64_t usable_disk_parts(const sw_needs *needs, const sw_layout *layout) {
    uint64_t extents =
        sw_excess(layout->extents, sw_layout_extents_lost(layout, needs->tensors.disk) +
                                       needs->tables_with_rows + SPARE_EXTENTS);
    return extents * EXTENT_PARTS / 10 * 9;
}

/* Each table may have a block nearly empty, and one more is being emptied. */
bool sw_needs_are_met(const sw_needs *needs, const sw_layout *layout) {
    if (fit_in_memory(needs, layout))
        return true;
    uint64_t blocks = sw_needs_pool_blocks(needs, layout);
    uint64_t in_memory = sw_excess(blocks, needs->tables_with_rows + 1) * needs->block_parts;
    uint64_t on_disk = usable_disk_parts(needs, layout);
    return blocks >= LEAST_POOL_BLOCKS && on_disk > 0 && needs->disk_parts <= in_memory + on_disk;
}

bool sw_needs_fit_on_disk(const sw_needs *needs, const sw_layout *layout) {
    uint64_t on_disk = usable_disk_parts(needs, layout);
    return on_disk > 0 && needs->disk_parts <= on_disk;
}

uint64_t sw_most_homes(uint64_t keys) {
    uint64_t homes = sw_index_least_homes(keys);
    return homes == sw_index_least_homes(0) ? homes : sw_index_next_homes(homes);
}

bool sw_budgets_suffice(const sw_budgets *budgets, sw_share tensors, sw_sought sought,
                        sw_demand_reader read, void *user) {
    sw_layout layout = sw_layout_make(budgets);
    if (!sw_layout_is_usable(&layout))
        return false;
    sw_needs total = {.tensors = tensors};
    sw_demand demand;
    for (size_t i = 0; read(user, i, &demand); i++) {
        if (!sw_demand_fits_block(&demand, &layout))
            return false;
        sw_needs needs = sw_needs_of(&demand, &layout, sw_most_homes(demand.keys), 0);
        sw_needs_replace(&total, NULL, &needs);
    }
    if (sought == SW_SOUGHT_DISK_FOR_ALL && total.tables_with_rows > 0 &&
        !sw_needs_fit_on_disk(&total, &layout))
        return false;
    return sought == SW_SOUGHT_HOST_ALONE ? fit_in_memory(&total, &layout)
                                          : sw_needs_are_met(&total, &layout);
}

uint64_t sw_seek_budget(sw_budgets budgets, sw_sought sought, sw_demand_reader read, void *user) {
    uint64_t *budget = sought == SW_SOUGHT_DISK || sought == SW_SOUGHT_DISK_FOR_ALL ? &budgets.disk
                                                                                    : &budgets.host;
    uint64_t found = 0;
    for (unsigned confirmed = 0; confirmed < STEPS_TO_CONFIRM;) {
        if (*budget > LARGEST_BUDGET)
            return 0;
        if (!sw_budgets_suffice(&budgets, (sw_share){0, 0}, sought, read, user))
            confirmed = 0;
        else if (confirmed++ == 0)
            found = *budget;
        *budget = sw_round_up(*budget + *budget / 64 + 1, 4 * SW_KIB);
    }
    return found;
}
