/* Swap space: one nameless file, handed out in equal extents within the disk budget.
 *
 * An extent's disk space is claimed before it is handed out, so a full disk shows while nothing is
 * at stake. Claimed extents that are not in use are spares; they count against the budget. One
 * thread at a time changes the swap space. */
#ifndef SW_MEMORY_SWAP_H
#define SW_MEMORY_SWAP_H

#include <stdint.h>

#include "io/io.h"
#include "memory/region.h"

enum {
    SW_MOST_SPARE_EXTENTS = 8
};

typedef struct sw_swap {
    sw_ledger *disk;
    sw_ledger *host;
    sw_io *io;
    const char *folder;
    sw_io_file *_Atomic file; /* NULL until it could be made. */
    size_t extent_bytes;
    uint64_t most_extents;
    uint64_t in_use;
    sw_region claimed;    /* A bit for each extent. */
    uint64_t first_clear; /* No bit below it is clear. */
    uint32_t spares[SW_MOST_SPARE_EXTENTS];
    unsigned spare_count;
} sw_swap;

/* The most host memory that swap space of this many extents takes. */
size_t sw_swap_footprint(uint64_t most_extents);

/* Makes the file, unless it exists. */
sw_status sw_swap_open(sw_swap *swap);
void sw_swap_destroy(sw_swap *swap);

/* Makes sure of `count` spares, at most SW_MOST_SPARE_EXTENTS. */
sw_status sw_swap_reserve(sw_swap *swap, unsigned count);

sw_status sw_swap_take(sw_swap *swap, uint32_t *extent);
/* No write to the extent may be in flight. */
void sw_swap_return(sw_swap *swap, uint32_t extent);

#endif
