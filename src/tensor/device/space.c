#include "tensor/device/space.h"

#include "tensor/device/carry.h"
#include "tensor/device/forecast.h"
#include "tensor/device/quota.h"
#include "tensor/device/remedy.h"
#include "tensor/device/replica.h"

/* A search that may take several tries. */
typedef struct search {
    sw_tensor_device_tier *tier;
    uint64_t bytes;
    sw_waiter *waiter;
    bool has_insisted;
    bool is_hopeless;
} search;

/* Making way */

static void send_down(const sw_spot *spot) {
    SW_EACH_IN_SPOT(replica, spot) {
        if (replica->dirty_pieces > 0)
            sw_carrier_enqueue(replica, SW_DOWN);
    }
}

/* One step towards a replica's being ready. */
static sw_status ready_replica(sw_replica *replica, sw_waiter *waiter) {
    if (replica->busy == 0)
        return sw_carry_down(replica, replica->pieces, waiter);
    sw_waiter_wait(waiter, replica->tensor->store);
    return SW_OK;
}

static sw_status ready_spot(const sw_spot *spot, sw_waiter *waiter) {
    SW_EACH_IN_SPOT(replica, spot) {
        if (!sw_replica_is_ready(replica))
            return ready_replica(replica, waiter);
    }
    return SW_OK;
}

sw_status sw_space_free_slab(sw_tensor_device_tier *tier, sw_spot *spot, sw_waiter *waiter) {
    if (!spot->ready)
        return ready_spot(spot, waiter);
    sw_waiter_begin(waiter);
    tier->pressed[0] |= spot->displaced_bytes > 0;
    sw_replica_clear_spot(spot);
    sw_device_tier_free_slab(tier, spot->slab);
    return SW_OK;
}

/* Finding */

/* A dirty replica cannot go before the device has caught up with its use. So a clean one goes in
 * its stead, as long as few are on their way down; beyond that, waiting costs the device nothing.
 */
static sw_spot choose_victims(sw_tensor_device_tier *tier, uint64_t bytes, uint64_t least) {
    sw_arena *arena = &tier->arena;
    sw_spot best = sw_arena_find_victims(arena, bytes, least, false);
    if (!best.slab)
        return best;
    tier->pressed[0] = true;
    send_down(&best);
    if (best.ready || tier->carriers[SW_DOWN].queued_bytes > sw_arena_reach(arena) / 4)
        return best;
    least = sw_max(least, sw_forecast_horizon(tier));
    sw_spot clean = sw_arena_find_victims(arena, bytes, least, true);
    return clean.slab ? clean : best;
}

/* It keeps the mutex. The spot need not be ready. */
static sw_status find_spot(sw_tensor_device_tier *tier, uint64_t bytes, uint64_t least,
                           sw_spot *spot) {
    sw_arena *arena = &tier->arena;
    SW_TRY(sw_arena_grow(arena, bytes, spot));
    while (!spot->slab) {
        sw_spot stale = sw_arena_find_stale_slab(arena, bytes);
        if (!stale.slab || stale.rank < least)
            break;
        send_down(&stale);
        if (!stale.ready)
            break;
        SW_TRY(sw_space_free_slab(tier, &stale, NULL));
        SW_TRY(sw_arena_grow(arena, bytes, spot));
    }
    if (!spot->slab)
        *spot = choose_victims(tier, bytes, least);
    return SW_OK;
}

static sw_status place(sw_tensor *tensor, sw_chunks extent, sw_spot *spot, sw_replica **replica) {
    bool displaces = spot->displaced_bytes > 0;
    SW_TRY(sw_replica_place(tensor, extent, spot, replica));
    if (displaces)
        sw_forecast_clean_ahead(tensor->store->tier);
    return SW_OK;
}

sw_replica *sw_space_try(sw_tensor *tensor, sw_chunks pieces, uint64_t rank) {
    sw_tensor_device_tier *tier = tensor->store->tier;
    sw_chunks extent = sw_twin_extent(tensor->twin, pieces);
    if (sw_twin_first_replica(tensor->twin, extent))
        return sw_twin_replica_of(tensor->twin, pieces);
    uint64_t bytes = sw_replica_bytes(tensor, extent);
    sw_spot spot = sw_arena_find_gap(&tier->arena, bytes);
    if (!spot.slab && sw_arena_room(&tier->arena) < sw_arena_least_slab(&tier->arena, bytes)) {
        tier->lacking = bytes;
        if (tier->arena.bytes + sw_arena_least_slab(&tier->arena, bytes) <=
            sw_arena_reach(&tier->arena))
            return NULL;
    }
    sw_replica *replica = NULL;
    if ((spot.slab || find_spot(tier, bytes, rank + 1, &spot) == SW_OK) && spot.slab && spot.ready)
        (void)place(tensor, extent, &spot, &replica);
    return replica;
}

/* Nothing is given up for what the device could not hold even then. */
static bool device_could_hold(const search *self, uint64_t least, uint64_t unpinned) {
    sw_device *device = self->tier->device;
    uint64_t unused;
    return device->ops->free_bytes(device, &unused) != SW_OK || unused + unpinned >= least;
}

/* Where no slab has a place: others are freed for a new one, and at last the tables and the device
 * are asked again. */
static sw_status rearrange(search *self) {
    sw_tensor_device_tier *tier = self->tier;
    sw_arena *arena = &tier->arena;
    uint64_t least = sw_arena_least_slab(arena, self->bytes);
    uint64_t unpinned;
    sw_spot slab = sw_arena_find_slab(arena, false, &unpinned);
    uint64_t needed = arena->bytes - unpinned + least;
    if (slab.slab && needed <= arena->context->device_sharing.tensors &&
        device_could_hold(self, least, unpinned)) {
        arena->ceiling = UINT64_MAX;
        return sw_space_free_slab(tier, &slab, self->waiter);
    }
    self->is_hopeless = self->has_insisted || needed > arena->context->device_memory.budget;
    if (self->is_hopeless)
        return SW_OK;
    self->has_insisted = true;
    arena->ceiling = UINT64_MAX;
    return sw_slab_quota_demand(tier, needed);
}

/* Either finds a spot that is ready, with the mutex kept, or comes nearer to one. */
static sw_status try_once(search *self, sw_spot *spot) {
    sw_tensor_device_tier *tier = self->tier;
    *spot = sw_arena_find_gap(&tier->arena, self->bytes);
    if (spot->slab || sw_slab_quota_seek(tier, self->bytes))
        return SW_OK;
    SW_TRY(find_spot(tier, self->bytes, 0, spot));
    if (!spot->slab)
        return rearrange(self);
    if (spot->ready)
        return SW_OK;
    sw_status status = ready_spot(spot, self->waiter);
    *spot = (sw_spot){0};
    if (status == SW_OK)
        return SW_OK;
    /* With the disk full, what is clean can still make way. */
    sw_spot clean = sw_arena_find_victims(&tier->arena, self->bytes, 0, true);
    if (!clean.slab)
        return status;
    sw_replica_clear_spot(&clean);
    return SW_OK;
}

sw_status sw_space_claim(sw_tensor *tensor, sw_chunks pieces, sw_waiter *waiter,
                         sw_replica **replica) {
    sw_tensor_device_tier *tier = tensor->store->tier;
    sw_chunks extent = sw_twin_extent(tensor->twin, pieces);
    search self = {.tier = tier, .bytes = sw_replica_bytes(tensor, extent), .waiter = waiter};
    while (!(*replica = sw_twin_replica_of(tensor->twin, pieces))) {
        SW_TRY(sw_device_tier_check(tier));
        sw_replica *overlapping = sw_twin_first_replica(tensor->twin, extent);
        sw_spot spot = {0};
        if (self.is_hopeless || (overlapping && overlapping->pins > 0))
            return sw_remedy_refuse_replica(tensor, pieces);
        if (!overlapping)
            SW_TRY(try_once(&self, &spot));
        else if (sw_replica_is_ready(overlapping))
            sw_replica_drop(overlapping);
        else
            SW_TRY(ready_replica(overlapping, waiter));
        if (spot.slab)
            return place(tensor, extent, &spot, replica);
    }
    return SW_OK;
}
