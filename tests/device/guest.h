/* A device's row operations as plain functions, which guest.py calls inside a PyTorch process. All
 * memory and streams are the caller's. */
#ifndef TESTS_DEVICE_GUEST_H
#define TESTS_DEVICE_GUEST_H

#include "device/device.h"

typedef struct guest_table {
    uint32_t rows;
    uint32_t dim;
    sw_dtype dtype;
    sw_optimizer_kind optimizer;
    double lr;
    uint32_t most_terms;
    /* guest_open sets these, */
    uint32_t pitch;
    size_t workspace_bytes;
    sw_device *device;
    /* and then the caller these. */
    void *base;
    void *workspace;
} guest_table;

sw_status guest_open(guest_table *table);
void guest_close(guest_table *table);
const char *guest_error(void);

sw_status guest_gather(const guest_table *table, sw_device_stream *stream, const uint32_t *slots,
                       uint32_t count, float *out);
sw_status guest_pool(const guest_table *table, sw_device_stream *stream, const sw_device_runs *runs,
                     const uint32_t *slots, float *out);
/* The optimizer's first step, with a row of `gradients` for each term. */
sw_status guest_update(const guest_table *table, sw_device_stream *stream,
                       const sw_device_runs *runs, const uint32_t *slots, const int64_t *keys,
                       const uint32_t *sources, const float *gradients);

#endif
