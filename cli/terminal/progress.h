/* Progress on standard error: a bar on a terminal, and otherwise ever rarer lines. */
#ifndef CLI_TERMINAL_PROGRESS_H
#define CLI_TERMINAL_PROGRESS_H

#include <stdbool.h>
#include <stdint.h>

typedef struct progress {
    const char *activity;
    bool draws_bar;
    bool has_reported;
    uint64_t amount;
    double started;
    double next_report; /* In seconds since the start. */
    /* At the first update. A resumed run does not begin at 0. */
    double first_seconds, first_share;
} progress;

/* Counts bytes that are "saved", "checked" and so on. With a NULL `activity`, counts rows. */
progress progress_start(const char *activity);
double progress_seconds(const progress *meter);

/* Cheap enough for every batch. `share` is how much of the work is done, or NaN if unknown. */
void progress_update(progress *meter, uint64_t amount, double share);

/* Each is an sw_progress_callback, whose `user` is a meter. The second cancels after an interrupt.
 */
bool progress_follow(void *meter, uint64_t done, uint64_t total);
bool progress_follow_until_interrupt(void *meter, uint64_t done, uint64_t total);

/* Three ways to end: with a last line; likewise, but silent after brief work away from a terminal;
 * and leaving no bar. */
void progress_finish(progress *meter);
void progress_finish_if_shown(progress *meter);
void progress_erase(const progress *meter);

#endif
