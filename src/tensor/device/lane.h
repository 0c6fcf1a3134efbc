/* A ring of staging memory, through which bytes pass between the host and a stream of the device.
 *
 * Its berths are taken and freed in order, each with an event for the last copy that uses it. So
 * the host fills or empties one while the device works on the others. Nothing here needs the
 * vault's mutex, and all of it may wait for the device. */
#ifndef SW_TENSOR_DEVICE_LANE_H
#define SW_TENSOR_DEVICE_LANE_H

#include "context/context.h"

enum {
    SW_BERTHS = 48
};

typedef struct sw_berth {
    char *data;
    size_t bytes;
    sw_device_event *event;
} sw_berth;

typedef struct sw_lane {
    sw_context *context;
    sw_device_stream *stream;
    /* Its own, since the context's would serve either a copy or an optimizer, and not both. */
    sw_workers *workers;
    sw_fair_lock turn;
    char *memory;
    size_t bytes;
    uint64_t first; /* Berths `first` up to `end` are taken. */
    uint64_t end;
    sw_berth berths[SW_BERTHS];
} sw_lane;

/* `lane` starts zeroed, and is closed even after a failure, once its stream is done. */
sw_status sw_lane_open(sw_lane *lane, sw_context *context, sw_device_stream *stream, char *memory,
                       size_t bytes, size_t threads);
void sw_lane_close(sw_lane *lane);

/* Returns once the copy is queued, and done with `from`. */
sw_status sw_lane_send(sw_lane *lane, char *to, const char *from, size_t bytes);

/* Returns once the bytes are there. */
sw_status sw_lane_fetch(sw_lane *lane, char *to, const char *from, size_t bytes);

/* For whoever holds the turn. */

static inline sw_berth *sw_lane_berth(sw_lane *lane, uint64_t number) {
    return &lane->berths[number % SW_BERTHS];
}

/* NULL if older berths must be freed first. */
sw_berth *sw_lane_take(sw_lane *lane, size_t bytes);

/* Queues a copy to or from a berth's memory, and makes its event stand for that. */
sw_status sw_lane_copy(sw_lane *lane, sw_berth *berth, sw_device_stream *stream,
                       sw_device_direction direction, void *to, const void *from, size_t bytes);

/* Waits for the oldest berth's event, and frees it. */
sw_status sw_lane_free_oldest(sw_lane *lane);

/* After a failure: waits for what is still queued on `stream`, and frees every berth. */
void sw_lane_abandon(sw_lane *lane, sw_device_stream *stream);

#endif
