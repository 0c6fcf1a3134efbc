/* A mutex that no waiter starves on. With an ordinary one, a thread that calls in a tight loop
 * would starve the background work that it depends on.
 *
 * Strict turns would cost a thread switch for each use. So whoever finds the lock free takes it,
 * and it is handed to the longest waiter only now and then; to an urgent one, always. */
#ifndef SW_BASE_FAIR_LOCK_H
#define SW_BASE_FAIR_LOCK_H

#include <pthread.h>
#include <stdint.h>

#include "base/list.h"

typedef struct sw_fair_lock {
    pthread_mutex_t mutex;
    bool held;
    sw_link waiters;
    uint64_t next_handover; /* A time. */
} sw_fair_lock;

void sw_fair_lock_init(sw_fair_lock *lock);
void sw_fair_lock_destroy(sw_fair_lock *lock);
void sw_fair_lock_acquire(sw_fair_lock *lock);
void sw_fair_lock_acquire_urgently(sw_fair_lock *lock);
void sw_fair_lock_release(sw_fair_lock *lock);

#endif
