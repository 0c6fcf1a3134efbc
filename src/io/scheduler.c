#include "io/scheduler.h"

#include <errno.h>
#include <string.h>

#include "base/os_memory.h"
#include "base/os_thread.h"

enum {
    MOST_CLAIMS_AT_ONCE = 1024
};

/* Starting a transfer */

/* A read past the end of a file depends on any write that may lengthen it. */
static bool is_in_the_way(const sw_io_transfer *earlier, const sw_io_transfer *transfer,
                          const sw_os_file_facts *facts) {
    if (!sw_os_file_is_same(&earlier->file->facts, facts) ||
        (earlier->kind == SW_TRANSFER_READ && transfer->kind == SW_TRANSFER_READ))
        return false;
    if (transfer->kind == SW_TRANSFER_FENCE ||
        (transfer->kind == SW_TRANSFER_READ && sw_io_transfer_end(transfer) > facts->bytes))
        return true;
    return earlier->offset < sw_io_transfer_end(transfer) &&
           transfer->offset < sw_io_transfer_end(earlier);
}

static bool must_wait(const sw_io_scheduler *self, const sw_io_transfer *transfer,
                      const sw_os_file_facts *facts) {
    for (const sw_link *link = self->started.next; link != &self->started; link = link->next)
        if (is_in_the_way(sw_io_transfer_at(link), transfer, facts))
            return true;
    return false;
}

/* Where the run of waiting writes that continue this one ends. */
static uint64_t end_of_run(sw_io_scheduler *self, const sw_io_transfer *transfer) {
    pthread_mutex_lock(&self->lock);
    for (size_t i = 0; i < MOST_CLAIMS_AT_ONCE && transfer->link.next != &self->waiting; i++) {
        const sw_io_transfer *next = sw_io_transfer_at(transfer->link.next);
        if (next->kind != SW_TRANSFER_WRITE || next->offset != sw_io_transfer_end(transfer) ||
            strcmp(next->path, transfer->path) != 0)
            break;
        transfer = next;
    }
    pthread_mutex_unlock(&self->lock);
    return sw_io_transfer_end(transfer);
}

/* Direct writes that lengthen a file run one at a time, so its space is claimed first. A claim
 * waits for the file's writes in flight, so one claim serves a whole run of appends. */
static sw_status claim_space(sw_io_scheduler *self, const sw_io_transfer *transfer,
                             uint64_t length) {
    sw_file *file = transfer->file->direct;
    if (!file || sw_io_transfer_end(transfer) <= length ||
        transfer->size < transfer->file->block_bytes)
        return SW_OK;
    uint64_t start = sw_max(transfer->offset, length);
    uint64_t end = end_of_run(self, transfer);
    if (end > sw_io_transfer_end(transfer) && sw_file_allocate(file, start, end - start) == SW_OK)
        return SW_OK;
    return sw_file_allocate(file, start, sw_io_transfer_end(transfer) - start);
}

static sw_status check_range(sw_io_scheduler *self, const sw_io_transfer *transfer,
                             uint64_t length) {
    if (transfer->kind == SW_TRANSFER_WRITE)
        return claim_space(self, transfer, length);
    return transfer->size > 0 && sw_io_transfer_end(transfer) > length
               ? sw_io_transfer_fail_short(transfer)
               : SW_OK;
}

/* False if it has to wait for a started transfer. Else it is ready to be cut, or has failed. */
static bool prepare(sw_io_scheduler *self, sw_io_transfer *transfer) {
    sw_os_file_facts facts = {0};
    bool known =
        !sw_list_is_empty(&self->started) && sw_os_file_examine(transfer->path, &facts) == 0;
    if (known && must_wait(self, transfer, &facts))
        return false;
    if (transfer->kind == SW_TRANSFER_FENCE)
        return true;

    sw_file_direction direction = transfer->kind == SW_TRANSFER_READ ? SW_FILE_READ : SW_FILE_WRITE;
    transfer->file = known ? sw_open_files_share(&self->files, &facts, direction) : NULL;
    sw_status status = SW_OK;
    if (!transfer->file) {
        status = sw_open_files_open(&self->files, transfer->path, direction, &transfer->file);
        if (transfer->file)
            facts = transfer->file->facts;
        else if (sw_last_errno() == EMFILE && !sw_list_is_empty(&self->started))
            return false;
    }
    sw_io_transfer_note(transfer,
                        transfer->file ? check_range(self, transfer, facts.bytes) : status);
    return true;
}

static sw_io_transfer *start_next(sw_io_scheduler *self) {
    if (self->stuck)
        return NULL;
    pthread_mutex_lock(&self->lock);
    sw_io_transfer *transfer =
        sw_list_is_empty(&self->waiting) ? NULL : sw_io_transfer_at(self->waiting.next);
    pthread_mutex_unlock(&self->lock);
    self->stuck = transfer && !prepare(self, transfer);
    if (!transfer || self->stuck)
        return NULL;
    pthread_mutex_lock(&self->lock);
    sw_link_remove(&transfer->link);
    sw_link_insert_before(&self->started, &transfer->link);
    transfer->client->last_started = transfer->token;
    pthread_mutex_unlock(&self->lock);
    return transfer;
}

/* The thread */

/* Needs the lock. Returns whether the transfer is kept, for a caller to report or warn of. */
static bool record_outcome(sw_io_scheduler *self, sw_io_transfer *transfer) {
    sw_io_client *client = transfer->client;
    sw_link_remove(&transfer->link);
    if (transfer->status != SW_OK) {
        sw_link_insert_before(&client->failures, &transfer->link);
        return true;
    }
    client->moved.direct_bytes += transfer->moved.direct_bytes;
    client->moved.copied_bytes += transfer->moved.copied_bytes;
    client->moved.cached_bytes += transfer->moved.cached_bytes;
    if (!transfer->lacks_direct_io || self->met_page_cache)
        return false;
    self->met_page_cache = true;
    self->to_warn_of = transfer;
    return true;
}

/* The file is let go first, so that no descriptor outlasts a wait. */
static void complete_if_done(sw_io_scheduler *self, sw_io_transfer *transfer) {
    if (transfer == self->cutting || transfer->pieces_in_flight > 0)
        return;
    if (transfer->kind == SW_TRANSFER_WRITE && transfer->moved.cached_bytes > 0)
        sw_io_transfer_note(transfer, sw_file_flush(transfer->file->cached));
    sw_open_file_release(transfer->file);
    self->stuck = false;

    pthread_mutex_lock(&self->lock);
    bool kept = record_outcome(self, transfer);
    pthread_mutex_unlock(&self->lock);
    pthread_cond_broadcast(&self->completed);
    if (!kept)
        sw_io_transfer_close(transfer);
}

/* Takes one step with the transfer whose turn it is. False if it can take none. */
static bool send_next(sw_io_scheduler *self) {
    if (!self->cutting)
        self->cutting = start_next(self);
    sw_io_transfer *transfer = self->cutting;
    if (!transfer)
        return false;
    if (transfer->cut_bytes < transfer->size)
        return sw_pieces_send(self->pieces, transfer);
    self->cutting = NULL;
    complete_if_done(self, transfer);
    return true;
}

static bool collect_next(sw_io_scheduler *self) {
    sw_io_transfer *transfer = sw_pieces_collect(self->pieces);
    if (!transfer)
        return false;
    complete_if_done(self, transfer);
    return true;
}

static bool is_closing(sw_io_scheduler *self) {
    pthread_mutex_lock(&self->lock);
    bool closing = self->closing;
    pthread_mutex_unlock(&self->lock);
    return closing;
}

/* Sending and collecting alternate, so that the disk has work while a copy is made. */
static void *serve(void *scheduler) {
    sw_io_scheduler *self = scheduler;
    for (;;) {
        bool sent = send_next(self);
        if (collect_next(self) || sent)
            continue;
        if (is_closing(self))
            return NULL;
        sw_queue_await_bell(self->context->queue, SW_BELL_OF_NAMED_FILES);
    }
}

static void destroy(sw_io_scheduler *self) {
    sw_pieces_close(self->pieces);
    pthread_cond_destroy(&self->completed);
    pthread_mutex_destroy(&self->lock);
    sw_os_free(self);
}

sw_status sw_io_scheduler_start(sw_context *context) {
    sw_io_scheduler *made = sw_os_allocate(sizeof *made);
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
        context->io_scheduler = made;
    else
        destroy(made);
    return status;
}

void sw_io_scheduler_stop(sw_io_scheduler *self) {
    pthread_mutex_lock(&self->lock);
    self->closing = true;
    pthread_mutex_unlock(&self->lock);
    sw_queue_ring_bell(self->context->queue, SW_BELL_OF_NAMED_FILES);
    sw_os_thread_join(self->thread);
    self->context->io_scheduler = NULL;
    destroy(self);
}
