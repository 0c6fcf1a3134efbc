/* The queue. Callers put tokens in the lineup; the queue's thread cuts them into requests, trades
 * those with the engine for finished ones, and completes the tokens. It takes the lock once for
 * each trade, and never holds it across a system call. */
#include <errno.h>
#include <semaphore.h>
#include <string.h>

#include "base/numbers.h"
#include "base/os_file.h"
#include "base/os_memory.h"
#include "base/os_thread.h"
#include "io/engine.h"
#include "io/file.h"
#include "io/lineup.h"
#include "io/token.h"

/* Lives on the stack of a thread in sw_io_wait. */
typedef struct sw_io_waiter {
    struct sw_io_waiter *next;
    sem_t released;
} sw_io_waiter;

struct sw_io {
    size_t block_size;
    uint32_t depth;
    unsigned generation;
    sw_logger logger;
    sem_t vacancies; /* Without an engine: how many more callers may transfer at once. */
    sem_t bells[SW_BELLS];

    const sw_io_engine *engine; /* NULL: callers do the work themselves. */
    const sw_aio_plugin *plugin;
    void *engine_state;
    pthread_t thread;
    sem_t engine_tried;
    int engine_error;

    /* Guards the rest, and every pending token. */
    pthread_mutex_t lock;
    sw_io_lineup lineup;
    sw_io_stats stats;
    bool hungry; /* The thread has room for more requests, and must be woken to see them. */
    bool closing;
    uint32_t in_flight;
    sw_io_requests unused;
    sw_io_request requests[];
};

/* What the queue's thread carries from one trade with the engine to the next. */
typedef struct trade {
    sw_io_requests outgoing;
    sw_io_requests finished;
    sw_io_stats counted;
    sw_io_waiter *released;
    unsigned bells;
} trade;

static void sleep_on(sem_t *semaphore) {
    while (sem_wait(semaphore) != 0 && errno == EINTR)
        continue;
}

static bool is_inherited(const sw_io *io) {
    return io->generation != sw_os_process_generation();
}

static void add_stats(sw_io_stats *total, const sw_io_stats *more) {
    total->bytes_read += more->bytes_read;
    total->bytes_written += more->bytes_written;
    total->reads += more->reads;
    total->writes += more->writes;
}

/* The token's owner may free it as soon as it is no longer pending. */
static void complete(sw_io_token *token, trade *round) {
    round->bells |= token->bells;
    while (token->waiters) {
        sw_io_waiter *waiter = token->waiters;
        token->waiters = waiter->next;
        waiter->next = round->released;
        round->released = waiter;
    }
    atomic_store_explicit(&token->pending, false, memory_order_release);
}

static void retire(sw_io *io, sw_io_request *request, trade *round) {
    sw_io_token *token = request->token;
    if (request->result < 0) {
        if (!sw_io_token_is_exhausted(token))
            sw_io_lineup_remove(&io->lineup, token);
        sw_io_token_fail(token, request->offset, -request->result);
    }
    if (--token->in_flight == 0 && sw_io_token_is_exhausted(token))
        complete(token, round);
    io->in_flight--;
    sw_io_requests_push(&io->unused, request);
}

static void refill(sw_io *io, sw_io_requests *outgoing) {
    while (io->in_flight < io->depth) {
        sw_io_token *token = sw_io_lineup_next(&io->lineup);
        if (!token)
            return;
        sw_io_request *request = sw_io_requests_pop(&io->unused);
        sw_io_request_cut(request, token, io->block_size);
        sw_io_requests_push(outgoing, request);
        token->in_flight++;
        io->in_flight++;
        if (sw_io_token_is_exhausted(token))
            sw_io_lineup_remove(&io->lineup, token);
    }
}

/* Books what has finished and fills its place. Returns false once the queue is closed and empty. */
static bool settle(sw_io *io, trade *round) {
    pthread_mutex_lock(&io->lock);
    add_stats(&io->stats, &round->counted);
    while (round->finished.first)
        retire(io, sw_io_requests_pop(&round->finished), round);
    refill(io, &round->outgoing);
    io->hungry = io->in_flight < io->depth;
    bool open = io->in_flight > 0 || !io->closing;
    pthread_mutex_unlock(&io->lock);

    while (round->released) {
        sw_io_waiter *waiter = round->released;
        round->released = waiter->next;
        sem_post(&waiter->released);
    }
    for (sw_io_bell bell = 0; bell < SW_BELLS; bell++)
        if (round->bells >> bell & 1)
            sw_io_ring_bell(io, bell);
    return open;
}

static trade review(sw_io_requests attempted) {
    trade round = {0};
    bool back_off = false;
    while (attempted.first) {
        sw_io_request *request = sw_io_requests_pop(&attempted);
        sw_io_verdict verdict = sw_io_request_review(request, &round.counted);
        sw_io_requests_push(verdict == SW_IO_FINISHED ? &round.finished : &round.outgoing, request);
        back_off |= verdict == SW_IO_RETRY_LATER;
    }
    if (back_off)
        sw_os_file_back_off();
    return round;
}

/* The engine is opened here, since a ring belongs to the thread that made it. */
static void *serve(void *queue) {
    sw_io *io = queue;
    sw_io_setup setup = {io->depth, (uint32_t)io->block_size, io->plugin};
    int error = io->engine->open(io->engine_state, &setup);
    io->engine_error = error;
    sem_post(&io->engine_tried);
    if (error)
        return NULL;
    trade round = {0};
    while (settle(io, &round))
        round = review(io->engine->exchange(io->engine_state, round.outgoing));
    io->engine->close(io->engine_state);
    return NULL;
}

static sw_status start_engine(sw_io *io, const sw_io_engine *engine) {
    sw_os_free(io->engine_state);
    io->engine_state = sw_os_allocate(engine->state_bytes);
    if (!io->engine_state)
        return SW_ERROR_SYSTEM;
    io->engine = engine;
    io->stats.engine = engine->name;
    SW_TRY(sw_os_thread_start("stepwell-io", serve, io, &io->thread));
    sleep_on(&io->engine_tried);
    if (!io->engine_error)
        return SW_OK;
    sw_os_thread_join(io->thread);
    int error = io->engine_error;
    bool lacks_files = error == EMFILE || error == ENFILE;
    return sw_fail_errno(SW_ERROR_UNAVAILABLE, error, "cannot start the I/O engine %s: %s; %s",
                         engine->name, sw_errno_text(error).text,
                         lacks_files ? sw_io_shortage_remedy(error, "") : engine->advice);
}

static sw_status start_first_that_works(sw_io *io) {
    for (size_t i = 0;; i++) {
        sw_status status = start_engine(io, sw_io_engine_at(i));
        const char *next = sw_io_engine_name(i + 1);
        if (status != SW_ERROR_UNAVAILABLE || !next)
            return status;
        sw_logger_write(&io->logger, SW_LOG_WARNING, "%s; falling back to %s", sw_last_error(),
                        next);
    }
}

static sw_status start_named(sw_io *io, const char *name) {
    if (strcmp(name, "auto") == 0)
        return start_first_that_works(io);
    const sw_io_engine *engine = sw_io_engine_named(name);
    if (!engine)
        return sw_fail(SW_ERROR_ARGUMENT,
                       "there is no I/O engine '%s'; set aio_engine to auto, io_uring, libaio or "
                       "threads",
                       name);
    sw_status status = start_engine(io, engine);
    if (status != SW_ERROR_UNAVAILABLE)
        return status;
    return sw_fail_errno(status, sw_last_errno(), "%s; or set aio_engine to auto", sw_last_error());
}

static sw_status start(sw_io *io, const sw_io_options *options) {
    if (!options->plugin || !options->plugin[0])
        return start_named(io, options->engine);
    sw_status status = sw_io_plugin_load(options->plugin, &io->plugin);
    if (status == SW_OK)
        status = start_engine(io, &sw_io_engine_plugin);
    if (status != SW_ERROR_UNAVAILABLE)
        return status;
    sw_logger_write(&io->logger, SW_LOG_WARNING,
                    "aio_plugin '%.200s' is not used: %s; falling back to the built-in engine",
                    options->plugin, sw_last_error());
    return start_named(io, options->engine);
}

static size_t queue_bytes(uint32_t depth) {
    return sizeof(sw_io) + depth * sizeof(sw_io_request);
}

size_t sw_io_footprint(uint32_t queue_depth) {
    return queue_bytes(queue_depth) + sw_io_engine_footprint(queue_depth);
}

static sw_status check_options(const sw_io_options *options) {
    if (options->block_size == 0 || options->block_size % SW_IO_MAX_ALIGNMENT != 0)
        return sw_fail(SW_ERROR_ARGUMENT, "aio_block_size is %s; set it to a multiple of %d",
                       sw_count_text(options->block_size).text, SW_IO_MAX_ALIGNMENT);
    if (options->queue_depth == 0)
        return sw_fail(SW_ERROR_ARGUMENT, "aio_queue_depth is 0; set it to at least 1");
    return SW_OK;
}

static void destroy(sw_io *io) {
    if (!is_inherited(io)) {
        pthread_mutex_destroy(&io->lock);
        sem_destroy(&io->engine_tried);
        sem_destroy(&io->vacancies);
        for (size_t i = 0; i < SW_BELLS; i++)
            sem_destroy(&io->bells[i]);
    }
    sw_os_free(io->engine_state);
    sw_os_free(io);
}

sw_status sw_io_create(const sw_io_options *options, sw_io **io) {
    SW_TRY(check_options(options));
    sw_io *made = sw_os_allocate(queue_bytes(options->queue_depth));
    if (!made)
        return SW_ERROR_SYSTEM;
    made->block_size = sw_min(options->block_size, SW_GIB);
    made->depth = options->queue_depth;
    made->generation = sw_os_process_generation();
    made->logger = options->logger;
    made->lineup.turn_length = made->depth;
    made->stats.engine = "blocking";
    pthread_mutex_init(&made->lock, NULL);
    sem_init(&made->engine_tried, 0, 0);
    for (size_t i = 0; i < SW_BELLS; i++)
        sem_init(&made->bells[i], 0, 0);
    sem_init(&made->vacancies, 0, made->depth);
    for (uint32_t i = 0; i < made->depth; i++)
        sw_io_requests_push(&made->unused, &made->requests[i]);

    sw_status status = options->asynchronous ? start(made, options) : SW_OK;
    if (status == SW_OK)
        *io = made;
    else
        destroy(made);
    return status;
}

/* Wakes the engine under the lock, because the thread closes it once it has seen `closing`. */
static void stop_engine(sw_io *io) {
    pthread_mutex_lock(&io->lock);
    io->closing = true;
    io->engine->wake(io->engine_state);
    pthread_mutex_unlock(&io->lock);
    sw_os_thread_join(io->thread);
}

void sw_io_close(sw_io *io) {
    if (!io)
        return;
    if (io->engine && !is_inherited(io))
        stop_engine(io);
    destroy(io);
}

sw_io_stats sw_io_get_stats(sw_io *io) {
    if (is_inherited(io))
        return io->stats;
    pthread_mutex_lock(&io->lock);
    sw_io_stats stats = io->stats;
    pthread_mutex_unlock(&io->lock);
    return stats;
}

sw_status sw_io_file_create_scratch(sw_io *io, const char *folder, sw_io_file **file) {
    if (is_inherited(io))
        return sw_io_file_fail_inherited();
    return sw_io_file_create(folder, file);
}

sw_status sw_io_file_open(sw_io *io, const char *path, sw_io_file **file, uint64_t *bytes) {
    if (is_inherited(io))
        return sw_io_file_fail_inherited();
    return sw_io_named_open(path, file, bytes);
}

sw_status sw_io_file_create_new(sw_io *io, const char *path, sw_io_file **file) {
    if (is_inherited(io))
        return sw_io_file_fail_inherited();
    return sw_io_named_create(path, file);
}

static void transfer_blocking(sw_io *io, sw_io_token *token) {
    sw_io_stats counted = {0};
    while (!sw_io_token_is_exhausted(token)) {
        sw_io_request request;
        sw_io_request_cut(&request, token, io->block_size);
        sleep_on(&io->vacancies);
        sw_io_request_finish_blocking(&request, &counted);
        sem_post(&io->vacancies);
        if (request.result < 0)
            sw_io_token_fail(token, request.offset, -request.result);
    }
    pthread_mutex_lock(&io->lock);
    add_stats(&io->stats, &counted);
    pthread_mutex_unlock(&io->lock);
}

static void enqueue(sw_io *io, sw_io_token *token) {
    pthread_mutex_lock(&io->lock);
    atomic_store_explicit(&token->pending, true, memory_order_relaxed);
    sw_io_lineup_add(&io->lineup, token);
    bool wake = io->hungry;
    io->hungry = false;
    pthread_mutex_unlock(&io->lock);
    if (wake)
        io->engine->wake(io->engine_state);
}

static void dispatch(sw_io *io, sw_io_token *token) {
    if (sw_io_token_is_exhausted(token))
        return;
    if (is_inherited(io) || sw_io_file_is_inherited(token->file))
        sw_io_token_fail_inherited(token);
    else if (io->engine)
        enqueue(io, token);
    else
        transfer_blocking(io, token);
}

void sw_io_submit(sw_io *io, sw_io_token *token, sw_io_file *file, sw_io_direction direction,
                  const sw_io_span *spans, size_t count) {
    sw_io_token_start(token, file, direction, spans, count);
    dispatch(io, token);
}

void sw_io_submit_ringing(sw_io *io, sw_io_bell bell, sw_io_token *token, sw_io_file *file,
                          sw_io_direction direction, const sw_io_span *spans, size_t count) {
    sw_io_token_start(token, file, direction, spans, count);
    token->bells = (uint8_t)(1U << bell);
    dispatch(io, token);
}

void sw_io_ring_bell(sw_io *io, sw_io_bell bell) {
    sem_post(&io->bells[bell]);
}

void sw_io_await_bell(sw_io *io, sw_io_bell bell) {
    sleep_on(&io->bells[bell]);
    while (sem_trywait(&io->bells[bell]) == 0)
        continue;
}

static bool is_pending(const sw_io_token *token) {
    return atomic_load_explicit(&token->pending, memory_order_acquire);
}

/* In a forked child nothing will ever complete the token, and waiting says so at once. */
bool sw_io_poll(sw_io *io, sw_io_token *token) {
    return !is_pending(token) || is_inherited(io);
}

/* Returns false if the token has completed meanwhile. */
static bool enlist(sw_io *io, sw_io_token *token, sw_io_waiter *waiter) {
    pthread_mutex_lock(&io->lock);
    bool pending = is_pending(token);
    if (pending) {
        waiter->next = token->waiters;
        token->waiters = waiter;
        if (!waiter->next && !sw_io_token_is_exhausted(token))
            sw_io_lineup_promote(&io->lineup, token);
    }
    pthread_mutex_unlock(&io->lock);
    return pending;
}

sw_status sw_io_wait(sw_io *io, sw_io_token *token) {
    if (is_pending(token)) {
        if (is_inherited(io))
            return sw_io_file_fail_inherited();
        sw_io_waiter waiter;
        sem_init(&waiter.released, 0, 0);
        if (enlist(io, token, &waiter))
            sleep_on(&waiter.released);
        sem_destroy(&waiter.released);
    }
    return sw_io_token_report(token);
}
