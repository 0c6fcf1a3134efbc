/* A thread that fills a ring of slots, which another thread empties in the same order. The slots
 * are the caller's: a relay deals only in their numbers. Passing one on also publishes all that was
 * written before it. */
#ifndef CLI_COMMON_RELAY_H
#define CLI_COMMON_RELAY_H

#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

#include "common/problem.h"

typedef struct relay {
    size_t filling; /* The producer's slot. */

    size_t slots;
    size_t taken;
    void (*produce)(void *user);
    void *user;
    pthread_t thread;
    sem_t vacant, ready;
    atomic_bool stopping, finished;
    bool started;
} relay;

bool relay_start(relay *ring, size_t slots, void (*produce)(void *user), void *user, problem *why);

/* For the producer: hands over its slot and waits for an empty one. False once it should return. */
bool relay_pass(relay *ring);

/* For the producer: whether a slot that it has passed on is still waiting to be taken. */
bool relay_is_ahead(relay *ring);

/* Fails in a producer that is being stopped, and in any other thread after an interrupt. */
bool relay_may_go_on(problem *why);

/* Waits for the next full slot, which is the caller's until it releases it, oldest first. Fails
 * only as relay_may_go_on does. */
bool relay_take(relay *ring, size_t *slot, problem *why);
void relay_release(relay *ring);

/* Ends the thread, even while it waits on a silent pipe. A relay of all zeros is ignored. */
void relay_stop(relay *ring);

#endif
