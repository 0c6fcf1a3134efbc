#include "base/fair_lock.h"

void sw_fair_lock_init(sw_fair_lock *lock) {
    pthread_mutex_init(&lock->mutex, NULL);
    pthread_cond_init(&lock->changed, NULL);
    lock->next_ticket = 0;
    lock->serving = 0;
}

void sw_fair_lock_destroy(sw_fair_lock *lock) {
    pthread_cond_destroy(&lock->changed);
    pthread_mutex_destroy(&lock->mutex);
}

void sw_fair_lock_acquire(sw_fair_lock *lock) {
    pthread_mutex_lock(&lock->mutex);
    uint64_t ticket = lock->next_ticket++;
    while (lock->serving != ticket)
        pthread_cond_wait(&lock->changed, &lock->mutex);
    pthread_mutex_unlock(&lock->mutex);
}

void sw_fair_lock_release(sw_fair_lock *lock) {
    pthread_mutex_lock(&lock->mutex);
    lock->serving++;
    pthread_cond_broadcast(&lock->changed);
    pthread_mutex_unlock(&lock->mutex);
}
