/* The row operations of a CUDA device, as launches of its kernels. device/device.h describes them.
 */
#ifndef SW_DEVICE_CUDA_LAUNCH_H
#define SW_DEVICE_CUDA_LAUNCH_H

#include "device/device.h"

size_t sw_cuda_workspace_bytes(const sw_row_format *format, uint32_t terms);

sw_status sw_cuda_launch_gather(sw_device *device, const sw_device_work *work,
                                const sw_device_pool *pool, const uint32_t *slots, uint32_t count,
                                float *out);
sw_status sw_cuda_launch_pool(sw_device *device, const sw_device_work *work,
                              const sw_device_pool *pool, const sw_device_bags *bags, float *out);
sw_status sw_cuda_launch_divide(sw_device *device, const sw_device_work *work, float *values,
                                uint32_t dim, const float *divisors, uint32_t count);
sw_status sw_cuda_launch_scatter(sw_device *device, const sw_device_work *work,
                                 const sw_device_pool *pool, const sw_device_matrix *values,
                                 const uint32_t *sources, const uint32_t *slots, uint32_t count);
sw_status sw_cuda_launch_initialize(sw_device *device, const sw_device_work *work,
                                    const sw_device_pool *pool, const sw_initializer *initializer,
                                    const int64_t *keys, const uint32_t *slots, uint32_t count);
sw_status sw_cuda_launch_update(sw_device *device, const sw_device_work *work,
                                const sw_device_pool *pool, const sw_step *step,
                                const sw_device_groups *groups);
sw_status sw_cuda_launch_pack(sw_device *device, const sw_device_work *work,
                              const sw_device_pool *pool, const uint32_t *slots, uint32_t count,
                              void *packed);
sw_status sw_cuda_launch_unpack(sw_device *device, const sw_device_work *work,
                                const sw_device_pool *pool, const void *packed,
                                const uint32_t *slots, uint32_t count);
sw_status sw_cuda_launch_fill(sw_device *device, const sw_device_work *work,
                              const sw_device_pool *pool, const void *row, const uint32_t *slots,
                              uint32_t count);

#endif
