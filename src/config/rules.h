/* The defaults that come from the machine, and how settings bear on each other. The catalog names
 * each of these as a setting's `derive` or `settle`. */
#ifndef SW_CONFIG_RULES_H
#define SW_CONFIG_RULES_H

#include "config/config.h"

/* Direct I/O needs blocks and requests in multiples of this. */
#define SW_SIZE_UNIT (4 * SW_KIB)
/* Far above any machine, and low enough that sums of sizes cannot overflow. */
#define SW_LARGEST_SIZE (UINT64_C(1) << 60)
#define SW_MOST_THREADS 1024

sw_status sw_derive_cpu_size(sw_config *config);
sw_status sw_derive_path(sw_config *config);
sw_status sw_derive_disk_size(sw_config *config);
sw_status sw_derive_host_block_size(sw_config *config);
sw_status sw_derive_threads(sw_config *config);

sw_status sw_settle_cpu_size(sw_config *config, bool given);
sw_status sw_settle_host_budget(sw_config *config, bool given);
sw_status sw_settle_path(sw_config *config, bool given);
sw_status sw_settle_host_block_size(sw_config *config, bool given);
sw_status sw_settle_aio_block_size(sw_config *config, bool given);

#endif
