/* Host memory through which bytes pass to a device and back, charged to the host's ledger. */
#ifndef SW_MEMORY_STAGING_H
#define SW_MEMORY_STAGING_H

#include "device/device.h"
#include "memory/region.h"

/* A zeroed one is empty. */
typedef struct sw_staging {
    char *base; /* Aligned to 64. */
    size_t bytes;
    sw_device *pinned_by; /* Or NULL, and then the memory is `region`. */
    sw_region region;
} sw_staging;

/* Takes at least `bytes`, in whole pages, of unspecified contents. */
sw_status sw_staging_create(sw_staging *staging, sw_ledger *host, sw_device *device, bool pinned,
                            size_t bytes);

/* No copy may be using it. Leaves it empty. */
void sw_staging_destroy(sw_staging *staging, sw_ledger *host);

#endif
