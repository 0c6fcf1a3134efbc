#include "tensor/adamw/borrow.h"

#include "tensor/device/coherence.h"
#include "tensor/device/forecast.h"
#include "tensor/device/replica.h"

/* A change beside a view's is left for the host's side to refuse. */
static sw_replica *lendable(const sw_twin *twin, sw_access access) {
    if (twin->piece_count == 0 || twin->host_writers > 0 ||
        (access != SW_ACCESS_READ && twin->writers > 0))
        return NULL;
    sw_replica *replica = sw_twin_replica_of(twin, (sw_chunks){0, twin->piece_count});
    return replica && replica->dirty_pieces > 0 && sw_replica_is_all_valid(replica) ? replica
                                                                                    : NULL;
}

static sw_status lend(sw_replica *replica, sw_access access) {
    sw_tensor *tensor = replica->tensor;
    sw_tensor_device_tier *tier = tensor->store->tier;
    SW_TRY(sw_device_tier_follow(tier, tier->streams[SW_DOWN], replica->event));
    sw_carrier_dequeue(replica, SW_DOWN);
    replica->busy++;
    tensor->twin->lent = true;
    if (access != SW_ACCESS_READ) {
        replica->writers++;
        tensor->twin->writers++;
        sw_replica_change(replica, 0, tensor->bytes);
    }
    return SW_OK;
}

static void take_back(sw_replica *replica, sw_access access) {
    sw_tensor *tensor = replica->tensor;
    replica->busy--;
    tensor->twin->lent = false;
    if (access != SW_ACCESS_READ) {
        replica->writers--;
        tensor->twin->writers--;
    }
    sw_forecast_after_use(replica);
    sw_replica_settle(replica);
}

sw_status sw_borrow_begin(sw_tensor *tensor, sw_access access, bool may_lend) {
    sw_twin *twin = tensor->twin;
    sw_status status = SW_OK;
    if (twin && twin->borrowers == 0) {
        sw_hold all = sw_hold_of(tensor, 0, tensor->bytes, access);
        sw_tensor_store_lock(tensor->store);
        sw_replica *replica = may_lend ? lendable(twin, access) : NULL;
        status = replica ? lend(replica, access) : sw_twin_begin_host_use(&all);
        sw_tensor_store_unlock(tensor->store);
    }
    if (twin && status == SW_OK)
        twin->borrowers++;
    return status;
}

void sw_borrow_end(sw_tensor *tensor, sw_access access) {
    sw_twin *twin = tensor->twin;
    if (!twin || --twin->borrowers > 0)
        return;
    sw_hold all = sw_hold_of(tensor, 0, tensor->bytes, access);
    sw_tensor_store_lock(tensor->store);
    if (twin->lent)
        take_back(&twin->replicas[0], access);
    else
        sw_twin_end_and_refresh(&all);
    sw_tensor_store_unlock(tensor->store);
}
