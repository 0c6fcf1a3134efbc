/* The library and the command in real surroundings: the kernel itself refuses, and nothing is
 * mocked. An argument, such as "*fork*", picks cases by name. */
#include <inttypes.h>
#include <stdio.h>

#include "support/cases.h"

int main(int argc, char **argv) {
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    start_tally();
    int failed = test_sandboxes() + test_disks() + test_limits() + test_containers() +
                 test_users() + test_processes() + test_command();
    printf("seed %" PRIu64
           ": %zu cases passed and %zu were skipped, with %zu refused calls and %zu "
           "forks\n",
           chosen_seed(), (size_t)tally->passed, (size_t)tally->skipped, (size_t)tally->refusals,
           (size_t)tally->forks);
    return failed != 0;
}
