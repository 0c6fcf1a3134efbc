#include "tensor/device/carrier.h"

#include "tensor/budget/share.h"
#include "tensor/device/carry.h"
#include "tensor/device/forecast.h"
#include "tensor/device/replica.h"
#include "tensor/memory/room.h"

static sw_carrier *carrier_of(const sw_replica *replica, sw_way way) {
    return &replica->tensor->store->tier->carriers[way];
}

void sw_carrier_enqueue(sw_replica *replica, sw_way way) {
    sw_carrier *carrier = carrier_of(replica, way);
    if (replica->queued[way].next || replica->stuck)
        return;
    sw_link_insert_before(&carrier->queue, &replica->queued[way]);
    carrier->queued_bytes += replica->bytes;
    pthread_cond_signal(&carrier->work);
}

void sw_carrier_dequeue(sw_replica *replica, sw_way way) {
    sw_carrier *carrier = carrier_of(replica, way);
    if (!replica->queued[way].next)
        return;
    sw_link_remove(&replica->queued[way]);
    replica->queued[way] = (sw_link){0};
    carrier->queued_bytes -= replica->bytes;
    if (carrier->awaited == replica)
        carrier->awaited = NULL;
}

static sw_replica *replica_at(const sw_carrier *carrier, sw_link *link) {
    return link == &carrier->queue ? NULL : SW_MEMBER_OF(link - carrier->way, sw_replica, queued);
}

/* Keeps the disk at work from one replica to the next. */
static void read_ahead(sw_carrier *carrier) {
    sw_tensor_store *store = carrier->tier->store;
    uint64_t left = sw_share_stream_bytes(store) / 2;
    for (sw_replica *next = replica_at(carrier, carrier->queue.next); next && left > 0;
         next = replica_at(carrier, next->queued[SW_UP].next)) {
        sw_tensor *tensor = next->tensor;
        for (uint32_t i = next->pieces.first; i < next->pieces.end && left > 0; i++) {
            if (!tensor->twin->pieces[i].wanted)
                continue;
            if (i < tensor->chunk_count)
                sw_room_want(store, &tensor->chunks[i], sw_plan_rank_now(store));
            left = sw_excess(left, store->chunk_bytes);
        }
    }
    sw_room_settle(store);
}

/* No piece that is wanted is loading, so this never waits while the host could start a change. */
static void take_up(sw_carrier *carrier, sw_replica *replica) {
    const sw_twin_piece *pieces = replica->tensor->twin->pieces;
    sw_carrier_dequeue(replica, SW_UP);
    replica->busy++;
    read_ahead(carrier);
    for (uint32_t i = replica->pieces.first; i < replica->pieces.end && !replica->stuck; i++) {
        uint32_t end = i;
        while (end < replica->pieces.end && pieces[end].wanted)
            end++;
        bool failed = sw_carry_up(replica, (sw_chunks){i, end}, NULL) != SW_OK;
        replica->stuck = replica->stuck || failed;
    }
    replica->busy--;
    sw_replica_settle(replica);
}

/* The caller runs ahead of the device. While the carrier waits for that, it has no hold on the
 * replica, so closing its tensor need not wait as well. */
static void take_down(sw_carrier *carrier, sw_replica *replica) {
    carrier->awaited = replica;
    (void)sw_carry_await_users(replica, NULL);
    if (!carrier->awaited)
        return;
    sw_carrier_dequeue(replica, SW_DOWN);
    if (replica->writers == 0)
        (void)sw_carry_down(replica, replica->pieces, NULL);
}

void *sw_carrier_run(void *argument) {
    sw_carrier *carrier = argument;
    sw_tensor_store *store = carrier->tier->store;
    sw_tensor_store_lock(store);
    while (!carrier->tier->stopping) {
        sw_replica *replica = replica_at(carrier, carrier->queue.next);
        if (!replica) {
            pthread_cond_wait(&carrier->work, &store->mutex);
            continue;
        }
        carrier->carrying = true;
        if (carrier->way == SW_UP)
            take_up(carrier, replica);
        else
            take_down(carrier, replica);
        carrier->carrying = false;
        if (carrier->way == SW_DOWN)
            sw_forecast_look_ahead(store);
    }
    sw_tensor_store_unlock(store);
    return NULL;
}
