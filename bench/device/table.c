#include "table.h"

#include "base/numbers.h"
#include "kernels/math/random.h"
#include "kernels/optimizer.h"

size_t table_pool_bytes(const table *rows) {
    return (size_t)rows->pool.capacity * rows->pool.pitch;
}

static size_t matrix_bytes(const table *rows) {
    return (size_t)rows->on->ids * rows->pool.format.dim * sizeof(float);
}

void **table_addresses(const table *rows, const uint32_t *slots, size_t count) {
    for (size_t i = 0; i < count; i++)
        rows->addresses[i] = rows->host_pool + (size_t)slots[i] * rows->pool.pitch;
    return rows->addresses;
}

/* The new rows are all zeros, as the fresh state of the optimizers measured here is. */
static void initialize(table *rows) {
    const bench *on = rows->on;
    const sw_initializer initializer = {.seed = 1, .kind = SW_DEFAULT_NORMAL, .scale = 0.01F};
    uint32_t *slots = host_allocate(on->rows * sizeof *slots);
    int64_t *keys = host_allocate(on->rows * sizeof *keys);
    for (uint32_t i = 0; i < on->rows; i++)
        keys[i] = slots[i] = i;
    rows->pool.base = upload(on, rows->host_pool, table_pool_bytes(rows));
    const uint32_t *device_slots = upload(on, slots, on->rows * sizeof *slots);
    const int64_t *device_keys = upload(on, keys, on->rows * sizeof *keys);
    must(on->device->ops->initialize(on->device, &(sw_device_work){.stream = on->stream},
                                     &rows->pool, &initializer, device_keys, device_slots,
                                     on->rows));
    rows->cpu->initialize(&rows->pool.format, &initializer, keys,
                          table_addresses(rows, slots, on->rows), on->rows);
    must(on->device->ops->stream_wait(on->device, on->stream));
    device_free(on, device_keys);
    device_free(on, device_slots);
    host_free(keys, on->rows * sizeof *keys);
    host_free(slots, on->rows * sizeof *slots);
}

table table_make(const bench *on, uint32_t dim, sw_dtype dtype, sw_optimizer_kind optimizer) {
    sw_row_format format = sw_row_format_make(dim, dtype, optimizer);
    table rows = {.on = on, .pool = {NULL, on->rows, sw_round_up(format.row_bytes, 32), format}};
    must(sw_kernels_select(NULL, &rows.cpu));
    must(sw_optimizer_init(&rows.optimizer, sizeof rows.optimizer, optimizer));
    rows.host_pool = host_allocate(table_pool_bytes(&rows));
    rows.host_out = host_allocate(matrix_bytes(&rows));
    rows.host_gradients = host_allocate(matrix_bytes(&rows));
    rows.addresses = host_allocate(on->rows * sizeof(void *));
    for (uint32_t i = 0; i < on->ids * dim; i++)
        rows.host_gradients[i] = sw_signed_uniform(sw_random_words(1, i));
    rows.gradients = upload(on, rows.host_gradients, matrix_bytes(&rows));
    rows.out = device_allocate(on, matrix_bytes(&rows));
    rows.workspace = device_allocate(on, on->device->ops->workspace_bytes(&format, on->ids));
    initialize(&rows);
    return rows;
}

void table_free(table *rows) {
    device_free(rows->on, rows->pool.base);
    device_free(rows->on, rows->workspace);
    device_free(rows->on, rows->out);
    device_free(rows->on, rows->gradients);
    host_free(rows->host_pool, table_pool_bytes(rows));
    host_free(rows->host_out, matrix_bytes(rows));
    host_free(rows->host_gradients, matrix_bytes(rows));
    host_free(rows->addresses, rows->on->rows * sizeof(void *));
}
