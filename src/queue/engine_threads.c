/* Blocking calls on a pool of threads, which works on any kernel. The pool starts with one thread
 * and grows as requests outnumber it. */
#include "base/numbers.h"
#include "base/os_thread.h"
#include "queue/engine.h"
#include "queue/inbox.h"

typedef struct pool {
    sw_inbox inbox;

    pthread_mutex_t lock;
    pthread_cond_t has_work;
    sw_requests waiting;
    bool closing;

    /* The queue's thread alone uses these. */
    size_t in_flight;
    size_t worker_count;
    size_t worker_limit;
    pthread_t workers[SW_MOST_ENGINE_THREADS];
} pool;

static void *work(void *state) {
    pool *self = state;
    pthread_mutex_lock(&self->lock);
    while (!self->closing) {
        sw_request *request = sw_requests_pop(&self->waiting);
        if (!request) {
            pthread_cond_wait(&self->has_work, &self->lock);
            continue;
        }
        pthread_mutex_unlock(&self->lock);
        sw_request_perform(request);
        sw_inbox_deliver(&self->inbox, request);
        pthread_mutex_lock(&self->lock);
    }
    pthread_mutex_unlock(&self->lock);
    return NULL;
}

/* If the system refuses a thread, the pool makes do with those it has. */
static void grow(pool *self, size_t wanted) {
    while (self->worker_count < sw_min(wanted, self->worker_limit)) {
        pthread_t *worker = &self->workers[self->worker_count];
        if (sw_os_thread_start("stepwell-disk", work, self, worker) == SW_OK)
            self->worker_count++;
        else
            self->worker_limit = self->worker_count;
    }
}

static void hand_out(pool *self, sw_requests fresh) {
    size_t count = 0;
    pthread_mutex_lock(&self->lock);
    for (; fresh.first; count++)
        sw_requests_push(&self->waiting, sw_requests_pop(&fresh));
    pthread_mutex_unlock(&self->lock);
    for (size_t i = 0; i < sw_min(count, self->worker_count); i++)
        pthread_cond_signal(&self->has_work);
    self->in_flight += count;
    grow(self, self->in_flight);
}

static sw_requests pool_exchange(void *state, sw_requests fresh) {
    pool *self = state;
    if (fresh.first)
        hand_out(self, fresh);
    sw_requests finished = sw_inbox_collect(&self->inbox);
    for (const sw_request *request = finished.first; request; request = request->next)
        self->in_flight--;
    return finished;
}

static void pool_wake(void *state) {
    sw_inbox_wake(&((pool *)state)->inbox);
}

static void pool_close(void *state) {
    pool *self = state;
    pthread_mutex_lock(&self->lock);
    self->closing = true;
    pthread_cond_broadcast(&self->has_work);
    pthread_mutex_unlock(&self->lock);
    for (size_t i = 0; i < self->worker_count; i++)
        sw_os_thread_join(self->workers[i]);
    sw_inbox_destroy(&self->inbox);
    pthread_cond_destroy(&self->has_work);
    pthread_mutex_destroy(&self->lock);
}

static int pool_open(void *state, const sw_engine_setup *setup) {
    pool *self = state;
    pthread_mutex_init(&self->lock, NULL);
    pthread_cond_init(&self->has_work, NULL);
    sw_inbox_init(&self->inbox);
    self->worker_limit = sw_min(setup->depth, SW_MOST_ENGINE_THREADS);
    grow(self, 1);
    if (self->worker_count > 0)
        return 0;
    pool_close(self);
    return sw_last_errno();
}

const sw_engine sw_engine_threads = {
    .name = "threads",
    .advice = "the limit on processes (ulimit -u) must leave room for its threads",
    .state_bytes = sizeof(pool),
    .open = pool_open,
    .close = pool_close,
    .exchange = pool_exchange,
    .wake = pool_wake,
};
