#include "tensor/device/carry.h"

#include "base/os_thread.h"
#include "tensor/access/stream.h"
#include "tensor/device/replica.h"

typedef struct passage {
    sw_hold left; /* What no slice has yet. */
    uint64_t start;
    char *memory;
    bool broke_off; /* Within a chunk, on the way down. */
} passage;

static bool next_chunk(void *user, sw_stream_slice *slice) {
    return sw_slice_take_chunk(slice, &((passage *)user)->left);
}

static sw_status pass_chunks(void *user, const sw_stream_slice *slices, size_t count) {
    passage *self = user;
    const sw_hold *first = &slices[0].holds[0];
    const sw_hold *last = &slices[count - 1].holds[0];
    sw_staging_ring *rings = first->tensor->store->tier->rings;
    char *memory = self->memory + (first->offset - self->start);
    size_t bytes = last->offset + last->size - first->offset;
    if (first->access == SW_ACCESS_READ)
        return sw_staging_ring_send(&rings[SW_UP], memory, sw_hold_data(first), bytes);
    sw_status status = sw_staging_ring_fetch(&rings[SW_DOWN], sw_hold_data(first), memory, bytes);
    self->broke_off = status != SW_OK;
    return status;
}

sw_status sw_carry_range(sw_tensor *tensor, uint64_t offset, uint64_t size, sw_access access,
                         char *memory) {
    sw_tensor_store *store = tensor->store;
    passage self = {sw_hold_of(tensor, offset, size, access), offset, memory, false};
    self.left.for_device = true;
    sw_tensor_store_unlock(store);
    sw_status status = sw_stream_run(&(sw_stream){store, SW_USED, next_chunk, pass_chunks, &self});
    sw_tensor_store_lock(store);
    /* The chunks are no loss while a replica has their newest bytes. */
    if (!self.broke_off || tensor->twin->pieces[offset / tensor->chunk_bytes].saving)
        return status;
    tensor->twin->lost = true;
    return sw_device_tier_fail(store->tier);
}

static sw_status carry_pieces(sw_replica *replica, sw_chunks run, sw_access access) {
    sw_tensor *tensor = replica->tensor;
    uint64_t offset = sw_piece_offset(tensor, run.first);
    return sw_carry_range(tensor, offset, sw_pieces_bytes(tensor, run), access,
                          sw_replica_at(replica, offset));
}

static bool is_any_moving(const sw_twin *twin, sw_chunks pieces, sw_way way) {
    for (uint32_t i = pieces.first; i < pieces.end; i++)
        if (way == SW_UP ? twin->pieces[i].loading : twin->pieces[i].saving)
            return true;
    return false;
}

void sw_carry_await(sw_tensor *tensor, sw_chunks pieces, sw_way way, sw_waiter *waiter) {
    while (is_any_moving(tensor->twin, pieces, way))
        sw_waiter_wait(waiter, tensor->store);
}

/* Up */

static sw_status load(sw_replica *replica, sw_chunks run) {
    sw_tensor_device_tier *tier = replica->tensor->store->tier;
    sw_twin_piece *pieces = replica->tensor->twin->pieces;
    SW_TRY(sw_device_tier_follow(tier, tier->streams[SW_UP], replica->event));
    for (uint32_t i = run.first; i < run.end; i++) {
        pieces[i].loading = true;
        pieces[i].wanted = false;
    }
    sw_status status = carry_pieces(replica, run, SW_ACCESS_READ);
    sw_status ordered = sw_device_tier_extend(tier, replica->event, tier->streams[SW_UP]);
    status = ordered == SW_OK ? status : ordered;
    replica->arriving = true;
    for (uint32_t i = run.first; i < run.end; i++) {
        pieces[i].loading = false;
        sw_replica_set(replica, i, status == SW_OK, false);
    }
    pthread_cond_broadcast(&tier->store->changed);
    return status;
}

sw_status sw_carry_up(sw_replica *replica, sw_chunks range, sw_waiter *waiter) {
    const sw_twin_piece *pieces = replica->tensor->twin->pieces;
    for (uint32_t i = range.first; i < range.end;) {
        uint32_t end = i;
        while (end < range.end && !pieces[end].valid && !pieces[end].loading)
            end++;
        if (pieces[i].valid) {
            i++;
        } else if (pieces[i].loading) {
            sw_waiter_wait(waiter, replica->tensor->store);
        } else {
            sw_waiter_begin(waiter);
            SW_TRY(load(replica, (sw_chunks){i, end}));
        }
    }
    return SW_OK;
}

/* Down */

sw_status sw_carry_await_users(sw_replica *replica, sw_waiter *waiter) {
    sw_tensor_device_tier *tier = replica->tensor->store->tier;
    SW_TRY(sw_device_tier_follow(tier, tier->streams[SW_DOWN], replica->event));
    sw_waiter_begin(waiter);
    uint64_t start = sw_os_nanoseconds();
    sw_status status = sw_device_tier_await(tier, SW_DOWN);
    if (waiter)
        waiter->excused += sw_os_nanoseconds() - start;
    return status;
}

/* No chunk is pinned while the device is still at work. A chunk that is overwritten is unspecified
 * for a while, which a reader of its unchanged bytes must not see. */
static sw_status save(sw_replica *replica, sw_chunks run, sw_waiter *waiter) {
    sw_twin *twin = replica->tensor->twin;
    for (uint32_t i = run.first; i < run.end; i++) {
        twin->pieces[i].saving = true;
        twin->pieces[i].touched = replica->writers > 0;
    }
    sw_access access = twin->host_readers > 0 ? SW_ACCESS_WRITE : SW_ACCESS_OVERWRITE;
    sw_status status = sw_carry_await_users(replica, waiter);
    if (status == SW_OK)
        status = carry_pieces(replica, run, access);
    for (uint32_t i = run.first; i < run.end; i++) {
        twin->pieces[i].saving = false;
        sw_replica_set(replica, i, true, status != SW_OK || twin->pieces[i].touched);
    }
    pthread_cond_broadcast(&replica->tensor->store->changed);
    return status;
}

sw_status sw_carry_down(sw_replica *replica, sw_chunks range, sw_waiter *waiter) {
    const sw_twin_piece *pieces = replica->tensor->twin->pieces;
    sw_status status = SW_OK;
    range = sw_pieces_in_both(range, replica->pieces);
    replica->busy++;
    for (uint32_t i = range.first; i < range.end && status == SW_OK;) {
        uint32_t end = i;
        while (end < range.end && pieces[end].dirty && !pieces[end].saving)
            end++;
        if (pieces[i].saving) {
            sw_waiter_wait(waiter, replica->tensor->store);
        } else if (pieces[i].dirty) {
            status = save(replica, (sw_chunks){i, end}, waiter);
            i = end;
        } else {
            i++;
        }
    }
    replica->busy--;
    replica->stuck = status != SW_OK;
    sw_replica_settle(replica);
    return status;
}
