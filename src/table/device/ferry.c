#include "table/device/ferry.h"

#include "base/os_memory.h"
#include "base/os_thread.h"

enum {
    ALIGNMENT = 64,
    /* A shorter copy takes less time than the calls that would move it to another stream. */
    LEAST_OVERLAPPED_BYTES = 16384,
};

_Static_assert(sizeof(sw_ferry) <= SW_FERRY_STRUCT_BYTES, "the layout sets that much aside");

static sw_status start(sw_ferry *ferry) {
    sw_context *context = ferry->context;
    const sw_ferry_size *size = &ferry->size;
    SW_TRY(sw_staging_create(&ferry->staging, &context->host, ferry->device,
                             context->config->enable_pinned_mem, size->staging_bytes));
    SW_TRY(sw_region_grow(&ferry->notes, &context->host,
                          size->staging_bytes / SW_STAGING_BYTES_PER_NOTE_BYTE));
    void *twin;
    SW_TRY(ferry->ops->allocate(ferry->device, sw_ferry_device_bytes(*size), &twin));
    ferry->twin = twin;
    ferry->work.workspace = ferry->twin + size->staging_bytes;
    ferry->work.workspace_bytes = size->workspace_bytes;
    ferry->spare_row = (float *)(ferry->twin + size->staging_bytes + size->workspace_bytes);

    size_t down_bytes = sw_round_down(size->staging_bytes / 2, ALIGNMENT);
    ferry->down = (sw_ring){0, down_bytes, ferry->loads, SW_LOADS_DOWN, 0, 0};
    ferry->up = (sw_ring){
        down_bytes, size->staging_bytes - down_bytes, ferry->loads + SW_LOADS_DOWN, SW_LOADS_UP, 0,
        0};
    SW_TRY(ferry->ops->stream_create(ferry->device, &ferry->up_stream));
    SW_TRY(ferry->ops->stream_create(ferry->device, &ferry->down_stream));
    SW_TRY(ferry->ops->event_create(ferry->device, &ferry->handover));
    return ferry->ops->event_create(ferry->device, &ferry->last_trip);
}

sw_status sw_ferry_create(sw_context *context, sw_ferry_size size, sw_ferry **ferry) {
    SW_TRY(sw_ledger_charge(&context->host, sizeof(sw_ferry)));
    sw_ferry *made = sw_os_allocate(sizeof *made);
    if (!made) {
        sw_ledger_refund(&context->host, sizeof(sw_ferry));
        return SW_ERROR_SYSTEM;
    }
    made->context = context;
    made->device = context->device;
    made->ops = context->device->ops;
    made->size = size;
    sw_status status = start(made);
    if (status == SW_OK)
        *ferry = made;
    else
        sw_ferry_close(made);
    return status;
}

static void destroy_event(const sw_ferry *ferry, sw_device_event *event) {
    if (event)
        (void)ferry->ops->event_destroy(ferry->device, event);
}

static void destroy_stream(const sw_ferry *ferry, sw_device_stream *stream) {
    if (stream)
        (void)ferry->ops->stream_destroy(ferry->device, stream);
}

void sw_ferry_close(sw_ferry *ferry) {
    if (!ferry)
        return;
    sw_failure failure = sw_failure_save();
    sw_ledger *host = &ferry->context->host;
    if (ferry->last_trip)
        (void)sw_ferry_drain(ferry);
    destroy_stream(ferry, ferry->up_stream);
    destroy_stream(ferry, ferry->down_stream);
    destroy_event(ferry, ferry->last_trip);
    destroy_event(ferry, ferry->handover);
    for (size_t i = 0; i < SW_COUNT_OF(ferry->loads); i++)
        destroy_event(ferry, ferry->loads[i].done);
    if (ferry->twin)
        (void)ferry->ops->free(ferry->device, ferry->twin);
    sw_region_release(&ferry->notes, host);
    sw_staging_destroy(&ferry->staging, host);
    sw_ledger_refund(host, sizeof *ferry);
    sw_os_free(ferry);
    sw_failure_restore(&failure);
}

/* Trips */

sw_status sw_ferry_begin(sw_ferry *ferry, sw_device_stream *stream) {
    SW_TRY(ferry->ops->stream_follow(ferry->device, stream, ferry->last_trip));
    ferry->work.stream = stream;
    ferry->underway = true;
    return SW_OK;
}

static sw_status record(const sw_ferry *ferry, sw_device_event *event) {
    return sw_device_record(ferry->device, ferry->work.stream, event);
}

/* Work may have been queued before a failure, so the event is recorded either way. */
static sw_status record_after(const sw_ferry *ferry, sw_device_event *event, sw_status status) {
    if (status == SW_OK)
        return record(ferry, event);
    sw_failure failure = sw_failure_save();
    (void)record(ferry, event);
    sw_failure_restore(&failure);
    return status;
}

sw_status sw_ferry_end(sw_ferry *ferry, sw_status status) {
    ferry->underway = false;
    return record_after(ferry, ferry->last_trip, status);
}

sw_status sw_ferry_wait(sw_ferry *ferry, sw_device_event *event) {
    sw_context *context = ferry->context;
    uint64_t start_time = sw_os_nanoseconds();
    sw_status status = ferry->ops->event_wait(ferry->device, event);
    if (!context->in_background) {
        uint64_t waited = sw_os_nanoseconds() - start_time;
        context->stall_nanoseconds += waited;
        context->device_counts.stall_nanoseconds += waited;
    }
    return status;
}

sw_status sw_ferry_drain(sw_ferry *ferry) {
    if (ferry->underway)
        SW_TRY(record(ferry, ferry->last_trip));
    return sw_ferry_wait(ferry, ferry->last_trip);
}

static size_t fit_workspace(const sw_ferry *ferry, const sw_row_format *format, size_t terms) {
    while (terms > 1 &&
           ferry->ops->workspace_bytes(format, (uint32_t)terms) > ferry->work.workspace_bytes)
        terms /= 2;
    return sw_max(terms, 1);
}

size_t sw_ferry_most_terms(const sw_ferry *ferry, const sw_row_format *format, size_t term_bytes) {
    return fit_workspace(ferry, format, (ferry->up.bytes / 2 - SW_LOAD_SLACK) / term_bytes);
}

size_t sw_ferry_most_departing(const sw_ferry *ferry, const sw_row_format *format,
                               size_t row_bytes) {
    return fit_workspace(ferry, format, (ferry->down.bytes - SW_LOAD_SLACK) / row_bytes);
}

/* Loads */

static bool find_place(const sw_ring *ring, size_t bytes, size_t *offset) {
    const sw_load *oldest = sw_ring_oldest(ring);
    *offset = ring->offset;
    if (!oldest)
        return bytes <= ring->bytes;
    if (ring->next - ring->oldest == ring->most_loads)
        return false;
    const sw_load *newest = &ring->loads[(ring->next - 1) % ring->most_loads];
    size_t end = newest->offset + newest->bytes;
    bool wrapped = end <= oldest->offset;
    if (end + bytes > (wrapped ? oldest->offset : ring->offset + ring->bytes))
        return !wrapped && ring->offset + bytes <= oldest->offset;
    *offset = end;
    return true;
}

/* Gives NULL if there is no room but that of loads which still have an owner. */
static sw_status take_from(sw_ferry *ferry, sw_ring *ring, size_t bytes, sw_load **load) {
    *load = NULL;
    bytes = sw_round_down(bytes + SW_LOAD_SLACK, ALIGNMENT);
    size_t offset;
    for (; !find_place(ring, bytes, &offset); ring->oldest++) {
        const sw_load *oldest = sw_ring_oldest(ring);
        if (!oldest || oldest->owner)
            return SW_OK;
        SW_TRY(sw_ferry_wait(ferry, oldest->done));
    }
    sw_load *taken = &ring->loads[ring->next % ring->most_loads];
    if (!taken->done)
        SW_TRY(ferry->ops->event_create(ferry->device, &taken->done));
    *taken = (sw_load){.offset = offset, .bytes = bytes, .done = taken->done};
    ring->next++;
    *load = taken;
    return SW_OK;
}

sw_status sw_ferry_take(sw_ferry *ferry, size_t bytes, sw_load **load) {
    SW_TRY(take_from(ferry, &ferry->up, bytes, load));
    if (!*load)
        return sw_fail(SW_ERROR_SYSTEM, "%s do not fit the staging memory; raise device_mem_size",
                       sw_size_text(bytes).text);
    return SW_OK;
}

sw_status sw_ferry_take_down(sw_ferry *ferry, size_t bytes, sw_load **load) {
    return take_from(ferry, &ferry->down, bytes, load);
}

static sw_twin twin_at(const sw_ferry *ferry, size_t offset) {
    return (sw_twin){ferry->staging.base + offset, ferry->twin + offset};
}

sw_twin sw_ferry_add(const sw_ferry *ferry, sw_load *load, size_t bytes) {
    size_t offset = load->offset + load->used;
    load->used += sw_round_up(bytes + ferry->device->padding, ALIGNMENT);
    return twin_at(ferry, offset);
}

static sw_status copy_on(sw_ferry *ferry, sw_device_stream *stream, sw_device_direction direction,
                         sw_twin array, size_t bytes) {
    sw_device_counts *counts = &ferry->context->device_counts;
    bool up = direction == SW_HOST_TO_DEVICE;
    *(up ? &counts->bytes_to_device : &counts->bytes_from_device) += bytes;
    return ferry->ops->copy(ferry->device, stream, direction, up ? array.device : array.host,
                            up ? array.host : array.device, bytes);
}

sw_status sw_ferry_copy(sw_ferry *ferry, sw_device_direction direction, sw_twin array,
                        size_t bytes) {
    return copy_on(ferry, ferry->work.stream, direction, array, bytes);
}

static sw_status hand_over(const sw_ferry *ferry, sw_device_stream *from, sw_device_stream *to) {
    SW_TRY(sw_device_record(ferry->device, from, ferry->handover));
    return sw_device_follow(ferry->device, to, ferry->handover);
}

sw_status sw_ferry_send(sw_ferry *ferry, sw_load *load) {
    sw_twin whole = twin_at(ferry, load->offset);
    if (load->used < LEAST_OVERLAPPED_BYTES || ferry->work.stream == ferry->up_stream)
        return sw_ferry_copy(ferry, SW_HOST_TO_DEVICE, whole, load->used);
    SW_TRY(copy_on(ferry, ferry->up_stream, SW_HOST_TO_DEVICE, whole, load->used));
    return hand_over(ferry, ferry->up_stream, ferry->work.stream);
}

sw_status sw_ferry_finish(sw_ferry *ferry, sw_load *load, sw_status status) {
    return record_after(ferry, load->done, status);
}

sw_status sw_ferry_send_down(sw_ferry *ferry, sw_load *load, sw_twin array, size_t bytes) {
    SW_TRY(hand_over(ferry, ferry->work.stream, ferry->down_stream));
    SW_TRY(copy_on(ferry, ferry->down_stream, SW_DEVICE_TO_HOST, array, bytes));
    return sw_device_record(ferry->device, ferry->down_stream, load->done);
}
