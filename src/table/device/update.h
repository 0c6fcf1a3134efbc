/* Puts and gradient updates whose values are on the device, during a device call.
 *
 * The partitions group their pieces side by side. One operation then changes all the rows that are
 * on the device, and the others are brought and changed a window at a time. */
#ifndef SW_TABLE_DEVICE_UPDATE_H
#define SW_TABLE_DEVICE_UPDATE_H

#include "table/write/partitions.h"

/* How many occurrences the partitions may have at a time. */
size_t sw_device_most_occurrences(const sw_table *table);

sw_status sw_device_run_partitions(sw_write_job *job);

#endif
