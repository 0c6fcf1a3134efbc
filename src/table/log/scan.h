/* Reading all the live records of a segment at once. */
#ifndef SW_TABLE_LOG_SCAN_H
#define SW_TABLE_LOG_SCAN_H

#include "table/store.h"

/* `record` is where the index says that `key`'s row is. It is not checked. */
typedef sw_status (*sw_record_visitor)(void *user, int64_t key, uint64_t place, const char *record);

/* Stops at the visitor's first failure. The visitor may move the record to the end of the log. */
sw_status sw_scan_segment(sw_table *table, uint32_t segment, sw_record_visitor visit, void *user);

/* The same from `image`, if the caller has read the whole segment there; otherwise NULL. */
sw_status sw_scan_image(sw_table *table, uint32_t segment, char *image, sw_record_visitor visit,
                        void *user);

#endif
