#include "table/device/buffers.h"

#include "base/os_memory.h"
#include "table/device/channel.h"
#include "table/device/demote.h"
#include "table/device/quota.h"

enum {
    LEAST_STAGING_BYTES = 16384,
    LEAST_WORKSPACE_BYTES = 16384,
    LEAST_KEY_BYTES = 64, /* What a key takes of a packet, besides its row. */
    GROWTH = 4,
    CALLS_BETWEEN_TRIES = 256,
};

#define MOST_WORKSPACE_BYTES (128 * SW_MIB)
#define MOST_BUFFER_BYTES (256 * SW_MIB)

static size_t usual_workspace_bytes(const sw_context *context) {
    return sw_region_cost(
        sw_clamp(context->device_memory.budget / 64, LEAST_WORKSPACE_BYTES, MOST_WORKSPACE_BYTES));
}

static size_t most_staging_bytes(const sw_context *context) {
    return sw_min(context->layout.row_staging_bytes,
                  sw_region_cost(context->device_memory.budget / 16));
}

uint64_t sw_device_buffers_allowance(const sw_table_store *store) {
    const sw_context *context = store->context;
    return store->device.buffer_bytes +
           sw_max(sw_channel_device_bytes(store->device.size),
                  most_staging_bytes(context) + usual_workspace_bytes(context));
}

static void free_buffer(sw_table_store *store) {
    sw_quota_free(store, store->device.buffer, store->device.buffer_bytes);
    store->device.buffer = NULL;
    store->device.buffer_bytes = 0;
}

void sw_device_buffers_close(sw_table_store *store) {
    sw_table_device_tier *tier = &store->device;
    free_buffer(store);
    sw_channel_close(tier->channel);
    sw_quota_refund(store->context, sw_channel_device_bytes(tier->size));
    *tier = (sw_table_device_tier){0};
}

/* The present size, with what the table's rows need besides. */
static sw_channel_size least_channel(const sw_table *table) {
    const sw_context *context = table->context;
    const sw_row_format *format = &table->spec.format;
    sw_channel_size size = table->store->device.size;
    size_t staging_bytes = sw_max(4 * (format->row_bytes + SW_KIB), LEAST_STAGING_BYTES);
    size_t workspace_bytes =
        sw_max(context->device->ops->workspace_bytes(format, 1), usual_workspace_bytes(context));
    return (sw_channel_size){
        sw_max(size.staging_bytes, sw_region_cost(staging_bytes)),
        sw_max(size.workspace_bytes, sw_region_cost(workspace_bytes)),
        sw_max(size.spare_bytes, sw_region_cost(format->dim * sizeof(float))),
    };
}

/* The difference in size must have been claimed. A failure leaves the old size, and no channel. */
static sw_status replace_channel(sw_table_store *store, sw_channel_size size) {
    sw_table_device_tier *tier = &store->device;
    SW_EACH_TABLE(table, store) {
        sw_demote_cancel(table);
    }
    sw_channel_close(tier->channel);
    tier->channel = NULL;
    sw_status status = sw_channel_create(store->context, size, &tier->channel);
    if (status == SW_OK)
        tier->size = size;
    else
        sw_quota_refund(store->context,
                        sw_channel_device_bytes(size) - sw_channel_device_bytes(tier->size));
    return status;
}

/* Room for a step's rows on their way up, and for as many on their way down. */
static size_t wanted_staging_bytes(const sw_table *table, size_t keys) {
    const sw_table_device_tier *tier = &table->store->device;
    uint64_t wanted = 2 * (uint64_t)keys * (table->cache.row_bytes + LEAST_KEY_BYTES);
    if (wanted <= tier->size.staging_bytes)
        return 0;
    return sw_min(sw_region_cost(sw_max(wanted, GROWTH * tier->size.staging_bytes)),
                  most_staging_bytes(table->context));
}

/* Returns whether it has made a larger one. */
static bool grow_channel(sw_table *table, sw_channel_size least, size_t keys) {
    sw_table_store *store = table->store;
    sw_table_device_tier *tier = &store->device;
    if (tier->calls_until_growth > 0) {
        tier->calls_until_growth--;
        return false;
    }
    sw_channel_size size = least;
    for (size.staging_bytes = wanted_staging_bytes(table, keys);
         size.staging_bytes > least.staging_bytes;
         size.staging_bytes = sw_round_down(size.staging_bytes / 2, sw_os_page_bytes())) {
        if (sw_quota_claim(store,
                           sw_channel_device_bytes(size) - sw_channel_device_bytes(tier->size)) &&
            replace_channel(store, size) == SW_OK)
            return true;
        tier->calls_until_growth = CALLS_BETWEEN_TRIES;
    }
    return false;
}

sw_status sw_device_buffers_prepare_channel(sw_table *table, size_t keys) {
    sw_table_store *store = table->store;
    const sw_table_device_tier *tier = &store->device;
    sw_channel_size least = least_channel(table);
    if (grow_channel(table, least, keys))
        return SW_OK;
    uint64_t claimed = sw_channel_device_bytes(tier->size);
    if (tier->channel && sw_channel_device_bytes(least) == claimed)
        return SW_OK;
    SW_TRY(sw_quota_demand(table, sw_channel_device_bytes(least) - claimed));
    return replace_channel(store, least);
}

sw_status sw_device_buffers_prepare_rows(sw_table *table, size_t rows) {
    sw_table_store *store = table->store;
    sw_context *context = table->context;
    uint64_t row_bytes = table->spec.format.dim * sizeof(float);
    uint64_t most = sw_clamp(context->device_memory.budget / 64, row_bytes, MOST_BUFFER_BYTES);
    if (store->device.buffer_bytes >= sw_clamp(rows * row_bytes, row_bytes, most))
        return SW_OK;
    uint64_t bytes = sw_clamp(2 * rows * row_bytes, row_bytes, most);
    free_buffer(store);
    SW_TRY(sw_quota_demand(table, bytes));
    void *memory;
    sw_status status = context->device->ops->allocate(context->device, bytes, &memory);
    if (status != SW_OK) {
        sw_quota_refund(context, bytes);
        return status;
    }
    store->device.buffer = memory;
    store->device.buffer_bytes = bytes;
    return SW_OK;
}
