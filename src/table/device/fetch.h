/* Reads rows that are on the device, and leaves them there. It blocks until they have arrived. */
#ifndef SW_TABLE_DEVICE_FETCH_H
#define SW_TABLE_DEVICE_FETCH_H

#include "table/device/ferry.h"
#include "table/store.h"

/* A load of slots that go up, and of their rows that come down. */
typedef struct sw_parcel {
    sw_load *load;
    size_t count;
    sw_twin slots;
    sw_twin rows;
} sw_parcel;

static inline size_t sw_parcel_item_bytes(const sw_table *table) {
    return sizeof(uint32_t) + table->cache.row_bytes;
}

/* Finds the arrays in a load for `count` rows. */
sw_parcel sw_parcel_in(const sw_table *table, sw_load *load, size_t count);

/* Queues the packing of the parcel's rows, in the trip's order. */
sw_status sw_parcel_pack(const sw_table *table, const sw_parcel *parcel);

/* Opens a parcel of up to `wanted` rows, and at least one. The caller lists its slots, and may
 * lower its count. Once fetched, its rows last until the ferry's next load is taken. */
sw_status sw_fetch_open(sw_table *table, size_t wanted, sw_parcel *parcel);
sw_status sw_fetch(sw_table *table, const sw_parcel *parcel);

/* Reads the stage's wanted rows that are on the device, which become clean. */
sw_status sw_fetch_staged(sw_table *table, sw_stage *stage);

sw_status sw_fetch_each(sw_table *table, void (*visit)(void *user, int64_t key, const void *row),
                        void *user);

#endif
