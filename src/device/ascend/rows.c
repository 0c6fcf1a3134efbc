/* An operator first copies any tensor that is not contiguous, so none is given a column of the
 * pool. Whole slots are selected into the workspace, as words, and copied back. */
#include "device/ascend/rows.h"

#include <stdatomic.h>

#include "base/error.h"
#include "device/ascend/ascend_device.h"
#include "device/ascend/piece.h"
#include "device/ascend/steps.h"
#include "kernels/optimizer.h"

enum {
    WORD_BYTES = 4,
    /* What alignment and padding can waste in a piece, and what a slot may have beyond its row. */
    SLACK_BYTES = 24 * (SW_PIECE_TENSOR_ALIGNMENT + SW_PIECE_PADDING) + SW_PIECE_OPERATOR_ALIGNMENT,
};

/* The same for all devices, since a process has one CANN. */
static _Atomic uint64_t operator_overhead;

/* The arguments of any row operation. */
typedef struct job {
    const sw_device_pool *pool;
    const uint32_t *slots;
    const uint32_t *sources;
    const float *factors;
    sw_device_matrix matrix;
    void *rows; /* What is read or written outside the pool. */
    uint32_t dim;
    sw_device_runs runs;
    const uint32_t *host_starts;
    const sw_step *step;
    const int64_t *keys;
    /* For sums: `rows` begins with this run's. */
    uint32_t first_run;
} job;

static uint64_t float_row_bytes(uint32_t dim) {
    return (uint64_t)dim * sizeof(float);
}

/* A slot, its values as floats, two copies of them that an operator may make, and indexes. */
static uint64_t bytes_to_read_a_row(const sw_device_pool *pool) {
    return pool->pitch + 3 * float_row_bytes(pool->format.dim) + 2 * WORD_BYTES;
}

static uint64_t bytes_to_move_a_row(const sw_device_pool *pool) {
    return 2 * (uint64_t)pool->pitch;
}

static uint64_t bytes_to_update_a_row(const sw_device_pool *pool) {
    return pool->pitch + float_row_bytes(pool->format.dim) + sw_ascend_step_bytes(&pool->format);
}

static sw_view float_rows(const job *task, uint32_t first, uint32_t count) {
    return sw_view_matrix((float *)task->rows + (size_t)first * task->dim, SW_FLOAT32, count,
                          task->dim);
}

static sw_view all_slots(const sw_device_pool *pool) {
    return sw_view_matrix(pool->base, SW_INT32, pool->capacity, pool->pitch / WORD_BYTES);
}

static sw_view read_slots(sw_piece *piece, const job *task, uint32_t first, uint32_t count) {
    return sw_piece_select(piece, all_slots(task->pool), sw_view_list(task->slots + first, count));
}

static void write_slots(sw_piece *piece, const job *task, uint32_t first, sw_view contents) {
    sw_view pool = all_slots(task->pool);
    sw_view slots = sw_view_list(task->slots + first, contents.shape[0]);
    SW_ENQUEUE(piece, "aclnnInplaceIndexCopy", SW_TENSOR(pool), SW_NUMBER(SW_INT64, 0),
               SW_TENSOR(slots), SW_TENSOR(contents));
}

static sw_view values_of(const job *task, sw_view slots) {
    return sw_view_columns(slots, 0, task->pool->format.dtype, task->dim);
}

static sw_view read_sources(sw_piece *piece, const job *task, uint32_t first, uint32_t count) {
    sw_view matrix = sw_view_matrix(task->matrix.values, SW_FLOAT32, task->matrix.rows, task->dim);
    return sw_piece_select(piece, matrix, sw_view_list(task->sources + first, count));
}

static void gather(sw_piece *piece, const void *given, uint32_t first, uint32_t count) {
    const job *task = given;
    sw_piece_copy(piece, values_of(task, read_slots(piece, task, first, count)),
                  float_rows(task, first, count));
}

static void divide(sw_piece *piece, const void *given, uint32_t first, uint32_t count) {
    const job *task = given;
    sw_view rows = float_rows(task, first, count);
    sw_piece_combine(piece, "aclnnDiv", rows,
                     sw_view_matrix(task->factors + first, SW_FLOAT32, count, 1), rows);
}

static void scatter(sw_piece *piece, const void *given, uint32_t first, uint32_t count) {
    const job *task = given;
    sw_view slots = read_slots(piece, task, first, count);
    sw_piece_copy(piece, read_sources(piece, task, first, count), values_of(task, slots));
    write_slots(piece, task, first, slots);
}

static sw_view packed_rows(const job *task, uint32_t first, uint32_t count) {
    size_t bytes = task->pool->format.row_bytes;
    return sw_view_matrix((char *)task->rows + first * bytes, SW_INT32, count, bytes / WORD_BYTES);
}

static sw_view rows_of(const job *task, sw_view slots) {
    return sw_view_columns(slots, 0, SW_INT32, task->pool->format.row_bytes / WORD_BYTES);
}

static void pack(sw_piece *piece, const void *given, uint32_t first, uint32_t count) {
    const job *task = given;
    sw_piece_copy(piece, rows_of(task, read_slots(piece, task, first, count)),
                  packed_rows(task, first, count));
}

/* `rows` has one for each slot, or one for all. */
static void write_rows(sw_piece *piece, const job *task, uint32_t first, uint32_t count,
                       sw_view rows) {
    if (rows.shape[0] == count && task->pool->pitch == task->pool->format.row_bytes) {
        write_slots(piece, task, first, rows);
        return;
    }
    sw_view slots = read_slots(piece, task, first, count);
    sw_piece_copy(piece, rows, rows_of(task, slots));
    write_slots(piece, task, first, slots);
}

static void unpack(sw_piece *piece, const void *given, uint32_t first, uint32_t count) {
    write_rows(piece, given, first, count, packed_rows(given, first, count));
}

static void fill(sw_piece *piece, const void *given, uint32_t first, uint32_t count) {
    write_rows(piece, given, first, count, packed_rows(given, 0, 1));
}

static uint32_t start_of(const job *task, uint32_t run) {
    return (uint32_t)sw_min(task->host_starts[run], task->runs.terms);
}

static uint32_t run_of(const job *task, uint32_t term) {
    uint32_t low = 0;
    for (uint32_t high = task->runs.count; high - low > 1;) {
        uint32_t middle = low + (high - low) / 2;
        *(start_of(task, middle) <= term ? &low : &high) = middle;
    }
    return low;
}

/* The device finds each term's run itself, since a copy from the host's heap would wait for the
 * stream. A run's terms are added in an order of the operator's choosing. */
static void add_terms(sw_piece *piece, const job *task, uint32_t first, sw_view terms) {
    uint32_t count = (uint32_t)terms.shape[0];
    if (task->factors)
        sw_piece_combine(piece, "aclnnMul", terms,
                         sw_view_matrix(task->factors + first, SW_FLOAT32, count, 1), terms);
    uint32_t first_run = run_of(task, first);
    uint32_t runs = run_of(task, first + count - 1) + 1 - first_run;
    sw_view ends = sw_view_list(task->runs.starts + first_run + 1, runs);
    sw_view numbers = sw_piece_count(piece, first, count);
    sw_view owners = sw_view_list(sw_piece_take(piece, SW_INT32, count, 1).data, count);
    SW_ENQUEUE(piece, "aclnnSearchSorted", SW_TENSOR(ends), SW_TENSOR(numbers),
               SW_NUMBER(SW_BOOL, true), SW_NUMBER(SW_BOOL, true), {.kind = SW_ASCEND_POINTER},
               SW_TENSOR(owners));
    sw_view sums = float_rows(task, first_run - task->first_run, runs);
    SW_ENQUEUE(piece, "aclnnIndexAdd", SW_TENSOR(sums), SW_NUMBER(SW_INT64, 0), SW_TENSOR(owners),
               SW_TENSOR(terms), SW_REAL(1), SW_TENSOR(sums));
}

static void set_all(sw_piece *piece, sw_view view, float value) {
    SW_ENQUEUE(piece, "aclnnInplaceFillScalar", SW_TENSOR(view), SW_REAL(value));
}

static void clear_bags(sw_piece *piece, const void *given, uint32_t first, uint32_t count) {
    set_all(piece, float_rows(given, first, count), 0);
}

static void add_to_bags(sw_piece *piece, const void *given, uint32_t first, uint32_t count) {
    const job *task = given;
    sw_view terms = sw_piece_take(piece, SW_FLOAT32, count, task->dim);
    sw_piece_copy(piece, values_of(task, read_slots(piece, task, first, count)), terms);
    add_terms(piece, task, first, terms);
}

static void add_gradients(sw_piece *piece, const void *given, uint32_t first, uint32_t count) {
    add_terms(piece, given, first, read_sources(piece, given, first, count));
}

static void update(sw_piece *piece, const void *given, uint32_t first, uint32_t count) {
    job task = *(const job *)given;
    sw_view sums = sw_piece_take(piece, SW_FLOAT32, count, task.dim);
    task.rows = sums.data;
    task.first_run = first;
    /* Adding to -0 changes nothing, not even a sign. */
    set_all(piece, sums, -0.0F);
    sw_piece_split(piece, add_gradients, &task, start_of(&task, first),
                   start_of(&task, first + count), 2 * (float_row_bytes(task.dim) + WORD_BYTES));
    sw_view slots = read_slots(piece, &task, first, count);
    sw_ascend_step(piece, &task.pool->format, task.step, task.keys ? task.keys + first : NULL, sums,
                   slots);
    write_slots(piece, &task, first, slots);
}

/* Operators take signed indexes. */
static sw_status check_sizes(const job *task) {
    uint64_t most =
        sw_max(task->pool ? task->pool->capacity : 0, sw_max(task->matrix.rows, task->runs.terms));
    if (most > INT32_MAX)
        return sw_fail(SW_ERROR_ARGUMENT,
                       "Ascend cannot index %s rows at once; lower device_mem_size or the batch",
                       sw_count_text(most).text);
    return SW_OK;
}

static sw_status perform(sw_device *device, const sw_device_work *work, sw_piece_step step,
                         const job *task, uint32_t first, uint32_t end, uint64_t item_bytes) {
    void *previous;
    SW_TRY(check_sizes(task));
    SW_TRY(sw_ascend_enter(device, &previous));
    sw_piece whole = {.stream = work->stream,
                      .next = (uintptr_t)work->workspace,
                      .end = (uintptr_t)work->workspace + work->workspace_bytes,
                      .overhead = operator_overhead + SLACK_BYTES};
    sw_piece_split(&whole, step, task, first, end, item_bytes);
    if (whole.status == SW_ERROR_BUDGET)
        sw_error_record(0,
                        "a workspace of %s is too small for Ascend to work on one row (%s); raise "
                        "device_mem_size or hbm_ratio",
                        sw_size_text(work->workspace_bytes).text, sw_last_error());
    return sw_ascend_leave(device, previous, whole.status);
}

/* A first phase reads no address. It takes two rows for a column of them to be strided, which
 * brings in kernels with workspaces of their own. */
static void measure_update(sw_row_format format, uint64_t *most) {
    static const uint32_t starts[] = {0, 1, 2};
    static const sw_step step = {.direction = 1, .rate = 1, .power = 0.25F};
    void *nowhere = (void *)SW_MIB;
    sw_device_pool pool = {nowhere, 2, format.row_bytes, format};
    job task = {.pool = &pool,
                .slots = nowhere,
                .sources = nowhere,
                .matrix = {nowhere, 2},
                .dim = format.dim,
                .runs = {2, 2, nowhere},
                .host_starts = starts,
                .step = &step,
                .keys = nowhere};
    sw_piece piece = {.next = 2 * SW_MIB, .end = 3 * SW_MIB, .measured = most};
    update(&piece, &task, 0, 2);
}

/* Between them, these two updates use every operator. */
void sw_ascend_measure_operators(void) {
    uint64_t most = 0;
    measure_update(sw_row_format_make(8, SW_FLOAT32, SW_OPTIMIZER_ROWWISE_ADAGRAD), &most);
    measure_update(sw_row_format_make(8, SW_FLOAT16, SW_OPTIMIZER_FTRL), &most);
    operator_overhead = most;
}

/* Operators may take many megabytes for themselves. Beside those, room for a single row would cost
 * dozens of launches for each. */
size_t sw_ascend_workspace_bytes(const sw_row_format *format, uint32_t terms) {
    (void)terms;
    sw_device_pool pool = {.pitch = format->row_bytes, .format = *format};
    return operator_overhead + operator_overhead / 4 + SLACK_BYTES +
           sw_max(bytes_to_move_a_row(&pool), bytes_to_update_a_row(&pool));
}

sw_status sw_ascend_gather(sw_device *device, const sw_device_work *work,
                           const sw_device_pool *pool, const uint32_t *slots, uint32_t count,
                           float *out) {
    job task = {.pool = pool, .slots = slots, .rows = out, .dim = pool->format.dim};
    return perform(device, work, gather, &task, 0, count, bytes_to_read_a_row(pool));
}

sw_status sw_ascend_pool(sw_device *device, const sw_device_work *work, const sw_device_pool *pool,
                         const sw_device_bags *bags, float *out) {
    uint32_t count = bags->runs.count;
    if (count == 0)
        return SW_OK;
    job task = {.pool = pool,
                .slots = bags->slots,
                .factors = bags->weights,
                .rows = out,
                .dim = pool->format.dim,
                .runs = bags->runs,
                .host_starts = bags->host_starts};
    SW_TRY(perform(device, work, clear_bags, &task, bags->resume, count, 0));
    return perform(device, work, add_to_bags, &task, start_of(&task, 0), start_of(&task, count),
                   bytes_to_read_a_row(pool));
}

sw_status sw_ascend_divide(sw_device *device, const sw_device_work *work, float *values,
                           uint32_t dim, const float *divisors, uint32_t count) {
    job task = {.factors = divisors, .rows = values, .dim = dim};
    return perform(device, work, divide, &task, 0, count, 0);
}

sw_status sw_ascend_scatter(sw_device *device, const sw_device_work *work,
                            const sw_device_pool *pool, const sw_device_matrix *values,
                            const uint32_t *sources, const uint32_t *slots, uint32_t count) {
    job task = {.pool = pool,
                .slots = slots,
                .sources = sources,
                .matrix = *values,
                .dim = pool->format.dim};
    return perform(device, work, scatter, &task, 0, count, bytes_to_read_a_row(pool));
}

sw_status sw_ascend_update(sw_device *device, const sw_device_work *work,
                           const sw_device_pool *pool, const sw_step *step,
                           const sw_device_groups *groups) {
    if (pool->format.optimizer == SW_OPTIMIZER_NONE)
        return SW_OK;
    job task = {.pool = pool,
                .slots = groups->slots,
                .sources = groups->sources,
                .factors = groups->scales,
                .matrix = groups->gradients,
                .dim = pool->format.dim,
                .runs = groups->runs,
                .host_starts = groups->host_starts,
                .step = step,
                .keys = groups->keys};
    return perform(device, work, update, &task, 0, groups->runs.count, bytes_to_update_a_row(pool));
}

sw_status sw_ascend_pack(sw_device *device, const sw_device_work *work, const sw_device_pool *pool,
                         const uint32_t *slots, uint32_t count, void *packed) {
    job task = {.pool = pool, .slots = slots, .rows = packed};
    return perform(device, work, pack, &task, 0, count, bytes_to_move_a_row(pool));
}

sw_status sw_ascend_unpack(sw_device *device, const sw_device_work *work,
                           const sw_device_pool *pool, const void *packed, const uint32_t *slots,
                           uint32_t count) {
    job task = {.pool = pool, .slots = slots, .rows = (void *)packed};
    return perform(device, work, unpack, &task, 0, count, bytes_to_move_a_row(pool));
}

sw_status sw_ascend_fill(sw_device *device, const sw_device_work *work, const sw_device_pool *pool,
                         const void *row, const uint32_t *slots, uint32_t count) {
    job task = {.pool = pool, .slots = slots, .rows = (void *)row};
    return perform(device, work, fill, &task, 0, count, bytes_to_move_a_row(pool));
}
