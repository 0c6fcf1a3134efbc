/* A source's rows, unpacked and split on a thread of their own. That is about half of the work of
 * reading a log. */
#ifndef CLI_LOG_STREAM_H
#define CLI_LOG_STREAM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "log/rows.h"
#include "problem.h"
#include "relay.h"

enum {
    STREAM_BLOCKS = 3
};

/* Rows packed one after another. */
typedef struct row_block {
    char *bytes;
    size_t length, capacity;
    read_result then; /* What follows them. */
    uint64_t offset;  /* The source's, after them. */
    uint64_t line;    /* Likewise. */
    text_mark end;    /* Likewise. */
} row_block;

typedef struct row_stream {
    row current;     /* Lasts until the next row is read. */
    uint64_t offset; /* About how far into the source it is. */

    const row_block *block;
    size_t position;
    relay ring;
    row_block blocks[STREAM_BLOCKS];

    /* The splitting thread's, kept off the cache lines above. */
    char gap[64];
    row_reader reader;
    problem why;
} row_stream;

/* The stream has `input` to itself until it is finished, which the caller does after a failure too.
 * A stream of all zeros may be finished as well. It skips as rows_skip does, and leaves the place
 * that it reached in `current.end`. */
bool stream_start(row_stream *stream, source *input, char separator, uint64_t skipped_bytes,
                  problem *why);
void stream_finish(row_stream *stream);

/* As rows_next. At the end, `current.line` is the line after the last, and `current.end` the end
 * of the text. */
read_result stream_next(row_stream *stream, problem *why);

#endif
