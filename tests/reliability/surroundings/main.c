/* The library and the command in real surroundings: the kernel itself refuses, and nothing is
 * mocked.
 *
 * Arguments: a part, and perhaps a pattern for the names of its cases, such as "*fork*". A part
 * counts as skipped if any of its cases is, so that this shows. */
#include <inttypes.h>
#include <stdio.h>

#include "support/cases.h"

static const struct {
    const char *name;
    int (*run)(void);
} PARTS[] = {
    {"command", test_command}, {"containers", test_containers}, {"disks", test_disks},
    {"limits", test_limits},   {"processes", test_processes},   {"sandboxes", test_sandboxes},
    {"users", test_users},
};

int main(int argc, char **argv) {
    size_t part = 0;
    while (argc > 1 && part < COUNT_OF(PARTS) && strcmp(argv[1], PARTS[part].name) != 0)
        part++;
    if (argc < 2 || part == COUNT_OF(PARTS)) {
        print_error("name a part, such as %s\n", PARTS[0].name);
        return 2;
    }
    if (argc > 2)
        cmocka_set_test_filter(argv[2]);
    start_tally();
    int failed = PARTS[part].run();
    printf("seed %" PRIu64
           ": %zu cases passed and %zu were skipped, with %zu refused calls and %zu forks\n",
           chosen_seed(), (size_t)tally->passed, (size_t)tally->skipped, (size_t)tally->refusals,
           (size_t)tally->forks);
    return failed ? 1 : tally->skipped > 0 ? SKIPPED : 0;
}
