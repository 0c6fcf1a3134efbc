/* Whole segments, read ahead of a walk into a ring of buffers that a context's tables share.
 *
 * It only saves time: a record that is not found here whole is read the ordinary way, which also
 * reports what is wrong with it. Needs the context's lock. */
#ifndef SW_TABLE_LOG_AHEAD_H
#define SW_TABLE_LOG_AHEAD_H

#include "table/log/writer.h"

typedef struct sw_image {
    const sw_log *log; /* NULL if the buffer is unused. */
    uint32_t segment;
    uint32_t generation;
    uint32_t records;
    sw_file_span span;
    sw_token token;
} sw_image;

typedef struct sw_ahead {
    sw_context *context;
    sw_region memory;
    sw_image images[SW_MOST_SEGMENTS_AHEAD];
    unsigned oldest;
} sw_ahead;

/* Starts to read a segment in place of the oldest image, unless it has one. NULL if it cannot. */
sw_image *sw_ahead_request(sw_ahead *ahead, const sw_writer *writer, const sw_log *log,
                           uint32_t segment);

/* Waits for the segment's first `*records` records, which may be none. */
const char *sw_ahead_get(sw_ahead *ahead, const sw_writer *writer, const sw_log *log,
                         uint32_t segment, uint32_t *records);

/* Drops a log's images, once they have landed. */
void sw_ahead_forget(sw_ahead *ahead, const sw_log *log);

#endif
