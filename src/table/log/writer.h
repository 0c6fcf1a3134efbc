/* Appends records to the logs of a context's tables, through a ring of shared buffers.
 *
 * A buffer holds one run of records of one segment, at their offsets in it. It is written in the
 * background when the segment is full or another log takes its turn. Its records are read from
 * memory until it is reused, and it is reused only once written; so a failed write loses nothing,
 * and is tried again. */
#ifndef SW_TABLE_LOG_WRITER_H
#define SW_TABLE_LOG_WRITER_H

#include "context/context.h"
#include "table/log/log.h"

typedef struct sw_run {
    sw_log *log; /* NULL if the buffer is unused. */
    uint32_t segment;
    uint32_t first;
    uint32_t end;
    bool submitted;
    char *bytes;
    sw_file_span span;
    sw_token token;
} sw_run;

typedef struct sw_writer {
    sw_context *context;
    sw_region buffers;
    sw_run runs[SW_WRITE_BUFFERS];
    unsigned current;
} sw_writer;

/* Adds a live record at the end of the log, opening a segment if need be. The caller fills
 * `record` before it calls the writer again. */
sw_status sw_writer_append(sw_writer *writer, sw_log *log, uint64_t *place, char **record);

/* The record at `place` if it is in a buffer, else NULL. */
const char *sw_writer_find(const sw_writer *writer, const sw_log *log, uint64_t place);

/* How many of a segment's records are only on disk. The rest, after them, are in buffers. */
uint32_t sw_writer_records_on_disk(const sw_writer *writer, const sw_log *log, uint32_t segment);

/* Drops a segment's buffers, written or not, and releases it. */
void sw_writer_discard(sw_writer *writer, sw_log *log, uint32_t segment);

/* Every segment must have been discarded. */
void sw_writer_destroy(sw_writer *writer);

#endif
