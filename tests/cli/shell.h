/* Runs the command as a user would: from a shell, in a scratch folder, with no STEPWELL_ variable.
 */
#ifndef TESTS_CLI_SHELL_H
#define TESTS_CLI_SHELL_H

#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#include <cmocka.h>
#include <jansson.h>

#define PRINTF_LIKE(format_at, first_at) __attribute__((format(printf, format_at, first_at)))
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* Defines a test function. */
#define TEST(name) static void name(void **state __attribute__((unused)))

/* A group's set-up and tear-down. */
int enter_scratch_folder(void **state);
int leave_scratch_folder(void **state);

/* What the latest shell line did. */
extern struct outcome {
    char line[4096];
    char out[65536];
    char err[65536];
    json_t *json;            /* `out`, if that is one JSON value. */
    uint64_t peak_rss_bytes; /* Of its largest process. */
} latest;

/* Runs a shell line, and fails the test unless it exits with `status`. */
void run(int status, const char *format, ...) PRINTF_LIKE(2, 3);

/* The two halves of `run`, for a line that begins with exec and is to get signals. Awaiting gives
 * the exit status, or minus the signal that ended it. */
pid_t start(const char *format, ...) PRINTF_LIKE(1, 2);
int await(pid_t child);
void assert_status(int actual, int expected);
bool is_running(pid_t child);
void pause_for(double seconds);

/* Waits for `part` on the child's standard error, and fails the test if the child ends first. */
void await_message(pid_t child, const char *part);

/* A descriptor, which the caller closes, for await_file. That waits for the next file with this
 * ending to be made in the folder or moved into it, and is false if the child ends first. */
int watch_folder(const char *path);
bool await_file(int watch, pid_t child, const char *ending);

/* Runs a line with a terminal for its standard error, and gives what that showed. */
const char *run_on_terminal(const char *line);

/* The line exits with `status` and prints no result, and its standard error holds `message`. */
void assert_refused(int status, const char *line, const char *message);

void assert_contains(const char *text, const char *part);
void assert_near(double value, double expected, double tolerance);

/* Fields of the latest JSON object, which must be there. */
double number_field(const char *name);
const char *text_field(const char *name);

/* What a run of `train --json` learnt, and how well it scored. */
typedef struct learnt {
    char text[256];
} learnt;

learnt latest_learnt(void);
void assert_learnt(learnt expected);

typedef struct quality {
    double auc, log_loss;
} quality;

/* Counts pair by pair, from two files with one number on each line. */
quality measure_quality(const char *probabilities_path, const char *labels_path);

#endif
