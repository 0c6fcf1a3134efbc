/* What the tensors of a context share on its device. It is made by the first call that needs it.
 *
 * The store's mutex guards it. Work is queued on the device with the mutex held, but except to
 * free a slab, nobody waits for the device with it. */
#ifndef SW_TENSOR_DEVICE_TIER_H
#define SW_TENSOR_DEVICE_TIER_H

#include "memory/staging.h"
#include "tensor/device/arena.h"
#include "tensor/device/carrier.h"
#include "tensor/device/staging_ring.h"
#include "tensor/device/timer.h"
#include "tensor/store.h"

enum {
    SW_SPARE_EVENTS = 32
};

typedef struct sw_tensor_device_tier {
    sw_tensor_store *store;
    sw_device *device;
    uint64_t host_bytes; /* Charged for the struct and its threads. */
    bool stopping;

    sw_device_stream *streams[SW_WAYS];
    /* It runs nothing, but follows each replica that is dropped, and new ones follow it. */
    sw_device_stream *reuse;
    sw_device_event *link; /* For ordering one stream after another. */
    sw_device_event *spare_events[SW_SPARE_EVENTS];
    size_t spares;
    /* Once an order could not be kept, no memory on the device can be trusted. */
    sw_status fault;
    sw_failure fault_cause;

    sw_staging staging;
    sw_staging_ring rings[SW_WAYS];
    sw_staging_ring relay; /* For whoever has the context's `stream_turn`: a save, or AdamW. */
    sw_carrier carriers[SW_WAYS];
    sw_timer timer;

    sw_arena arena;
    bool pressed[2];  /* Whether a replica has had to make way in this step, and in the last. */
    bool asked;       /* Whether the tables have been asked in vain in this step. */
    uint64_t lacking; /* A replica that a prefetch had no share for. */
    /* Whether a tensor has been closed that no step makes anew. The slabs then go with the last. */
    bool is_winding_up;
    sw_link wishes; /* Twins whose prefetches wait for others to go down. */
} sw_tensor_device_tier;

/* The device tier of a tensor's context, made if need be. These two need no lock. */
sw_status sw_device_tier_of(sw_tensor_store *store, sw_tensor_device_tier **tier);
void sw_device_tier_close(sw_tensor_device_tier *tier);

/* The calling thread's failure becomes the device tier's fault, unless that has one. Gives the
 * fault. */
sw_status sw_device_tier_fail(sw_tensor_device_tier *tier);

/* Gives the fault, if there has been one. So do the calls below. */
sw_status sw_device_tier_check(const sw_tensor_device_tier *tier);

/* Holds back the later work of `stream`: until that of `first` so far, or the event, is done. */
sw_status sw_device_tier_order(sw_tensor_device_tier *tier, sw_device_stream *first,
                               sw_device_stream *stream);
sw_status sw_device_tier_follow(sw_tensor_device_tier *tier, sw_device_stream *stream,
                                sw_device_event *event);

/* Makes `event` stand for the work of `stream` so far, as well as for what it did. */
sw_status sw_device_tier_extend(sw_tensor_device_tier *tier, sw_device_event *event,
                                sw_device_stream *stream);

/* An event that stands for the work of `stream` so far; and its end, with its replica's. */
sw_status sw_device_tier_take_event(sw_tensor_device_tier *tier, sw_device_stream *stream,
                                    sw_device_event **event);
void sw_device_tier_return_event(sw_tensor_device_tier *tier, sw_device_event *event);

/* Sleeps without the mutex until one of the device tier's streams has done its work so far. */
sw_status sw_device_tier_await(sw_tensor_device_tier *tier, sw_way way);

/* Frees an empty slab, which waits for the device. */
void sw_device_tier_free_slab(sw_tensor_device_tier *tier, sw_slab *slab);

#endif
