#include "tensor/mover.h"

#include "base/os_thread.h"
#include "kernels/checksum/checksum.h"
#include "tensor/room.h"

/* Each way: enough to keep a disk busy. More would only delay a chunk that a caller waits for. */
#define MOST_IN_FLIGHT (32 * SW_MIB)

static uint64_t checksum_of(const sw_file_span *span) {
    return sw_checksummer_best()->once(span->buffer, span->size);
}

static void record_failure(sw_vault *vault, sw_file_direction direction, sw_status status) {
    vault->failure_statuses[direction] = status;
    vault->failures[direction] = sw_failure_save();
}

/* Starting */

static void submit(sw_vault *vault, sw_chunk *chunk, sw_file_direction direction) {
    sw_mover *mover = &vault->mover;
    const sw_swap *space = sw_homes_space_of(&vault->homes, chunk);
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
    sw_room_put(vault, chunk, direction == SW_FILE_READ ? SW_READING : SW_WRITING);

    sw_vault_unlock(vault);
    if (direction == SW_FILE_WRITE)
        transfer->checksum = checksum_of(&transfer->span);
    sw_queue_submit_ringing(vault->context->queue, SW_BELL_OF_SCRATCH_FILES, &transfer->token,
                            space->file, direction, &transfer->span, 1);
    sw_vault_lock(vault);
}

static bool may_start(const sw_vault *vault, sw_file_direction direction) {
    bool reads = direction == SW_FILE_READ;
    return vault->mover.in_flight[direction] < SW_MOST_TRANSFERS / 2 &&
           vault->bytes_in[reads ? SW_READING : SW_WRITING] < MOST_IN_FLIGHT;
}

static bool start_read(sw_vault *vault) {
    sw_chunk *chunk = sw_room_first(vault, SW_URGENT);
    if (!chunk)
        chunk = sw_room_first(vault, SW_TO_READ);
    if (!chunk || !may_start(vault, SW_FILE_READ))
        return false;
    submit(vault, chunk, SW_FILE_READ);
    return true;
}

static bool start_write(sw_vault *vault) {
    sw_chunk *chunk = sw_room_first(vault, SW_TO_WRITE);
    if (!chunk || !may_start(vault, SW_FILE_WRITE))
        return false;
    sw_status status = SW_OK;
    if (!chunk->has_slot)
        status = sw_swap_take(sw_homes_space_of(&vault->homes, chunk), &chunk->slot);
    if (status == SW_OK) {
        chunk->has_slot = true;
        submit(vault, chunk, SW_FILE_WRITE);
    } else {
        record_failure(vault, SW_FILE_WRITE, status);
        sw_room_end_write(vault, chunk, false);
    }
    return true;
}

/* Finishing */

/* Needs no lock. */
static sw_status outcome_of(sw_vault *vault, sw_transfer *transfer) {
    sw_context *context = vault->context;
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

static void finish(sw_vault *vault, sw_transfer *transfer) {
    sw_vault_unlock(vault);
    sw_status status = outcome_of(vault, transfer);
    sw_vault_lock(vault);

    sw_chunk *chunk = transfer->chunk;
    transfer->chunk = NULL;
    vault->mover.in_flight[transfer->direction]--;
    if (status != SW_OK)
        record_failure(vault, transfer->direction, status);
    if (transfer->direction == SW_FILE_READ) {
        chunk->tensor->bytes_read += transfer->span.size;
        sw_room_end_read(vault, chunk, status == SW_OK);
    } else {
        chunk->checksum = transfer->checksum;
        chunk->tensor->bytes_written += status == SW_OK ? transfer->span.size : 0;
        sw_room_end_write(vault, chunk, status == SW_OK);
    }
}

static sw_transfer *oldest_complete(sw_vault *vault) {
    sw_transfer *oldest = NULL;
    for (size_t i = 0; i < SW_MOST_TRANSFERS; i++) {
        sw_transfer *transfer = &vault->mover.transfers[i];
        if (transfer->chunk && (!oldest || transfer->number < oldest->number) &&
            sw_queue_poll(vault->context->queue, &transfer->token))
            oldest = transfer;
    }
    return oldest;
}

/* Until a transfer is complete or there is a new one to start, whichever comes first. */
static void rest(sw_vault *vault) {
    vault->mover.resting = true;
    sw_vault_unlock(vault);
    sw_queue_await_bell(vault->context->queue, SW_BELL_OF_SCRATCH_FILES);
    sw_vault_lock(vault);
    vault->mover.resting = false;
}

static void *run(void *argument) {
    sw_vault *vault = argument;
    sw_vault_lock(vault);
    while (!vault->mover.stopping) {
        bool started = start_read(vault);
        started |= start_write(vault);
        sw_transfer *transfer = oldest_complete(vault);
        if (transfer)
            finish(vault, transfer);
        else if (!started)
            rest(vault);
    }
    sw_vault_unlock(vault);
    return NULL;
}

void sw_mover_wake(sw_vault *vault) {
    if (vault->mover.resting)
        sw_queue_ring_bell(vault->context->queue, SW_BELL_OF_SCRATCH_FILES);
    vault->mover.resting = false;
}

sw_status sw_mover_start(sw_vault *vault) {
    SW_TRY(sw_os_thread_start("sw-tensors", run, vault, &vault->mover.thread));
    vault->mover.running = true;
    return SW_OK;
}

void sw_mover_stop(sw_vault *vault) {
    sw_vault_lock(vault);
    vault->mover.stopping = true;
    sw_mover_wake(vault);
    sw_vault_unlock(vault);
    if (vault->mover.running)
        sw_os_thread_join(vault->mover.thread);
}
