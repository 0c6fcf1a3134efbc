#include "outside.h"

#include <sys/inotify.h>
#include <unistd.h>

#include "table/support/basics.h"

enum {
    READING = IN_OPEN | IN_ACCESS,
    CHANGING = IN_MODIFY | IN_CLOSE_WRITE | IN_CREATE | IN_DELETE | IN_MOVE,
};

int watch_outside(void) {
    int watch = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    assert_true(watch >= 0);
    assert_true(inotify_add_watch(watch, OUTSIDE, READING | CHANGING) >= 0);
    return watch;
}

static void expect_none(int watch, uint32_t forbidden) {
    _Alignas(struct inotify_event) char events[4096];
    for (ssize_t size; (size = read(watch, events, sizeof events)) > 0;) {
        for (const char *at = events; at < events + size;) {
            const struct inotify_event *event = (const struct inotify_event *)at;
            /* One without a name is of the folder itself, which any program may list. */
            if (event->len > 0 && (event->mask & forbidden))
                fail_msg(OUTSIDE "/%s was %s", event->name,
                         event->mask & READING ? "read" : "changed");
            at += sizeof *event + event->len;
        }
    }
}

void expect_outside_untouched(int watch) {
    expect_none(watch, READING | CHANGING);
}

void expect_outside_only_read(int watch) {
    expect_none(watch, CHANGING);
}
