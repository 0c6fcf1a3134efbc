#include "channels.h"

#include <math.h>

#include "base/error.h"

enum {
    CHANNELS = 3,
};

#define CHANNEL_BYTES (8 * MIB)

static channel channels[CHANNELS];
static channel junk;
static size_t turn;

static sw_status add_memory(channel *made, size_t bytes) {
    made->bytes = bytes;
    SW_TRY(accelerator->ops->allocate_pinned(accelerator, bytes, (void **)&made->host));
    return accelerator->ops->allocate(accelerator, bytes, (void **)&made->device);
}

sw_status open_channel(channel *made, size_t bytes) {
    SW_TRY(accelerator->ops->stream_create(accelerator, &made->stream));
    return add_memory(made, bytes);
}

sw_status close_channel(channel *opened) {
    const sw_device_ops *ops = accelerator->ops;
    SW_TRY(opened->stream ? ops->stream_destroy(accelerator, opened->stream)
                          : ops->stream_wait(accelerator, NULL));
    SW_TRY(ops->free(accelerator, opened->device));
    return ops->free_pinned(accelerator, opened->host, opened->bytes);
}

sw_status send_up(const channel *through, size_t floats) {
    return accelerator->ops->copy(accelerator, through->stream, SW_HOST_TO_DEVICE, through->device,
                                  through->host, floats * sizeof(float));
}

sw_status bring_down(const channel *through, size_t floats) {
    SW_TRY(accelerator->ops->copy(accelerator, through->stream, SW_DEVICE_TO_HOST, through->host,
                                  through->device, floats * sizeof(float)));
    return accelerator->ops->stream_wait(accelerator, through->stream);
}

void open_accelerator(int argc, char **argv) {
    find_accelerator(argc, argv);
    OK(add_memory(&channels[0], CHANNEL_BYTES));
    for (size_t i = 1; i < CHANNELS; i++)
        OK(open_channel(&channels[i], CHANNEL_BYTES));
    OK(open_channel(&junk, CHANNEL_BYTES));
    fill(junk.host, CHANNEL_BYTES / sizeof(float), NAN);
}

void close_accelerator(void) {
    for (size_t i = 0; i < CHANNELS; i++)
        OK(close_channel(&channels[i]));
    OK(close_channel(&junk));
    sw_device_close(accelerator);
}

/* Calls */

typedef struct passage {
    const channel *through;
    size_t floats;
} passage;

static void spoil(passage p) {
    channel spoiler = {p.through->stream, p.through->device, junk.host, 0};
    OK(send_up(&spoiler, p.floats));
}

static passage begin(sw_table *table, size_t rows, const float *values) {
    sw_table_options options = {.size = sizeof options};
    OK(sw_table_get_options(table, &options));
    passage p = {&channels[turn++ % CHANNELS], rows * dim_of(&options)};
    AT_MOST(p.floats * sizeof(float), p.through->bytes);
    OK(accelerator->ops->stream_wait(accelerator, p.through->stream));
    if (values) {
        memcpy(p.through->host, values, p.floats * sizeof(float));
        OK(send_up(p.through, p.floats));
    } else {
        spoil(p);
    }
    return p;
}

static sw_status end_read(passage p, sw_status status, float *rows) {
    if (status != SW_OK)
        return status;
    OK(bring_down(p.through, p.floats));
    memcpy(rows, p.through->host, p.floats * sizeof(float));
    return SW_OK;
}

static sw_status end_write(passage p, sw_status status) {
    spoil(p);
    return status;
}

static sw_status get(sw_table *table, const int64_t *keys, size_t count, bool insert, float *rows) {
    passage p = begin(table, count, NULL);
    return end_read(
        p, sw_table_get_on_device(table, keys, count, insert, p.through->stream, p.through->device),
        rows);
}

static sw_status pool(sw_table *table, const int64_t *keys, size_t count, const int64_t *offsets,
                      size_t bags, sw_pool_mode mode, const float *weights, bool insert,
                      float *rows) {
    passage p = begin(table, bags, NULL);
    return end_read(p,
                    sw_table_pool_on_device(table, keys, count, offsets, bags, mode, weights,
                                            insert, p.through->stream, p.through->device),
                    rows);
}

static sw_status put(sw_table *table, const int64_t *keys, size_t count, const float *rows,
                     bool *applied) {
    passage p = begin(table, count, rows);
    return end_write(p, sw_table_put_on_device(table, keys, count, p.through->device,
                                               p.through->stream, applied));
}

static sw_status apply(sw_table *table, const int64_t *keys, size_t count, const float *gradients,
                       bool *applied) {
    passage p = begin(table, count, gradients);
    return end_write(p, sw_table_apply_gradients_on_device(table, keys, count, p.through->device,
                                                           p.through->stream, applied));
}

static sw_status apply_pooled(sw_table *table, const int64_t *keys, size_t count,
                              const int64_t *offsets, size_t bags, sw_pool_mode mode,
                              const float *weights, const float *gradients, bool *applied) {
    passage p = begin(table, bags, gradients);
    return end_write(p, sw_table_apply_pooled_gradients_on_device(table, keys, count, offsets, bags,
                                                                  mode, weights, p.through->device,
                                                                  p.through->stream, applied));
}

const table_calls DEVICE_CALLS = {get, pool, put, apply, apply_pooled};
