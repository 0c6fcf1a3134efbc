/* What the host and the CUDA kernels agree on: each kernel's name, its one argument, and the shape
 * of its blocks.
 *
 * A thread works on a quad: 4 adjacent elements. A block is `lanes` by `teams` threads; a team
 * takes a row, and its lanes take that row's quads in turn. So a warp reads adjacent bytes, and
 * small rows share a warp.
 *
 * The terms of a run are added in order, which one team would do slowly for a run of thousands.
 * Long runs are therefore listed first, and then summed by whole blocks, a strip of columns each.
 */
#ifndef SW_DEVICE_CUDA_ARGUMENTS_H
#define SW_DEVICE_CUDA_ARGUMENTS_H

#include "device/rows.h"

enum {
    SW_CUDA_BLOCK_THREADS = 256,
    SW_CUDA_QUAD = 4,
    SW_CUDA_DEPTH = 4,       /* Rows that a thread loads before it waits for the first. */
    SW_CUDA_LONG_RUN = 128,  /* A run of this many terms or more is long. */
    SW_CUDA_STRIP_LANES = 4, /* Quads in a strip. */
};

/* Term t is row indexes[t] of an array of rows, times factors[t] unless that is NULL. */
typedef struct sw_cuda_terms {
    const void *base;
    uint32_t rows;
    uint32_t pitch;
    uint32_t dim;
    sw_dtype dtype;
    const uint32_t *indexes;
    const float *factors;
} sw_cuda_terms;

typedef struct sw_cuda_gather_arguments {
    sw_cuda_terms terms;
    uint32_t count;
    float *out;
} sw_cuda_gather_arguments;

/* The long runs of a list, in any order. Both pointers are into the workspace. */
typedef struct sw_cuda_long_runs {
    uint32_t *count;
    uint32_t *numbers;
} sw_cuda_long_runs;

/* For the sums of bags, row i of `out` belongs to run i. For those of gradients, `out` is in the
 * workspace, and the long run that starts at term t has row t / SW_CUDA_LONG_RUN of it. */
typedef struct sw_cuda_sum_arguments {
    sw_cuda_terms terms;
    sw_device_runs runs;
    sw_cuda_long_runs long_runs;
    bool bags;
    bool resume;
    float *out;
} sw_cuda_sum_arguments;

typedef struct sw_cuda_divide_arguments {
    float *values;
    const float *divisors;
    uint32_t dim;
    uint32_t count;
} sw_cuda_divide_arguments;

/* The rows that a kernel works on. */
typedef struct sw_cuda_selection {
    sw_device_pool pool;
    const uint32_t *slots;
    uint32_t count;
} sw_cuda_selection;

typedef struct sw_cuda_scatter_arguments {
    sw_cuda_selection rows;
    sw_cuda_terms values;
} sw_cuda_scatter_arguments;

typedef struct sw_cuda_initialize_arguments {
    sw_cuda_selection rows;
    sw_initializer initializer;
    const int64_t *keys;
} sw_cuda_initialize_arguments;

typedef struct sw_cuda_update_arguments {
    sw_cuda_selection rows;
    sw_cuda_sum_arguments sums;
    sw_step step;
    const int64_t *keys;
} sw_cuda_update_arguments;

typedef struct sw_cuda_pack_arguments {
    sw_cuda_selection rows;
    void *packed;
} sw_cuda_pack_arguments;

typedef struct sw_cuda_unpack_arguments {
    sw_cuda_selection rows;
    const void *packed;
    uint32_t packed_pitch; /* 0 repeats one row. */
} sw_cuda_unpack_arguments;

/* Each kernel is named sw_cuda_<name>. */
#define SW_CUDA_KERNELS(X)                      \
    X(gather, sw_cuda_gather_arguments)         \
    X(list_long_runs, sw_cuda_sum_arguments)    \
    X(sum_long_runs, sw_cuda_sum_arguments)     \
    X(pool, sw_cuda_sum_arguments)              \
    X(divide, sw_cuda_divide_arguments)         \
    X(scatter, sw_cuda_scatter_arguments)       \
    X(initialize, sw_cuda_initialize_arguments) \
    X(update, sw_cuda_update_arguments)         \
    X(update_rowwise, sw_cuda_update_arguments) \
    X(pack, sw_cuda_pack_arguments)             \
    X(unpack, sw_cuda_unpack_arguments)

#endif
