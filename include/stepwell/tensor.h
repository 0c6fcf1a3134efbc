/* Dense tensors that move between memory and disk, within the budgets of their context.
 *
 * A tensor is bytes in row-major order, and may be larger than the host budget. It moves in chunks,
 * which are checksummed on disk; one that is unchanged since it was last written or read leaves
 * memory without a write. Offsets and sizes are in bytes.
 *
 * Any call may come from any thread. As with plain memory, a range that one thread changes must not
 * be in use by another. */
#ifndef STEPWELL_TENSOR_H
#define STEPWELL_TENSOR_H

#include <stddef.h>
#include <stdint.h>

#include <stepwell/context.h>
#include <stepwell/dtype.h>
#include <stepwell/status.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct sw_tensor sw_tensor;

/* What a tensor is for. The context's statistics count waits by role. */
typedef enum sw_role {
    SW_ROLE_OTHER = 0,
    SW_ROLE_PARAMETER = 1, /* Rests where `offload_param` says. */
    SW_ROLE_GRADIENT = 2,
    SW_ROLE_OPTIMIZER_STATE = 3,
    SW_ROLE_ACTIVATION = 4, /* Rests where `offload_checkpoint` says. */
} sw_role;

typedef enum sw_tier {
    SW_TIER_CPU = 0,
    SW_TIER_DISK = 1,
    SW_TIER_DEVICE = 2,
} sw_tier;

typedef enum sw_access {
    SW_ACCESS_READ = 0,
    SW_ACCESS_WRITE = 1,     /* To read and to change. */
    SW_ACCESS_OVERWRITE = 2, /* To set every byte. They start unspecified, which saves a read. */
} sw_access;

/* Set `size`; zero is every other field's default. A NULL pointer to the struct gives them all. */
typedef struct sw_tensor_options {
    size_t size;
    sw_role role;
} sw_tensor_options;

/* Makes a tensor of zeros, which the caller closes. It is promised its place on disk now, though it
 * takes memory and disk only as it is used. Where the disk budget has no such place it always stays
 * in memory; if that has none either, or a setting keeps its role on disk, the call is
 * SW_ERROR_BUDGET. */
SW_API sw_status sw_tensor_create(sw_context *context, sw_dtype dtype, size_t rank,
                                  const uint64_t *shape, const sw_tensor_options *options,
                                  sw_tensor **tensor);

/* Gives up the handle, before or after the context's. Ranges that are still acquired stay valid,
 * and the tensor goes with the release of the last, once no saver has it. NULL is ignored. */
SW_API void sw_tensor_close(sw_tensor *tensor);

/* Copy a range of any size out and in, and block while it moves. Reading works with the disk full.
 * After a failed write, each chunk of the range has its old bytes or its new ones. `data` may be
 * an acquired range, but not one that overlaps this range at another offset. */
SW_API sw_status sw_tensor_read(sw_tensor *tensor, uint64_t offset, size_t size, void *data);
SW_API sw_status sw_tensor_write(sw_tensor *tensor, uint64_t offset, size_t size, const void *data);

/* Blocks until the range is in memory, and keeps it at `*data` until it is released. The tensor's
 * first byte is aligned to 4,096. Ranges may overlap, and then share their memory. SW_ERROR_BUDGET
 * if all that is acquired would not fit the host budget. A failure changes no byte. */
SW_API sw_status sw_tensor_acquire(sw_tensor *tensor, uint64_t offset, size_t size,
                                   sw_access access, void **data);

/* Ends one sw_tensor_acquire of this very range. */
SW_API sw_status sw_tensor_release(sw_tensor *tensor, uint64_t offset, size_t size);

/* For bindings whose views may outlive a release. An open tensor's addresses can always be read,
 * but outside an acquired range they may show pages that another tensor has left. After this call
 * they show only its own bytes or zeros, and zeros in a forked child, at the price of fresh pages
 * for each move into memory. */
SW_API sw_status sw_tensor_isolate(sw_tensor *tensor);

/* Starts to bring as much of the range into memory as fits, and does not wait for it. A failure to
 * read shows when the range is used. */
SW_API sw_status sw_tensor_prefetch(sw_tensor *tensor, uint64_t offset, size_t size);

/* Moves the whole tensor to that tier, and blocks until it is there. It may move again later.
 * SW_ERROR_BUDGET if the tier has no room for it, and SW_ERROR_STATE if a range is acquired in a
 * tier above. A failure changes no byte. */
SW_API sw_status sw_tensor_offload(sw_tensor *tensor, sw_tier tier);

typedef struct sw_tensor_info {
    size_t size; /* Set by the caller to sizeof(sw_tensor_info). */
    sw_dtype dtype;
    size_t rank;
    const uint64_t *shape; /* Belongs to the tensor. */
    uint64_t bytes;
    sw_role role;
    sw_tier tier;        /* The highest that has all of it, and otherwise SW_TIER_DISK. */
    uint64_t host_bytes; /* How much is in memory, in whole pages. */
    uint64_t bytes_read; /* From and to disk, so far. */
    uint64_t bytes_written;
    double stall_seconds;  /* How long its users have waited for it. */
    uint64_t device_bytes; /* How much is on the device. */
} sw_tensor_info;

/* Tells what the tensor is, where it lies, and what moving it has cost. */
SW_API sw_status sw_tensor_get_info(sw_tensor *tensor, sw_tensor_info *info);

/* Marks the end of a step. With `auto_offload`, the order in which that step used its tensors is
 * expected again: those needed latest leave memory first, and each is read ahead of its use.
 * Tensors that each step makes anew count too, whatever their sizes. It changes no result. */
SW_API sw_status sw_context_step(sw_context *context);

#ifdef __cplusplus
}
#endif

#endif
