#include "common/problem.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

void problem_record(problem *why, int exit_status, const char *path, uint64_t line,
                    const char *format, ...) {
    char *message = why->message;
    int used = 0;
    if (path && line > 0)
        used = snprintf(message, sizeof why->message, "%.2000s:%" PRIu64 ": ", path, line);
    else if (path)
        used = snprintf(message, sizeof why->message, "%.2000s: ", path);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message + used, sizeof why->message - (size_t)used, format, arguments);
    va_end(arguments);
    why->exit_status = exit_status;
    why->cause = SW_OK;
}

bool succeeded(sw_status status, problem *why) {
    if (status == SW_OK)
        return true;
    int exit_status = status == SW_ERROR_ARGUMENT ? EXIT_USAGE : EXIT_FAILURE;
    problem_record(why, exit_status, NULL, 0, "%s", sw_last_error());
    why->cause = status;
    return false;
}

const char *remedy_for(int error, const char *otherwise) {
    switch (error) {
    case EMFILE:
    case ENFILE:
        return "raise the limit on open files (ulimit -n)";
    case EFBIG:
        return "raise the limit on file size (ulimit -f)";
    case ENOSPC:
    case EDQUOT:
        return "free some space there";
    default:
        return otherwise;
    }
}
