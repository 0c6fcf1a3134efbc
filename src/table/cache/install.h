/* Brings rows into the cache. The table's gate must be closed. */
#ifndef SW_TABLE_CACHE_INSTALL_H
#define SW_TABLE_CACHE_INSTALL_H

#include "table/store.h"

/* Installs the stage's changed rows and those read from the log, in order, and tells how many items
 * it got through. A row that is not installed stays as it was before it was staged. */
sw_status sw_install_stage(sw_table *table, const sw_stage *stage, size_t *done);

#endif
