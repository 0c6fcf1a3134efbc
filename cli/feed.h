/* Reads logs on a thread of its own, a few batches ahead of the model. */
#ifndef CLI_FEED_H
#define CLI_FEED_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "batch.h"
#include "log/log.h"
#include "problem.h"

/* The training files are read `epochs` times over as one stream, and then the test file. */
typedef struct feed_plan {
    char *const *paths;
    size_t path_count;
    uint64_t epochs;
    const char *test_path; /* NULL for none. */
    /* A batch ends with the row that brings it to either of these. */
    uint64_t batch_rows, batch_cells;
    log_options reading;
} feed_plan;

typedef struct delivery {
    batch examples; /* Indexed. Without rows, it marks the end. */
    uint64_t epoch; /* From 0. The test file's is `epochs`. */
    double share;   /* How much of all the input has been read, or NaN if that is unknown. */
} delivery;

typedef struct feed feed;

/* `plan` must outlive the feed. The caller stops `*started` if it is set, after a failure too. */
bool feed_start(const feed_plan *plan, feed **started, problem *why);

/* Waits for the next delivery, which is the caller's until it is released. The caller may hold two,
 * and releases them in order. Not to be called again after the end or a failure. */
bool feed_take(feed *supply, const delivery **taken, problem *why);
void feed_release(feed *supply);

/* Ends the thread, even while it waits on a silent pipe, and frees the feed. NULL is ignored. */
void feed_stop(feed *supply);

#endif
