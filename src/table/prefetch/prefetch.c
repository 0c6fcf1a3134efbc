#include "table/prefetch/prefetch.h"

#include <string.h>

#include "base/os_memory.h"
#include "base/os_thread.h"
#include "table/device/read.h"
#include "table/prefetch/pipeline.h"

/* How many keys are brought to the device in one turn of the context's lock. */
enum {
    DEVICE_KEYS = 1 << 18
};

/* In the queue, a job is followed by its keys. */
typedef struct job {
    sw_link link;
    sw_prefetch_request request;
    uint64_t fingerprint;
    bool begun;
    int64_t keys[];
} job;

struct sw_prefetcher {
    sw_context *context;

    pthread_mutex_t mutex; /* Guards the rest. */
    pthread_cond_t changed;
    sw_region queue; /* A ring of jobs. */
    sw_link jobs;    /* Oldest first. One stays here until it is done. */
    pthread_t thread;
    bool started;
    bool stopping;
};

static job *job_at(sw_link *link) {
    return SW_MEMBER_OF(link, job, link);
}

/* Tells one batch from the next. A mistake costs only time. */
static uint64_t fingerprint_of(const sw_batch *batch) {
    uint64_t print = batch->count;
    for (size_t i = 0; i < batch->count; i += batch->count / 61 + 1)
        print = sw_mix(print ^ (uint64_t)batch->keys[i]);
    return print;
}

/* The thread */

static void send_to_device(sw_context *context, const sw_prefetch_request *request) {
    sw_table *table = request->table;
    bool has_room = table->device.in_use;
    for (size_t next = 0; next < request->count && has_room && !request->cancelled;
         next += DEVICE_KEYS) {
        sw_fair_lock_acquire_urgently(&context->lock);
        sw_gate_close(&table->gate);
        context->in_background = true;
        has_room = sw_device_prefetch(table, request->keys + next,
                                      sw_min(request->count - next, DEVICE_KEYS));
        context->in_background = false;
        sw_table_unlock(table);
    }
}

/* The request of the oldest job that is not all planned, or NULL. */
static sw_prefetch_request *next_request(sw_prefetcher *prefetcher) {
    for (sw_link *link = prefetcher->jobs.next; link != &prefetcher->jobs; link = link->next) {
        job *work = job_at(link);
        if (!sw_prefetch_request_is_planned(&work->request)) {
            work->begun = true;
            return &work->request;
        }
    }
    return NULL;
}

/* Does a little, of `next` if possible. Returns the job that this has finished, or NULL. */
static job *take_step(sw_prefetch_pipeline *pipeline, sw_prefetch_request *next) {
    sw_prefetch_request *request = next && sw_prefetch_pipeline_take(pipeline, next)
                                       ? next
                                       : sw_prefetch_pipeline_advance(pipeline);
    if (!sw_prefetch_request_is_done(request))
        return NULL;
    send_to_device(pipeline->context, request);
    return SW_MEMBER_OF(request, job, request);
}

static void *run_jobs(void *argument) {
    sw_prefetcher *prefetcher = argument;
    sw_prefetch_pipeline pipeline;
    sw_prefetch_pipeline_init(&pipeline, prefetcher->context);
    pthread_mutex_lock(&prefetcher->mutex);
    while (!prefetcher->stopping) {
        if (sw_list_is_empty(&prefetcher->jobs)) {
            pthread_cond_wait(&prefetcher->changed, &prefetcher->mutex);
            continue;
        }
        sw_prefetch_request *next = next_request(prefetcher);
        pthread_mutex_unlock(&prefetcher->mutex);
        job *finished = take_step(&pipeline, next);
        pthread_mutex_lock(&prefetcher->mutex);
        if (finished) {
            sw_link_remove(&finished->link);
            pthread_cond_broadcast(&prefetcher->changed);
        }
    }
    pthread_mutex_unlock(&prefetcher->mutex);
    sw_prefetch_pipeline_destroy(&pipeline);
    return NULL;
}

/* The queue */

/* Where in the ring a job of `wanted` bytes goes, and how many it can have there. */
static size_t find_room(sw_prefetcher *prefetcher, size_t wanted, size_t *offset) {
    size_t size = prefetcher->context->layout.prefetch_bytes;
    *offset = 0;
    if (sw_list_is_empty(&prefetcher->jobs))
        return size;
    const char *base = prefetcher->queue.base;
    const job *newest = job_at(prefetcher->jobs.previous);
    size_t start = (size_t)((const char *)job_at(prefetcher->jobs.next) - base);
    size_t end = (size_t)((const char *)(newest->keys + newest->request.count) - base);
    if (end > start && size - end < sw_min(wanted, start))
        return start;
    *offset = end;
    return (end > start ? size : start) - end;
}

static sw_status enqueue(sw_prefetcher *prefetcher, sw_table *table, const sw_batch *batch) {
    sw_context *context = prefetcher->context;
    size_t offset;
    size_t room = find_room(prefetcher, sizeof(job) + batch->count * sizeof(int64_t), &offset);
    size_t count = sw_min(batch->count, sw_excess(room, sizeof(job)) / sizeof(int64_t));
    if (count == 0)
        return SW_OK;
    SW_TRY(sw_region_reserve(&prefetcher->queue, context->layout.prefetch_bytes));
    SW_TRY(sw_region_grow(&prefetcher->queue, &context->host,
                          offset + sizeof(job) + count * sizeof(int64_t)));
    if (!prefetcher->started)
        SW_TRY(sw_os_thread_start("sw-prefetch", run_jobs, prefetcher, &prefetcher->thread));
    prefetcher->started = true;

    job *work = (job *)((char *)prefetcher->queue.base + offset);
    work->request = (sw_prefetch_request){.table = table, .keys = work->keys, .count = count};
    work->fingerprint = fingerprint_of(batch);
    work->begun = false;
    memcpy(work->keys, batch->keys, count * sizeof(int64_t));
    sw_link_insert_before(&prefetcher->jobs, &work->link);
    pthread_cond_broadcast(&prefetcher->changed);
    return SW_OK;
}

sw_status sw_table_prefetch(sw_table *table, const int64_t *keys, size_t count) {
    sw_batch batch = {.keys = keys, .count = count};
    SW_TRY(sw_batch_check(table, &batch));
    if (!table->spilled && !table->device.in_use)
        return SW_OK;
    sw_prefetcher *prefetcher = table->store->prefetcher;
    pthread_mutex_lock(&prefetcher->mutex);
    sw_status status = enqueue(prefetcher, table, &batch);
    pthread_mutex_unlock(&prefetcher->mutex);
    return status;
}

/* The oldest job of the table with that fingerprint, or with any if it is NULL. */
static job *find_job(sw_prefetcher *prefetcher, const sw_table *table, const uint64_t *print) {
    for (sw_link *link = prefetcher->jobs.next; link != &prefetcher->jobs; link = link->next)
        if (job_at(link)->request.table == table && (!print || job_at(link)->fingerprint == *print))
            return job_at(link);
    return NULL;
}

void sw_prefetch_await(sw_table *table, const sw_batch *batch) {
    if (!table->spilled && !table->device.in_use)
        return;
    sw_prefetcher *prefetcher = table->store->prefetcher;
    uint64_t print = fingerprint_of(batch);
    pthread_mutex_lock(&prefetcher->mutex);
    const job *awaited = find_job(prefetcher, table, &print);
    if (awaited) {
        uint64_t start_time = sw_os_nanoseconds();
        while (find_job(prefetcher, table, &print) == awaited)
            pthread_cond_wait(&prefetcher->changed, &prefetcher->mutex);
        table->context->stall_nanoseconds += sw_os_nanoseconds() - start_time;
    }
    pthread_mutex_unlock(&prefetcher->mutex);
}

void sw_prefetch_cancel(sw_table *table) {
    sw_prefetcher *prefetcher = table->store->prefetcher;
    pthread_mutex_lock(&prefetcher->mutex);
    for (sw_link *link = prefetcher->jobs.next; link != &prefetcher->jobs; link = link->next)
        if (job_at(link)->request.table == table)
            job_at(link)->request.cancelled = true;
    for (job *work; (work = find_job(prefetcher, table, NULL));) {
        if (work->begun)
            pthread_cond_wait(&prefetcher->changed, &prefetcher->mutex);
        else
            sw_link_remove(&work->link);
    }
    pthread_mutex_unlock(&prefetcher->mutex);
}

sw_status sw_prefetcher_create(sw_context *context, sw_prefetcher **prefetcher) {
    sw_prefetcher *made = sw_os_allocate(sizeof *made);
    if (!made)
        return SW_ERROR_SYSTEM;
    made->context = context;
    pthread_mutex_init(&made->mutex, NULL);
    pthread_cond_init(&made->changed, NULL);
    sw_list_init(&made->jobs);
    *prefetcher = made;
    return SW_OK;
}

void sw_prefetcher_close(sw_prefetcher *prefetcher) {
    if (!prefetcher)
        return;
    pthread_mutex_lock(&prefetcher->mutex);
    prefetcher->stopping = true;
    pthread_cond_broadcast(&prefetcher->changed);
    pthread_mutex_unlock(&prefetcher->mutex);
    if (prefetcher->started)
        sw_os_thread_join(prefetcher->thread);
    sw_region_release(&prefetcher->queue, &prefetcher->context->host);
    pthread_cond_destroy(&prefetcher->changed);
    pthread_mutex_destroy(&prefetcher->mutex);
    sw_os_free(prefetcher);
}
