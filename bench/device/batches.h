/* Batches of slots, grouped by row as a table would group them, on the host and on the device. */
#ifndef BENCH_DEVICE_BATCHES_H
#define BENCH_DEVICE_BATCHES_H

#include "bench.h"

enum {
    BATCHES = 7
};

/* Each array has room for one more than the batch's ids. */
typedef struct batch_arrays {
    uint32_t *slots;       /* For each id. */
    uint32_t *group_slots; /* For each distinct row, in order of first occurrence. */
    int64_t *group_keys;   /* A row's key is its slot. */
    uint32_t *starts;
    uint32_t *sources;
} batch_arrays;

typedef struct batch {
    uint32_t groups;
    uint32_t longest_group;
    batch_arrays host;
    batch_arrays device;
} batch;

/* Slots drawn by Zipf's law with this exponent; 0 is uniform. The hot rows lie scattered. */
void batches_make(const bench *on, double exponent, batch batches[BATCHES]);
void batches_free(const bench *on, batch batches[BATCHES]);

#endif
