/* Time, which decides how long a long form runs and when a kill falls, but no check. */
#ifndef TESTS_STRESS_CLOCK_H
#define TESTS_STRESS_CLOCK_H

#include <stdlib.h>
#include <time.h>

static inline double seconds_on(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static inline double seconds_now(void) {
    return seconds_on(CLOCK_MONOTONIC);
}

/* STEPWELL_TEST_SECONDS, or else `usual`. */
static inline double seconds_to_soak(double usual) {
    const char *asked = getenv("STEPWELL_TEST_SECONDS");
    return asked ? strtod(asked, NULL) : usual;
}

#endif
