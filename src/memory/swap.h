/* Swap space: one nameless file, handed out in equal extents within the disk budget.
 *
 * An extent's disk space is claimed before it is handed out, so a full disk shows while nothing is
 * at stake. Claimed extents that are not in use are spares; they count against the budget. One
 * thread at a time changes the swap space. */
#ifndef SW_MEMORY_SWAP_H
#define SW_MEMORY_SWAP_H

#include <stdint.h>

#include "memory/region.h"
#include "queue/file.h"

typedef struct sw_swap {
    sw_ledger *disk;
    sw_ledger *host;
    const char *folder;
    sw_file *_Atomic file; /* NULL until it could be made. */
    size_t extent_bytes;
    uint64_t most_extents;
    uint64_t withheld; /* How many fewer than that may be claimed for now. */
    uint64_t in_use;
    uint64_t spares;
    sw_region map;            /* Two bits for each extent: whether it is claimed, and a spare. */
    uint64_t first_unclaimed; /* No extent below it is unclaimed. */
    uint64_t first_spare;     /* Likewise. */
} sw_swap;

/* The most host memory that swap space of this many extents takes. */
size_t sw_swap_footprint(uint64_t most_extents);

/* Makes the file, unless it exists. */
sw_status sw_swap_open(sw_swap *swap);
void sw_swap_destroy(sw_swap *swap);

/* Makes sure of `count` spares. */
sw_status sw_swap_reserve(sw_swap *swap, unsigned count);

sw_status sw_swap_take(sw_swap *swap, uint32_t *extent);
/* Makes the extent a spare. No write to it may be in flight. */
void sw_swap_return(sw_swap *swap, uint32_t extent);

/* Gives surplus spares back to the file system. That can take milliseconds for each stretch of the
 * file, whatever its length; so return all that there is to return first. */
void sw_swap_trim(sw_swap *swap);

/* The same, down to `kept` spares. */
void sw_swap_trim_to(sw_swap *swap, uint64_t kept);

#endif
