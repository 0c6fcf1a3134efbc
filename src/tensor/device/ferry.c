#include "tensor/device/ferry.h"

#include "tensor/device/carry.h"
#include "tensor/device/forecast.h"
#include "tensor/device/replica.h"
#include "tensor/room.h"
#include "tensor/share.h"

static sw_ferry *ferry_of(const sw_replica *replica, sw_way way) {
    return &replica->tensor->vault->deck->ferries[way];
}

void sw_ferry_enqueue(sw_replica *replica, sw_way way) {
    sw_ferry *ferry = ferry_of(replica, way);
    if (replica->queued[way].next || replica->stuck)
        return;
    sw_link_insert_before(&ferry->queue, &replica->queued[way]);
    ferry->queued_bytes += replica->bytes;
    pthread_cond_signal(&ferry->work);
}

void sw_ferry_dequeue(sw_replica *replica, sw_way way) {
    sw_ferry *ferry = ferry_of(replica, way);
    if (!replica->queued[way].next)
        return;
    sw_link_remove(&replica->queued[way]);
    replica->queued[way] = (sw_link){0};
    ferry->queued_bytes -= replica->bytes;
    if (ferry->awaited == replica)
        ferry->awaited = NULL;
}

static sw_replica *replica_at(const sw_ferry *ferry, sw_link *link) {
    return link == &ferry->queue ? NULL : SW_MEMBER_OF(link - ferry->way, sw_replica, queued);
}

/* Keeps the disk at work from one replica to the next. */
static void read_ahead(sw_ferry *ferry) {
    sw_vault *vault = ferry->deck->vault;
    uint64_t left = sw_share_stream_bytes(vault) / 2;
    for (sw_replica *next = replica_at(ferry, ferry->queue.next); next && left > 0;
         next = replica_at(ferry, next->queued[SW_UP].next)) {
        sw_tensor *tensor = next->tensor;
        for (uint32_t i = next->pieces.first; i < next->pieces.end && left > 0; i++) {
            if (!tensor->twin->pieces[i].wanted)
                continue;
            if (i < tensor->chunk_count)
                sw_room_want(vault, &tensor->chunks[i], sw_plan_rank_now(vault));
            left = sw_excess(left, vault->chunk_bytes);
        }
    }
    sw_room_settle(vault);
}

/* No piece that is wanted is loading, so this never waits while the host could start a change. */
static void take_up(sw_ferry *ferry, sw_replica *replica) {
    const sw_piece *pieces = replica->tensor->twin->pieces;
    sw_ferry_dequeue(replica, SW_UP);
    replica->busy++;
    read_ahead(ferry);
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

/* The caller runs ahead of the device. While the ferry waits for that, it has no hold on the
 * replica, so closing its tensor need not wait as well. */
static void take_down(sw_ferry *ferry, sw_replica *replica) {
    ferry->awaited = replica;
    (void)sw_carry_await_users(replica, NULL);
    if (!ferry->awaited)
        return;
    sw_ferry_dequeue(replica, SW_DOWN);
    if (replica->writers == 0)
        (void)sw_carry_down(replica, replica->pieces, NULL);
}

void *sw_ferry_run(void *argument) {
    sw_ferry *ferry = argument;
    sw_vault *vault = ferry->deck->vault;
    sw_vault_lock(vault);
    while (!ferry->deck->stopping) {
        sw_replica *replica = replica_at(ferry, ferry->queue.next);
        if (!replica) {
            pthread_cond_wait(&ferry->work, &vault->mutex);
            continue;
        }
        ferry->carrying = true;
        if (ferry->way == SW_UP)
            take_up(ferry, replica);
        else
            take_down(ferry, replica);
        ferry->carrying = false;
        if (ferry->way == SW_DOWN)
            sw_forecast_look_ahead(vault);
    }
    sw_vault_unlock(vault);
    return NULL;
}
