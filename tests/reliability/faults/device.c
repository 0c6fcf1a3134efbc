#include "device.h"

#include "base/error.h"
#include "fuse.h"
#include "table/support/channels.h"
#include "table/support/fault.h"

#define REAL (accelerator->ops)

static atomic_size_t held;

size_t device_holdings(void) {
    return held;
}

static sw_status ask_fuse(unsigned call) {
    int error = fuse_blows(call);
    if (error == DEVICE_FAULT)
        return sw_fail(SW_ERROR_DEVICE, DEVICE_IS_FAULTY);
    return error ? sw_fail(SW_ERROR_SYSTEM, "the device " DEVICE_IS_FULL) : SW_OK;
}

static sw_status count_taken(sw_status status) {
    held += status == SW_OK;
    return status;
}

static sw_status count_released(sw_status status) {
    held -= status == SW_OK;
    return status;
}

/* A refused operation makes nothing and queues nothing. */
#define REFUSED(call, operation) (ask_fuse(call) ?: (operation))
#define TAKING(operation) REFUSED(TAKES_DEVICE_MEMORY | USES_DEVICE, count_taken(operation))
#define QUEUEING(operation) REFUSED(USES_DEVICE, operation)
/* When a wait fails the work has ended, and when a release fails nothing more can be done. */
#define WAITING(operation) ((operation) ?: ask_fuse(USES_DEVICE))
#define RELEASING(operation) WAITING(count_released(operation))

#define DEVICE sw_device *device
#define STREAM sw_device_stream *stream
#define EVENT sw_device_event *event
#define ROWS DEVICE, const sw_device_work *work, const sw_device_pool *pool
#define SLOTS const uint32_t *slots, uint32_t count

/* Each operation's manner of failing, name, parameters and arguments. */
#define OPERATIONS(X)                                                                            \
    X(QUEUEING, free_bytes, (DEVICE, uint64_t * bytes), (device, bytes))                         \
    X(TAKING, allocate, (DEVICE, size_t bytes, void **memory), (device, bytes, memory))          \
    X(RELEASING, free, (DEVICE, void *memory), (device, memory))                                 \
    X(TAKING, allocate_pinned, (DEVICE, size_t bytes, void **host), (device, bytes, host))       \
    X(RELEASING, free_pinned, (DEVICE, void *host, size_t bytes), (device, host, bytes))         \
    X(QUEUEING, copy,                                                                            \
      (DEVICE, STREAM, sw_device_direction way, void *to, const void *from, size_t bytes),       \
      (device, stream, way, to, from, bytes))                                                    \
    X(TAKING, stream_create, (DEVICE, sw_device_stream * *stream), (device, stream))             \
    X(RELEASING, stream_destroy, (DEVICE, STREAM), (device, stream))                             \
    X(WAITING, stream_wait, (DEVICE, STREAM), (device, stream))                                  \
    X(QUEUEING, stream_follow, (DEVICE, STREAM, EVENT), (device, stream, event))                 \
    X(TAKING, event_create, (DEVICE, sw_device_event * *event), (device, event))                 \
    X(RELEASING, event_destroy, (DEVICE, EVENT), (device, event))                                \
    X(QUEUEING, event_record, (DEVICE, STREAM, EVENT), (device, stream, event))                  \
    X(QUEUEING, event_poll, (DEVICE, EVENT, bool *done), (device, event, done))                  \
    X(WAITING, event_wait, (DEVICE, EVENT), (device, event))                                     \
    X(QUEUEING, gather, (ROWS, SLOTS, float *out), (device, work, pool, slots, count, out))      \
    X(QUEUEING, pool, (ROWS, const sw_device_bags *bags, float *out),                            \
      (device, work, pool, bags, out))                                                           \
    X(QUEUEING, divide,                                                                          \
      (DEVICE, const sw_device_work *work, float *values, uint32_t dim, const float *divisors,   \
       uint32_t count),                                                                          \
      (device, work, values, dim, divisors, count))                                              \
    X(QUEUEING, scatter, (ROWS, const sw_device_matrix *values, const uint32_t *sources, SLOTS), \
      (device, work, pool, values, sources, slots, count))                                       \
    X(QUEUEING, initialize, (ROWS, const sw_initializer *how, const int64_t *keys, SLOTS),       \
      (device, work, pool, how, keys, slots, count))                                             \
    X(QUEUEING, update, (ROWS, const sw_step *step, const sw_device_groups *groups),             \
      (device, work, pool, step, groups))                                                        \
    X(QUEUEING, pack, (ROWS, SLOTS, void *packed), (device, work, pool, slots, count, packed))   \
    X(QUEUEING, unpack, (ROWS, const void *packed, SLOTS),                                       \
      (device, work, pool, packed, slots, count))                                                \
    X(QUEUEING, fill, (ROWS, const void *row, SLOTS), (device, work, pool, row, slots, count))

#define DEFINE(manner, name, parameters, arguments)       \
    static sw_status faulty_##name parameters {           \
        return manner(REAL->name arguments); /* NOLINT */ \
    }
OPERATIONS(DEFINE)

WRAPPED(sw_device_open);

sw_status __wrap_sw_device_open(const char *name, sw_device **device) {
    static sw_device_ops faulty;
    if (!accelerator)
        return __real_sw_device_open(name, device);
    SW_TRY(__real_sw_device_open(name, device));
    faulty = *REAL;
#define REPLACE(manner, name, parameters, arguments) \
    faulty.name = REAL->name ? faulty_##name : NULL;
    OPERATIONS(REPLACE)
    (*device)->ops = &faulty;
    return SW_OK;
}
