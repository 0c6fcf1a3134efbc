/* A run of a batch's keys that all have a slot on the device at once. It uses the store's scratch
 * memory, and needs what promote.h does. */
#ifndef SW_TABLE_DEVICE_WINDOW_H
#define SW_TABLE_DEVICE_WINDOW_H

#include "table/device/promote.h"

typedef struct sw_device_window {
    sw_table *table;
    const int64_t *keys;
    size_t count;
    uint32_t *slots; /* For each key; SW_DEVICE_NO_SLOT while its row is not there. */
    uint64_t *gaps;
    atomic_size_t gap_count;
    atomic_bool has_keys_without_rows;
    sw_promotion promotion;
} sw_device_window;

/* The most keys that a window can have. */
size_t sw_device_window_most_keys(const sw_table *table);

/* Finds the slots of the rows that are on the device, on the worker threads. */
sw_status sw_device_window_locate(sw_device_window *window, sw_table *table, const int64_t *keys,
                                  size_t count);

/* Brings the other rows as far as there is room, and cuts the window's count to that; perhaps to 0.
 * It leaves the number of gaps beyond. A prefetch takes only rows from the host's cache. Unless it
 * fails, the caller ends the promotion. */
sw_status sw_device_window_fill(sw_device_window *window, sw_purpose purpose);

#endif
