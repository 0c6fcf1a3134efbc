/* Runs the command as a user would: from a shell, in a scratch folder, with no STEPWELL_ variable.
 */
#ifndef TESTS_CLI_SHELL_H
#define TESTS_CLI_SHELL_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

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
    json_t *json; /* `out`, if that is one JSON value. */
} latest;

/* Runs a shell line, and fails the test unless it exits with `status`. */
void run(int status, const char *format, ...) PRINTF_LIKE(2, 3);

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

#endif
