#include "cases.h"

#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

struct tally *tally;

void start_tally(void) {
    tally = mmap(NULL, sizeof *tally, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (tally == MAP_FAILED)
        abort();
}

void run_case(void **state) {
    const test_case *chosen = *state;
    pid_t child = start_child();
    if (child == 0) {
        chosen->body(chosen->variant);
        (void)fflush(NULL);
        _exit(0);
    }
    siginfo_t end = {0};
    DONE(waitid(P_PID, (id_t)child, &end, WEXITED | WNOWAIT));
    if (end.si_code == CLD_EXITED && end.si_status == SKIPPED) {
        DONE(waitpid(child, NULL, 0));
        tally->skipped++;
        skip();
    }
    expect_child_succeeds(child);
    tally->passed++;
}

void skip_case(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vprintf(format, arguments);
    va_end(arguments);
    putchar('\n');
    (void)fflush(stdout);
    _exit(SKIPPED);
}

void skip_if_sanitized(void) {
    if (SANITIZED)
        skip_case("a sanitizer cannot run in these surroundings");
}
