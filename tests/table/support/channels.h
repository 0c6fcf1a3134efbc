/* The table's calls, made through the accelerator's memory. */
#ifndef TESTS_TABLE_CHANNELS_H
#define TESTS_TABLE_CHANNELS_H

#include "accelerator.h"

/* As find_accelerator, with the channels that DEVICE_CALLS uses. */
void open_accelerator(int argc, char **argv);
void close_accelerator(void);

/* Each call takes the next of a few streams, the default one among them, and passes its rows or
 * gradients through that stream's device buffer. A write's buffer is filled just before the call
 * and spoiled just after, and nothing waits for it. For one thread at a time. */
extern const table_calls DEVICE_CALLS;

/* A stream with a buffer on the device, and a pinned twin. */
typedef struct channel {
    sw_device_stream *stream;
    float *device;
    float *host;
    size_t bytes;
} channel;

/* These check nothing, so any thread may use them. */
sw_status open_channel(channel *made, size_t bytes);
sw_status close_channel(channel *opened);
/* Queue a copy of the first floats. Coming down then waits for the stream. */
sw_status send_up(const channel *through, size_t floats);
sw_status bring_down(const channel *through, size_t floats);

#endif
