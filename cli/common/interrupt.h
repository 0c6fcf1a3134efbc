/* Ctrl-C and SIGTERM, as requests to stop at a good place. */
#ifndef CLI_COMMON_INTERRUPT_H
#define CLI_COMMON_INTERRUPT_H

#include <stdbool.h>

#include "common/problem.h"

/* From now on the first of these signals is only noted, and a later Ctrl-C ends the process. A
 * signal that is being ignored, as in a script's background job, stays so. */
void interrupt_catch(void);
/* From now on they end the process, even a container's first. */
void interrupt_release(void);

/* The signal that was noted, or 0. */
int interrupt_signal(void);

/* As `failure`, for a command that has stopped on request. */
#define stopped(why, ...) \
    (problem_record(why, EXIT_SIGNALLED + interrupt_signal(), NULL, 0, __VA_ARGS__), false)

/* Ends the process by the noted signal, which tells a shell to stop its script too. */
void interrupt_pass_on(void);

#endif
