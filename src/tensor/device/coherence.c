#include "tensor/device/coherence.h"

#include "tensor/device/carry.h"
#include "tensor/device/forecast.h"
#include "tensor/device/quota.h"
#include "tensor/device/replica.h"

void sw_twin_init(sw_tensor *tensor, void *memory) {
    sw_twin *twin = tensor->twin = memory;
    twin->tensor = tensor;
    twin->piece_count = sw_pieces_of(tensor, 0, tensor->bytes).end;
    twin->whole = sw_twin_is_whole(tensor->bytes, tensor->store->context->budgets.device);
    twin->pieces = (sw_twin_piece *)(twin + 1);
    twin->replicas = (sw_replica *)(twin->pieces + twin->piece_count);
    sw_list_init(&twin->views);
}

void sw_twin_close(sw_tensor *tensor) {
    sw_tensor_store *store = tensor->store;
    sw_tensor_device_tier *tier = store->tier;
    if (!tier)
        return;
    sw_forecast_forget_wish(tensor);
    for (sw_replica *replica; (replica = sw_twin_first_replica(tensor->twin, SW_ALL_PIECES));) {
        if (replica->busy > 0)
            sw_tensor_store_wait(store);
        else
            sw_replica_drop(replica);
    }
    sw_timer_forget(&tier->timer, tensor);
    tier->is_winding_up |= !sw_tensor_recurs(tensor);
    if (!sw_list_is_empty(&store->tensors)) {
        sw_forecast_look_ahead(store);
    } else if (tier->is_winding_up) {
        tier->is_winding_up = false;
        sw_slab_quota_trim(tier, true);
    }
}

void sw_twin_send_down(sw_tensor *tensor, sw_chunks pieces) {
    for (uint32_t i = pieces.first; tensor->twin && i < pieces.end; i++)
        if (tensor->twin->pieces[i].dirty)
            sw_carrier_enqueue(tensor->twin->pieces[i].replica, SW_DOWN);
}

uint64_t sw_twin_valid_bytes(const sw_tensor *tensor) {
    uint64_t bytes = 0;
    for (uint32_t i = 0; tensor->twin && i < tensor->twin->piece_count; i++)
        if (tensor->twin->pieces[i].valid)
            bytes += sw_pieces_bytes(tensor, (sw_chunks){i, i + 1});
    return bytes;
}

/* Uses of the chunks */

static sw_status check_not_lost(const sw_tensor *tensor) {
    return tensor->twin->lost ? sw_device_tier_check(tensor->store->tier) : SW_OK;
}

static sw_status flush(sw_tensor *tensor, sw_chunks pieces, sw_waiter *waiter) {
    for (sw_replica *replica; (replica = sw_twin_first_replica(tensor->twin, pieces));) {
        uint32_t end = replica->pieces.end;
        if (replica->dirty_pieces > 0)
            SW_TRY(sw_carry_down(replica, pieces, waiter));
        pieces.first = end;
    }
    return SW_OK;
}

/* None of the pieces is dirty. */
static void invalidate(sw_tensor *tensor, sw_chunks pieces, sw_waiter *waiter) {
    sw_twin *twin = tensor->twin;
    sw_carry_await(tensor, pieces, SW_UP, waiter);
    for (uint32_t i = pieces.first; i < pieces.end; i++)
        if (twin->pieces[i].replica)
            sw_replica_set(twin->pieces[i].replica, i, false, false);
}

static sw_status begin_read(sw_tensor *tensor, sw_chunks pieces, sw_waiter *waiter) {
    SW_TRY(flush(tensor, pieces, waiter));
    tensor->twin->host_readers++;
    sw_carry_await(tensor, pieces, SW_DOWN, waiter);
    return SW_OK;
}

/* Even what is to be overwritten comes down first, or a failure would lose it. */
static sw_status begin_change(sw_tensor *tensor, sw_chunks pieces, sw_waiter *waiter) {
    tensor->twin->host_writers++;
    sw_status status = flush(tensor, pieces, waiter);
    if (status == SW_OK)
        invalidate(tensor, pieces, waiter);
    else
        tensor->twin->host_writers--;
    return status;
}

sw_status sw_twin_begin_host_use(const sw_hold *use) {
    sw_tensor *tensor = use->tensor;
    if (!tensor->twin || use->size == 0)
        return SW_OK;
    SW_TRY(check_not_lost(tensor));
    if (use->access != SW_ACCESS_READ && !use->for_device && tensor->twin->writers > 0)
        return sw_fail(SW_ERROR_STATE,
                       "the tensor is acquired to be changed on the device; release "
                       "it there before it is changed on the host");
    sw_chunks pieces = sw_pieces_of(tensor, use->offset, use->size);
    sw_waiter waiter = {.tensor = tensor};
    sw_status status = use->access == SW_ACCESS_READ ? begin_read(tensor, pieces, &waiter)
                                                     : begin_change(tensor, pieces, &waiter);
    sw_waiter_end(&waiter);
    return status;
}

/* A reader of other bytes may have brought the same pieces up meanwhile. */
static void end_change(sw_tensor *tensor, sw_chunks pieces, bool refresh) {
    invalidate(tensor, pieces, NULL);
    tensor->twin->host_writers--;
    SW_EACH_REPLICA(replica, tensor->twin, pieces) {
        replica->stuck = false;
        if (refresh && !replica->leaving)
            sw_replica_want(replica, pieces);
        else if (replica->valid_pieces == 0 && sw_replica_is_ready(replica))
            sw_replica_drop(replica);
    }
}

static void end_use(const sw_hold *use, bool refresh) {
    sw_tensor *tensor = use->tensor;
    if (!tensor->twin || use->size == 0)
        return;
    if (use->access == SW_ACCESS_READ)
        tensor->twin->host_readers--;
    else
        end_change(tensor, sw_pieces_of(tensor, use->offset, use->size), refresh);
    sw_forecast_look_ahead(tensor->store);
}

void sw_twin_end_host_use(const sw_hold *use) {
    end_use(use, false);
}

void sw_twin_end_and_refresh(const sw_hold *use) {
    end_use(use, true);
}

/* Reading from both */

/* The start of a range that is newest in one place: the chunks, or the replica that it gives. */
static sw_replica *first_part(const sw_twin_request *request, sw_hold *range) {
    const sw_tensor *tensor = range->tensor;
    const sw_twin_piece *first = &tensor->twin->pieces[range->offset / tensor->chunk_bytes];
    if (first->dirty && !request->data)
        range->size = sw_min(range->size, tensor->store->tier->relay.bytes);
    sw_chunks pieces = sw_pieces_of(tensor, range->offset, range->size);
    uint32_t end = pieces.first + 1;
    for (const sw_twin_piece *next = first + 1; end < pieces.end; next++, end++)
        if (next->dirty != first->dirty || (next->dirty && next->replica != first->replica))
            break;
    range->size = sw_min(range->size, sw_piece_offset(tensor, end) - range->offset);
    return first->dirty ? first->replica : NULL;
}

/* `take` may call the tables, which may wait for the replica. So it is given a copy afterwards. */
static sw_status read_replica(const sw_twin_request *request, sw_replica *replica, sw_hold part) {
    sw_tensor_store *store = part.tensor->store;
    sw_tensor_device_tier *tier = store->tier;
    sw_waiter waiter = {.tensor = part.tensor};
    char *to =
        request->data ? request->data + (part.offset - request->range.offset) : tier->relay.memory;
    replica->busy++;
    sw_status status = sw_carry_await_users(replica, request->data ? &waiter : NULL);
    sw_tensor_store_unlock(store);
    if (status == SW_OK)
        status = sw_staging_ring_fetch(&tier->rings[SW_DOWN], to,
                                       sw_replica_at(replica, part.offset), part.size);
    sw_tensor_store_lock(store);
    sw_waiter_end(&waiter);
    replica->busy--;
    sw_replica_settle(replica);
    if (status != SW_OK || request->data)
        return status;
    sw_tensor_store_unlock(store);
    status = request->take(request->taker, to, part.size);
    sw_tensor_store_lock(store);
    return status;
}

sw_status sw_twin_read(const sw_twin_request *request) {
    sw_hold left = request->range;
    sw_tensor_store *store = left.tensor->store;
    if (!left.tensor->twin || left.size == 0)
        return request->read_chunks(request->user, left);
    sw_tensor_store_lock(store);
    sw_status status = check_not_lost(left.tensor);
    left.tensor->twin->host_readers++;
    while (left.size > 0 && status == SW_OK) {
        sw_hold part = left;
        sw_replica *replica = first_part(request, &part);
        if (replica) {
            status = read_replica(request, replica, part);
        } else {
            sw_tensor_store_unlock(store);
            status = request->read_chunks(request->user, part);
            sw_tensor_store_lock(store);
        }
        left.offset += part.size;
        left.size -= part.size;
    }
    left.tensor->twin->host_readers--;
    if (status == SW_OK)
        sw_forecast_look_ahead(store);
    sw_tensor_store_unlock(store);
    return status;
}

/* Evicting */

static sw_status refuse_acquired(void) {
    return sw_fail(SW_ERROR_STATE,
                   "the tensor is acquired on the device; release it before it is offloaded");
}

sw_status sw_twin_evict(sw_tensor *tensor) {
    sw_tensor_store *store = tensor->store;
    if (!store->tier)
        return SW_OK;
    if (!sw_list_is_empty(&tensor->twin->views))
        return refuse_acquired();
    sw_waiter waiter = {.tensor = tensor};
    sw_status status = SW_OK;
    bool was_there = false;
    sw_forecast_forget_wish(tensor);
    for (sw_replica *replica;
         status == SW_OK && (replica = sw_twin_first_replica(tensor->twin, SW_ALL_PIECES));) {
        was_there = true;
        if (replica->pins > 0)
            status = refuse_acquired();
        else if (sw_replica_is_ready(replica))
            sw_replica_drop(replica);
        else if (replica->busy > 0)
            sw_waiter_wait(&waiter, store);
        else
            status = sw_carry_down(replica, replica->pieces, &waiter);
    }
    sw_waiter_end(&waiter);
    if (status == SW_OK && was_there)
        sw_slab_quota_trim(store->tier, true);
    return status;
}
