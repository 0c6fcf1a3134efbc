#include "tensor/access/copy.h"

#include <string.h>

#include "tensor/device/coherence.h"
#include "tensor/device/twin.h"
#include "tensor/memory/room.h"
#include "tensor/tensor.h"

/* A smaller copy is over before a worker has woken. */
#define LEAST_SHARED_BYTES (4 * SW_MIB)
/* A copy up to this size holds the mutex no longer than a stream would. */
#define MOST_SMALL_BYTES (8 * SW_KIB)

typedef struct copy {
    sw_hold left; /* What no slice has yet. */
    uint64_t start;
    char *data;
    sw_manner manner;
    const sw_stream_slice *slices;
    sw_status (*take)(void *user, const void *bytes, size_t size);
    void *user;
} copy;

static bool next_chunk(void *user, sw_stream_slice *slice) {
    return sw_slice_take_chunk(slice, &((copy *)user)->left);
}

/* Reading and writing */

/* The caller's memory may be this very range, acquired. */
static void copy_held(const sw_hold *hold, void *theirs) {
    if (hold->access == SW_ACCESS_READ)
        memmove(theirs, sw_hold_data(hold), hold->size);
    else
        memmove(sw_hold_data(hold), theirs, hold->size);
}

static void copy_chunk(void *user, size_t index) {
    const copy *job = user;
    const sw_hold *hold = &job->slices[index].holds[0];
    copy_held(hold, job->data + (hold->offset - job->start));
}

static sw_status copy_chunks(void *user, const sw_stream_slice *slices, size_t count) {
    copy *job = user;
    const sw_tensor_store *store = job->left.tensor->store;
    job->slices = slices;
    if (count * store->chunk_bytes > LEAST_SHARED_BYTES)
        sw_workers_run(store->context->workers, count, copy_chunk, job);
    else
        for (size_t i = 0; i < count; i++)
            copy_chunk(job, i);
    return SW_OK;
}

static sw_status copy_part(void *user, sw_hold part) {
    copy *job = user;
    job->left = part;
    return sw_stream_run(
        &(sw_stream){part.tensor->store, job->manner, next_chunk, copy_chunks, job});
}

static sw_status begin_change(sw_hold range) {
    if (!range.tensor->twin)
        return SW_OK;
    sw_tensor_store_lock(range.tensor->store);
    sw_status status = sw_twin_begin_host_use(&range);
    sw_tensor_store_unlock(range.tensor->store);
    return status;
}

static void end_change(sw_hold range) {
    if (!range.tensor->twin)
        return;
    sw_tensor_store_lock(range.tensor->store);
    sw_twin_end_host_use(&range);
    sw_tensor_store_unlock(range.tensor->store);
}

static sw_status write_range(copy *job, sw_hold range) {
    SW_TRY(begin_change(range));
    sw_status status = copy_part(job, range);
    end_change(range);
    return status;
}

/* A small range that is at hand needs no stream. Tells whether it was one. */
static bool copy_at_once(const sw_hold *range, void *data) {
    sw_tensor_store *store = range->tensor->store;
    if (range->size == 0 || range->size > MOST_SMALL_BYTES || range->tensor->twin)
        return false;
    sw_tensor_store_lock(store);
    bool ready = sw_hold_is_ready(range);
    if (ready) {
        sw_plan_note(range);
        sw_hold_begin(range);
        sw_hold_use(range);
        copy_held(range, data);
        sw_hold_end(range, SW_USED);
        sw_plan_look_ahead(store);
        sw_room_settle(store);
    }
    sw_tensor_store_unlock(store);
    return ready;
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
    if (copy_at_once(&range, data))
        return SW_OK;
    sw_stream_announce(range);
    sw_stream_prepare(tensor->store);
    sw_manner manner = range.size > tensor->store->context->budgets.host / 2 ? SW_SCANNED : SW_USED;
    copy job = {.start = range.offset, .data = data, .manner = manner};
    if (range.access != SW_ACCESS_READ)
        return write_range(&job, range);
    return sw_twin_read(
        &(sw_twin_request){.range = range, .data = data, .read_chunks = copy_part, .user = &job});
}

sw_status sw_tensor_read(sw_tensor *tensor, uint64_t offset, size_t size, void *data) {
    SW_TRY(sw_tensor_check_range(tensor, offset, size));
    return copy_range(sw_hold_of(tensor, offset, size, SW_ACCESS_READ), data);
}

sw_status sw_tensor_write(sw_tensor *tensor, uint64_t offset, size_t size, const void *data) {
    SW_TRY(sw_tensor_check_range(tensor, offset, size));
    sw_fair_lock_acquire(&tensor->turn);
    sw_status status =
        copy_range(sw_hold_of(tensor, offset, size, SW_ACCESS_OVERWRITE), (void *)data);
    sw_fair_lock_release(&tensor->turn);
    return status;
}

/* For checkpoints */

static sw_status pour_chunks(void *user, const sw_stream_slice *slices, size_t count) {
    const copy *job = user;
    sw_tensor_store *store = job->left.tensor->store;
    sw_status status = SW_OK;
    sw_stream_begin_lingering(store);
    for (size_t i = 0; i < count && status == SW_OK; i++)
        status = job->take(job->user, sw_hold_data(&slices[i].holds[0]), slices[i].holds[0].size);
    sw_stream_end_lingering(store);
    return status;
}

static sw_status pour_part(void *user, sw_hold part) {
    copy *job = user;
    job->left = part;
    return sw_stream_run(&(sw_stream){part.tensor->store, SW_PEEKED, next_chunk, pour_chunks, job});
}

sw_status sw_tensor_pour(sw_tensor *tensor,
                         sw_status (*take)(void *user, const void *bytes, size_t size),
                         void *user) {
    sw_stream_prepare(tensor->store);
    return sw_twin_read(&(sw_twin_request){
        .range = sw_hold_of(tensor, 0, tensor->bytes, SW_ACCESS_READ),
        .take = take,
        .taker = user,
        .read_chunks = pour_part,
        .user = &(copy){.take = take, .user = user},
    });
}

uint64_t sw_tensor_identify(sw_tensor *tensor, uint64_t fresh) {
    sw_tensor_store_lock(tensor->store);
    bool may_change = tensor->may_change || (tensor->twin && tensor->twin->writers > 0);
    if (tensor->contents_id == 0 && !may_change)
        tensor->contents_id = fresh;
    uint64_t id = tensor->contents_id;
    sw_tensor_store_unlock(tensor->store);
    return id;
}

static sw_hold all_of(sw_tensor *tensor) {
    return sw_hold_of(tensor, 0, tensor->bytes, SW_ACCESS_OVERWRITE);
}

sw_status sw_filler_begin(sw_filler *filler) {
    return begin_change(all_of(filler->tensor));
}

static void leave_chunk(sw_filler *filler) {
    sw_hold *hold = &filler->slice.holds[0];
    if (!hold->tensor)
        return;
    memset(hold->tensor->base + filler->filled, 0, hold->offset + hold->size - filler->filled);
    sw_slice_leave(hold->tensor->store, &filler->slice, SW_SCANNED);
    hold->tensor = NULL;
}

sw_status sw_filler_take(void *filler, const void *bytes, size_t size) {
    sw_filler *self = filler;
    sw_tensor *tensor = self->tensor;
    sw_hold *hold = &self->slice.holds[0];
    SW_TRY(sw_tensor_check_range(tensor, self->filled, size));
    for (const char *from = bytes; size > 0;) {
        if (!hold->tensor) {
            sw_hold rest =
                sw_hold_of(tensor, self->filled, tensor->bytes - self->filled, SW_ACCESS_OVERWRITE);
            sw_slice_take_chunk(&self->slice, &rest);
            sw_status status = sw_slice_enter(tensor->store, &self->slice);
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
            leave_chunk(self);
    }
    return SW_OK;
}

void sw_filler_finish(sw_filler *filler) {
    leave_chunk(filler);
    end_change(all_of(filler->tensor));
}
