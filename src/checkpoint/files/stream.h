/* Runs of bytes at any offset of a file, moved by direct I/O that runs ahead of or behind the
 * caller. Each stream keeps an XXH3-64 of the bytes that have passed. One thread uses a file's
 * streams. A stream's buffer is at least two pages. */
#ifndef SW_CHECKPOINT_FILES_STREAM_H
#define SW_CHECKPOINT_FILES_STREAM_H

#include <string.h>

#include "checkpoint/job.h"

typedef struct sw_input sw_input;
typedef struct sw_output sw_output;

/* Starts to read `size` bytes from `offset`. A file that ends before them is SW_ERROR_CORRUPT. */
sw_status sw_input_open(sw_queue *queue, sw_file *file, uint64_t offset, uint64_t size,
                        sw_buffer buffer, sw_input **input);
/* Waits for reads in flight, and leaves the thread's message as it is. NULL is ignored. */
void sw_input_close(sw_input *input);

/* Each takes the next `size` bytes; more than are left is SW_ERROR_CORRUPT. A read that fails ends
 * the stream. */
static inline sw_status sw_input_read(sw_input *input, void *bytes, size_t size);
sw_status sw_input_pour(sw_input *input, uint64_t size, sw_sink sink);
/* Skipped bytes need not be read, and are not in the checksum. */
sw_status sw_input_skip(sw_input *input, uint64_t size);

/* The offset in the file of the next byte. */
uint64_t sw_input_offset(const sw_input *input);
/* Of the bytes taken since the start, or since this was last called. */
uint64_t sw_input_take_checksum(sw_input *input);

/* Starts to write at `offset`. Several outputs may write neighbouring runs of one file at once, and
 * share the pages where they meet. */
sw_status sw_output_open(sw_queue *queue, sw_file *file, uint64_t offset, sw_buffer buffer,
                         sw_output **output);
/* As sw_input_close. Bytes that were not flushed are dropped. */
void sw_output_close(sw_output *output);

/* Quick for a few bytes too. A failure may be that of an earlier write, and ends the stream. */
static inline sw_status sw_output_write(sw_output *output, const void *bytes, size_t size);
/* Ends the stream: returns once all its bytes are in the file. It may leave the file longer
 * than that, for sw_file_finish to cut. */
sw_status sw_output_flush(sw_output *output);

uint64_t sw_output_offset(const sw_output *output);
uint64_t sw_output_take_checksum(sw_output *output);

/* A whole stream in one call. */
sw_status sw_input_read_once(sw_queue *queue, sw_file *file, uint64_t offset, sw_buffer buffer,
                             void *bytes, size_t size);
sw_status sw_output_write_once(sw_queue *queue, sw_file *file, uint64_t offset, sw_buffer buffer,
                               const void *bytes, size_t size);

/* The rest lets a few bytes pass without a call. */

/* The first member of each stream: the bytes that can pass before it must turn to the file. */
typedef struct sw_ring_window {
    char *next;
    char *end;
} sw_ring_window;

/* An empty run takes the long way, since its address may be NULL. */
static inline bool sw_ring_window_holds(const sw_ring_window *window, size_t size) {
    return size > 0 && size <= (size_t)(window->end - window->next);
}

/* Returns where the bytes are. A transfer leaves a buffer out of the CPU's caches, and short copies
 * with other work between them do not get it fetched ahead. */
static inline char *sw_ring_window_pass(sw_ring_window *window, size_t size) {
    const size_t lead = 2048;
    char *bytes = window->next;
    window->next += size;
    if (size <= lead && (size_t)(window->end - window->next) >= lead)
        for (size_t at = 0; at < size; at += 64)
            __builtin_prefetch(bytes + lead + at);
    return bytes;
}

sw_status sw_input_read_across(sw_input *input, void *bytes, size_t size);
sw_status sw_output_write_across(sw_output *output, const void *bytes, size_t size);

static inline sw_status sw_input_read(sw_input *input, void *bytes, size_t size) {
    sw_ring_window *window = (sw_ring_window *)input;
    if (!sw_ring_window_holds(window, size))
        return sw_input_read_across(input, bytes, size);
    memcpy(bytes, sw_ring_window_pass(window, size), size);
    return SW_OK;
}

static inline sw_status sw_output_write(sw_output *output, const void *bytes, size_t size) {
    sw_ring_window *window = (sw_ring_window *)output;
    if (!sw_ring_window_holds(window, size))
        return sw_output_write_across(output, bytes, size);
    memcpy(sw_ring_window_pass(window, size), bytes, size);
    return SW_OK;
}

#endif
