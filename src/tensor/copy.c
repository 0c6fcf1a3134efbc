#include "tensor/copy.h"

#include <string.h>

#include "tensor/share.h"

/* A smaller copy is over before a worker has woken. */
#define LEAST_SHARED_BYTES (4 * SW_MIB)

typedef struct copy {
    sw_hold left; /* What no station has yet. */
    uint64_t start;
    char *data;
    const sw_station *stations;
    sw_status (*take)(void *user, const void *bytes, size_t size);
    void *user;
} copy;

static sw_hold first_chunk_of(sw_hold range) {
    size_t chunk_bytes = range.tensor->chunk_bytes;
    range.size = sw_min(range.size, chunk_bytes - range.offset % chunk_bytes);
    return range;
}

static bool next_chunk(void *user, sw_station *station) {
    sw_hold *left = &((copy *)user)->left;
    station->holds[0] = first_chunk_of(*left);
    left->offset += station->holds[0].size;
    left->size -= station->holds[0].size;
    return station->holds[0].size > 0;
}

/* Reading and writing */

static void copy_chunk(void *user, size_t index) {
    const copy *job = user;
    const sw_hold *hold = &job->stations[index].holds[0];
    char *theirs = job->data + (hold->offset - job->start);
    /* The caller's memory may be this very range, acquired. */
    if (hold->access == SW_ACCESS_READ)
        memmove(theirs, sw_hold_data(hold), hold->size);
    else
        memmove(sw_hold_data(hold), theirs, hold->size);
}

static sw_status copy_chunks(void *user, const sw_station *stations, size_t count) {
    copy *job = user;
    const sw_vault *vault = job->left.tensor->vault;
    job->stations = stations;
    if (count * vault->chunk_bytes > LEAST_SHARED_BYTES)
        sw_workers_run(vault->context->workers, count, copy_chunk, job);
    else
        for (size_t i = 0; i < count; i++)
            copy_chunk(job, i);
    return SW_OK;
}

static sw_status copy_range(sw_hold range, void *data) {
    sw_tensor *tensor = range.tensor;
    if (!data && range.size > 0)
        return sw_fail(SW_ERROR_ARGUMENT, "`data` is NULL; pass memory for %s bytes",
                       sw_count_text(range.size).text);
    uintptr_t ours = (uintptr_t)tensor->base + range.offset;
    uintptr_t distance = sw_max(ours, (uintptr_t)data) - sw_min(ours, (uintptr_t)data);
    if (distance > 0 && distance < range.size)
        return sw_fail(SW_ERROR_ARGUMENT,
                       "`data` overlaps the range at another offset; copy it elsewhere first");
    sw_stream_announce(tensor, range.offset, range.size, range.access);
    copy job = {.left = range, .start = range.offset, .data = data};
    sw_manner manner = range.size > tensor->vault->context->budgets.host / 2 ? SW_SCANNED : SW_USED;
    return sw_stream_run(&(sw_stream){tensor->vault, manner, next_chunk, copy_chunks, &job});
}

sw_status sw_tensor_read(sw_tensor *tensor, uint64_t offset, size_t size, void *data) {
    SW_TRY(sw_tensor_check_range(tensor, offset, size));
    return copy_range((sw_hold){tensor, offset, size, SW_ACCESS_READ}, data);
}

sw_status sw_tensor_write(sw_tensor *tensor, uint64_t offset, size_t size, const void *data) {
    SW_TRY(sw_tensor_check_range(tensor, offset, size));
    sw_fair_lock_acquire(&tensor->turn);
    sw_status status =
        copy_range((sw_hold){tensor, offset, size, SW_ACCESS_OVERWRITE}, (void *)data);
    sw_fair_lock_release(&tensor->turn);
    return status;
}

/* For checkpoints */

static sw_status pour_chunks(void *user, const sw_station *stations, size_t count) {
    const copy *job = user;
    for (size_t i = 0; i < count; i++)
        SW_TRY(
            job->take(job->user, sw_hold_data(&stations[i].holds[0]), stations[i].holds[0].size));
    return SW_OK;
}

sw_status sw_tensor_pour(sw_tensor *tensor,
                         sw_status (*take)(void *user, const void *bytes, size_t size),
                         void *user) {
    copy job = {.left = {tensor, 0, tensor->bytes, SW_ACCESS_READ}, .take = take, .user = user};
    return sw_stream_run(&(sw_stream){tensor->vault, SW_PEEKED, next_chunk, pour_chunks, &job});
}

uint64_t sw_tensor_identify(sw_tensor *tensor, uint64_t fresh) {
    sw_vault_lock(tensor->vault);
    if (tensor->contents_id == 0 && !tensor->may_change)
        tensor->contents_id = fresh;
    uint64_t id = tensor->contents_id;
    sw_vault_unlock(tensor->vault);
    return id;
}

sw_status sw_filler_take(void *filler, const void *bytes, size_t size) {
    sw_filler *self = filler;
    sw_tensor *tensor = self->tensor;
    sw_hold *hold = &self->station.holds[0];
    SW_TRY(sw_tensor_check_range(tensor, self->filled, size));
    for (const char *from = bytes; size > 0;) {
        if (!hold->tensor) {
            *hold = first_chunk_of(
                (sw_hold){tensor, self->filled, tensor->bytes - self->filled, SW_ACCESS_OVERWRITE});
            sw_status status = sw_station_enter(tensor->vault, &self->station);
            if (status != SW_OK) {
                hold->tensor = NULL;
                return status;
            }
        }
        size_t taken = sw_min(size, hold->offset + hold->size - self->filled);
        memcpy(tensor->base + self->filled, from, taken);
        self->filled += taken;
        from += taken;
        size -= taken;
        if (self->filled == hold->offset + hold->size)
            sw_filler_finish(self);
    }
    return SW_OK;
}

void sw_filler_finish(sw_filler *filler) {
    sw_hold *hold = &filler->station.holds[0];
    if (!hold->tensor)
        return;
    memset(hold->tensor->base + filler->filled, 0, hold->offset + hold->size - filler->filled);
    sw_station_leave(hold->tensor->vault, &filler->station, SW_SCANNED);
    hold->tensor = NULL;
}
