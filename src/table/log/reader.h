/* Reads the planned rows of stages from the swap file, through a bounce buffer.
 *
 * The buffer is cut into parts, each one token; some are read while one is unpacked. None of this
 * needs a lock; but without one, a row may have moved meanwhile. */
#ifndef SW_TABLE_LOG_READER_H
#define SW_TABLE_LOG_READER_H

#include "table/log/stage.h"

enum {
    SW_LOG_READER_PARTS = 6,
    SW_PART_SPANS = 128,
};

/* A stage's reads from `first` up to `end`. */
typedef struct sw_log_reader_part {
    sw_stage *stage;
    const sw_log *log;
    size_t first;
    size_t end;
    sw_token token;
    sw_file_span spans[SW_PART_SPANS];
} sw_log_reader_part;

/* The parts in flight, which may be of several stages and finish in order. */
typedef struct sw_log_reader {
    sw_region *bounce;
    size_t part_count; /* Wide records need fewer and larger ones. */
    size_t started;
    size_t finished;
    sw_log_reader_part parts[SW_LOG_READER_PARTS];
} sw_log_reader;

void sw_log_reader_init(sw_log_reader *reader, sw_region *bounce);

static inline bool sw_log_reader_is_idle(const sw_log_reader *reader) {
    return reader->finished == reader->started;
}

static inline bool sw_log_reader_is_full(const sw_log_reader *reader) {
    return reader->started - reader->finished == reader->part_count;
}

/* Starts as many of the stage's remaining reads as there is room for. */
sw_status sw_log_reader_start(sw_log_reader *reader, sw_stage *stage, const sw_log *log);

/* Waits for the oldest part and unpacks its rows. The part is finished even if that fails. */
sw_status sw_log_reader_finish_part(sw_log_reader *reader);

/* For a stage on its own */

/* Reads and checks the planned rows, which become clean. */
sw_status sw_stage_read(sw_stage *stage, const sw_log *log);

/* The same, but calls `meanwhile` once the first reads are in flight, unless it fails before. */
sw_status sw_stage_read_during(sw_stage *stage, const sw_log *log, void (*meanwhile)(void *user),
                               void *user);

/* Reads whole sectors of a segment into an image of it, and gives the image's address. That is the
 * buffer that sw_stage_read uses, not the staged rows'. */
sw_status sw_stage_read_segment(sw_stage *stage, const sw_log *log, uint32_t segment, size_t offset,
                                size_t size, char **image);

#endif
