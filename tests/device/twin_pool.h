/* A pool of rows on the device with a twin on the host, and random inputs for both. */
#ifndef TESTS_DEVICE_TWIN_POOL_H
#define TESTS_DEVICE_TWIN_POOL_H

#include "kernels/kernels.h"
#include "rig.h"

typedef enum flavour {
    ORDINARY, /* Of mixed sizes, so that the order of a sum shows. */
    TINY,     /* Around the subnormal ranges of float32 and float16. */
    SPECIAL,  /* With zeros of both signs, infinities, NaNs, ties and the largest values. */
    FLAVOURS,
} flavour;

typedef struct twin_pool {
    sw_device_pool pool;
    char *host;
    flavour flavour;
    size_t offset; /* Of every array from the start of its allocation. */
} twin_pool;

/* Random values and state. With `aligned`, rows and arrays start at multiples of 16 bytes;
 * otherwise rows abut, and arrays start 4 bytes off. */
twin_pool twin_pool_make(sw_row_format format, flavour kind, bool aligned);
/* An ordinary, aligned one of three slots. */
twin_pool twin_pool_make_small(sw_row_format format);

float *random_floats(const twin_pool *twin, size_t count);
int64_t *random_keys(size_t count);
/* Indexes below `limit`, and for an exact device a few that are not. */
uint32_t *random_indexes(uint32_t limit, size_t count);
/* As many slots as the pool has, in any order. Those in range are distinct. */
uint32_t *shuffled_slots(const twin_pool *twin);

/* The twins of some slots, with `absent` for those out of range. */
void **host_rows(const twin_pool *twin, const uint32_t *slots, size_t count, void *absent);
void *upload_words(const twin_pool *twin, const void *host, size_t count);

void assert_same_words(const twin_pool *twin, const void *on_device, const void *expected,
                       size_t count);
/* Compares all the bytes, those between the rows too. */
void assert_twins_agree(const twin_pool *twin);

/* As those two, but a device that is not exact may round in its own way. */
void assert_close_floats(const twin_pool *twin, const float *on_device, const float *expected,
                         size_t count);
void assert_twins_are_close(twin_pool *twin);

#endif
