#include "table/device/channel.h"

#include "base/os_memory.h"
#include "base/os_thread.h"

enum {
    ALIGNMENT = 64,
    /* A shorter copy takes less time than the calls that would move it to another stream. */
    LEAST_OVERLAPPED_BYTES = 16384,
};

_Static_assert(sizeof(sw_channel) <= SW_CHANNEL_STRUCT_BYTES, "the layout sets that much aside");

static sw_status start(sw_channel *channel) {
    sw_context *context = channel->context;
    const sw_channel_size *size = &channel->size;
    SW_TRY(sw_staging_create(&channel->staging, &context->host, channel->device,
                             context->config->enable_pinned_mem, size->staging_bytes));
    SW_TRY(sw_region_grow(&channel->notes, &context->host,
                          size->staging_bytes / SW_STAGING_BYTES_PER_NOTE_BYTE));
    void *memory;
    SW_TRY(channel->ops->allocate(channel->device, sw_channel_device_bytes(*size), &memory));
    channel->device_memory = memory;
    channel->work.workspace = channel->device_memory + size->staging_bytes;
    channel->work.workspace_bytes = size->workspace_bytes;
    channel->spare_row =
        (float *)(channel->device_memory + size->staging_bytes + size->workspace_bytes);

    size_t down_bytes = sw_round_down(size->staging_bytes / 2, ALIGNMENT);
    channel->down = (sw_packet_ring){0, down_bytes, channel->packets, SW_PACKETS_DOWN, 0, 0};
    channel->up = (sw_packet_ring){down_bytes,
                                   size->staging_bytes - down_bytes,
                                   channel->packets + SW_PACKETS_DOWN,
                                   SW_PACKETS_UP,
                                   0,
                                   0};
    SW_TRY(channel->ops->stream_create(channel->device, &channel->up_stream));
    SW_TRY(channel->ops->stream_create(channel->device, &channel->down_stream));
    SW_TRY(channel->ops->event_create(channel->device, &channel->handover));
    return channel->ops->event_create(channel->device, &channel->last_call);
}

sw_status sw_channel_create(sw_context *context, sw_channel_size size, sw_channel **channel) {
    SW_TRY(sw_ledger_charge(&context->host, sizeof(sw_channel)));
    sw_channel *made = sw_os_allocate(sizeof *made);
    if (!made) {
        sw_ledger_refund(&context->host, sizeof(sw_channel));
        return SW_ERROR_SYSTEM;
    }
    made->context = context;
    made->device = context->device;
    made->ops = context->device->ops;
    made->size = size;
    sw_status status = start(made);
    if (status == SW_OK)
        *channel = made;
    else
        sw_channel_close(made);
    return status;
}

static void destroy_event(const sw_channel *channel, sw_device_event *event) {
    if (event)
        (void)channel->ops->event_destroy(channel->device, event);
}

static void destroy_stream(const sw_channel *channel, sw_device_stream *stream) {
    if (stream)
        (void)channel->ops->stream_destroy(channel->device, stream);
}

void sw_channel_close(sw_channel *channel) {
    if (!channel)
        return;
    sw_failure failure = sw_failure_save();
    sw_ledger *host = &channel->context->host;
    if (channel->last_call)
        (void)sw_channel_drain(channel);
    destroy_stream(channel, channel->up_stream);
    destroy_stream(channel, channel->down_stream);
    destroy_event(channel, channel->last_call);
    destroy_event(channel, channel->handover);
    for (size_t i = 0; i < SW_COUNT_OF(channel->packets); i++)
        destroy_event(channel, channel->packets[i].done);
    if (channel->device_memory)
        (void)channel->ops->free(channel->device, channel->device_memory);
    sw_region_release(&channel->notes, host);
    sw_staging_destroy(&channel->staging, host);
    sw_ledger_refund(host, sizeof *channel);
    sw_os_free(channel);
    sw_failure_restore(&failure);
}

/* Calls */

sw_status sw_channel_begin(sw_channel *channel, sw_device_stream *stream) {
    SW_TRY(channel->ops->stream_follow(channel->device, stream, channel->last_call));
    channel->work.stream = stream;
    channel->underway = true;
    return SW_OK;
}

static sw_status record(const sw_channel *channel, sw_device_event *event) {
    return sw_device_record(channel->device, channel->work.stream, event);
}

/* Work may have been queued before a failure, so the event is recorded either way. */
static sw_status record_after(const sw_channel *channel, sw_device_event *event, sw_status status) {
    if (status == SW_OK)
        return record(channel, event);
    sw_failure failure = sw_failure_save();
    (void)record(channel, event);
    sw_failure_restore(&failure);
    return status;
}

sw_status sw_channel_end(sw_channel *channel, sw_status status) {
    channel->underway = false;
    return record_after(channel, channel->last_call, status);
}

sw_status sw_channel_wait(sw_channel *channel, sw_device_event *event) {
    sw_context *context = channel->context;
    uint64_t start_time = sw_os_nanoseconds();
    sw_status status = channel->ops->event_wait(channel->device, event);
    if (!context->in_background) {
        uint64_t waited = sw_os_nanoseconds() - start_time;
        context->stall_nanoseconds += waited;
        context->device_counts.stall_nanoseconds += waited;
    }
    return status;
}

sw_status sw_channel_drain(sw_channel *channel) {
    if (channel->underway)
        SW_TRY(record(channel, channel->last_call));
    return sw_channel_wait(channel, channel->last_call);
}

static size_t fit_workspace(const sw_channel *channel, const sw_row_format *format, size_t terms) {
    while (terms > 1 &&
           channel->ops->workspace_bytes(format, (uint32_t)terms) > channel->work.workspace_bytes)
        terms /= 2;
    return sw_max(terms, 1);
}

size_t sw_channel_most_terms(const sw_channel *channel, const sw_row_format *format,
                             size_t term_bytes) {
    return fit_workspace(channel, format, (channel->up.bytes / 2 - SW_PACKET_SLACK) / term_bytes);
}

size_t sw_channel_most_departing(const sw_channel *channel, const sw_row_format *format,
                                 size_t row_bytes) {
    return fit_workspace(channel, format, (channel->down.bytes - SW_PACKET_SLACK) / row_bytes);
}

/* Packets */

static bool find_place(const sw_packet_ring *ring, size_t bytes, size_t *offset) {
    const sw_packet *oldest = sw_packet_ring_oldest(ring);
    *offset = ring->offset;
    if (!oldest)
        return bytes <= ring->bytes;
    if (ring->next - ring->oldest == ring->most_packets)
        return false;
    const sw_packet *newest = &ring->packets[(ring->next - 1) % ring->most_packets];
    size_t end = newest->offset + newest->bytes;
    bool wrapped = end <= oldest->offset;
    if (end + bytes > (wrapped ? oldest->offset : ring->offset + ring->bytes))
        return !wrapped && ring->offset + bytes <= oldest->offset;
    *offset = end;
    return true;
}

/* Gives NULL if there is no room but that of packets which still have an owner. */
static sw_status take_from(sw_channel *channel, sw_packet_ring *ring, size_t bytes,
                           sw_packet **packet) {
    *packet = NULL;
    bytes = sw_round_down(bytes + SW_PACKET_SLACK, ALIGNMENT);
    size_t offset;
    for (; !find_place(ring, bytes, &offset); ring->oldest++) {
        const sw_packet *oldest = sw_packet_ring_oldest(ring);
        if (!oldest || oldest->owner)
            return SW_OK;
        SW_TRY(sw_channel_wait(channel, oldest->done));
    }
    sw_packet *taken = &ring->packets[ring->next % ring->most_packets];
    if (!taken->done)
        SW_TRY(channel->ops->event_create(channel->device, &taken->done));
    *taken = (sw_packet){.offset = offset, .bytes = bytes, .done = taken->done};
    ring->next++;
    *packet = taken;
    return SW_OK;
}

sw_status sw_channel_take(sw_channel *channel, size_t bytes, sw_packet **packet) {
    SW_TRY(take_from(channel, &channel->up, bytes, packet));
    if (!*packet)
        return sw_fail(SW_ERROR_SYSTEM, "%s do not fit the staging memory; raise device_mem_size",
                       sw_size_text(bytes).text);
    return SW_OK;
}

sw_status sw_channel_take_down(sw_channel *channel, size_t bytes, sw_packet **packet) {
    return take_from(channel, &channel->down, bytes, packet);
}

static sw_array_pair pair_at(const sw_channel *channel, size_t offset) {
    return (sw_array_pair){channel->staging.base + offset, channel->device_memory + offset};
}

sw_array_pair sw_channel_add(const sw_channel *channel, sw_packet *packet, size_t bytes) {
    size_t offset = packet->offset + packet->used;
    packet->used += sw_round_up(bytes + channel->device->padding, ALIGNMENT);
    return pair_at(channel, offset);
}

static sw_status copy_on(sw_channel *channel, sw_device_stream *stream,
                         sw_device_direction direction, sw_array_pair array, size_t bytes) {
    sw_device_counts *counts = &channel->context->device_counts;
    bool up = direction == SW_HOST_TO_DEVICE;
    *(up ? &counts->bytes_to_device : &counts->bytes_from_device) += bytes;
    return channel->ops->copy(channel->device, stream, direction, up ? array.device : array.host,
                              up ? array.host : array.device, bytes);
}

sw_status sw_channel_copy(sw_channel *channel, sw_device_direction direction, sw_array_pair array,
                          size_t bytes) {
    return copy_on(channel, channel->work.stream, direction, array, bytes);
}

static sw_status hand_over(const sw_channel *channel, sw_device_stream *from,
                           sw_device_stream *to) {
    SW_TRY(sw_device_record(channel->device, from, channel->handover));
    return sw_device_follow(channel->device, to, channel->handover);
}

sw_status sw_channel_send(sw_channel *channel, sw_packet *packet) {
    sw_array_pair whole = pair_at(channel, packet->offset);
    if (packet->used < LEAST_OVERLAPPED_BYTES || channel->work.stream == channel->up_stream)
        return sw_channel_copy(channel, SW_HOST_TO_DEVICE, whole, packet->used);
    SW_TRY(copy_on(channel, channel->up_stream, SW_HOST_TO_DEVICE, whole, packet->used));
    return hand_over(channel, channel->up_stream, channel->work.stream);
}

sw_status sw_channel_finish(sw_channel *channel, sw_packet *packet, sw_status status) {
    return record_after(channel, packet->done, status);
}

sw_status sw_channel_send_down(sw_channel *channel, sw_packet *packet, sw_array_pair array,
                               size_t bytes) {
    SW_TRY(hand_over(channel, channel->work.stream, channel->down_stream));
    SW_TRY(copy_on(channel, channel->down_stream, SW_DEVICE_TO_HOST, array, bytes));
    return sw_device_record(channel->device, channel->down_stream, packet->done);
}
