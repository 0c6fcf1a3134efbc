/* A failure, as the message and the exit status that the user will get. */
#ifndef CLI_COMMON_PROBLEM_H
#define CLI_COMMON_PROBLEM_H

#include <stdbool.h>
#include <stdint.h>

#include <stepwell/status.h>

#define PRINTF_LIKE(format_at, first_at) __attribute__((format(printf, format_at, first_at)))

enum {
    EXIT_USAGE = 2,
    EXIT_SIGNALLED = 128, /* Plus the signal's number. */
};

enum {
    MESSAGE_BYTES = 4096
};

/* A failure on its way up to main, which prints it. */
typedef struct problem {
    int exit_status;
    sw_status cause; /* SW_OK unless a library call failed. */
    char message[MESSAGE_BYTES];
} problem;

/* With a `path`, the message begins with it, and with the `line` unless that is 0. */
void problem_record(problem *why, int exit_status, const char *path, uint64_t line,
                    const char *format, ...) PRINTF_LIKE(5, 6);

/* Each records a message and yields false. Macros, so that analysers see the result. */
#define failure(why, ...) (problem_record(why, 1, NULL, 0, __VA_ARGS__), false)
#define failure_at(why, path, line, ...) (problem_record(why, 1, path, line, __VA_ARGS__), false)
#define misuse(why, ...) (problem_record(why, EXIT_USAGE, NULL, 0, __VA_ARGS__), false)

/* Whether a library call succeeded. If not, records the library's message. */
bool succeeded(sw_status status, problem *why);

/* What to do about an errno that is no fault of the file's; for any other, `otherwise`. */
const char *remedy_for(int error, const char *otherwise);

#endif
