/* A case runs in a child process and an empty working directory, so that it may change its own
 * surroundings for good. A failed check aborts it, on any thread. */
#ifndef TESTS_SURROUNDINGS_CASES_H
#define TESTS_SURROUNDINGS_CASES_H

#include <errno.h>
#include <stdatomic.h>

#include "checkpoint/support/files.h"
#include "table/support/process.h"

enum {
    SKIPPED = 77 /* An exit status. */
};

typedef struct test_case {
    void (*body)(const char *variant);
    const char *variant;
} test_case;

void run_case(void **state);

#define CASE(name) static void name(const char *variant __attribute__((unused)))

/* Entries for a list of tests. */
#define ENTRY(title, body, variant)                                   \
    {                                                                 \
        title, run_case, enter_scratch, leave_scratch, &(test_case) { \
            body, variant                                             \
        }                                                             \
    }
#define ONCE(body) ENTRY(#body, body, NULL)
#define WITH(body, variant) ENTRY(#body " (" variant ")", body, variant)
#define ON_EACH_ENGINE(body) \
    WITH(body, "io_uring"), WITH(body, "libaio"), WITH(body, "threads"), WITH(body, "blocking")

/* Runs the first list, and in the long form the second too. Gives the number that failed. */
#define RUN_CASES(quick, more)                   \
    (cmocka_run_group_tests(quick, NULL, NULL) + \
     (soaking() ? cmocka_run_group_tests(more, NULL, NULL) : 0))

/* Ends the case as skipped, and says why. */
void skip_case(const char *format, ...) __attribute__((noreturn, format(printf, 1, 2)));
/* Skips the case if the machine refuses this call, which changes the surroundings. */
#define ALLOWED(call) ((call) < 0 ? skip_case("%s: %s", #call, strerror(errno)) : (void)0)
/* The call must succeed. */
#define DONE(call) assert_return_code(call, errno)

void skip_if_sanitized(void);

/* Counts that all of the test's processes share. */
extern struct tally {
    atomic_size_t passed;
    atomic_size_t skipped;
    atomic_size_t refusals;
    atomic_size_t forks;
} * tally;

void start_tally(void);

/* Each runs one file's cases, and gives the number that failed. */
int test_command(void);
int test_containers(void);
int test_disks(void);
int test_limits(void);
int test_processes(void);
int test_sandboxes(void);
int test_users(void);

#endif
