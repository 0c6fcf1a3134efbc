#include "user.h"

#include <grp.h>
#include <limits.h>
#include <unistd.h>

#include "cases.h"

/* Within the 65,536 ids that a container has, and above those that accounts are given. */
enum {
    FIRST_ID = 60100,
    IDS = 5000,
};

void become_ordinary_user(void) {
    if (geteuid() != 0)
        return;
    char working_directory[PATH_MAX];
    assert_non_null(getcwd(working_directory, sizeof working_directory));
    uid_t id = FIRST_ID + (uid_t)getpid() % IDS;
    ALLOWED(chown(".", id, id));
    ALLOWED(setgroups(0, NULL));
    ALLOWED(setgid(id));
    ALLOWED(setuid(id));
    ALLOWED(access(working_directory, W_OK));
}

void set_limit(int resource, uint64_t value) {
    struct rlimit limit;
    DONE(getrlimit(resource, &limit));
    limit.rlim_cur = value < limit.rlim_max ? value : limit.rlim_max;
    DONE(setrlimit(resource, &limit));
}
