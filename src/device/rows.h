/* What the row operations of a device work on: plain data, shared with the device kernels.
 *
 * These structs live on the host, and their pointers are device addresses, except that one named
 * host_ is a copy on the host, which lasts for the call. Arrays need only the alignment of their
 * elements, but are fastest at multiples of 16 bytes. */
#ifndef SW_DEVICE_ROWS_H
#define SW_DEVICE_ROWS_H

#include <stdbool.h>
#include <stdint.h>

#include "kernels/row_format.h"

/* On CUDA, a slot at or past a pool's capacity, such as this one, reads as zeros and is never
 * written. Ascend must not be given one. */
#define SW_DEVICE_NO_SLOT UINT32_MAX

/* Rows with their optimizer state, laid out as on the host. Slot s starts at base + s * pitch. */
typedef struct sw_device_pool {
    void *base;
    uint32_t capacity;
    uint32_t pitch; /* At least format.row_bytes, and a multiple of 4; of 16 for full speed. */
    sw_row_format format;
} sw_device_pool;

/* Float32 rows of the pool's `dim`, one after another. On CUDA, a row past the last reads as zeros.
 */
typedef struct sw_device_matrix {
    const float *values;
    uint32_t rows;
} sw_device_matrix;

/* A list of `terms` terms cut into `count` runs: run i is terms starts[i] up to starts[i + 1], and
 * ends at `terms` if that is sooner. */
typedef struct sw_device_runs {
    uint32_t count;
    uint32_t terms;
    const uint32_t *starts; /* [count + 1], never falling. */
} sw_device_runs;

typedef struct sw_device_bags {
    sw_device_runs runs;   /* One for each bag; it may be empty. */
    const uint32_t *slots; /* For each term. */
    const float *weights;  /* For each term; or NULL for all 1. */
    bool resume;           /* The first bag adds to what the output holds instead of to 0. */
    const uint32_t *host_starts;
} sw_device_bags;

/* The gradients of a batch, grouped by the row that they update. */
typedef struct sw_device_groups {
    sw_device_runs runs;     /* One for each row, of at least one term. */
    const uint32_t *slots;   /* For each row; distinct. */
    const int64_t *keys;     /* For each row. Read only to round 16-bit rows. */
    const uint32_t *sources; /* For each term, its row of `gradients`. */
    const float *scales;     /* For each term; or NULL for all 1. */
    sw_device_matrix gradients;
    const uint32_t *host_starts;
} sw_device_groups;

#endif
