#include "memory/swap.h"

#include "base/error.h"
#include "base/numbers.h"

size_t sw_swap_footprint(uint64_t most_extents) {
    return sw_region_cost(sw_divide_up(most_extents, 8));
}

sw_status sw_swap_open(sw_swap *swap) {
    if (swap->file)
        return SW_OK;
    sw_io_file *file;
    SW_TRY(sw_io_file_create_scratch(swap->io, swap->folder, &file));
    swap->file = file;
    return SW_OK;
}

void sw_swap_destroy(sw_swap *swap) {
    sw_io_file_close(swap->file);
    if (swap->host)
        sw_region_release(&swap->claimed, swap->host);
}

static bool is_claimed(const sw_swap *swap, uint64_t extent) {
    const uint8_t *bits = swap->claimed.base;
    return extent / 8 < swap->claimed.bytes && (bits[extent / 8] >> (extent % 8) & 1);
}

static void flip(sw_swap *swap, uint64_t extent) {
    uint8_t *bits = swap->claimed.base;
    bits[extent / 8] ^= (uint8_t)(1U << (extent % 8));
}

/* Makes spares of up to `wanted` neighbouring extents, as low in the file as possible. */
static sw_status claim(sw_swap *swap, uint64_t wanted) {
    while (is_claimed(swap, swap->first_clear))
        swap->first_clear++;
    uint64_t first = swap->first_clear;
    uint64_t count = 0;
    while (count < wanted && first + count < swap->most_extents && !is_claimed(swap, first + count))
        count++;
    if (count == 0)
        return sw_fail(SW_ERROR_BUDGET, "disk budget of %s is spent; raise offload_disk_size",
                       sw_size_text(swap->disk->budget).text);

    uint64_t offset = first * swap->extent_bytes;
    uint64_t bytes = count * swap->extent_bytes;
    SW_TRY(sw_swap_open(swap));
    SW_TRY(sw_region_grow(&swap->claimed, swap->host, sw_divide_up(first + count, 8)));
    SW_TRY(sw_ledger_charge(swap->disk, bytes));
    sw_status status = sw_io_file_allocate(swap->file, offset, bytes);
    if (status != SW_OK) {
        sw_ledger_refund(swap->disk, bytes);
        return status;
    }
    for (uint64_t extent = first + count; extent-- > first;) {
        flip(swap, extent);
        swap->spares[swap->spare_count++] = (uint32_t)extent;
    }
    return SW_OK;
}

static void unclaim(sw_swap *swap, uint32_t extent) {
    sw_io_file_deallocate(swap->file, (uint64_t)extent * swap->extent_bytes, swap->extent_bytes);
    sw_ledger_refund(swap->disk, swap->extent_bytes);
    flip(swap, extent);
    swap->first_clear = sw_min(swap->first_clear, extent);
}

sw_status sw_swap_reserve(sw_swap *swap, unsigned count) {
    while (swap->spare_count < count) {
        /* Claiming space waits for the file's transfers in flight, so a large file claims ahead. */
        uint64_t ahead = sw_min(swap->in_use / 16, SW_MOST_SPARE_EXTENTS - swap->spare_count);
        if (ahead < 2 || claim(swap, ahead) != SW_OK)
            SW_TRY(claim(swap, 1));
    }
    return SW_OK;
}

sw_status sw_swap_take(sw_swap *swap, uint32_t *extent) {
    SW_TRY(sw_swap_reserve(swap, 1));
    *extent = swap->spares[--swap->spare_count];
    swap->in_use++;
    return SW_OK;
}

void sw_swap_return(sw_swap *swap, uint32_t extent) {
    if (swap->spare_count < SW_MOST_SPARE_EXTENTS)
        swap->spares[swap->spare_count++] = extent;
    else
        unclaim(swap, extent);
    if (--swap->in_use == 0)
        while (swap->spare_count > 0)
            unclaim(swap, swap->spares[--swap->spare_count]);
}
