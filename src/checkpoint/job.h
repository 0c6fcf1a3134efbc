/* One save, load or check: its turn in the context, its buffers, and its progress. */
#ifndef SW_CHECKPOINT_JOB_H
#define SW_CHECKPOINT_JOB_H

#include <stepwell/checkpoint.h>

#include "context/context.h"

/* Whole pages of a job's memory, aligned for direct I/O. */
typedef struct sw_buffer {
    char *base;
    size_t bytes;
} sw_buffer;

typedef struct sw_job {
    sw_context *context;
    /* The layout's stream_bytes, at least SW_LEAST_STREAM_BYTES. While an array passes from one
     * file to another, the reader and the writer get half each. */
    sw_buffer memory;
    sw_progress_callback progress;
    void *user;
    uint64_t done;
    uint64_t total; /* Set by whoever begins the job. */
    uint64_t reported;
} sw_job;

/* Waits for the context's other jobs. It comes before any table's or tensor's turn. After a failure
 * the job has not begun. */
sw_status sw_job_begin(sw_job *job, sw_context *context, sw_progress_callback progress, void *user);
void sw_job_end(sw_job *job);

/* Counts bytes of arrays or rows, and now and then asks whether to go on. The caller must not hold
 * the context's lock. */
sw_status sw_job_advance(sw_job *job, uint64_t bytes);

/* Cuts `bytes`, rounded down to whole pages, off the front of `from`. */
sw_buffer sw_buffer_take(sw_buffer *from, size_t bytes);

/* Takes a run of bytes, piece by piece and in order. Pieces have any size and alignment. */
typedef struct sw_sink {
    sw_status (*take)(void *user, const void *bytes, size_t size);
    void *user;
} sw_sink;

/* Counts as progress the bytes that it passes on. */
typedef struct sw_meter {
    sw_job *job;
    sw_sink sink;
} sw_meter;

sw_status sw_meter_take(void *meter, const void *bytes, size_t size);

/* Copies bytes to `*end`, and moves that on. */
sw_sink sw_copying_sink(char **end);

/* Takes bytes and drops them. */
extern const sw_sink sw_nowhere;

#endif
