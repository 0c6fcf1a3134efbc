/* Checkpoint folders that hold one table. */
#ifndef TESTS_TABLE_SAVING_H
#define TESTS_TABLE_SAVING_H

#include "basics.h"

void save_table(sw_context *context, sw_table *table, const char *path, bool incremental);
/* The caller closes the table. `increments` may be NULL. */
sw_table *load_table(sw_context *context, const char *path, uint32_t *increments);
sw_status restore_table(sw_context *context, const char *path, sw_table *table);

#endif
