/* A pass over tensors of any size, in slices of a chunk of each. It pins the slices ahead while
 * the work is done on the first. Nothing here needs the mutex. */
#ifndef SW_TENSOR_ACCESS_STREAM_H
#define SW_TENSOR_ACCESS_STREAM_H

#include "tensor/memory/hold.h"

enum {
    SW_MOST_HOLDS = 5,
    SW_MOST_SLICES = 32,
};

typedef struct sw_stream_slice {
    sw_hold holds[SW_MOST_HOLDS]; /* Each within one chunk. One without a tensor is ignored. */
    bool alone;                   /* Whether it keeps all other slices out. */
    /* The stream's own. */
    void *subject;
    uint64_t start;
    size_t length;
} sw_stream_slice;

typedef struct sw_stream {
    sw_tensor_store *store;
    sw_manner manner;
    /* Fills in the next slice, which is zeroed, or returns false. */
    bool (*next)(void *user, sw_stream_slice *slice);
    /* Works on slices that are ready, in order. */
    sw_status (*work)(void *user, const sw_stream_slice *slices, size_t count);
    void *user;
} sw_stream;

/* Asks for more memory. A caller does that before its streams, while it holds nothing that the
 * tables may be waiting for. */
void sw_stream_prepare(sw_tensor_store *store);

sw_status sw_stream_run(const sw_stream *stream);

/* Between these two, on one thread, a stream holds slices while a progress callback may run,
 * which may wait for anything. So once the disk has made a stream go alone, the streams that the
 * callback may be waiting for do not wait for a place, but fail as that one did. */
void sw_stream_begin_lingering(sw_tensor_store *store);
void sw_stream_end_lingering(sw_tensor_store *store);

/* Makes that failure the calling thread's. This one needs the mutex. */
sw_status sw_stream_fail_as_lone(const sw_tensor_store *store);

/* Tells the planner of a range that a stream is about to pass over. */
void sw_stream_announce(sw_hold range);

/* Gives a slice the first chunk of a range, which loses it. Tells whether there was one. */
bool sw_slice_take_chunk(sw_stream_slice *slice, sw_hold *range);

/* A stream that is driven from outside holds one slice at a time, and lingers there. After a
 * failure it holds none. */
sw_status sw_slice_enter(sw_tensor_store *store, const sw_stream_slice *slice);
void sw_slice_leave(sw_tensor_store *store, const sw_stream_slice *slice, sw_manner manner);

#endif
