#include "memory/swap.h"

#include "base/error.h"
#include "base/numbers.h"

enum {
    WORD_EXTENTS = 64,
    /* Spares may number a few, plus this fraction of the extents in use. */
    FEW_SPARES = 8,
    SPARE_DIVISOR = 16,
    MOST_CLAIMED_AT_ONCE = 32,
};

typedef struct map_word {
    uint64_t claimed;
    uint64_t spare;
} map_word;

size_t sw_swap_footprint(uint64_t most_extents) {
    return sw_region_cost(sw_divide_up(most_extents, WORD_EXTENTS) * sizeof(map_word));
}

sw_status sw_swap_open(sw_swap *swap) {
    if (swap->file)
        return SW_OK;
    sw_file *file;
    SW_TRY(sw_file_create_scratch(swap->folder, &file));
    swap->file = file;
    return SW_OK;
}

void sw_swap_destroy(sw_swap *swap) {
    sw_file_close(swap->file);
    if (swap->host)
        sw_region_release(&swap->map, swap->host);
}

static map_word *word_of(const sw_swap *swap, uint64_t extent) {
    return (map_word *)swap->map.base + extent / WORD_EXTENTS;
}

static uint64_t bit_of(uint64_t extent) {
    return UINT64_C(1) << extent % WORD_EXTENTS;
}

static uint64_t mapped_extents(const sw_swap *swap) {
    return swap->map.bytes / sizeof(map_word) * WORD_EXTENTS;
}

static bool is_claimed(const sw_swap *swap, uint64_t extent) {
    return extent < mapped_extents(swap) && (word_of(swap, extent)->claimed & bit_of(extent));
}

static bool is_spare(const sw_swap *swap, uint64_t extent) {
    return word_of(swap, extent)->spare & bit_of(extent);
}

static void add_spare(sw_swap *swap, uint64_t extent) {
    word_of(swap, extent)->claimed |= bit_of(extent);
    word_of(swap, extent)->spare |= bit_of(extent);
    swap->spares++;
    swap->first_spare = sw_min(swap->first_spare, extent);
}

static void remove_spare(sw_swap *swap, uint64_t extent) {
    word_of(swap, extent)->spare &= ~bit_of(extent);
    swap->spares--;
}

/* Makes spares of up to `wanted` neighbouring extents, as low in the file as possible. */
static sw_status claim(sw_swap *swap, uint64_t wanted) {
    while (is_claimed(swap, swap->first_unclaimed))
        swap->first_unclaimed++;
    uint64_t first = swap->first_unclaimed;
    uint64_t count = 0;
    wanted =
        sw_min(wanted, sw_excess(swap->most_extents, swap->withheld + swap->in_use + swap->spares));
    while (count < wanted && first + count < swap->most_extents && !is_claimed(swap, first + count))
        count++;
    if (count == 0)
        return sw_fail(SW_ERROR_BUDGET, "disk budget of %s is spent; raise offload_disk_size",
                       sw_size_text(swap->disk->budget).text);

    uint64_t offset = first * swap->extent_bytes;
    uint64_t bytes = count * swap->extent_bytes;
    SW_TRY(sw_swap_open(swap));
    SW_TRY(sw_region_grow(&swap->map, swap->host, sw_swap_footprint(first + count)));
    SW_TRY(sw_ledger_charge(swap->disk, bytes));
    sw_status status = sw_file_allocate(swap->file, offset, bytes);
    if (status != SW_OK) {
        /* Some of it may have been claimed. */
        sw_file_deallocate(swap->file, offset, bytes);
        sw_ledger_refund(swap->disk, bytes);
        return status;
    }
    for (uint64_t extent = first; extent < first + count; extent++)
        add_spare(swap, extent);
    return SW_OK;
}

sw_status sw_swap_reserve(sw_swap *swap, unsigned count) {
    while (swap->spares < count) {
        /* Claiming space waits for the file's transfers in flight, so a large file claims ahead. */
        uint64_t ahead = sw_min(swap->in_use / SPARE_DIVISOR, MOST_CLAIMED_AT_ONCE);
        if (ahead < 2 || claim(swap, ahead) != SW_OK)
            SW_TRY(claim(swap, 1));
    }
    return SW_OK;
}

sw_status sw_swap_take(sw_swap *swap, uint32_t *extent) {
    SW_TRY(sw_swap_reserve(swap, 1));
    uint64_t first = sw_round_down(swap->first_spare, WORD_EXTENTS);
    while (word_of(swap, first)->spare == 0)
        first += WORD_EXTENTS;
    swap->first_spare = first + (uint64_t)__builtin_ctzll(word_of(swap, first)->spare);
    *extent = (uint32_t)swap->first_spare;
    remove_spare(swap, *extent);
    swap->in_use++;
    return SW_OK;
}

void sw_swap_return(sw_swap *swap, uint32_t extent) {
    add_spare(swap, extent);
    swap->in_use--;
}

/* Unclaims the spares just below `end`, down to an extent in use or until only `kept` are left.
 * Returns where it stopped. */
static uint64_t unclaim_stretch(sw_swap *swap, uint64_t end, uint64_t kept) {
    uint64_t first = end;
    for (; swap->spares > kept; first--) {
        if (is_spare(swap, first - 1)) {
            remove_spare(swap, first - 1);
            word_of(swap, first - 1)->claimed &= ~bit_of(first - 1);
            sw_ledger_refund(swap->disk, swap->extent_bytes);
        } else if (is_claimed(swap, first - 1)) {
            break;
        }
    }
    sw_file_deallocate(swap->file, first * swap->extent_bytes, (end - first) * swap->extent_bytes);
    swap->first_unclaimed = sw_min(swap->first_unclaimed, first);
    return first;
}

void sw_swap_trim_to(sw_swap *swap, uint64_t kept) {
    for (uint64_t end = mapped_extents(swap); swap->spares > kept;)
        end = is_spare(swap, end - 1) ? unclaim_stretch(swap, end, kept) : end - 1;
}

void sw_swap_trim(sw_swap *swap) {
    uint64_t allowed = swap->in_use == 0 ? 0 : FEW_SPARES + swap->in_use / SPARE_DIVISOR;
    if (swap->spares > allowed)
        sw_swap_trim_to(swap, allowed / 2);
}
