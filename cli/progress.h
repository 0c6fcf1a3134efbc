/* Progress on standard error: a bar on a terminal, and otherwise ever rarer lines. */
#ifndef CLI_PROGRESS_H
#define CLI_PROGRESS_H

#include <stdbool.h>
#include <stdint.h>

typedef struct progress {
    bool draws_bar;
    double started;
    double next_report; /* In seconds since the start. */
} progress;

progress progress_start(void);
double progress_seconds(const progress *meter);

/* Cheap enough for every batch. `share` is how much of the input is read, or NaN if unknown. */
void progress_update(progress *meter, uint64_t rows, double share);
void progress_finish(const progress *meter, uint64_t rows);

/* What to write ahead of a message so that it replaces the bar. Any thread may ask. */
const char *progress_eraser(void);

#endif
