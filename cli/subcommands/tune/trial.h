/* Timed transfers in the swap folder. Their file has no name, so nothing is left of it however the
 * command ends. */
#ifndef CLI_SUBCOMMANDS_TUNE_TRIAL_H
#define CLI_SUBCOMMANDS_TUNE_TRIAL_H

#include <limits.h>
#include <stdio.h>

#include <stepwell/stepwell.h>

#include "common/problem.h"
#include "terminal/progress.h"

typedef enum pattern {
    LONG_WRITES,
    LONG_READS,
    SHORT_READS, /* At random. */
    PATTERNS,
} pattern;

enum {
    SHORT_READ_BYTES = 4096
};

/* Starts zeroed. */
typedef struct trial_ground {
    char folder[PATH_MAX];
    FILE *file;
    char path[32]; /* Leads to `file`, through /proc. */
    uint64_t file_bytes;
    bool direct;

    char *buffer;
    size_t long_bytes;      /* Of the buffer, and of one long transfer. */
    size_t batch[PATTERNS]; /* Transfers started at once; fewer on a slow disk. */
    uint64_t next_offset;
    unsigned short random_state[3];

    double total_seconds;
    double turn_seconds; /* For one pattern in one trial. */
    progress meter;
    uint64_t moved_bytes;
} trial_ground;

/* Makes and fills the file, within the context's budgets. Close the ground even after a failure. */
bool trial_ground_open(trial_ground *ground, sw_context *context, double total_seconds,
                       double turn_seconds, problem *why);
void trial_ground_close(trial_ground *ground);

/* Measures each pattern's bytes a second. Fails after an interrupt. */
bool trial_run(trial_ground *ground, sw_context *context, double rates[PATTERNS], problem *why);

#endif
