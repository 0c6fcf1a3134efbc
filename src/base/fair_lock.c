#include "base/fair_lock.h"

#include "base/os_thread.h"

enum {
    HANDOVER_NANOSECONDS = 500000
};

/* Lives on the waiting thread's stack. */
typedef struct waiter {
    sw_link link;
    pthread_cond_t wake;
    bool urgent;
    bool granted;
} waiter;

void sw_fair_lock_init(sw_fair_lock *lock) {
    *lock = (sw_fair_lock){0};
    pthread_mutex_init(&lock->mutex, NULL);
    sw_list_init(&lock->waiters);
}

void sw_fair_lock_destroy(sw_fair_lock *lock) {
    pthread_mutex_destroy(&lock->mutex);
}

static void acquire(sw_fair_lock *lock, bool urgent) {
    pthread_mutex_lock(&lock->mutex);
    if (lock->held) {
        waiter self = {.urgent = urgent};
        pthread_cond_init(&self.wake, NULL);
        sw_link_insert_before(urgent ? lock->waiters.next : &lock->waiters, &self.link);
        while (lock->held && !self.granted)
            pthread_cond_wait(&self.wake, &lock->mutex);
        sw_link_remove(&self.link);
        pthread_cond_destroy(&self.wake);
    }
    lock->held = true;
    pthread_mutex_unlock(&lock->mutex);
}

void sw_fair_lock_acquire(sw_fair_lock *lock) {
    acquire(lock, false);
}

void sw_fair_lock_acquire_urgently(sw_fair_lock *lock) {
    acquire(lock, true);
}

static bool handover_is_due(sw_fair_lock *lock) {
    uint64_t now = sw_os_nanoseconds();
    if (now < lock->next_handover)
        return false;
    lock->next_handover = now + HANDOVER_NANOSECONDS;
    return true;
}

void sw_fair_lock_release(sw_fair_lock *lock) {
    pthread_mutex_lock(&lock->mutex);
    lock->held = false;
    if (!sw_list_is_empty(&lock->waiters)) {
        waiter *first = SW_MEMBER_OF(lock->waiters.next, waiter, link);
        lock->held = first->granted = first->urgent || handover_is_due(lock);
        pthread_cond_signal(&first->wake);
    }
    pthread_mutex_unlock(&lock->mutex);
}
