/* Failures, warnings and notices, printed on standard error. */
#ifndef CLI_COMMON_MESSAGE_H
#define CLI_COMMON_MESSAGE_H

#include <stdbool.h>

#include "common/problem.h"

#define ERASE_LINE "\r\033[K"

/* Whether standard error is a terminal that can erase a line. Any thread may ask. */
bool can_erase_line(void);

/* These write one line to standard error, over the progress bar if there is one. Control
 * characters, which a path or a name in a checkpoint may hold, are escaped. */
void print_problem(const problem *why);
void print_warning(const char *format, ...) PRINTF_LIKE(1, 2);
void print_notice(const char *format, ...) PRINTF_LIKE(1, 2);

#endif
