#include "control_group.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cases.h"

#define GROUPS "/sys/fs/cgroup"

typedef struct group {
    char folder[PATH_MAX];
} group;

static group own_group(void) {
    group own = {""};
    FILE *list = fopen("/proc/self/cgroup", "r");
    char line[PATH_MAX / 2];
    while (list && fgets(line, sizeof line, list)) {
        line[strcspn(line, "\n")] = '\0';
        const char *first_version = strstr(line, ":memory:");
        if (first_version)
            (void)snprintf(own.folder, PATH_MAX, GROUPS "/memory%s", strchr(first_version, '/'));
        else if (!own.folder[0] && strncmp(line, "0::", 3) == 0)
            (void)snprintf(own.folder, PATH_MAX, GROUPS "%s", line + 3);
    }
    if (list)
        (void)fclose(list);
    return own;
}

static group make_group(void) {
    const char *named = getenv("STEPWELL_TEST_CGROUP");
    group own = own_group();
    const char *parent = named ? named : own.folder;
    if (!parent[0])
        skip_case("this process is in no control group");
    group made;
    assert_in_range(snprintf(made.folder, PATH_MAX, "%s/stepwell-test-%d", parent, getpid()), 1,
                    PATH_MAX - 1);
    ALLOWED(mkdir(made.folder, 0755));
    return made;
}

static bool set(const group *of, const char *name, uint64_t value) {
    char path[2 * PATH_MAX];
    (void)snprintf(path, sizeof path, "%s/%s", of->folder, name);
    int file = open(path, O_WRONLY);
    if (file < 0)
        return false;
    bool written = dprintf(file, "%" PRIu64, value) > 0;
    close(file);
    return written;
}

/* The limits on swap are absent where it is not accounted for. */
static bool limit_memory(const group *of, uint64_t bytes) {
    bool limited = set(of, "memory.limit_in_bytes", bytes) || set(of, "memory.max", bytes);
    (void)(set(of, "memory.memsw.limit_in_bytes", bytes) || set(of, "memory.swap.max", 0));
    return limited;
}

/* The kernel's own threads of a process that has ended may linger in its group. */
static void remove_group(const group *made) {
    for (int tries = 0; rmdir(made->folder) != 0; tries++) {
        assert_int_equal(errno, EBUSY);
        AT_MOST(tries, 6000);
        usleep(10000);
    }
}

void run_with_memory_limit(uint64_t bytes, void (*body)(void)) {
    group made = make_group();
    if (!limit_memory(&made, bytes)) {
        remove_group(&made);
        skip_case("a new control group has no memory limit; set STEPWELL_TEST_CGROUP");
    }
    pid_t child = start_child();
    if (child == 0) {
        if (!set(&made, "cgroup.procs", (uint64_t)getpid()))
            skip_case("this user may not join a new control group; set STEPWELL_TEST_CGROUP");
        body();
        _exit(0);
    }
    siginfo_t end = {0};
    DONE(waitid(P_PID, (id_t)child, &end, WEXITED | WNOWAIT));
    remove_group(&made);
    if (end.si_code == CLD_EXITED && end.si_status == SKIPPED)
        _exit(SKIPPED);
    expect_child_succeeds(child);
}
