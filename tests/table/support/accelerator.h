/* The device that a test's first argument names, and the table's calls made through its memory. */
#ifndef TESTS_TABLE_ACCELERATOR_H
#define TESTS_TABLE_ACCELERATOR_H

#include "basics.h"
#include "device/device.h"

extern const char *accelerator_name;
extern sw_device *accelerator;

/* Exits with the status of a skip if it is unavailable. Without an argument it is CUDA. */
void open_accelerator(int argc, char **argv);
void close_accelerator(void);

/* Whether its arithmetic has the CPU's bits. */
bool accelerator_is_exact(void);

/* The same as `where`, with that device budget. */
setup with_device(setup where, uint64_t bytes);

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
