#include "common/relay.h"

#include <signal.h>
#include <string.h>
#include <time.h>

#include "common/interrupt.h"

enum {
    /* Interrupts a producer's system call. It is ignored by default, and nothing else sends it. */
    WAKE_SIGNAL = SIGURG,
    WAKE_INTERVAL_NANOSECONDS = 200000,
};

/* The relay that this thread fills, if any. */
static _Thread_local const relay *own;

static void *run_producer(void *argument) {
    relay *ring = argument;
    own = ring;
    ring->produce(ring->user);
    ring->finished = true;
    return NULL;
}

bool relay_start(relay *ring, size_t slots, void (*produce)(void *user), void *user, problem *why) {
    *ring = (relay){.slots = slots, .produce = produce, .user = user};
    sem_init(&ring->vacant, 0, (unsigned)slots - 1);
    sem_init(&ring->ready, 0, 0);
    int error = pthread_create(&ring->thread, NULL, run_producer, ring);
    ring->started = error == 0;
    return error == 0 ||
           failure(why,
                   "cannot start a reading thread: %s; raise the limit on processes (ulimit -u)",
                   strerror(error));
}

static bool is_stopped(void) {
    return own ? own->stopping : interrupt_signal() != 0;
}

bool relay_may_go_on(problem *why) {
    return !is_stopped() || failure(why, "reading was stopped");
}

/* A signal cuts a timed wait short. The limit is for one that came just before the wait. */
static int wait_for_a_second(sem_t *semaphore) {
    struct timespec limit;
    clock_gettime(CLOCK_REALTIME, &limit);
    limit.tv_sec++;
    return sem_timedwait(semaphore, &limit);
}

static bool wait_unless_stopped(sem_t *semaphore) {
    while (!is_stopped())
        if ((own ? sem_wait(semaphore) : wait_for_a_second(semaphore)) == 0)
            return true;
    return false;
}

bool relay_pass(relay *ring) {
    ring->filling = (ring->filling + 1) % ring->slots;
    sem_post(&ring->ready);
    return wait_unless_stopped(&ring->vacant);
}

bool relay_is_ahead(relay *ring) {
    int waiting = 0;
    sem_getvalue(&ring->ready, &waiting);
    return waiting > 0;
}

bool relay_take(relay *ring, size_t *slot, problem *why) {
    *slot = ring->taken++ % ring->slots;
    return wait_unless_stopped(&ring->ready) || relay_may_go_on(why);
}

void relay_release(relay *ring) {
    sem_post(&ring->vacant);
}

static void do_nothing(int signal_number) {
    (void)signal_number;
}

/* A signal that arrives just before the thread blocks is lost, so it is sent until one works. */
void relay_stop(relay *ring) {
    if (!ring->started)
        return;
    ring->stopping = true;
    sem_post(&ring->vacant);
    sigaction(WAKE_SIGNAL, &(struct sigaction){.sa_handler = do_nothing}, NULL);
    while (!ring->finished) {
        pthread_kill(ring->thread, WAKE_SIGNAL);
        nanosleep(&(struct timespec){.tv_nsec = WAKE_INTERVAL_NANOSECONDS}, NULL);
    }
    pthread_join(ring->thread, NULL);
    sem_destroy(&ring->vacant);
    sem_destroy(&ring->ready);
    ring->started = false;
}
