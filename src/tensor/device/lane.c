#include "tensor/device/lane.h"

#include <string.h>

#include "base/error.h"
#include "base/numbers.h"

enum {
    ALIGNMENT = 64,
    /* A copy goes in parts of the ring, so that the host and the device work side by side. */
    PARTS = 8,
};

/* A smaller copy takes longer to queue than to run. */
#define LEAST_PART_BYTES (256 * SW_KIB)
/* Enough to be worth waking a worker for. */
#define WORKER_BYTES (512 * SW_KIB)

sw_status sw_lane_open(sw_lane *lane, sw_context *context, sw_device_stream *stream, char *memory,
                       size_t bytes, size_t threads) {
    sw_device *device = context->device;
    lane->context = context;
    lane->stream = stream;
    lane->memory = memory;
    lane->bytes = bytes;
    sw_fair_lock_init(&lane->turn);
    for (sw_berth *berth = lane->berths; berth < lane->berths + SW_BERTHS; berth++)
        SW_TRY(device->ops->event_create(device, &berth->event));
    return sw_workers_create(threads, &lane->workers);
}

void sw_lane_close(sw_lane *lane) {
    if (!lane->context)
        return;
    sw_device *device = lane->context->device;
    for (sw_berth *berth = lane->berths; berth < lane->berths + SW_BERTHS; berth++)
        if (berth->event)
            (void)device->ops->event_destroy(device, berth->event);
    sw_workers_close(lane->workers);
    sw_fair_lock_destroy(&lane->turn);
}

/* Berths */

static char *find_space(sw_lane *lane, size_t bytes) {
    if (lane->first == lane->end)
        return lane->memory;
    const sw_berth *newest = sw_lane_berth(lane, lane->end - 1);
    char *oldest = sw_lane_berth(lane, lane->first)->data;
    char *next = newest->data + sw_round_up(newest->bytes, ALIGNMENT);
    if (next <= oldest)
        return (size_t)(oldest - next) >= bytes ? next : NULL;
    if ((size_t)(lane->memory + lane->bytes - next) >= bytes)
        return next;
    return (size_t)(oldest - lane->memory) >= bytes ? lane->memory : NULL;
}

sw_berth *sw_lane_take(sw_lane *lane, size_t bytes) {
    char *data = lane->end - lane->first < SW_BERTHS ? find_space(lane, bytes) : NULL;
    if (!data)
        return NULL;
    sw_berth *berth = sw_lane_berth(lane, lane->end++);
    berth->data = data;
    berth->bytes = bytes;
    return berth;
}

sw_status sw_lane_copy(sw_lane *lane, sw_berth *berth, sw_device_stream *stream,
                       sw_device_direction direction, void *to, const void *from, size_t bytes) {
    sw_device *device = lane->context->device;
    sw_device_counts *counts = &lane->context->device_counts;
    /* A copy that is given up may cost its tensor, and an idle stream may yet take it. */
    if (device->ops->copy(device, stream, direction, to, from, bytes) != SW_OK) {
        SW_TRY(device->ops->stream_wait(device, stream));
        SW_TRY(device->ops->copy(device, stream, direction, to, from, bytes));
    }
    if (direction == SW_HOST_TO_DEVICE)
        counts->bytes_to_device += bytes;
    else
        counts->bytes_from_device += bytes;
    return sw_device_record(device, stream, berth->event);
}

sw_status sw_lane_free_oldest(sw_lane *lane) {
    sw_device *device = lane->context->device;
    SW_TRY(device->ops->event_wait(device, sw_lane_berth(lane, lane->first)->event));
    lane->first++;
    return SW_OK;
}

void sw_lane_abandon(sw_lane *lane, sw_device_stream *stream) {
    sw_device *device = lane->context->device;
    sw_failure cause = sw_failure_save();
    (void)device->ops->stream_wait(device, stream);
    sw_failure_restore(&cause);
    lane->first = lane->end;
}

/* Copies */

typedef struct host_copy {
    char *to;
    const char *from;
    size_t bytes;
} host_copy;

static void copy_share(void *user, size_t index) {
    const host_copy *copy = user;
    size_t start = index * WORKER_BYTES;
    memcpy(copy->to + start, copy->from + start, sw_min(WORKER_BYTES, copy->bytes - start));
}

/* One core alone would not keep up with the bus. */
static void copy_on_host(sw_lane *lane, char *to, const char *from, size_t bytes) {
    sw_workers_run(lane->workers, sw_divide_up(bytes, WORKER_BYTES), copy_share,
                   &(host_copy){to, from, bytes});
}

static size_t part_of(const sw_lane *lane, size_t bytes) {
    size_t most = sw_max(lane->bytes / PARTS, sw_min(lane->bytes / 2, LEAST_PART_BYTES));
    return sw_min(bytes, sw_round_down(most, ALIGNMENT));
}

static sw_status send_parts(sw_lane *lane, char *to, const char *from, size_t bytes) {
    for (size_t sent = 0; sent < bytes;) {
        sw_berth *berth = sw_lane_take(lane, part_of(lane, bytes - sent));
        if (!berth) {
            SW_TRY(sw_lane_free_oldest(lane));
            continue;
        }
        copy_on_host(lane, berth->data, from + sent, berth->bytes);
        SW_TRY(sw_lane_copy(lane, berth, lane->stream, SW_HOST_TO_DEVICE, to + sent, berth->data,
                            berth->bytes));
        sent += berth->bytes;
    }
    return SW_OK;
}

static sw_status end_turn(sw_lane *lane, sw_status status) {
    if (status != SW_OK)
        sw_lane_abandon(lane, lane->stream);
    sw_fair_lock_release(&lane->turn);
    return status;
}

sw_status sw_lane_send(sw_lane *lane, char *to, const char *from, size_t bytes) {
    sw_fair_lock_acquire(&lane->turn);
    return end_turn(lane, send_parts(lane, to, from, bytes));
}

static sw_status fetch_parts(sw_lane *lane, char *to, const char *from, size_t bytes) {
    for (size_t asked = 0, fetched = 0; fetched < bytes;) {
        sw_berth *berth = asked < bytes ? sw_lane_take(lane, part_of(lane, bytes - asked)) : NULL;
        if (berth) {
            SW_TRY(sw_lane_copy(lane, berth, lane->stream, SW_DEVICE_TO_HOST, berth->data,
                                from + asked, berth->bytes));
            asked += berth->bytes;
        } else {
            berth = sw_lane_berth(lane, lane->first);
            SW_TRY(sw_lane_free_oldest(lane));
            copy_on_host(lane, to + fetched, berth->data, berth->bytes);
            fetched += berth->bytes;
        }
    }
    return SW_OK;
}

sw_status sw_lane_fetch(sw_lane *lane, char *to, const char *from, size_t bytes) {
    sw_fair_lock_acquire(&lane->turn);
    return end_turn(lane, fetch_parts(lane, to, from, bytes));
}
