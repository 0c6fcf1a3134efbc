/* A mutex that serves its waiters in order. With an ordinary one, a thread that calls in a tight
 * loop would starve the background work that it depends on. */
#ifndef SW_BASE_FAIR_LOCK_H
#define SW_BASE_FAIR_LOCK_H

#include <pthread.h>
#include <stdint.h>

typedef struct sw_fair_lock {
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    uint64_t next_ticket;
    uint64_t serving;
} sw_fair_lock;

void sw_fair_lock_init(sw_fair_lock *lock);
void sw_fair_lock_destroy(sw_fair_lock *lock);
void sw_fair_lock_acquire(sw_fair_lock *lock);
void sw_fair_lock_release(sw_fair_lock *lock);

#endif
