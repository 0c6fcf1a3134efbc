#include "common/interrupt.h"

#include <signal.h>
#include <stdatomic.h>
#include <time.h>
#include <unistd.h>

#include "common/text.h"

enum {
    /* timeout and other launchers forward a signal that the process has received already. */
    ECHO_MILLISECONDS = 500
};

static const int requests[] = {SIGINT, SIGTERM};

static atomic_int noted;
static atomic_llong noted_at;

/* A container's first process gets no signal that it does not handle, not even its own. */
static void die_of(int number) {
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, number);
    signal(number, SIG_DFL);
    pthread_sigmask(SIG_UNBLOCK, &only, NULL);
    raise(number);
    _exit(EXIT_SIGNALLED + number);
}

static void note(int number) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    long long now = time.tv_sec * 1000LL + time.tv_nsec / 1000000;
    if (noted == 0) {
        noted_at = now;
        noted = number;
    } else if (number == SIGINT && now - noted_at >= ECHO_MILLISECONDS) {
        die_of(SIGINT);
    }
}

static void handle_with(void (*handler)(int)) {
    for (size_t i = 0; i < COUNT_OF(requests); i++) {
        struct sigaction before;
        if (sigaction(requests[i], NULL, &before) == 0 && before.sa_handler != SIG_IGN)
            sigaction(requests[i],
                      &(struct sigaction){.sa_handler = handler, .sa_flags = SA_RESTART}, NULL);
    }
}

void interrupt_catch(void) {
    handle_with(note);
}

void interrupt_release(void) {
    handle_with(getpid() == 1 ? die_of : SIG_DFL);
}

int interrupt_signal(void) {
    return noted;
}

void interrupt_pass_on(void) {
    die_of(noted);
}
