/* An I/O plugin: a pool of threads that call pread and pwrite. To reach other storage, change
 * `perform`.
 *
 *     cc -shared -fPIC io_plugin.c $(pkg-config --cflags stepwell) -o libio_plugin.so
 *     stepwell doctor --aio-plugin ./libio_plugin.so */
#ifndef _XOPEN_SOURCE
#define _XOPEN_SOURCE 700
#endif

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include <stepwell/aio_plugin.h>

enum {
    MOST_THREADS = 64,
    STACK_BYTES = 1 << 20,
};

typedef struct pool {
    const sw_aio_host *host;
    pthread_t threads[MOST_THREADS];
    size_t thread_count;

    pthread_mutex_t lock;
    pthread_cond_t has_work;
    bool stopping;
    size_t taken, given;   /* Requests so far. */
    sw_aio_request ring[]; /* Of queue_depth entries, so it is never full. */
} pool;

/* One attempt is enough: Stepwell continues a short transfer, and repeats an interrupted one. */
static int64_t perform(const sw_aio_request *request) {
    off_t offset = (off_t)request->offset;
    ssize_t moved = request->writing
                        ? pwrite(request->descriptor, request->buffer, request->size, offset)
                        : pread(request->descriptor, request->buffer, request->size, offset);
    return moved < 0 ? -errno : moved;
}

static bool take(pool *self, sw_aio_request *request) {
    pthread_mutex_lock(&self->lock);
    while (self->taken == self->given && !self->stopping)
        pthread_cond_wait(&self->has_work, &self->lock);
    bool found = self->taken != self->given;
    if (found)
        *request = self->ring[self->taken++ % self->host->queue_depth];
    pthread_mutex_unlock(&self->lock);
    return found;
}

static void *work(void *state) {
    pool *self = state;
    for (sw_aio_request request; take(self, &request);)
        self->host->finish(self->host, request.ticket, perform(&request));
    return NULL;
}

static void submit(void *state, const sw_aio_request *requests, size_t count) {
    pool *self = state;
    pthread_mutex_lock(&self->lock);
    for (size_t i = 0; i < count; i++) {
        self->ring[self->given++ % self->host->queue_depth] = requests[i];
        pthread_cond_signal(&self->has_work);
    }
    pthread_mutex_unlock(&self->lock);
}

static void stop(void *state) {
    pool *self = state;
    pthread_mutex_lock(&self->lock);
    self->stopping = true;
    pthread_cond_broadcast(&self->has_work);
    pthread_mutex_unlock(&self->lock);
    for (size_t i = 0; i < self->thread_count; i++)
        pthread_join(self->threads[i], NULL);
    pthread_cond_destroy(&self->has_work);
    pthread_mutex_destroy(&self->lock);
    free(self);
}

static int start_threads(pool *self) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    size_t wanted = self->host->queue_depth < MOST_THREADS ? self->host->queue_depth : MOST_THREADS;
    int error = 0;
    while (!error && self->thread_count < wanted) {
        error = pthread_create(&self->threads[self->thread_count], &attributes, work, self);
        self->thread_count += !error;
    }
    pthread_attr_destroy(&attributes);
    return error;
}

static int start(const sw_aio_host *host, void **state) {
    pool *self = calloc(1, sizeof *self + host->queue_depth * sizeof *self->ring);
    if (!self)
        return ENOMEM;
    self->host = host;
    pthread_mutex_init(&self->lock, NULL);
    pthread_cond_init(&self->has_work, NULL);
    int error = start_threads(self);
    if (error)
        stop(self);
    else
        *state = self;
    return error;
}

sw_aio_plugin_entry stepwell_aio_plugin;

const sw_aio_plugin *stepwell_aio_plugin(void) {
    static const sw_aio_plugin plugin = {SW_AIO_PLUGIN_VERSION, start, submit, stop};
    return &plugin;
}
