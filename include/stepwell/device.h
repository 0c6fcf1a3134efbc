/* Tables and tensors with buffers on the context's device, which its setting `device` names.
 *
 * `stream` is a CUstream, cudaStream_t or aclrtStream of that device; NULL is the default one. On
 * CUDA the memory and the stream belong to the primary context, as the runtime's and PyTorch's do.
 *
 * A call here acts on the device as a kernel would that is launched on `stream`: it reads device
 * buffers after the work queued so far, work queued later sees its results, and it may return
 * before they are there. So keep a device buffer until the stream has got past the call. Arrays on
 * the host are done with when it returns. Calls take effect in the order that they are made,
 * whatever their streams, and every other call of the library sees that effect. A stream must not
 * be capturing a graph.
 *
 * Without a device each call is SW_ERROR_ARGUMENT. A fault of the device is SW_ERROR_DEVICE,
 * perhaps from a later call; what was only on the device may then be lost. */
#ifndef STEPWELL_DEVICE_H
#define STEPWELL_DEVICE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <stepwell/status.h>
#include <stepwell/table.h>
#include <stepwell/tensor.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Tables */

/* Each is its namesake in table.h, with `rows` or `gradients` on the device. The other
 * arrays stay on the host, where the index is. These calls bring the rows that they use to the
 * device, and the hottest stay there. The results have the CPU's bits on CUDA, and its values to
 * rounding on Ascend. */

SW_API sw_status sw_table_get_on_device(sw_table *table, const int64_t *keys, size_t count,
                                        bool insert, void *stream, float *rows);

SW_API sw_status sw_table_pool_on_device(sw_table *table, const int64_t *keys, size_t count,
                                         const int64_t *offsets, size_t bags, sw_pool_mode mode,
                                         const float *weights, bool insert, void *stream,
                                         float *rows);

SW_API sw_status sw_table_put_on_device(sw_table *table, const int64_t *keys, size_t count,
                                        const float *rows, void *stream, bool *applied);

SW_API sw_status sw_table_apply_gradients_on_device(sw_table *table, const int64_t *keys,
                                                    size_t count, const float *gradients,
                                                    void *stream, bool *applied);

SW_API sw_status sw_table_apply_pooled_gradients_on_device(
    sw_table *table, const int64_t *keys, size_t count, const int64_t *offsets, size_t bags,
    sw_pool_mode mode, const float *weights, const float *gradients, void *stream, bool *applied);

/* As sw_table_hold_bytes, for the caller's device memory and a quarter of the device budget. */
SW_API sw_status sw_table_hold_device_bytes(sw_table *table, uint64_t bytes);

/* Tensors */

/* As sw_tensor_acquire, with `*data` on the device, for work that is queued on `stream` before the
 * release. The tensor's first byte is aligned to 256 there. SW_ERROR_BUDGET if all that is acquired
 * would not fit the device budget. SW_ERROR_SYSTEM if the device has less free memory than that. A
 * tensor of over a quarter of the budget is there only in parts, and a range that overlaps an
 * acquired one and passes its end is then SW_ERROR_BUDGET. It blocks until missing bytes are on
 * their way.
 *
 * A range that is changed on the host or on the device must not be in use on the other meanwhile.
 * While any range is acquired to be changed on one, changing the tensor on the other is
 * SW_ERROR_STATE. */
SW_API sw_status sw_tensor_acquire_on_device(sw_tensor *tensor, uint64_t offset, size_t size,
                                             sw_access access, void *stream, void **data);

/* Ends one sw_tensor_acquire_on_device of this very range, once the work queued on `stream` so far
 * is done. It does not wait for that. */
SW_API sw_status sw_tensor_release_on_device(sw_tensor *tensor, uint64_t offset, size_t size,
                                             void *stream);

/* As sw_tensor_read and sw_tensor_write, with `data` on the device. The range may be larger than
 * the device budget. */
SW_API sw_status sw_tensor_read_to_device(sw_tensor *tensor, uint64_t offset, size_t size,
                                          void *stream, void *data);
SW_API sw_status sw_tensor_write_from_device(sw_tensor *tensor, uint64_t offset, size_t size,
                                             const void *data, void *stream);

/* As sw_tensor_prefetch, as far as the device, if the whole range has a place there. */
SW_API sw_status sw_tensor_prefetch_on_device(sw_tensor *tensor, uint64_t offset, size_t size);

#ifdef __cplusplus
}
#endif

#endif
