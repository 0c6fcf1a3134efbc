#include "memory/region.h"

#include "base/error.h"
#include "base/numbers.h"
#include "base/os_memory.h"

/* Addresses reserved for each byte in use, so that a growing region seldom moves. */
enum {
    HEADROOM = 4
};

size_t sw_region_cost(size_t bytes) {
    return sw_round_up(bytes, sw_os_page_bytes());
}

sw_status sw_region_reserve(sw_region *region, size_t bytes) {
    bytes = sw_region_cost(bytes);
    if (bytes <= region->reserved)
        return SW_OK;
    if (region->bytes > 0) {
        SW_TRY(sw_os_move(&region->base, region->bytes, region->reserved, bytes));
    } else {
        void *base;
        SW_TRY(sw_os_reserve(bytes, &base));
        sw_os_unreserve(region->base, region->reserved);
        region->base = base;
    }
    region->reserved = bytes;
    return SW_OK;
}

sw_status sw_region_grow(sw_region *region, sw_ledger *ledger, size_t bytes) {
    if (bytes <= region->bytes)
        return SW_OK;
    bytes = sw_region_cost(bytes);
    if (bytes > region->reserved)
        SW_TRY(sw_region_reserve(region, bytes * HEADROOM));
    SW_TRY(sw_ledger_charge(ledger, bytes - region->bytes));
    sw_status status = sw_os_commit(region->base, region->bytes, bytes);
    if (status == SW_OK)
        region->bytes = bytes;
    else
        sw_ledger_refund(ledger, bytes - region->bytes);
    return status;
}

void sw_region_shrink(sw_region *region, sw_ledger *ledger, size_t bytes) {
    bytes = sw_region_cost(bytes);
    if (bytes >= region->bytes)
        return;
    sw_os_decommit(region->base, region->bytes, bytes);
    sw_ledger_refund(ledger, region->bytes - bytes);
    region->bytes = bytes;
}

void sw_region_release(sw_region *region, sw_ledger *ledger) {
    sw_os_unreserve(region->base, region->reserved);
    sw_ledger_refund(ledger, region->bytes);
    *region = (sw_region){0};
}
