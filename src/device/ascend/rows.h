/* The row operations of device/device.h, made of aclnn operators. */
#ifndef SW_DEVICE_ASCEND_ROWS_H
#define SW_DEVICE_ASCEND_ROWS_H

#include "device/device.h"

/* Asks the operators, in this thread's context, how much workspace they take for the least work.
 * One that is missing fails only the row operations that use it. */
void sw_ascend_measure_operators(void);

size_t sw_ascend_workspace_bytes(const sw_row_format *format, uint32_t terms);

sw_status sw_ascend_gather(sw_device *device, const sw_device_work *work,
                           const sw_device_pool *pool, const uint32_t *slots, uint32_t count,
                           float *out);
sw_status sw_ascend_pool(sw_device *device, const sw_device_work *work, const sw_device_pool *pool,
                         const sw_device_bags *bags, float *out);
sw_status sw_ascend_divide(sw_device *device, const sw_device_work *work, float *values,
                           uint32_t dim, const float *divisors, uint32_t count);
sw_status sw_ascend_scatter(sw_device *device, const sw_device_work *work,
                            const sw_device_pool *pool, const sw_device_matrix *values,
                            const uint32_t *sources, const uint32_t *slots, uint32_t count);
sw_status sw_ascend_update(sw_device *device, const sw_device_work *work,
                           const sw_device_pool *pool, const sw_step *step,
                           const sw_device_groups *groups);
sw_status sw_ascend_pack(sw_device *device, const sw_device_work *work, const sw_device_pool *pool,
                         const uint32_t *slots, uint32_t count, void *packed);
sw_status sw_ascend_unpack(sw_device *device, const sw_device_work *work,
                           const sw_device_pool *pool, const void *packed, const uint32_t *slots,
                           uint32_t count);
sw_status sw_ascend_fill(sw_device *device, const sw_device_work *work, const sw_device_pool *pool,
                         const void *row, const uint32_t *slots, uint32_t count);

#endif
