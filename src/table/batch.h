/* The keys of one call, and the bags that they may form. */
#ifndef SW_TABLE_BATCH_H
#define SW_TABLE_BATCH_H

#include <stepwell/table.h>

typedef struct sw_batch {
    const int64_t *keys;
    size_t count;
    bool pooled; /* Whether the fields below are in use. */
    const int64_t *offsets;
    size_t bags;
    sw_pool_mode mode;
    const float *weights;
} sw_batch;

/* Checks the table and the batch. Needs no lock. */
sw_status sw_batch_check(const sw_table *table, const sw_batch *batch);

/* Checks the argument `name`: an array with an item for each key, or for each bag. */
sw_status sw_batch_check_array(const sw_batch *batch, const void *array, const char *name);

/* Where a bag starts; for the one past the last, where the batch ends. */
static inline size_t sw_bag_start(const sw_batch *batch, size_t bag) {
    return bag < batch->bags ? (size_t)batch->offsets[bag] : batch->count;
}

/* The first bag that starts at `position` or later. */
size_t sw_first_bag_from(const sw_batch *batch, size_t position);

#endif
