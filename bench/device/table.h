/* Rows and gradients on the device, with a copy on the host for the CPU's kernels to work on. */
#ifndef BENCH_DEVICE_TABLE_H
#define BENCH_DEVICE_TABLE_H

#include "bench.h"
#include "kernels/kernels.h"

typedef struct table {
    const bench *on;
    const sw_kernels *cpu;
    sw_optimizer optimizer;
    uint64_t updates;
    sw_device_pool pool;
    void *workspace;
    float *out; /* Like the gradients, one row for each id of a batch. */
    float *gradients;
    char *host_pool;
    float *host_out;
    float *host_gradients;
    void **addresses;
} table;

/* Each side draws the first values by itself. */
table table_make(const bench *on, uint32_t dim, sw_dtype dtype, sw_optimizer_kind optimizer);
void table_free(table *rows);

/* The host's rows for some slots; valid until the next call. */
void **table_addresses(const table *rows, const uint32_t *slots, size_t count);
size_t table_pool_bytes(const table *rows);

#endif
