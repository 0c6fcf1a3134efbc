#include "table/prefetch.h"

#include <string.h>

#include "base/os_memory.h"
#include "base/os_thread.h"
#include "table/device/read.h"
#include "table/install.h"

/* How many keys are brought to the device in one turn of the context's lock. */
enum {
    DEVICE_KEYS = 1 << 18
};

/* In the queue, a job is followed by its keys. */
typedef struct job {
    sw_link link;
    sw_table *table;
    uint64_t fingerprint;
    size_t count;
    atomic_bool cancelled;
    int64_t keys[];
} job;

struct sw_prefetcher {
    sw_context *context;
    sw_stage stage; /* The thread's. */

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

/* Stages the job's logged rows from `next` on, as far as there is room. Its cached rows count as
 * used: one that left before the lookup would be read behind all of the next batch's. */
static sw_status plan(sw_stage *stage, const job *work, size_t *next) {
    const sw_table *table = work->table;
    SW_TRY(sw_stage_begin(stage, table->cache.row_bytes, work->count - *next));
    while (*next < work->count && !sw_stage_is_full(stage)) {
        sw_location locations[SW_CHUNK];
        const int64_t *keys = work->keys + *next;
        size_t chunk = sw_min(work->count - *next, SW_CHUNK);
        sw_index_locate(&table->index, keys, chunk, locations);
        sw_cache_announce(&table->cache, locations, chunk);
        for (size_t i = 0; i < chunk && !sw_stage_is_full(stage); i++, ++*next)
            if (sw_kind_of(locations[i]) == SW_LOGGED && !sw_stage_find(stage, keys[i]))
                sw_stage_add(stage, keys[i], locations[i], SW_STAGED_WANTED, 0);
    }
    return sw_stage_plan(stage, &table->log, &table->store->writer);
}

/* A record never changes while its segment keeps its generation. */
static void drop_moved_rows(const sw_table *table, sw_stage *stage) {
    for (size_t i = 0; i < stage->count; i++) {
        sw_staged *item = &stage->items[i];
        if (i + 8 < stage->count)
            sw_index_prefetch(&table->index, item[8].key);
        if (sw_entry_location(sw_index_find(&table->index, item->key)) != item->location ||
            sw_log_segment_at(&table->log, sw_payload_of(item->location))->generation !=
                item->generation)
            item->state = SW_STAGED_PASSING;
    }
}

/* Returns whether to go on: past half the pool, a job's rows would push each other out. */
static bool install(sw_table *table, sw_stage *stage, uint64_t *installed) {
    sw_context *context = table->context;
    sw_fair_lock_acquire_urgently(&context->lock);
    sw_gate_close(&table->gate);
    context->in_background = true;
    drop_moved_rows(table, stage);
    sw_cache_note_working_rows(&table->cache, *installed + stage->count);
    size_t done;
    sw_status status = sw_install_stage(table, stage, &done);
    for (size_t i = 0; i < done; i++)
        table->prefetched += stage->items[i].state == SW_STAGED_CLEAN;
    *installed += done;
    bool has_room = *installed < context->pool.limit * table->cache.block_slots / 2;
    context->in_background = false;
    sw_table_unlock(table);
    return status == SW_OK && has_room;
}

static void read_from_disk(sw_prefetcher *prefetcher, const job *work) {
    sw_stage *stage = &prefetcher->stage;
    uint64_t installed = 0;
    for (size_t next = 0; next < work->count && !work->cancelled;) {
        sw_fair_lock_acquire_urgently(&prefetcher->context->lock);
        sw_status status = plan(stage, work, &next);
        sw_fair_lock_release(&prefetcher->context->lock);
        if (status != SW_OK || stage->count == 0 ||
            sw_stage_read(stage, &work->table->log) != SW_OK ||
            !install(work->table, stage, &installed))
            return;
    }
}

static void send_to_device(sw_context *context, const job *work) {
    sw_table *table = work->table;
    bool has_room = true;
    for (size_t next = 0; next < work->count && has_room && !work->cancelled; next += DEVICE_KEYS) {
        sw_fair_lock_acquire_urgently(&context->lock);
        sw_gate_close(&table->gate);
        context->in_background = true;
        has_room =
            sw_device_prefetch(table, work->keys + next, sw_min(work->count - next, DEVICE_KEYS));
        context->in_background = false;
        sw_table_unlock(table);
    }
}

static void run_job(sw_prefetcher *prefetcher, const job *work) {
    if (work->table->spilled)
        read_from_disk(prefetcher, work);
    if (work->table->device.in_use)
        send_to_device(prefetcher->context, work);
}

static void *run_jobs(void *argument) {
    sw_prefetcher *prefetcher = argument;
    pthread_mutex_lock(&prefetcher->mutex);
    while (!prefetcher->stopping) {
        if (sw_list_is_empty(&prefetcher->jobs)) {
            pthread_cond_wait(&prefetcher->changed, &prefetcher->mutex);
            continue;
        }
        job *work = job_at(prefetcher->jobs.next);
        pthread_mutex_unlock(&prefetcher->mutex);
        run_job(prefetcher, work);
        pthread_mutex_lock(&prefetcher->mutex);
        sw_link_remove(&work->link);
        pthread_cond_broadcast(&prefetcher->changed);
    }
    pthread_mutex_unlock(&prefetcher->mutex);
    return NULL;
}

/* The queue */

/* Where in the ring a job of `wanted` bytes goes, and how many it can have there. */
static size_t find_room(sw_prefetcher *prefetcher, size_t wanted, size_t *offset) {
    size_t size = prefetcher->context->layout.queue_bytes;
    *offset = 0;
    if (sw_list_is_empty(&prefetcher->jobs))
        return size;
    const char *base = prefetcher->queue.base;
    const job *newest = job_at(prefetcher->jobs.previous);
    size_t start = (size_t)((const char *)job_at(prefetcher->jobs.next) - base);
    size_t end = (size_t)((const char *)(newest->keys + newest->count) - base);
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
    SW_TRY(sw_region_reserve(&prefetcher->queue, context->layout.queue_bytes));
    SW_TRY(sw_region_grow(&prefetcher->queue, &context->host,
                          offset + sizeof(job) + count * sizeof(int64_t)));
    if (!prefetcher->started)
        SW_TRY(sw_os_thread_start("sw-prefetch", run_jobs, prefetcher, &prefetcher->thread));
    prefetcher->started = true;

    job *work = (job *)((char *)prefetcher->queue.base + offset);
    work->table = table;
    work->fingerprint = fingerprint_of(batch);
    work->count = count;
    work->cancelled = false;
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
        if (job_at(link)->table == table && (!print || job_at(link)->fingerprint == *print))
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
    for (job *work; (work = find_job(prefetcher, table, NULL));) {
        work->cancelled = true;
        if (&work->link == prefetcher->jobs.next)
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
    made->stage = (sw_stage){.context = context, .background = true, .salt = sw_os_entropy()};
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
    sw_stage_destroy(&prefetcher->stage);
    sw_region_release(&prefetcher->queue, &prefetcher->context->host);
    pthread_cond_destroy(&prefetcher->changed);
    pthread_mutex_destroy(&prefetcher->mutex);
    sw_os_free(prefetcher);
}
