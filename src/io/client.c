#include "io/client.h"

#include "base/os_thread.h"
#include "io/scheduler.h"

sw_status sw_io_client_open(sw_io_client *client, sw_context *context) {
    sw_fair_lock_acquire(&context->io_turn);
    sw_status status = context->io_scheduler ? SW_OK : sw_io_scheduler_start(context);
    if (status == SW_OK) {
        *client = (sw_io_client){.scheduler = context->io_scheduler};
        sw_list_init(&client->failures);
        client->scheduler->clients++;
    }
    sw_fair_lock_release(&context->io_turn);
    return status;
}

void sw_io_client_close(sw_io_client *client) {
    for (sw_link *link = client->failures.next; link != &client->failures;) {
        sw_io_transfer *transfer = sw_io_transfer_at(link);
        link = link->next;
        sw_io_transfer_close(transfer);
    }
    sw_context *context = client->scheduler->context;
    sw_fair_lock_acquire(&context->io_turn);
    if (--client->scheduler->clients == 0)
        sw_io_scheduler_stop(client->scheduler);
    sw_fair_lock_release(&context->io_turn);
}

sw_io_token sw_io_client_submit(sw_io_client *client, sw_io_transfer *transfer) {
    sw_io_scheduler *scheduler = client->scheduler;
    pthread_mutex_lock(&scheduler->lock);
    sw_io_token token = ++client->last_given;
    transfer->client = client;
    transfer->token = token;
    bool first = sw_list_is_empty(&scheduler->waiting);
    sw_link_insert_before(&scheduler->waiting, &transfer->link);
    pthread_mutex_unlock(&scheduler->lock);
    if (first)
        sw_queue_ring_bell(scheduler->context->queue, SW_BELL_OF_NAMED_FILES);
    return token;
}

static bool are_complete(const sw_io_client *client, sw_io_token first, sw_io_token last) {
    if (last > client->last_started)
        return false;
    const sw_link *started = &client->scheduler->started;
    for (const sw_link *link = started->next; link != started; link = link->next) {
        const sw_io_transfer *transfer = sw_io_transfer_at(link);
        if (transfer->client == client && transfer->token >= first && transfer->token <= last)
            return false;
    }
    return true;
}

static void await_tokens(sw_io_client *client, sw_io_token first, sw_io_token last) {
    sw_io_scheduler *scheduler = client->scheduler;
    if (are_complete(client, first, last))
        return;
    uint64_t start_time = sw_os_nanoseconds();
    do
        pthread_cond_wait(&scheduler->completed, &scheduler->lock);
    while (!are_complete(client, first, last));
    scheduler->context->stall_nanoseconds += sw_os_nanoseconds() - start_time;
}

/* Callers warn, and not the thread: a callback can close a handle, through a garbage collector, and
 * that waits for the thread. */
static void unlock_and_warn(sw_io_scheduler *scheduler) {
    sw_io_transfer *transfer = scheduler->to_warn_of;
    scheduler->to_warn_of = NULL;
    pthread_mutex_unlock(&scheduler->lock);
    if (!transfer)
        return;
    sw_failure callers = sw_failure_save();
    sw_logger_write(&scheduler->context->config->logger, SW_LOG_WARNING,
                    "'%s' has no direct I/O, so it goes through the page cache, which no budget "
                    "counts; use a folder on a local disk to avoid that",
                    transfer->path);
    sw_failure_restore(&callers);
    sw_io_transfer_close(transfer);
}

static sw_status check_token(const sw_io_client *client, sw_io_token token) {
    if (token <= client->last_given)
        return SW_OK;
    return sw_fail(SW_ERROR_ARGUMENT,
                   "this handle has not given the token %s; pass one that it has",
                   sw_count_text(token).text);
}

sw_status sw_io_client_poll(sw_io_client *client, sw_io_token token, bool *complete) {
    pthread_mutex_lock(&client->scheduler->lock);
    sw_status status = check_token(client, token);
    *complete = are_complete(client, token, token);
    unlock_and_warn(client->scheduler);
    return status;
}

static sw_status report(sw_io_client *client, sw_io_token token, bool forget) {
    sw_link *failures = &client->failures;
    for (sw_link *link = failures->previous; link != failures; link = link->previous) {
        sw_io_transfer *transfer = sw_io_transfer_at(link);
        if (transfer->token != token)
            continue;
        sw_status status = sw_io_transfer_report(transfer);
        if (forget) {
            sw_link_remove(link);
            sw_io_transfer_close(transfer);
        }
        return status;
    }
    return SW_OK;
}

sw_status sw_io_client_wait(sw_io_client *client, sw_io_token token, sw_wait_mode mode) {
    pthread_mutex_lock(&client->scheduler->lock);
    sw_status status = check_token(client, token);
    if (status == SW_OK)
        await_tokens(client, token, token);
    if (status == SW_OK && mode != SW_WAIT_QUIETLY)
        status = report(client, token, mode == SW_WAIT_AND_FORGET);
    unlock_and_warn(client->scheduler);
    return status;
}

static sw_status report_unreported(sw_io_client *client, sw_io_token last) {
    sw_io_transfer *earliest = NULL;
    size_t count = 0;
    for (sw_link *link = client->failures.next; link != &client->failures; link = link->next) {
        sw_io_transfer *transfer = sw_io_transfer_at(link);
        if (transfer->reported || transfer->token > last)
            continue;
        transfer->reported = true;
        count++;
        if (!earliest || transfer->token < earliest->token)
            earliest = transfer;
    }
    sw_status status = earliest ? sw_io_transfer_report(earliest) : SW_OK;
    if (count > 1)
        sw_error_record(sw_last_errno(), "%s (and %s more failed)", sw_last_error(),
                        sw_count_text(count - 1).text);
    return status;
}

sw_status sw_io_client_wait_all(sw_io_client *client) {
    pthread_mutex_lock(&client->scheduler->lock);
    sw_io_token last = client->last_given;
    await_tokens(client, 0, last);
    sw_status status = report_unreported(client, last);
    unlock_and_warn(client->scheduler);
    return status;
}

sw_io_stats sw_io_client_get_stats(sw_io_client *client) {
    pthread_mutex_lock(&client->scheduler->lock);
    sw_io_stats moved = client->moved;
    pthread_mutex_unlock(&client->scheduler->lock);
    return moved;
}
