/* Reads the planned rows of stages from the swap file, through a bounce buffer.
 *
 * The buffer is cut into parts, each one token; some are read while one is unpacked. None of this
 * needs a lock; but without one, a row may have moved meanwhile. */
#ifndef SW_TABLE_LOG_READING_H
#define SW_TABLE_LOG_READING_H

#include "table/log/stage.h"

enum {
    SW_READING_PARTS = 6,
    SW_PART_SPANS = 128,
};

/* A stage's reads from `first` up to `end`. */
typedef struct sw_reading_part {
    sw_stage *stage;
    const sw_log *log;
    size_t first;
    size_t end;
    sw_token token;
    sw_file_span spans[SW_PART_SPANS];
} sw_reading_part;

/* The parts in flight, which may be of several stages and finish in order. */
typedef struct sw_reading {
    sw_region *bounce;
    size_t part_count; /* Wide records need fewer and larger ones. */
    size_t started;
    size_t finished;
    sw_reading_part parts[SW_READING_PARTS];
} sw_reading;

void sw_reading_init(sw_reading *reading, sw_region *bounce);

static inline bool sw_reading_is_idle(const sw_reading *reading) {
    return reading->finished == reading->started;
}

static inline bool sw_reading_is_full(const sw_reading *reading) {
    return reading->started - reading->finished == reading->part_count;
}

/* Starts as many of the stage's remaining reads as there is room for. */
sw_status sw_reading_start(sw_reading *reading, sw_stage *stage, const sw_log *log);

/* Waits for the oldest part and unpacks its rows. The part is finished even if that fails. */
sw_status sw_reading_finish_part(sw_reading *reading);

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
