/* What every call with device buffers does before, between and after its windows. It needs the
 * context's lock, and the table's gate closed. */
#ifndef SW_TABLE_DEVICE_CALL_H
#define SW_TABLE_DEVICE_CALL_H

#include "table/store.h"

/* Makes sure of the channel and of a pool, and begins a device call on `stream`. A failure changes
 * no row.
 */
sw_status sw_device_call_begin(sw_table *table, size_t keys, sw_device_stream *stream);

/* The same on a stream of the library's own. */
sw_status sw_device_call_begin_aside(sw_table *table, size_t keys);

/* Makes slots available for `rows` more rows, or for a good part of the pool if that is less. Rows
 * move, so no location or slot that was found before holds. */
sw_status sw_device_call_make_room(sw_table *table, size_t rows);

/* Gets room ready for the next call, behind the work of this one. Returns `status`, or a failure of
 * its own. */
sw_status sw_device_call_end(sw_table *table, sw_status status);

/* For a table's life. Clearing drops the rows and keeps the pool. */
void sw_device_cache_init(sw_table *table);
void sw_device_cache_clear(sw_table *table);
void sw_device_cache_destroy(sw_table *table);

#endif
