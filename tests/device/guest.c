#include "guest.h"

#include "base/error.h"
#include "base/numbers.h"
#include "kernels/optimizer.h"

sw_status guest_open(guest_table *table) {
    sw_row_format format = sw_row_format_make(table->dim, table->dtype, table->optimizer);
    table->pitch = sw_round_up(format.row_bytes, 32);
    SW_TRY(sw_device_open("cuda", &table->device));
    table->workspace_bytes = table->device->ops->workspace_bytes(&format, table->most_terms);
    return SW_OK;
}

void guest_close(guest_table *table) {
    sw_device_close(table->device);
}

const char *guest_error(void) {
    return sw_last_error();
}

static sw_device_pool pool_of(const guest_table *table) {
    return (sw_device_pool){table->base, table->rows, table->pitch,
                            sw_row_format_make(table->dim, table->dtype, table->optimizer)};
}

sw_status guest_gather(const guest_table *table, sw_device_stream *stream, const uint32_t *slots,
                       uint32_t count, float *out) {
    sw_device_pool pool = pool_of(table);
    return table->device->ops->gather(table->device, &(sw_device_work){.stream = stream}, &pool,
                                      slots, count, out);
}

sw_status guest_pool(const guest_table *table, sw_device_stream *stream, const sw_device_runs *runs,
                     const uint32_t *slots, float *out) {
    sw_device_pool pool = pool_of(table);
    sw_device_bags bags = {.runs = *runs, .slots = slots};
    return table->device->ops->pool(
        table->device, &(sw_device_work){.stream = stream, .workspace = table->workspace}, &pool,
        &bags, out);
}

sw_status guest_update(const guest_table *table, sw_device_stream *stream,
                       const sw_device_runs *runs, const uint32_t *slots, const int64_t *keys,
                       const uint32_t *sources, const float *gradients) {
    sw_optimizer optimizer;
    SW_TRY(sw_optimizer_init(&optimizer, sizeof optimizer, table->optimizer));
    optimizer.lr = table->lr;
    sw_step step = sw_step_make(&optimizer, 1, 1, 1);
    sw_device_pool pool = pool_of(table);
    sw_device_groups groups = {*runs, slots, keys, sources, NULL, {gradients, runs->terms}, NULL};
    return table->device->ops->update(
        table->device, &(sw_device_work){.stream = stream, .workspace = table->workspace}, &pool,
        &step, &groups);
}
