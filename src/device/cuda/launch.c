#include "device/cuda/launch.h"

#include "base/numbers.h"
#include "device/cuda/cuda_device.h"

enum {
    WORD_BYTES = 4,
    /* More blocks than fit at once, so that those with shorter runs make way for others. */
    LONG_RUN_BLOCKS_PER_MULTIPROCESSOR = 16,
    WORKSPACE_ALIGNMENT = 64,
};

typedef struct shape {
    uint64_t blocks;
    uint32_t lanes;
} shape;

/* For `count` rows of `elements` each, of which a team takes `rows_per_team`. */
static shape shape_for_rows(uint32_t elements, uint32_t count, uint32_t rows_per_team) {
    uint64_t quads = sw_min(sw_divide_up(elements, SW_CUDA_QUAD), SW_CUDA_BLOCK_THREADS);
    uint32_t lanes = UINT32_C(1) << sw_ceil_log2(quads);
    uint64_t teams = SW_CUDA_BLOCK_THREADS / lanes;
    return (shape){sw_divide_up(count, teams * rows_per_team), lanes};
}

static sw_status launch(const sw_cuda_device *cuda, sw_device_stream *stream,
                        sw_cuda_function kernel, shape grid, void *arguments, const char *step) {
    if (grid.blocks == 0)
        return SW_OK;
    SW_CUDA_RETURN(cuda, step, launch, kernel, (unsigned)grid.blocks, 1, 1, grid.lanes,
                   SW_CUDA_BLOCK_THREADS / grid.lanes, 1, 0, (sw_cuda_stream)stream, &arguments,
                   NULL);
}

static sw_cuda_terms terms_of_pool(const sw_device_pool *pool, const uint32_t *slots,
                                   const float *factors) {
    return (sw_cuda_terms){.base = pool->base,
                           .rows = pool->capacity,
                           .pitch = pool->pitch,
                           .dim = pool->format.dim,
                           .dtype = pool->format.dtype,
                           .indexes = slots,
                           .factors = factors};
}

static sw_cuda_terms terms_of_matrix(const sw_device_matrix *matrix, uint32_t dim,
                                     const uint32_t *sources, const float *factors) {
    return (sw_cuda_terms){.base = matrix->values,
                           .rows = matrix->rows,
                           .pitch = dim * WORD_BYTES,
                           .dim = dim,
                           .dtype = SW_FLOAT32,
                           .indexes = sources,
                           .factors = factors};
}

/* A workspace holds the count of long runs, their numbers, and then their sums. */

static uint64_t most_long_runs(uint32_t terms) {
    return terms / SW_CUDA_LONG_RUN;
}

static size_t long_sums_offset(uint32_t terms) {
    return sw_round_up((1 + most_long_runs(terms)) * WORD_BYTES, WORKSPACE_ALIGNMENT);
}

size_t sw_cuda_workspace_bytes(const sw_row_format *format, uint32_t terms) {
    return long_sums_offset(terms) + most_long_runs(terms) * format->dim * WORD_BYTES;
}

static sw_status clear_word(const sw_cuda_device *cuda, sw_device_stream *stream, void *word) {
    SW_CUDA_RETURN(cuda, "clear a workspace", set_words, (uintptr_t)word, 0, 1,
                   (sw_cuda_stream)stream);
}

static sw_status sum_long_runs(const sw_cuda_device *cuda, sw_device_stream *stream,
                               sw_cuda_sum_arguments *sums, uint32_t *workspace) {
    uint64_t runs = sw_min(most_long_runs(sums->runs.terms), sums->runs.count);
    if (runs == 0)
        return SW_OK;
    sums->long_runs = (sw_cuda_long_runs){.count = workspace, .numbers = workspace + 1};
    SW_TRY(clear_word(cuda, stream, workspace));
    SW_TRY(launch(cuda, stream, cuda->kernels.list_long_runs,
                  shape_for_rows(1, sums->runs.count, 1), sums, "list long runs"));
    uint64_t strips = sw_divide_up(sums->terms.dim, (uint64_t)SW_CUDA_STRIP_LANES * SW_CUDA_QUAD);
    uint64_t most_blocks = (uint64_t)cuda->multiprocessors * LONG_RUN_BLOCKS_PER_MULTIPROCESSOR;
    shape grid = {sw_min(runs * strips, most_blocks), SW_CUDA_STRIP_LANES};
    return launch(cuda, stream, cuda->kernels.sum_long_runs, grid, sums, "sum long runs");
}

sw_status sw_cuda_launch_gather(sw_device *device, const sw_device_work *work,
                                const sw_device_pool *pool, const uint32_t *slots, uint32_t count,
                                float *out) {
    const sw_cuda_device *cuda = sw_cuda_of(device);
    sw_cuda_gather_arguments arguments = {terms_of_pool(pool, slots, NULL), count, out};
    return launch(cuda, work->stream, cuda->kernels.gather,
                  shape_for_rows(pool->format.dim, count, SW_CUDA_DEPTH), &arguments,
                  "gather rows");
}

sw_status sw_cuda_launch_pool(sw_device *device, const sw_device_work *work,
                              const sw_device_pool *pool, const sw_device_bags *bags, float *out) {
    const sw_cuda_device *cuda = sw_cuda_of(device);
    sw_cuda_sum_arguments arguments = {.terms = terms_of_pool(pool, bags->slots, bags->weights),
                                       .runs = bags->runs,
                                       .bags = true,
                                       .resume = bags->resume,
                                       .out = out};
    SW_TRY(sum_long_runs(cuda, work->stream, &arguments, work->workspace));
    return launch(cuda, work->stream, cuda->kernels.pool,
                  shape_for_rows(pool->format.dim, bags->runs.count, 1), &arguments, "pool rows");
}

sw_status sw_cuda_launch_divide(sw_device *device, const sw_device_work *work, float *values,
                                uint32_t dim, const float *divisors, uint32_t count) {
    const sw_cuda_device *cuda = sw_cuda_of(device);
    sw_cuda_divide_arguments arguments = {values, divisors, dim, count};
    return launch(cuda, work->stream, cuda->kernels.divide, shape_for_rows(dim, count, 1),
                  &arguments, "divide rows");
}

sw_status sw_cuda_launch_scatter(sw_device *device, const sw_device_work *work,
                                 const sw_device_pool *pool, const sw_device_matrix *values,
                                 const uint32_t *sources, const uint32_t *slots, uint32_t count) {
    const sw_cuda_device *cuda = sw_cuda_of(device);
    sw_cuda_scatter_arguments arguments = {
        {*pool, slots, count}, terms_of_matrix(values, pool->format.dim, sources, NULL)};
    return launch(cuda, work->stream, cuda->kernels.scatter,
                  shape_for_rows(pool->format.dim, count, 1), &arguments, "scatter rows");
}

sw_status sw_cuda_launch_initialize(sw_device *device, const sw_device_work *work,
                                    const sw_device_pool *pool, const sw_initializer *initializer,
                                    const int64_t *keys, const uint32_t *slots, uint32_t count) {
    const sw_cuda_device *cuda = sw_cuda_of(device);
    sw_cuda_initialize_arguments arguments = {{*pool, slots, count}, *initializer, keys};
    return launch(cuda, work->stream, cuda->kernels.initialize,
                  shape_for_rows(pool->format.dim, count, 1), &arguments, "initialize rows");
}

sw_status sw_cuda_launch_update(sw_device *device, const sw_device_work *work,
                                const sw_device_pool *pool, const sw_step *step,
                                const sw_device_groups *groups) {
    const sw_cuda_device *cuda = sw_cuda_of(device);
    const sw_row_format *format = &pool->format;
    sw_cuda_update_arguments arguments = {
        .rows = {*pool, groups->slots, groups->runs.count},
        .sums = {.terms = terms_of_matrix(&groups->gradients, format->dim, groups->sources,
                                          groups->scales),
                 .runs = groups->runs,
                 .out = (float *)((char *)work->workspace + long_sums_offset(groups->runs.terms))},
        .step = *step,
        .keys = groups->keys};
    SW_TRY(sum_long_runs(cuda, work->stream, &arguments.sums, work->workspace));
    bool rowwise = format->optimizer == SW_OPTIMIZER_ROWWISE_ADAGRAD;
    return launch(cuda, work->stream, rowwise ? cuda->kernels.update_rowwise : cuda->kernels.update,
                  shape_for_rows(format->dim, groups->runs.count, 1), &arguments, "update rows");
}

static shape shape_for_whole_rows(const sw_device_pool *pool, uint32_t count) {
    return shape_for_rows(pool->format.row_bytes / WORD_BYTES, count, 1);
}

sw_status sw_cuda_launch_pack(sw_device *device, const sw_device_work *work,
                              const sw_device_pool *pool, const uint32_t *slots, uint32_t count,
                              void *packed) {
    const sw_cuda_device *cuda = sw_cuda_of(device);
    sw_cuda_pack_arguments arguments = {{*pool, slots, count}, packed};
    return launch(cuda, work->stream, cuda->kernels.pack, shape_for_whole_rows(pool, count),
                  &arguments, "pack rows");
}

sw_status sw_cuda_launch_unpack(sw_device *device, const sw_device_work *work,
                                const sw_device_pool *pool, const void *packed,
                                const uint32_t *slots, uint32_t count) {
    const sw_cuda_device *cuda = sw_cuda_of(device);
    sw_cuda_unpack_arguments arguments = {{*pool, slots, count}, packed, pool->format.row_bytes};
    return launch(cuda, work->stream, cuda->kernels.unpack, shape_for_whole_rows(pool, count),
                  &arguments, "unpack rows");
}

sw_status sw_cuda_launch_fill(sw_device *device, const sw_device_work *work,
                              const sw_device_pool *pool, const void *row, const uint32_t *slots,
                              uint32_t count) {
    const sw_cuda_device *cuda = sw_cuda_of(device);
    sw_cuda_unpack_arguments arguments = {{*pool, slots, count}, row, 0};
    return launch(cuda, work->stream, cuda->kernels.unpack, shape_for_whole_rows(pool, count),
                  &arguments, "fill rows");
}
