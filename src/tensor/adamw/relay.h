/* Values and gradients on their way from the device to an optimizer on the host, and back.
 *
 * They go in parts, each in a buffer of staging memory, where the optimizer works on them. So while
 * it does, later parts are coming down and earlier ones are going up, and the host copies nothing.
 * The caller has the context's `stream_turn`, and not the mutex. */
#ifndef SW_TENSOR_ADAMW_RELAY_H
#define SW_TENSOR_ADAMW_RELAY_H

#include "tensor/device/tier.h"

/* Elements `start` up to `end` of a parameter. An array that is not on the device is NULL. */
typedef struct sw_relay_span {
    char *values;
    const char *gradient;
    size_t value_bytes;
    size_t gradient_bytes;
    uint64_t start;
    uint64_t end;
} sw_relay_span;

/* Starts zeroed, but for the first three. */
typedef struct sw_relay {
    sw_tensor_device_tier *tier;
    /* Gives the next span, or returns false. */
    bool (*next)(void *user, sw_relay_span *span);
    void *user;

    sw_relay_span coming; /* What has no buffer yet. */
    bool ended;
    /* Buffers up to `sent` have gone back, and the others up to `received` are being worked on. */
    uint64_t sent;
    uint64_t received;
    uint64_t settled; /* Up to here, they went back before the latest batch was worked on. */
    size_t batch_bytes;
} sw_relay;

/* Waits until the device has done what the device tier's stream down follows, which is no stall. */
sw_status sw_relay_start(sw_relay *relay);

/* Cuts a span to its first part. A part lies within one chunk of a float32 tensor. */
sw_relay_span sw_relay_first_part(const sw_relay *relay, sw_relay_span span);

/* Waits for the next part, and tells where its arrays are on the host. */
sw_status sw_relay_receive(sw_relay *relay, const sw_relay_span *part, void **values,
                           const void **gradient);

/* Whether the parts that have been received should be worked on and sent, before any more. */
bool sw_relay_is_full(const sw_relay *relay);

/* Sends the oldest of them back. */
sw_status sw_relay_send(sw_relay *relay, const sw_relay_span *part);

/* Waits for all copies, even after a failure; that `status` then stays the result. */
sw_status sw_relay_finish(sw_relay *relay, sw_status status);

#endif
