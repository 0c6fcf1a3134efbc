#include "table/device/read.h"

#include <string.h>

#include <stepwell/device.h>

#include "base/float_mode.h"
#include "table/device/admission.h"
#include "table/device/call.h"
#include "table/device/channel.h"
#include "table/device/demote.h"
#include "table/device/window.h"
#include "table/prefetch/prefetch.h"

enum {
    /* A slot and a weight; and as many bags, each with a start and a divisor. */
    TERM_BYTES = 16
};

typedef struct reading {
    sw_table *table;
    sw_channel *channel;
    const sw_batch *batch;
    float *out;
    size_t most_terms;
    sw_purpose purpose;
    bool needs_rows; /* Whether a key without a row must be admitted first. */
    size_t begin;    /* Of the window. */
    sw_device_window window;
} reading;

/* Serving a window */

static sw_array_pair add_copy(sw_channel *channel, sw_packet *packet, const void *array,
                              size_t bytes) {
    sw_array_pair pair = sw_channel_add(channel, packet, bytes);
    if (bytes > 0)
        memcpy(pair.host, array, bytes);
    return pair;
}

static sw_status gather(const reading *call) {
    sw_channel *channel = call->channel;
    const sw_device_pool *pool = &call->table->device.pool;
    size_t count = call->window.count;
    sw_packet *packet;
    SW_TRY(sw_channel_take(channel, count * sizeof(uint32_t), &packet));
    sw_array_pair slots = add_copy(channel, packet, call->window.slots, count * sizeof(uint32_t));
    SW_TRY(sw_channel_send(channel, packet));
    return sw_channel_finish(channel, packet,
                             channel->ops->gather(channel->device, &channel->work, pool,
                                                  slots.device, (uint32_t)count,
                                                  call->out + call->begin * pool->format.dim));
}

/* A bag that goes on past `end` is divided by the window that finishes it. */
static void find_divisors(const sw_batch *batch, size_t first_bag, size_t count, size_t end,
                          float *divisors) {
    for (size_t i = 0; i < count; i++) {
        size_t bag_end = sw_bag_start(batch, first_bag + i + 1);
        size_t length = bag_end - sw_bag_start(batch, first_bag + i);
        divisors[i] = length > 1 && bag_end <= end ? (float)length : 1;
    }
}

/* Adds the window's terms to `count` bags, which may reach past it at both ends. */
static sw_status pool_bags(const reading *call, size_t first_bag, size_t count) {
    const sw_batch *batch = call->batch;
    sw_channel *channel = call->channel;
    const sw_device_pool *pool = &call->table->device.pool;
    size_t begin = sw_max(sw_bag_start(batch, first_bag), call->begin);
    size_t end = sw_min(sw_bag_start(batch, first_bag + count), call->begin + call->window.count);
    size_t bytes = (end - begin) * sizeof(uint32_t);
    bool mean = batch->mode == SW_POOL_MEAN;

    sw_packet *packet;
    SW_TRY(sw_channel_take(channel, 2 * (bytes + (count + 1) * sizeof(uint32_t)), &packet));
    sw_array_pair starts = sw_channel_add(channel, packet, (count + 1) * sizeof(uint32_t));
    for (size_t i = 0; i <= count; i++)
        ((uint32_t *)starts.host)[i] =
            (uint32_t)(sw_clamp(sw_bag_start(batch, first_bag + i), begin, end) - begin);
    sw_device_bags bags = {
        .runs = {(uint32_t)count, (uint32_t)(end - begin), starts.device},
        .slots =
            add_copy(channel, packet, call->window.slots + (begin - call->begin), bytes).device,
        .resume = sw_bag_start(batch, first_bag) < begin,
        .host_starts = starts.host,
    };
    if (batch->weights)
        bags.weights = add_copy(channel, packet, batch->weights + begin, bytes).device;
    sw_array_pair divisors = sw_channel_add(channel, packet, mean ? count * sizeof(float) : 0);
    if (mean)
        find_divisors(batch, first_bag, count, end, divisors.host);
    SW_TRY(sw_channel_send(channel, packet));

    float *out = call->out + first_bag * pool->format.dim;
    sw_status status = channel->ops->pool(channel->device, &channel->work, pool, &bags, out);
    if (status == SW_OK && mean)
        status = channel->ops->divide(channel->device, &channel->work, out, pool->format.dim,
                                      divisors.device, (uint32_t)count);
    return sw_channel_finish(channel, packet, status);
}

/* The last window also takes the empty bags at the batch's end. */
static sw_status pool(const reading *call) {
    const sw_batch *batch = call->batch;
    size_t end = call->begin + call->window.count;
    size_t end_bag = end == batch->count ? batch->bags : sw_first_bag_from(batch, end);
    size_t bag = sw_first_bag_from(batch, call->begin);
    for (bag -= sw_bag_start(batch, bag) > call->begin; bag < end_bag; bag += call->most_terms)
        SW_TRY(pool_bags(call, bag, sw_min(end_bag - bag, call->most_terms)));
    return SW_OK;
}

/* From window to window */

/* The keys that a window had no room for are located again, so the next takes fewer. */
static size_t next_length(const sw_device_window *window) {
    return 4 * window->count + SW_CHUNK;
}

static sw_status locate(reading *call, size_t count) {
    const sw_batch *batch = call->batch;
    const int64_t *keys = batch->keys + call->begin;
    SW_TRY(sw_device_window_locate(&call->window, call->table, keys, count));
    if (!call->needs_rows || !call->window.has_keys_without_rows)
        return SW_OK;
    SW_TRY(sw_admit_on_device(call->table, keys, batch->count - call->begin));
    call->needs_rows = false;
    return sw_device_window_locate(&call->window, call->table, keys, count);
}

static sw_status serve_window(reading *call) {
    sw_device_window *window = &call->window;
    SW_TRY(sw_device_window_fill(window, call->purpose));
    sw_status status = SW_OK;
    if (window->count > 0 || call->batch->count == 0)
        status = call->batch->pooled ? pool(call) : gather(call);
    sw_promotion_end(&window->promotion);
    return status;
}

/* A lookup has its result even if no row can leave the device. */
static sw_status make_room(reading *call) {
    if (call->purpose == SW_TO_PASS)
        return SW_OK;
    sw_status status = sw_device_call_make_room(call->table, call->window.gap_count);
    if (status == SW_OK || status == SW_ERROR_DEVICE || call->table->device.pool.capacity == 0)
        return status;
    call->purpose = SW_TO_PASS;
    return SW_OK;
}

sw_status sw_device_read(sw_table *table, const sw_batch *batch, bool insert, float *out) {
    if ((batch->pooled ? batch->bags : batch->count) == 0)
        return SW_OK;
    reading call = {.table = table, .channel = table->store->device.channel, .batch = batch};
    call.out = out;
    call.most_terms = sw_channel_most_terms(call.channel, &table->spec.format, TERM_BYTES);
    call.purpose = insert ? SW_TO_TRAIN : SW_TO_SERVE;
    call.needs_rows = insert;
    size_t most = sw_min(call.most_terms, sw_device_window_most_keys(table));
    for (size_t length = most;; length = sw_min(next_length(&call.window), most)) {
        SW_TRY(locate(&call, sw_min(length, batch->count - call.begin)));
        SW_TRY(serve_window(&call));
        call.begin += call.window.count;
        if (call.begin == batch->count)
            return SW_OK;
        SW_TRY(make_room(&call));
    }
}

bool sw_device_prefetch(sw_table *table, const int64_t *keys, size_t count) {
    /* A table that only serves lets most rows pass through, and that cannot be done ahead. */
    const sw_device_cache *cache = &table->device;
    if (cache->pool.capacity == 0 || (cache->cramped && !cache->training))
        return false;
    sw_channel *channel = table->store->device.channel;
    if (!channel || sw_channel_begin(channel, channel->up_stream) != SW_OK)
        return false;
    sw_status status = SW_OK;
    if (sw_device_slots_available(&cache->slots) < cache->slots.working_rows)
        sw_demote_land_arrived(table->store);
    for (size_t done = 0, length = count; done < count && status == SW_OK;) {
        sw_device_window window;
        length = sw_min(sw_min(length, count - done), sw_device_window_most_keys(table));
        if ((status = sw_device_window_locate(&window, table, keys + done, length)) != SW_OK ||
            (status = sw_device_window_fill(&window, SW_TO_PREFETCH)) != SW_OK)
            break;
        sw_promotion_end(&window.promotion);
        done = sw_device_slots_available(&cache->slots) > 0 ? done + window.count : count;
        length = next_length(&window);
    }
    return sw_channel_end(channel, status) == SW_OK && sw_device_slots_available(&cache->slots) > 0;
}

/* The calls */

static sw_status look_up(sw_table *table, const sw_batch *batch, bool insert, void *stream,
                         float *rows) {
    SW_TRY(sw_batch_check(table, batch));
    SW_TRY(sw_context_check_device(table->context));
    SW_TRY(sw_batch_check_array(batch, rows, "rows"));
    sw_float_mode mode = sw_float_mode_reset();
    sw_prefetch_await(table, batch);
    if (insert)
        sw_fair_lock_acquire(&table->turn);
    sw_table_lock(table);
    table->device.training = insert;
    sw_status status = sw_device_call_begin(table, batch->count, stream);
    if (status == SW_OK)
        status = sw_device_call_end(table, sw_device_read(table, batch, insert, rows));
    if (status == SW_OK)
        table->lookups += batch->count;
    sw_table_unlock(table);
    if (insert)
        sw_fair_lock_release(&table->turn);
    sw_float_mode_restore(mode);
    return status;
}

sw_status sw_table_get_on_device(sw_table *table, const int64_t *keys, size_t count, bool insert,
                                 void *stream, float *rows) {
    return look_up(table, &(sw_batch){.keys = keys, .count = count}, insert, stream, rows);
}

sw_status sw_table_pool_on_device(sw_table *table, const int64_t *keys, size_t count,
                                  const int64_t *offsets, size_t bags, sw_pool_mode mode,
                                  const float *weights, bool insert, void *stream, float *rows) {
    return look_up(table, &(sw_batch){keys, count, true, offsets, bags, mode, weights}, insert,
                   stream, rows);
}
