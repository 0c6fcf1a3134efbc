/* The queue. Callers put tokens in the lineup; the queue's thread cuts them into requests,
 * exchanges those with the engine for finished ones, and completes the tokens. It takes the lock
 * once for each exchange, and never holds it across a system call. */
#include <errno.h>
#include <semaphore.h>
#include <unistd.h>

#include "base/numbers.h"
#include "base/os_memory.h"
#include "base/os_thread.h"
#include "queue/choice.h"
#include "queue/file_state.h"
#include "queue/lineup.h"
#include "queue/token.h"

/* Lives on the stack of a thread in sw_queue_wait. */
typedef struct sw_token_waiter {
    struct sw_token_waiter *next;
    sem_t released;
} sw_token_waiter;

struct sw_queue {
    size_t block_size;
    uint32_t depth;
    unsigned generation;
    sem_t vacancies; /* Without an engine: how many more callers may transfer at once. */
    sem_t bells[SW_BELLS];

    const sw_engine *engine; /* NULL: callers do the work themselves. */
    const sw_aio_plugin *plugin;
    void *engine_state;
    pthread_t thread;
    sem_t engine_tried;
    int engine_error;

    /* Guards the rest, and every pending token. */
    pthread_mutex_t lock;
    sw_lineup lineup;
    sw_queue_stats stats;
    bool has_room; /* The thread has room for more requests, and must be woken to see them. */
    bool closing;
    uint32_t in_flight;
    sw_requests unused;
    sw_request requests[];
};

/* What the queue's thread carries from one exchange with the engine to the next. */
typedef struct exchange {
    sw_requests outgoing;
    sw_requests finished;
    sw_queue_stats counted;
    sw_token_waiter *released;
    unsigned bells;
} exchange;

static void sleep_on(sem_t *semaphore) {
    (void)TEMP_FAILURE_RETRY(sem_wait(semaphore));
}

static bool is_inherited(const sw_queue *queue) {
    return queue->generation != sw_os_process_generation();
}

static void add_stats(sw_queue_stats *total, const sw_queue_stats *more) {
    total->bytes_read += more->bytes_read;
    total->bytes_written += more->bytes_written;
    total->reads += more->reads;
    total->writes += more->writes;
}

/* The token's owner may free it as soon as it is no longer pending. */
static void complete(sw_token *token, exchange *round) {
    round->bells |= token->bells;
    while (token->waiters) {
        sw_token_waiter *waiter = token->waiters;
        token->waiters = waiter->next;
        waiter->next = round->released;
        round->released = waiter;
    }
    atomic_store_explicit(&token->pending, false, memory_order_release);
}

static void retire(sw_queue *queue, sw_request *request, exchange *round) {
    sw_token *token = request->token;
    if (request->result < 0) {
        if (!sw_token_is_exhausted(token))
            sw_lineup_remove(&queue->lineup, token);
        sw_token_fail(token, request->offset, -request->result);
    }
    if (--token->in_flight == 0 && sw_token_is_exhausted(token))
        complete(token, round);
    queue->in_flight--;
    sw_requests_push(&queue->unused, request);
}

static void refill(sw_queue *queue, sw_requests *outgoing) {
    while (queue->in_flight < queue->depth) {
        sw_token *token = sw_lineup_next(&queue->lineup);
        if (!token)
            return;
        sw_request *request = sw_requests_pop(&queue->unused);
        sw_request_cut(request, token, queue->block_size);
        sw_requests_push(outgoing, request);
        token->in_flight++;
        queue->in_flight++;
        if (sw_token_is_exhausted(token))
            sw_lineup_remove(&queue->lineup, token);
    }
}

/* Books what has finished and fills its place. Returns false once the queue is closed and empty. */
static bool settle(sw_queue *queue, exchange *round) {
    pthread_mutex_lock(&queue->lock);
    add_stats(&queue->stats, &round->counted);
    while (round->finished.first)
        retire(queue, sw_requests_pop(&round->finished), round);
    refill(queue, &round->outgoing);
    queue->has_room = queue->in_flight < queue->depth;
    bool open = queue->in_flight > 0 || !queue->closing;
    pthread_mutex_unlock(&queue->lock);

    while (round->released) {
        sw_token_waiter *waiter = round->released;
        round->released = waiter->next;
        sem_post(&waiter->released);
    }
    for (sw_queue_bell bell = 0; bell < SW_BELLS; bell++)
        if (round->bells >> bell & 1)
            sw_queue_ring_bell(queue, bell);
    return open;
}

static exchange review(sw_requests attempted) {
    exchange round = {0};
    bool back_off = false;
    while (attempted.first) {
        sw_request *request = sw_requests_pop(&attempted);
        sw_request_verdict verdict = sw_request_review(request, &round.counted);
        sw_requests_push(verdict == SW_REQUEST_FINISHED ? &round.finished : &round.outgoing,
                         request);
        back_off |= verdict == SW_REQUEST_RETRY_LATER;
    }
    if (back_off)
        sw_os_back_off();
    return round;
}

/* The engine is opened here, since a ring belongs to the thread that made it. */
static void *serve(void *argument) {
    sw_queue *queue = argument;
    sw_engine_setup setup = {queue->depth, (uint32_t)queue->block_size, queue->plugin};
    int error = queue->engine->open(queue->engine_state, &setup);
    queue->engine_error = error;
    sem_post(&queue->engine_tried);
    if (error)
        return NULL;
    exchange round = {0};
    while (settle(queue, &round))
        round = review(queue->engine->exchange(queue->engine_state, round.outgoing));
    queue->engine->close(queue->engine_state);
    return NULL;
}

static sw_status start_engine(void *argument, const sw_engine *engine, const sw_aio_plugin *plugin,
                              int *engine_error) {
    sw_queue *queue = argument;
    sw_os_free(queue->engine_state);
    queue->engine_state = sw_os_allocate(engine->state_bytes);
    if (!queue->engine_state)
        return SW_ERROR_SYSTEM;
    queue->engine = engine;
    queue->plugin = plugin;
    queue->stats.engine = engine->name;
    SW_TRY(sw_os_thread_start("stepwell-io", serve, queue, &queue->thread));
    sleep_on(&queue->engine_tried);
    *engine_error = queue->engine_error;
    if (*engine_error)
        sw_os_thread_join(queue->thread);
    return SW_OK;
}

static size_t queue_bytes(uint32_t depth) {
    return sizeof(sw_queue) + depth * sizeof(sw_request);
}

size_t sw_queue_footprint(uint32_t queue_depth) {
    return queue_bytes(queue_depth) + sw_engine_footprint(queue_depth);
}

static sw_status check_options(const sw_queue_options *options) {
    if (options->block_size == 0 || options->block_size % SW_FILE_MAX_ALIGNMENT != 0)
        return sw_fail(SW_ERROR_ARGUMENT, "aio_block_size is %s; set it to a multiple of %d",
                       sw_count_text(options->block_size).text, SW_FILE_MAX_ALIGNMENT);
    if (options->queue_depth == 0)
        return sw_fail(SW_ERROR_ARGUMENT, "aio_queue_depth is 0; set it to at least 1");
    return SW_OK;
}

static void destroy(sw_queue *queue) {
    if (!is_inherited(queue)) {
        pthread_mutex_destroy(&queue->lock);
        sem_destroy(&queue->engine_tried);
        sem_destroy(&queue->vacancies);
        for (size_t i = 0; i < SW_BELLS; i++)
            sem_destroy(&queue->bells[i]);
    }
    sw_os_free(queue->engine_state);
    sw_os_free(queue);
}

sw_status sw_queue_create(const sw_queue_options *options, sw_queue **queue) {
    SW_TRY(check_options(options));
    sw_queue *made = sw_os_allocate(queue_bytes(options->queue_depth));
    if (!made)
        return SW_ERROR_SYSTEM;
    made->block_size = sw_min(options->block_size, SW_GIB);
    made->depth = options->queue_depth;
    made->generation = sw_os_process_generation();
    made->lineup.turn_length = made->depth;
    made->stats.engine = "blocking";
    pthread_mutex_init(&made->lock, NULL);
    sem_init(&made->engine_tried, 0, 0);
    for (size_t i = 0; i < SW_BELLS; i++)
        sem_init(&made->bells[i], 0, 0);
    sem_init(&made->vacancies, 0, made->depth);
    for (uint32_t i = 0; i < made->depth; i++)
        sw_requests_push(&made->unused, &made->requests[i]);

    sw_status status =
        options->asynchronous ? sw_engine_choose(options, start_engine, made) : SW_OK;
    if (status == SW_OK)
        *queue = made;
    else
        destroy(made);
    return status;
}

/* Wakes the engine under the lock, because the thread closes it once it has seen `closing`. */
static void stop_engine(sw_queue *queue) {
    pthread_mutex_lock(&queue->lock);
    queue->closing = true;
    queue->engine->wake(queue->engine_state);
    pthread_mutex_unlock(&queue->lock);
    sw_os_thread_join(queue->thread);
}

void sw_queue_close(sw_queue *queue) {
    if (!queue)
        return;
    if (queue->engine && !is_inherited(queue))
        stop_engine(queue);
    destroy(queue);
}

sw_queue_stats sw_queue_get_stats(sw_queue *queue) {
    if (is_inherited(queue))
        return queue->stats;
    pthread_mutex_lock(&queue->lock);
    sw_queue_stats stats = queue->stats;
    pthread_mutex_unlock(&queue->lock);
    return stats;
}

static void transfer_blocking(sw_queue *queue, sw_token *token) {
    sw_queue_stats counted = {0};
    while (!sw_token_is_exhausted(token)) {
        sw_request request;
        sw_request_cut(&request, token, queue->block_size);
        sleep_on(&queue->vacancies);
        sw_request_finish_blocking(&request, &counted);
        sem_post(&queue->vacancies);
        if (request.result < 0)
            sw_token_fail(token, request.offset, -request.result);
    }
    pthread_mutex_lock(&queue->lock);
    add_stats(&queue->stats, &counted);
    pthread_mutex_unlock(&queue->lock);
}

static void enqueue(sw_queue *queue, sw_token *token) {
    pthread_mutex_lock(&queue->lock);
    atomic_store_explicit(&token->pending, true, memory_order_relaxed);
    sw_lineup_add(&queue->lineup, token);
    bool wake = queue->has_room;
    queue->has_room = false;
    pthread_mutex_unlock(&queue->lock);
    if (wake)
        queue->engine->wake(queue->engine_state);
}

static void dispatch(sw_queue *queue, sw_token *token) {
    if (sw_token_is_exhausted(token))
        return;
    if (is_inherited(queue) || sw_file_is_inherited(token->file))
        sw_token_fail_inherited(token);
    else if (queue->engine)
        enqueue(queue, token);
    else
        transfer_blocking(queue, token);
}

void sw_queue_submit(sw_queue *queue, sw_token *token, sw_file *file, sw_file_direction direction,
                     const sw_file_span *spans, size_t count) {
    sw_token_start(token, file, direction, spans, count);
    dispatch(queue, token);
}

void sw_queue_submit_ringing(sw_queue *queue, sw_queue_bell bell, sw_token *token, sw_file *file,
                             sw_file_direction direction, const sw_file_span *spans, size_t count) {
    sw_token_start(token, file, direction, spans, count);
    token->bells = (uint8_t)(1U << bell);
    dispatch(queue, token);
}

void sw_queue_ring_bell(sw_queue *queue, sw_queue_bell bell) {
    sem_post(&queue->bells[bell]);
}

void sw_queue_await_bell(sw_queue *queue, sw_queue_bell bell) {
    sleep_on(&queue->bells[bell]);
    while (sem_trywait(&queue->bells[bell]) == 0)
        continue;
}

static bool is_pending(const sw_token *token) {
    return atomic_load_explicit(&token->pending, memory_order_acquire);
}

/* In a forked child nothing will ever complete the token, and waiting says so at once. */
bool sw_queue_poll(sw_queue *queue, sw_token *token) {
    return !is_pending(token) || is_inherited(queue);
}

/* Returns false if the token has completed meanwhile. */
static bool enlist(sw_queue *queue, sw_token *token, sw_token_waiter *waiter) {
    pthread_mutex_lock(&queue->lock);
    bool pending = is_pending(token);
    if (pending) {
        waiter->next = token->waiters;
        token->waiters = waiter;
        if (!waiter->next && !sw_token_is_exhausted(token))
            sw_lineup_promote(&queue->lineup, token);
    }
    pthread_mutex_unlock(&queue->lock);
    return pending;
}

sw_status sw_queue_wait(sw_queue *queue, sw_token *token) {
    if (is_pending(token)) {
        if (is_inherited(queue))
            return sw_file_fail_inherited();
        sw_token_waiter waiter;
        sem_init(&waiter.released, 0, 0);
        if (enlist(queue, token, &waiter))
            sleep_on(&waiter.released);
        sem_destroy(&waiter.released);
    }
    return sw_token_report(token);
}
