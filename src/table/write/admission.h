/* New keys: finding room for them, counting them, and giving them rows. The gate must be closed,
 * and the store's scratch memory is used. */
#ifndef SW_TABLE_WRITE_ADMISSION_H
#define SW_TABLE_WRITE_ADMISSION_H

#include "table/lookup/serve.h"

/* Makes room for a row for each of these keys, or refuses. */
sw_status sw_admission_reserve(sw_table *table, const int64_t *keys, size_t count);

/* The first `room` new rows, which get slots on the device for the caller to fill. */
typedef struct sw_device_intake {
    int64_t *keys;
    uint32_t *slots;
    size_t room;
    size_t count;
} sw_device_intake;

/* Counts each occurrence of a key without a row, and makes the rows that are then due. A spent
 * budget changes nothing. `intake` may be NULL. */
sw_status sw_admit(sw_table *table, const int64_t *keys, size_t count, sw_device_intake *intake);

/* The same for a lookup's keys from `*served` on, after which it needs no more rows. It may serve
 * some of them too, and then moves `*served` past those. */
sw_status sw_admit_for_lookup(sw_table *table, sw_lookup *lookup, size_t *served);

#endif
