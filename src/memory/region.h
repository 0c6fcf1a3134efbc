/* A contiguous stretch of host memory that is charged to a ledger, grows without being copied, and
 * really goes back to the system when it shrinks. It is aligned for direct I/O, and on huge pages
 * where it is large enough. */
#ifndef SW_MEMORY_REGION_H
#define SW_MEMORY_REGION_H

#include <stddef.h>

#include "memory/ledger.h"

/* A zeroed region is empty. */
typedef struct sw_region {
    void *base;
    size_t bytes;    /* Usable and charged: whole pages. */
    size_t reserved; /* Addresses. Growing within them keeps `base`. */
} sw_region;

/* What a region of `bytes` is charged. */
size_t sw_region_cost(size_t bytes);

/* Makes sure of addresses for `bytes`, which costs no memory. */
sw_status sw_region_reserve(sw_region *region, size_t bytes);

/* Makes at least `bytes` usable; the new ones are zero. A failure leaves the contents. */
sw_status sw_region_grow(sw_region *region, sw_ledger *ledger, size_t bytes);

/* Keeps at most the pages of the first `bytes`. */
void sw_region_shrink(sw_region *region, sw_ledger *ledger, size_t bytes);

/* Leaves the region empty. */
void sw_region_release(sw_region *region, sw_ledger *ledger);

#endif
