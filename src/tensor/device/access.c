#include "tensor/device/access.h"

#include <stepwell/device.h>

#include "base/os_memory.h"
#include "tensor/access/view.h"
#include "tensor/budget/share.h"
#include "tensor/device/carry.h"
#include "tensor/device/coherence.h"
#include "tensor/device/forecast.h"
#include "tensor/device/quota.h"
#include "tensor/device/replica.h"
#include "tensor/device/space.h"
#include "tensor/memory/room.h"
#include "tensor/tensor.h"

/* A caller's use of a range on the device. */
typedef struct visit {
    sw_hold range;
    sw_tensor_device_tier *tier;
    sw_waiter waiter;
} visit;

static bool changes(const visit *self) {
    return self->range.access != SW_ACCESS_READ;
}

static sw_chunks pieces_of(const sw_hold *range) {
    return sw_pieces_of(range->tensor, range->offset, range->size);
}

/* Needs no lock. */
static sw_status prepare(visit *self, sw_hold range, void *stream) {
    SW_TRY(sw_tensor_check_range(range.tensor, range.offset, range.size));
    range.for_device = true;
    *self = (visit){.range = range,
                    .waiter = {.tensor = range.tensor, .has_stream = true, .stream = stream}};
    return sw_device_tier_of(range.tensor->store, &self->tier);
}

/* Carriers cannot ask the tables for memory, so callers do that for them. */
static void lock(const visit *self) {
    sw_tensor_device_tier *tier = self->tier;
    if (changes(self))
        sw_fair_lock_acquire(&self->range.tensor->turn);
    sw_tensor_store_lock(tier->store);
    sw_share_seek_more(tier->store);
    if (tier->lacking > 0)
        (void)sw_slab_quota_seek(tier, tier->lacking);
    tier->lacking = 0;
}

static void look_ahead(sw_tensor_store *store) {
    sw_forecast_look_ahead(store);
    sw_plan_look_ahead(store);
    sw_room_settle(store);
}

static sw_status unlock(visit *self, sw_status status) {
    sw_tensor_store *store = self->tier->store;
    sw_waiter_end(&self->waiter);
    if (status == SW_OK)
        look_ahead(store);
    else
        sw_room_settle(store);
    sw_tensor_store_unlock(store);
    if (changes(self))
        sw_fair_lock_release(&self->range.tensor->turn);
    return status;
}

static sw_status announce(const visit *self) {
    const sw_hold *range = &self->range;
    SW_TRY(sw_device_tier_check(self->tier));
    if (changes(self) && range->tensor->twin->host_writers > 0)
        return sw_fail(SW_ERROR_STATE, "the tensor is acquired to be changed on the host; release "
                                       "it there before it is changed on the device");
    sw_forecast_forget_wish(range->tensor);
    sw_plan_note(range);
    return SW_OK;
}

/* Entering and leaving a replica */

/* What is overwritten needs only the pieces at its ends, if it has just a part of them. */
static sw_status fill(sw_replica *replica, const sw_hold *range, sw_waiter *waiter) {
    sw_tensor *tensor = range->tensor;
    sw_chunks pieces = pieces_of(range);
    if (range->access != SW_ACCESS_OVERWRITE)
        return sw_carry_up(replica, pieces, waiter);
    if (sw_piece_offset(tensor, pieces.first) < range->offset)
        SW_TRY(sw_carry_up(replica, (sw_chunks){pieces.first, pieces.first + 1}, waiter));
    if (sw_piece_offset(tensor, pieces.end) > range->offset + range->size)
        SW_TRY(sw_carry_up(replica, (sw_chunks){pieces.end - 1, pieces.end}, waiter));
    sw_carry_await(tensor, pieces, SW_UP, waiter);
    return SW_OK;
}

/* Makes the range usable by the stream's later work. The replica is pinned or busy. */
static sw_status enter(visit *self, sw_replica *replica, const sw_hold *range) {
    sw_device *device = self->tier->device;
    replica->leaving = false;
    SW_TRY(fill(replica, range, &self->waiter));
    bool arrived = true;
    if (replica->arriving)
        SW_TRY(device->ops->event_poll(device, replica->event, &arrived));
    replica->arriving = false;
    if (!arrived)
        sw_waiter_begin(&self->waiter);
    return sw_device_tier_follow(self->tier, self->waiter.stream, replica->event);
}

/* The replica is no longer pinned or busy for this use, and may go. */
static sw_status leave(sw_replica *replica, const sw_hold *range, sw_device_stream *stream) {
    sw_status status = sw_device_tier_extend(range->tensor->store->tier, replica->event, stream);
    sw_forecast_after_use(replica);
    sw_plan_rank_chunks(range->tensor, pieces_of(range));
    sw_replica_settle(replica);
    return status;
}

/* Acquiring */

static sw_status pin(visit *self, void **data) {
    const sw_hold *range = &self->range;
    sw_replica *replica;
    SW_TRY(sw_space_claim(range->tensor, pieces_of(range), &self->waiter, &replica));
    replica->pins++;
    /* The next ones can be read from the disk while this one comes. */
    sw_plan_look_ahead(self->tier->store);
    sw_status status = enter(self, replica, range);
    if (status != SW_OK) {
        replica->pins--;
        sw_forecast_after_use(replica);
        sw_replica_settle(replica);
        return status;
    }
    if (changes(self)) {
        replica->writers++;
        range->tensor->twin->writers++;
        sw_replica_change(replica, range->offset, range->size);
    }
    *data = sw_replica_at(replica, range->offset);
    return SW_OK;
}

static sw_status acquire(visit *self, void **data) {
    sw_tensor *tensor = self->range.tensor;
    sw_view *view = sw_os_allocate(sizeof *view);
    if (!view)
        return SW_ERROR_SYSTEM;
    *view = sw_view_of(&self->range);
    sw_status status = announce(self);
    if (status == SW_OK && view->size > 0)
        status = pin(self, data);
    if (status != SW_OK) {
        sw_os_free(view);
        return status;
    }
    sw_link_insert_before(&tensor->twin->views, &view->link);
    tensor->references++;
    return SW_OK;
}

sw_status sw_tensor_acquire_on_device(sw_tensor *tensor, uint64_t offset, size_t size,
                                      sw_access access, void *stream, void **data) {
    if (data)
        *data = NULL;
    visit self;
    SW_TRY(prepare(&self, sw_hold_of(tensor, offset, size, access), stream));
    if (!data || (unsigned)access > SW_ACCESS_OVERWRITE)
        return sw_fail(SW_ERROR_ARGUMENT, "`data` is NULL or `access` is no sw_access; pass both");
    lock(&self);
    return unlock(&self, acquire(&self, data));
}

static sw_status unpin(const sw_hold *range, bool has_changed, sw_device_stream *stream) {
    sw_twin *twin = range->tensor->twin;
    sw_replica *replica = sw_twin_replica_of(twin, pieces_of(range));
    if (has_changed) {
        replica->writers--;
        twin->writers--;
        sw_replica_change(replica, range->offset, range->size);
    }
    replica->pins--;
    return leave(replica, range, stream);
}

sw_status sw_tensor_release_on_device(sw_tensor *tensor, uint64_t offset, size_t size,
                                      void *stream) {
    SW_TRY(sw_tensor_check_range(tensor, offset, size));
    sw_tensor_store *store = tensor->store;
    SW_TRY(sw_context_check_device(store->context));
    sw_tensor_store_lock(store);
    bool has_changed;
    sw_status status = sw_view_remove(&tensor->twin->views, offset, size, &has_changed);
    if (status != SW_OK) {
        sw_tensor_store_unlock(store);
        return status;
    }
    sw_hold range = sw_hold_of(tensor, offset, size, SW_ACCESS_READ);
    if (size > 0)
        status = unpin(&range, has_changed, stream);
    if (status == SW_OK)
        look_ahead(store);
    sw_tensor_let_go(tensor);
    return status;
}

/* Copying */

static sw_status copy_in_replica(visit *self, sw_replica *replica, const sw_hold *part,
                                 char *theirs) {
    sw_device *device = self->tier->device;
    char *ours = sw_replica_at(replica, part->offset);
    replica->busy++;
    sw_status status = enter(self, replica, part);
    sw_waiter_end(&self->waiter);
    if (status == SW_OK && ours != theirs)
        status = device->ops->copy(device, self->waiter.stream, SW_DEVICE_TO_DEVICE,
                                   changes(self) ? ours : theirs, changes(self) ? theirs : ours,
                                   part->size);
    if (status == SW_OK && changes(self))
        sw_replica_change(replica, part->offset, part->size);
    replica->busy--;
    if (status == SW_OK)
        return leave(replica, part, self->waiter.stream);
    sw_replica_settle(replica);
    return status;
}

/* Between the caller's memory and the chunks, for what has no place on the device. */
static sw_status copy_in_chunks(visit *self, const sw_hold *part, char *theirs) {
    sw_tensor_device_tier *tier = self->tier;
    sw_way way = changes(self) ? SW_DOWN : SW_UP;
    SW_TRY(sw_twin_begin_host_use(part));
    sw_status status = sw_device_tier_order(tier, self->waiter.stream, tier->streams[way]);
    sw_waiter_begin(&self->waiter);
    if (changes(self))
        part->tensor->contents_id = 0;
    /* No chunk is overwritten, or pinned, before the device has shown that it can deliver. */
    if (status == SW_OK && changes(self))
        status = sw_device_tier_await(tier, SW_DOWN);
    if (status == SW_OK)
        status = sw_carry_range(part->tensor, part->offset, part->size, part->access, theirs);
    if (!changes(self)) {
        sw_status ordered = sw_device_tier_order(tier, tier->streams[SW_UP], self->waiter.stream);
        status = status == SW_OK ? ordered : status;
    }
    sw_waiter_end(&self->waiter);
    sw_twin_end_host_use(part);
    return status;
}

/* Cuts a range to its first part, which is within one replica or outside all. */
static sw_replica *first_part(sw_hold *range) {
    sw_chunks pieces = pieces_of(range);
    sw_replica *replica = sw_twin_first_replica(range->tensor->twin, pieces);
    if (!replica)
        return NULL;
    bool is_within = replica->pieces.first <= pieces.first;
    uint32_t end = is_within ? replica->pieces.end : replica->pieces.first;
    range->size = sw_min(range->size, sw_piece_offset(range->tensor, end) - range->offset);
    return is_within ? replica : NULL;
}

/* By way of a replica where there is room for one: a write then need not wait for the stream, and
 * a read may find its bytes there already. */
static sw_status copy(visit *self, char *data) {
    SW_TRY(announce(self));
    bool fits = self->range.size <= sw_arena_reach(&self->tier->arena) / 2;
    for (sw_hold left = self->range; left.size > 0;) {
        sw_hold part = left;
        sw_replica *replica = first_part(&part);
        char *theirs = data + (part.offset - self->range.offset);
        if (!replica && fits &&
            sw_space_claim(part.tensor, pieces_of(&part), &self->waiter, &replica) != SW_OK)
            replica = NULL;
        SW_TRY(replica ? copy_in_replica(self, replica, &part, theirs)
                       : copy_in_chunks(self, &part, theirs));
        left.offset += part.size;
        left.size -= part.size;
    }
    return SW_OK;
}

static sw_status copy_range(sw_hold range, void *stream, char *data) {
    visit self;
    SW_TRY(prepare(&self, range, stream));
    if (!data && range.size > 0)
        return sw_fail(SW_ERROR_ARGUMENT, "`data` is NULL; pass device memory for %s bytes",
                       sw_count_text(range.size).text);
    lock(&self);
    return unlock(&self, copy(&self, data));
}

sw_status sw_tensor_read_to_device(sw_tensor *tensor, uint64_t offset, size_t size, void *stream,
                                   void *data) {
    return copy_range(sw_hold_of(tensor, offset, size, SW_ACCESS_READ), stream, data);
}

sw_status sw_tensor_write_from_device(sw_tensor *tensor, uint64_t offset, size_t size,
                                      const void *data, void *stream) {
    return copy_range(sw_hold_of(tensor, offset, size, SW_ACCESS_OVERWRITE), stream, (char *)data);
}

/* Moving */

sw_status sw_tensor_prefetch_on_device(sw_tensor *tensor, uint64_t offset, size_t size) {
    visit self;
    SW_TRY(prepare(&self, sw_hold_of(tensor, offset, size, SW_ACCESS_READ), NULL));
    lock(&self);
    sw_tensor_device_tier *tier = self.tier;
    sw_status status = sw_device_tier_check(tier);
    if (status == SW_OK && size > 0) {
        sw_twin *twin = tensor->twin;
        sw_chunks pieces = pieces_of(&self.range);
        uint64_t most = sw_max(tier->store->context->budgets.device / tensor->chunk_bytes, 1);
        pieces.end = (uint32_t)sw_min(pieces.end, twin->whole ? pieces.end : pieces.first + most);
        uint64_t bytes = sw_replica_bytes(tensor, sw_twin_extent(twin, pieces));
        if (!sw_twin_replica_of(twin, pieces) && !sw_arena_find_gap(&tier->arena, bytes).slab)
            (void)sw_slab_quota_seek(tier, bytes);
        sw_forecast_wish(tensor, pieces);
    }
    return unlock(&self, status);
}

static sw_status move_up(visit *self) {
    sw_chunks pieces = pieces_of(&self->range);
    sw_replica *replica;
    SW_TRY(sw_space_claim(self->range.tensor, pieces, &self->waiter, &replica));
    replica->busy++;
    sw_status status = sw_carry_up(replica, pieces, &self->waiter);
    if (status == SW_OK)
        status = sw_device_tier_await(self->tier, SW_UP);
    replica->busy--;
    sw_forecast_after_use(replica);
    replica->rank = sw_plan_rank_now(self->tier->store);
    replica->leaving = false;
    sw_replica_settle(replica);
    return status;
}

sw_status sw_tensor_move_to_device(sw_tensor *tensor) {
    visit self;
    SW_TRY(prepare(&self, sw_hold_of(tensor, 0, tensor->bytes, SW_ACCESS_READ), NULL));
    self.waiter.has_stream = false;
    lock(&self);
    return unlock(&self, tensor->bytes > 0 ? move_up(&self) : SW_OK);
}
