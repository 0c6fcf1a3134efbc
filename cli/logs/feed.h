/* Reads logs on a thread of its own, a few batches ahead of the model. */
#ifndef CLI_LOGS_FEED_H
#define CLI_LOGS_FEED_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/problem.h"
#include "logs/batch.h"
#include "logs/kept.h"
#include "logs/reader.h"

/* A place between two batches. Zeros are the start of an epoch. */
typedef struct feed_place {
    uint64_t epoch;
    size_t input;
    log_mark within;
} feed_place;

/* Whether the whole of training file `input` lies before the place. */
static inline bool is_behind(size_t input, const feed_place *place) {
    return place->epoch > 0 || input < place->input;
}

/* The training files are read `epochs` times over as one stream, and then the test file. */
typedef struct feed_plan {
    char *const *paths;
    size_t path_count;
    uint64_t epochs;
    const char *test_path; /* NULL for none. */
    /* A batch ends with the row that brings it to either of these. */
    uint64_t batch_rows, batch_cells;
    bool keeps_repeats; /* In a batch's keys. */
    log_options reading;
    feed_place start;
    /* NULL, or the end of each training file. The feed checks those that are behind `start`, and
     * writes each other one before it delivers a place that has it behind. */
    text_mark *ends;
} feed_plan;

/* Sets the limits of a batch for rows of `dim` factors. `rows` is 0 for the default. */
void feed_size_batches(feed_plan *plan, uint64_t rows, uint64_t dim);

/* Finds out whether every input can be read as often as the plan asks. Opens none. */
bool feed_check_plan(const feed_plan *plan, problem *why);

typedef struct delivery {
    batch examples;  /* Indexed. Without rows, it marks the end. */
    kept_text kept;  /* Of those rows. */
    uint64_t epoch;  /* From 0. The test file's is `epochs`. */
    double share;    /* How much of all the input has been read, or NaN if that is unknown. */
    feed_place next; /* Where the next batch begins, while the epoch is one of training. */
} delivery;

typedef struct feed feed;

/* `plan` must outlive the feed. The caller stops `*started` if it is set, after a failure too. */
bool feed_start(const feed_plan *plan, feed **started, problem *why);

/* Waits for the next delivery and the one after it, which last until the next call. Fails only
 * after an interrupt. Not to be called again after the end, at which both are the same. */
bool feed_take(feed *supply, const delivery **current, const delivery **coming, problem *why);

/* Once the end has been taken: whether all was read. If the cause is a row of input number
 * `*faulty`, and not the file as a whole, that is set. */
bool feed_ended_well(const feed *supply, size_t *faulty, problem *why);

/* The first file's columns, once a batch has been taken. */
const columns *feed_columns(const feed *supply);

/* Likewise, the names of its kept columns as a row of kept_text. NULL without a header or --keep.
 */
const char *feed_kept_names(const feed *supply);

/* Ends the thread, even while it waits on a silent pipe, and frees the feed. NULL is ignored. */
void feed_stop(feed *supply);

#endif
