#include "base/workers.h"

#include <stdatomic.h>
#include <stdbool.h>

#include "base/float_mode.h"
#include "base/numbers.h"
#include "base/os_memory.h"
#include "base/os_thread.h"

/* A call's phases follow each other within microseconds, and waking a thread takes tens of them. */
enum {
    LINGER_NANOSECONDS = 50000
};

struct sw_workers {
    pthread_mutex_t turn; /* Held by the caller whose job runs; guards all up to `unclaimed`. */
    sw_task task;
    void *job;
    size_t count;
    size_t started;
    size_t most;

    /* A thread reads the job only after it has claimed a task, when the job cannot end. */
    atomic_size_t unclaimed;
    atomic_size_t unfinished;

    pthread_mutex_t lock; /* Guards sleeping and `stopping`. */
    pthread_cond_t wake;
    bool stopping;
    pthread_t threads[];
};

static void run_unclaimed(sw_workers *workers) {
    size_t left = atomic_load(&workers->unclaimed);
    while (left > 0) {
        if (!atomic_compare_exchange_weak(&workers->unclaimed, &left, left - 1))
            continue;
        workers->task(workers->job, workers->count - left);
        atomic_fetch_sub(&workers->unfinished, 1);
        left = atomic_load(&workers->unclaimed);
    }
}

static bool wait_for_work(sw_workers *workers) {
    uint64_t deadline = sw_os_nanoseconds() + LINGER_NANOSECONDS;
    while (sw_os_nanoseconds() < deadline) {
        if (atomic_load(&workers->unclaimed) > 0)
            return true;
        sw_os_yield();
    }
    pthread_mutex_lock(&workers->lock);
    while (!workers->stopping && atomic_load(&workers->unclaimed) == 0)
        pthread_cond_wait(&workers->wake, &workers->lock);
    bool stopping = workers->stopping;
    pthread_mutex_unlock(&workers->lock);
    return !stopping;
}

static void *work(void *argument) {
    sw_float_mode_reset();
    while (wait_for_work(argument))
        run_unclaimed(argument);
    return NULL;
}

static void wake_helpers(sw_workers *workers, size_t helpers) {
    while (workers->started < helpers &&
           sw_os_thread_start("sw-worker", work, workers, &workers->threads[workers->started]) ==
               SW_OK)
        workers->started++;
    pthread_mutex_lock(&workers->lock);
    pthread_mutex_unlock(&workers->lock);
    if (helpers >= workers->started)
        pthread_cond_broadcast(&workers->wake);
    else
        for (size_t i = 0; i < helpers; i++)
            pthread_cond_signal(&workers->wake);
}

void sw_workers_run(sw_workers *workers, size_t count, sw_task task, void *job) {
    if (count < 2 || workers->most == 0 || pthread_mutex_trylock(&workers->turn) != 0) {
        for (size_t i = 0; i < count; i++)
            task(job, i);
        return;
    }
    workers->task = task;
    workers->job = job;
    workers->count = count;
    atomic_store(&workers->unfinished, count);
    atomic_store(&workers->unclaimed, count);
    wake_helpers(workers, sw_min(count - 1, workers->most));
    run_unclaimed(workers);
    while (atomic_load(&workers->unfinished) > 0)
        sw_os_yield();
    pthread_mutex_unlock(&workers->turn);
}

size_t sw_workers_footprint(size_t threads) {
    return sizeof(sw_workers) + threads * sizeof(pthread_t);
}

sw_status sw_workers_create(size_t threads, sw_workers **workers) {
    sw_workers *made = sw_os_allocate(sw_workers_footprint(threads));
    if (!made)
        return SW_ERROR_SYSTEM;
    made->most = threads - 1;
    pthread_mutex_init(&made->turn, NULL);
    pthread_mutex_init(&made->lock, NULL);
    pthread_cond_init(&made->wake, NULL);
    *workers = made;
    return SW_OK;
}

void sw_workers_close(sw_workers *workers) {
    if (!workers)
        return;
    pthread_mutex_lock(&workers->lock);
    workers->stopping = true;
    pthread_cond_broadcast(&workers->wake);
    pthread_mutex_unlock(&workers->lock);
    for (size_t i = 0; i < workers->started; i++)
        sw_os_thread_join(workers->threads[i]);
    pthread_cond_destroy(&workers->wake);
    pthread_mutex_destroy(&workers->lock);
    pthread_mutex_destroy(&workers->turn);
    sw_os_free(workers);
}
