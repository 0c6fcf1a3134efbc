/* A pass over tensors of any size, in stations of a chunk of each. It pins the stations ahead while
 * the work is done on the first. Nothing here needs the mutex. */
#ifndef SW_TENSOR_STREAM_H
#define SW_TENSOR_STREAM_H

#include "tensor/hold.h"

enum {
    SW_MOST_HOLDS = 5,
    SW_MOST_STATIONS = 32,
};

typedef struct sw_station {
    sw_hold holds[SW_MOST_HOLDS]; /* Each within one chunk. One without a tensor is ignored. */
    bool alone;                   /* Whether it keeps all other stations out. */
    /* The stream's own. */
    void *subject;
    uint64_t start;
    size_t length;
} sw_station;

typedef struct sw_stream {
    sw_vault *vault;
    sw_manner manner;
    /* Fills in the next station, which is zeroed, or returns false. */
    bool (*next)(void *user, sw_station *station);
    /* Works on stations that are ready, in order. */
    sw_status (*work)(void *user, const sw_station *stations, size_t count);
    void *user;
} sw_stream;

/* Asks for more memory. A caller does that before its streams, while it holds nothing that the
 * tables may be waiting for. */
void sw_stream_prepare(sw_vault *vault);

sw_status sw_stream_run(const sw_stream *stream);

/* Between these two, on one thread, a stream holds stations while a progress callback may run,
 * which may wait for anything. So once the disk has made a stream go alone, the streams that the
 * callback may be waiting for do not wait for a place, but fail as that one did. */
void sw_stream_begin_lingering(sw_vault *vault);
void sw_stream_end_lingering(sw_vault *vault);

/* Makes that failure the calling thread's. This one needs the mutex. */
sw_status sw_stream_fail_as_lone(const sw_vault *vault);

/* Tells the planner of a range that a stream is about to pass over. */
void sw_stream_announce(sw_hold range);

/* Gives a station the first chunk of a range, which loses it. Tells whether there was one. */
bool sw_station_take_chunk(sw_station *station, sw_hold *range);

/* A stream that is driven from outside holds one station at a time, and lingers there. After a
 * failure it holds none. */
sw_status sw_station_enter(sw_vault *vault, const sw_station *station);
void sw_station_leave(sw_vault *vault, const sw_station *station, sw_manner manner);

#endif
