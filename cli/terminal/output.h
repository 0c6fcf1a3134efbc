/* Standard output, whose failure is reported once, as the command ends. */
#ifndef CLI_TERMINAL_OUTPUT_H
#define CLI_TERMINAL_OUTPUT_H

#include <stdbool.h>

#include "common/problem.h"

/* Whether a write has failed. Ask right after writing, while errno still holds the cause. */
bool output_has_failed(void);

/* Flushes, and records a failure unless `why` holds one. */
void output_finish(problem *why);

#endif
