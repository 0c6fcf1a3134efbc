#include "terminal/output.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

static int cause;

bool output_has_failed(void) {
    if (cause == 0 && ferror(stdout))
        cause = errno != 0 ? errno : EIO;
    return cause != 0;
}

/* A reader that leaves early, as head does, has all it wanted: that is no failure. */
void output_finish(problem *why) {
    fflush(stdout);
    if (output_has_failed() && cause != EPIPE && why->exit_status == 0)
        (void)failure(why, "cannot write to standard output: %s; the output is incomplete",
                      strerror(cause));
}
