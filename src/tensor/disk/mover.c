#include "tensor/disk/mover.h"

#include "base/os_thread.h"
#include "kernels/checksum/checksum.h"
#include "tensor/memory/room.h"

/* Each way: enough to keep a disk busy. More would only delay a chunk that a caller waits for. */
#define MOST_IN_FLIGHT (32 * SW_MIB)

static uint64_t checksum_of(const sw_file_span *span) {
    return sw_checksummer_best()->once(span->buffer, span->size);
}

static void record_failure(sw_tensor_store *store, sw_file_direction direction, sw_status status) {
    store->failure_statuses[direction] = status;
    store->failures[direction] = sw_failure_save();
}

/* Starting */

static void submit(sw_tensor_store *store, sw_chunk *chunk, sw_file_direction direction) {
    sw_mover *mover = &store->mover;
    const sw_swap *space = sw_disk_slots_space_of(&store->disk_slots, chunk);
    sw_transfer *transfer = mover->transfers;
    while (transfer->chunk)
        transfer++;
    *transfer = (sw_transfer){
        .chunk = chunk,
        .number = mover->started++,
        .direction = direction,
        .checksum = chunk->checksum,
        .span = {sw_chunk_data(chunk), chunk->slot * space->extent_bytes, sw_chunk_size(chunk)},
    };
    mover->in_flight[direction]++;
    sw_room_put(store, chunk, direction == SW_FILE_READ ? SW_READING : SW_WRITING);

    sw_tensor_store_unlock(store);
    if (direction == SW_FILE_WRITE)
        transfer->checksum = checksum_of(&transfer->span);
    sw_queue_submit_ringing(store->context->queue, SW_BELL_OF_SCRATCH_FILES, &transfer->token,
                            space->file, direction, &transfer->span, 1);
    sw_tensor_store_lock(store);
}

static bool may_start(const sw_tensor_store *store, sw_file_direction direction) {
    bool reads = direction == SW_FILE_READ;
    return store->mover.in_flight[direction] < SW_MOST_TRANSFERS / 2 &&
           store->bytes_in[reads ? SW_READING : SW_WRITING] < MOST_IN_FLIGHT;
}

static bool start_read(sw_tensor_store *store) {
    sw_chunk *chunk = sw_room_first(store, SW_URGENT);
    if (!chunk)
        chunk = sw_room_first(store, SW_TO_READ);
    if (!chunk || !may_start(store, SW_FILE_READ))
        return false;
    submit(store, chunk, SW_FILE_READ);
    return true;
}

static bool start_write(sw_tensor_store *store) {
    sw_chunk *chunk = sw_room_first(store, SW_TO_WRITE);
    if (!chunk || !may_start(store, SW_FILE_WRITE))
        return false;
    sw_status status = SW_OK;
    if (!chunk->has_slot)
        status = sw_swap_take(sw_disk_slots_space_of(&store->disk_slots, chunk), &chunk->slot);
    if (status == SW_OK) {
        chunk->has_slot = true;
        submit(store, chunk, SW_FILE_WRITE);
    } else {
        record_failure(store, SW_FILE_WRITE, status);
        sw_room_end_write(store, chunk, false);
    }
    return true;
}

/* Finishing */

/* Needs no lock. */
static sw_status outcome_of(sw_tensor_store *store, sw_transfer *transfer) {
    sw_context *context = store->context;
    SW_TRY(sw_queue_wait(context->queue, &transfer->token));
    if (!sw_file_is_direct(transfer->token.file))
        context->tensor_counts.buffered = true;
    if (transfer->direction == SW_FILE_WRITE || checksum_of(&transfer->span) == transfer->checksum)
        return SW_OK;
    return sw_fail(
        SW_ERROR_CORRUPT,
        "a tensor's bytes from offset %s are damaged in the swap file in '%s'; write them "
        "anew or load a checkpoint, and check the disk",
        sw_count_text(sw_chunk_offset(transfer->chunk)).text, context->config->offload_path);
}

static void finish(sw_tensor_store *store, sw_transfer *transfer) {
    sw_tensor_store_unlock(store);
    sw_status status = outcome_of(store, transfer);
    sw_tensor_store_lock(store);

    sw_chunk *chunk = transfer->chunk;
    transfer->chunk = NULL;
    store->mover.in_flight[transfer->direction]--;
    if (status != SW_OK)
        record_failure(store, transfer->direction, status);
    if (transfer->direction == SW_FILE_READ) {
        chunk->tensor->bytes_read += transfer->span.size;
        sw_room_end_read(store, chunk, status == SW_OK);
    } else {
        chunk->checksum = transfer->checksum;
        chunk->tensor->bytes_written += status == SW_OK ? transfer->span.size : 0;
        sw_room_end_write(store, chunk, status == SW_OK);
    }
}

static sw_transfer *oldest_complete(sw_tensor_store *store) {
    sw_transfer *oldest = NULL;
    for (size_t i = 0; i < SW_MOST_TRANSFERS; i++) {
        sw_transfer *transfer = &store->mover.transfers[i];
        if (transfer->chunk && (!oldest || transfer->number < oldest->number) &&
            sw_queue_poll(store->context->queue, &transfer->token))
            oldest = transfer;
    }
    return oldest;
}

/* Until a transfer is complete or there is a new one to start, whichever comes first. */
static void rest(sw_tensor_store *store) {
    store->mover.resting = true;
    sw_tensor_store_unlock(store);
    sw_queue_await_bell(store->context->queue, SW_BELL_OF_SCRATCH_FILES);
    sw_tensor_store_lock(store);
    store->mover.resting = false;
}

static void *run(void *argument) {
    sw_tensor_store *store = argument;
    sw_tensor_store_lock(store);
    while (!store->mover.stopping) {
        bool started = start_read(store);
        started |= start_write(store);
        sw_transfer *transfer = oldest_complete(store);
        if (transfer)
            finish(store, transfer);
        else if (!started)
            rest(store);
    }
    sw_tensor_store_unlock(store);
    return NULL;
}

void sw_mover_wake(sw_tensor_store *store) {
    if (store->mover.resting)
        sw_queue_ring_bell(store->context->queue, SW_BELL_OF_SCRATCH_FILES);
    store->mover.resting = false;
}

sw_status sw_mover_start(sw_tensor_store *store) {
    SW_TRY(sw_os_thread_start("sw-tensors", run, store, &store->mover.thread));
    store->mover.running = true;
    return SW_OK;
}

void sw_mover_stop(sw_tensor_store *store) {
    sw_tensor_store_lock(store);
    store->mover.stopping = true;
    sw_mover_wake(store);
    sw_tensor_store_unlock(store);
    if (store->mover.running)
        sw_os_thread_join(store->mover.thread);
}
