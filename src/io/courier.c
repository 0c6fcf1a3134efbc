#include "io/courier.h"

#include <errno.h>
#include <string.h>

#include "base/os_memory.h"
#include "base/os_thread.h"
#include "io/open_files.h"
#include "io/pieces.h"

enum {
    MOST_CLAIMS_AT_ONCE = 1024
};

typedef struct sw_courier {
    sw_context *context;
    size_t accounts; /* Under the context's `courier_turn`. */
    pthread_t thread;

    /* The thread's own. */
    sw_pieces *pieces;
    sw_open_files files;
    sw_order *cutting;
    bool stuck; /* The first waiting order cannot start until another is complete. */

    /* Guards the rest. The thread alone changes `started`, and so reads it without the lock. */
    pthread_mutex_t lock;
    pthread_cond_t completed;
    sw_link waiting;
    sw_link started;
    bool closing;
    bool met_page_cache;
    sw_order *to_warn_of; /* The first that found no direct I/O, until a caller has told of it. */
} sw_courier;

/* Starting an order */

/* A read past the end of a file depends on any write that may lengthen it. */
static bool is_in_the_way(const sw_order *earlier, const sw_order *order,
                          const sw_os_file_facts *facts) {
    if (!sw_os_file_is_same(&earlier->file->facts, facts) ||
        (earlier->kind == SW_ORDER_READ && order->kind == SW_ORDER_READ))
        return false;
    if (order->kind == SW_ORDER_FENCE ||
        (order->kind == SW_ORDER_READ && sw_order_end(order) > facts->bytes))
        return true;
    return earlier->offset < sw_order_end(order) && order->offset < sw_order_end(earlier);
}

static bool must_wait(const sw_courier *self, const sw_order *order,
                      const sw_os_file_facts *facts) {
    for (const sw_link *link = self->started.next; link != &self->started; link = link->next)
        if (is_in_the_way(sw_order_at(link), order, facts))
            return true;
    return false;
}

/* Where the run of waiting writes that continue this one ends. */
static uint64_t end_of_run(sw_courier *self, const sw_order *order) {
    pthread_mutex_lock(&self->lock);
    for (size_t i = 0; i < MOST_CLAIMS_AT_ONCE && order->link.next != &self->waiting; i++) {
        const sw_order *next = sw_order_at(order->link.next);
        if (next->kind != SW_ORDER_WRITE || next->offset != sw_order_end(order) ||
            strcmp(next->path, order->path) != 0)
            break;
        order = next;
    }
    pthread_mutex_unlock(&self->lock);
    return sw_order_end(order);
}

/* Direct writes that lengthen a file run one at a time, so its space is claimed first. A claim
 * waits for the file's writes in flight, so one claim serves a whole run of appends. */
static sw_status claim_space(sw_courier *self, const sw_order *order, uint64_t length) {
    sw_file *file = order->file->direct;
    if (!file || sw_order_end(order) <= length || order->size < order->file->block_bytes)
        return SW_OK;
    uint64_t start = sw_max(order->offset, length);
    uint64_t end = end_of_run(self, order);
    if (end > sw_order_end(order) && sw_file_allocate(file, start, end - start) == SW_OK)
        return SW_OK;
    return sw_file_allocate(file, start, sw_order_end(order) - start);
}

static sw_status check_range(sw_courier *self, const sw_order *order, uint64_t length) {
    if (order->kind == SW_ORDER_WRITE)
        return claim_space(self, order, length);
    return order->size > 0 && sw_order_end(order) > length ? sw_order_fail_short(order) : SW_OK;
}

/* False if the order has to wait for a started one. Else it is ready to be cut, or has failed. */
static bool prepare(sw_courier *self, sw_order *order) {
    sw_os_file_facts facts = {0};
    bool known = !sw_list_is_empty(&self->started) && sw_os_file_examine(order->path, &facts) == 0;
    if (known && must_wait(self, order, &facts))
        return false;
    if (order->kind == SW_ORDER_FENCE)
        return true;

    sw_file_direction direction = order->kind == SW_ORDER_READ ? SW_FILE_READ : SW_FILE_WRITE;
    order->file = known ? sw_open_files_share(&self->files, &facts, direction) : NULL;
    sw_status status = SW_OK;
    if (!order->file) {
        status = sw_open_files_open(&self->files, order->path, direction, &order->file);
        if (order->file)
            facts = order->file->facts;
        else if (sw_last_errno() == EMFILE && !sw_list_is_empty(&self->started))
            return false;
    }
    sw_order_note(order, order->file ? check_range(self, order, facts.bytes) : status);
    return true;
}

static sw_order *start_next(sw_courier *self) {
    if (self->stuck)
        return NULL;
    pthread_mutex_lock(&self->lock);
    sw_order *order = sw_list_is_empty(&self->waiting) ? NULL : sw_order_at(self->waiting.next);
    pthread_mutex_unlock(&self->lock);
    self->stuck = order && !prepare(self, order);
    if (!order || self->stuck)
        return NULL;
    pthread_mutex_lock(&self->lock);
    sw_link_remove(&order->link);
    sw_link_insert_before(&self->started, &order->link);
    order->account->last_started = order->token;
    pthread_mutex_unlock(&self->lock);
    return order;
}

/* The thread */

/* The file is let go first, so that no descriptor outlasts a wait. */
static void complete_if_done(sw_courier *self, sw_order *order) {
    if (order == self->cutting || order->pieces_in_flight > 0)
        return;
    if (order->kind == SW_ORDER_WRITE && order->moved.cached_bytes > 0)
        sw_order_note(order, sw_file_flush(order->file->cached));
    sw_open_file_release(order->file);
    self->stuck = false;
    sw_account *account = order->account;
    bool failed = order->status != SW_OK;
    pthread_mutex_lock(&self->lock);
    sw_link_remove(&order->link);
    bool is_news = !failed && order->lacks_direct_io && !self->met_page_cache;
    if (is_news) {
        self->met_page_cache = true;
        self->to_warn_of = order;
    }
    if (failed) {
        sw_link_insert_before(&account->failures, &order->link);
    } else {
        account->moved.direct_bytes += order->moved.direct_bytes;
        account->moved.copied_bytes += order->moved.copied_bytes;
        account->moved.cached_bytes += order->moved.cached_bytes;
    }
    pthread_mutex_unlock(&self->lock);
    pthread_cond_broadcast(&self->completed);
    if (!failed && !is_news)
        sw_order_close(order);
}

/* Takes one step with the order whose turn it is. False if it can take none. */
static bool send_next(sw_courier *self) {
    if (!self->cutting)
        self->cutting = start_next(self);
    sw_order *order = self->cutting;
    if (!order)
        return false;
    if (order->cut_bytes < order->size)
        return sw_pieces_send(self->pieces, order);
    self->cutting = NULL;
    complete_if_done(self, order);
    return true;
}

static bool collect_next(sw_courier *self) {
    sw_order *order = sw_pieces_collect(self->pieces);
    if (!order)
        return false;
    complete_if_done(self, order);
    return true;
}

static bool is_closing(sw_courier *self) {
    pthread_mutex_lock(&self->lock);
    bool closing = self->closing;
    pthread_mutex_unlock(&self->lock);
    return closing;
}

/* Sending and collecting alternate, so that the disk has work while a copy is made. */
static void *serve(void *courier) {
    sw_courier *self = courier;
    for (;;) {
        bool sent = send_next(self);
        if (collect_next(self) || sent)
            continue;
        if (is_closing(self))
            return NULL;
        sw_queue_await_bell(self->context->queue, SW_BELL_OF_NAMED_FILES);
    }
}

static void destroy(sw_courier *self) {
    sw_pieces_close(self->pieces);
    pthread_cond_destroy(&self->completed);
    pthread_mutex_destroy(&self->lock);
    sw_os_free(self);
}

static sw_status start_courier(sw_context *context) {
    sw_courier *made = sw_os_allocate(sizeof *made);
    if (!made)
        return SW_ERROR_SYSTEM;
    made->context = context;
    pthread_mutex_init(&made->lock, NULL);
    pthread_cond_init(&made->completed, NULL);
    sw_list_init(&made->waiting);
    sw_list_init(&made->started);
    sw_status status = sw_pieces_create(context, sizeof *made, &made->pieces);
    if (status == SW_OK)
        status = sw_os_thread_start("stepwell-files", serve, made, &made->thread);
    if (status == SW_OK)
        context->courier = made;
    else
        destroy(made);
    return status;
}

static void stop_courier(sw_courier *self) {
    pthread_mutex_lock(&self->lock);
    self->closing = true;
    pthread_mutex_unlock(&self->lock);
    sw_queue_ring_bell(self->context->queue, SW_BELL_OF_NAMED_FILES);
    sw_os_thread_join(self->thread);
    self->context->courier = NULL;
    destroy(self);
}

/* Accounts */

sw_status sw_account_open(sw_account *account, sw_context *context) {
    sw_fair_lock_acquire(&context->courier_turn);
    sw_status status = context->courier ? SW_OK : start_courier(context);
    if (status == SW_OK) {
        *account = (sw_account){.courier = context->courier};
        sw_list_init(&account->failures);
        account->courier->accounts++;
    }
    sw_fair_lock_release(&context->courier_turn);
    return status;
}

void sw_account_close(sw_account *account) {
    for (sw_link *link = account->failures.next; link != &account->failures;) {
        sw_order *order = sw_order_at(link);
        link = link->next;
        sw_order_close(order);
    }
    sw_context *context = account->courier->context;
    sw_fair_lock_acquire(&context->courier_turn);
    if (--account->courier->accounts == 0)
        stop_courier(account->courier);
    sw_fair_lock_release(&context->courier_turn);
}

sw_io_token sw_account_submit(sw_account *account, sw_order *order) {
    sw_courier *self = account->courier;
    pthread_mutex_lock(&self->lock);
    sw_io_token token = ++account->last_given;
    order->account = account;
    order->token = token;
    bool first = sw_list_is_empty(&self->waiting);
    sw_link_insert_before(&self->waiting, &order->link);
    pthread_mutex_unlock(&self->lock);
    if (first)
        sw_queue_ring_bell(self->context->queue, SW_BELL_OF_NAMED_FILES);
    return token;
}

static bool are_complete(const sw_account *account, sw_io_token first, sw_io_token last) {
    if (last > account->last_started)
        return false;
    const sw_link *started = &account->courier->started;
    for (const sw_link *link = started->next; link != started; link = link->next) {
        const sw_order *order = sw_order_at(link);
        if (order->account == account && order->token >= first && order->token <= last)
            return false;
    }
    return true;
}

static void await_tokens(sw_account *account, sw_io_token first, sw_io_token last) {
    sw_courier *self = account->courier;
    if (are_complete(account, first, last))
        return;
    uint64_t start_time = sw_os_nanoseconds();
    do
        pthread_cond_wait(&self->completed, &self->lock);
    while (!are_complete(account, first, last));
    self->context->stall_nanoseconds += sw_os_nanoseconds() - start_time;
}

/* Callers warn, and not the thread: a callback can close a handle, through a garbage collector, and
 * that waits for the thread. */
static void unlock_and_warn(sw_courier *self) {
    sw_order *order = self->to_warn_of;
    self->to_warn_of = NULL;
    pthread_mutex_unlock(&self->lock);
    if (!order)
        return;
    sw_failure callers = sw_failure_save();
    sw_logger_write(&self->context->config->logger, SW_LOG_WARNING,
                    "'%s' has no direct I/O, so it goes through the page cache, which no budget "
                    "counts; use a folder on a local disk to avoid that",
                    order->path);
    sw_failure_restore(&callers);
    sw_order_close(order);
}

static sw_status check_token(const sw_account *account, sw_io_token token) {
    if (token <= account->last_given)
        return SW_OK;
    return sw_fail(SW_ERROR_ARGUMENT,
                   "this handle has not given the token %s; pass one that it has",
                   sw_count_text(token).text);
}

sw_status sw_account_poll(sw_account *account, sw_io_token token, bool *complete) {
    pthread_mutex_lock(&account->courier->lock);
    sw_status status = check_token(account, token);
    *complete = are_complete(account, token, token);
    unlock_and_warn(account->courier);
    return status;
}

static sw_status report(sw_account *account, sw_io_token token, bool forget) {
    sw_link *failures = &account->failures;
    for (sw_link *link = failures->previous; link != failures; link = link->previous) {
        sw_order *order = sw_order_at(link);
        if (order->token != token)
            continue;
        sw_status status = sw_order_report(order);
        if (forget) {
            sw_link_remove(link);
            sw_order_close(order);
        }
        return status;
    }
    return SW_OK;
}

sw_status sw_account_wait(sw_account *account, sw_io_token token, sw_wait_mode mode) {
    pthread_mutex_lock(&account->courier->lock);
    sw_status status = check_token(account, token);
    if (status == SW_OK)
        await_tokens(account, token, token);
    if (status == SW_OK && mode != SW_WAIT_QUIETLY)
        status = report(account, token, mode == SW_WAIT_AND_FORGET);
    unlock_and_warn(account->courier);
    return status;
}

static sw_status report_news(sw_account *account, sw_io_token last) {
    sw_order *earliest = NULL;
    size_t count = 0;
    for (sw_link *link = account->failures.next; link != &account->failures; link = link->next) {
        sw_order *order = sw_order_at(link);
        if (order->reported || order->token > last)
            continue;
        order->reported = true;
        count++;
        if (!earliest || order->token < earliest->token)
            earliest = order;
    }
    sw_status status = earliest ? sw_order_report(earliest) : SW_OK;
    if (count > 1)
        sw_error_record(sw_last_errno(), "%s (and %s more failed)", sw_last_error(),
                        sw_count_text(count - 1).text);
    return status;
}

sw_status sw_account_wait_all(sw_account *account) {
    pthread_mutex_lock(&account->courier->lock);
    sw_io_token last = account->last_given;
    await_tokens(account, 0, last);
    sw_status status = report_news(account, last);
    unlock_and_warn(account->courier);
    return status;
}

sw_io_stats sw_account_get_stats(sw_account *account) {
    pthread_mutex_lock(&account->courier->lock);
    sw_io_stats moved = account->moved;
    pthread_mutex_unlock(&account->courier->lock);
    return moved;
}
