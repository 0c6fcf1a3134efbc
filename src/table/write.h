/* Writing rows on behalf of an import. */
#ifndef SW_TABLE_WRITE_H
#define SW_TABLE_WRITE_H

#include "table/store.h"

/* A put that leaves the clock: keys[i] gets row row_numbers[i] of `rows`, or with NULL, row i. The
 * gate must be closed, and capacity reserved; the caller settles it. */
sw_status sw_write_imported(sw_table *table, const int64_t *keys, size_t count, const float *rows,
                            const uint32_t *row_numbers);

#endif
