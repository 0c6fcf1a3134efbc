/* Admits new keys with their rows drawn on the device, as far as it has slots for them. */
#ifndef SW_TABLE_DEVICE_ADMISSION_H
#define SW_TABLE_DEVICE_ADMISSION_H

#include "table/store.h"

/* As sw_admit, during a device call. */
sw_status sw_admit_on_device(sw_table *table, const int64_t *keys, size_t count);

/* Takes back a new row that the device has not filled, and leaves its key that admission count. */
void sw_unmake_row(sw_table *table, int64_t key, uint64_t count);

#endif
