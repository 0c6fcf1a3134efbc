#include "tensor/device/forecast.h"

#include "tensor/device/replica.h"
#include "tensor/device/space.h"
#include "tensor/memory/room.h"

enum {
    /* How many uses are looked at, and how many on the device for a tensor that rests below. */
    MOST_USES_AHEAD = 192,
    RESTING_AHEAD = 16,
    /* What is fetched early takes this part of the memory, but always this many uses. */
    AHEAD_DIVISOR = 8,
    LEAST_EARLY_USES = 2,
    MOST_REFUSALS = 2,
};

#define MOST_AHEAD (2 * SW_GIB)

static bool rests_below(const sw_tensor *tensor) {
    return tensor->rests_in_memory || tensor->rests_on_disk;
}

/* Ranks */

/* Bytes that will not be read again are the first to go, unless that would cost a copy. */
static uint64_t rank_of(const sw_replica *replica) {
    sw_outlook next = sw_plan_outlook(replica->tensor, replica->pieces, true);
    if (!next.known)
        return replica->recency;
    if (replica->dirty_pieces == 0 && (!next.use || !next.use->reads))
        return SW_FIRST_OUT;
    return next.position;
}

void sw_forecast_rank(sw_tensor *tensor, sw_chunks pieces) {
    SW_EACH_REPLICA(replica, tensor->twin, pieces) {
        replica->rank = rank_of(replica);
    }
}

uint64_t sw_forecast_horizon(const sw_tensor_device_tier *tier) {
    const sw_plan *plan = &tier->store->plan;
    return plan->following ? sw_plan_position(plan) + sw_arena_reach(&tier->arena) / 4 : 0;
}

/* The way down */

static bool is_worth_cleaning(const sw_tensor_device_tier *tier, const sw_replica *replica) {
    if (replica->dirty_pieces == 0 || replica->pins > 0 || replica->queued[SW_DOWN].next)
        return false;
    const sw_tensor_store *store = tier->store;
    bool pressed = tier->pressed[0] || tier->pressed[1];
    uint64_t far = sw_arena_reach(&tier->arena) / 2;
    sw_outlook next = sw_plan_outlook(replica->tensor, replica->pieces, false);
    if (!next.known)
        return pressed && tier->arena.turnover - replica->used_at > far;
    if (!next.use)
        return false;
    /* The host can take it from the device as well, which is better than by way of the disk. */
    if (!next.use->on_device)
        return pressed || !sw_room_is_short(store);
    return pressed && next.position > sw_plan_position(&store->plan) + far;
}

void sw_forecast_after_use(sw_replica *replica) {
    sw_tensor *tensor = replica->tensor;
    sw_tensor_store *store = tensor->store;
    replica->recency = sw_plan_tick(&store->plan);
    replica->rank = rank_of(replica);
    replica->early = replica->stuck = false;
    replica->leaving = rests_below(tensor);
    sw_replica_touch(replica);
    if (is_worth_cleaning(store->tier, replica))
        sw_carrier_enqueue(replica, SW_DOWN);
}

void sw_forecast_clean_ahead(sw_tensor_device_tier *tier) {
    for (sw_slab *slab = tier->arena.slabs; slab < tier->arena.slabs + SW_MOST_SLABS; slab++) {
        sw_spot all = {.first = slab->replicas.next, .end = &slab->replicas};
        if (!slab->memory)
            continue;
        SW_EACH_IN_SPOT(replica, &all) {
            if (replica->busy == 0 && is_worth_cleaning(tier, replica))
                sw_carrier_enqueue(replica, SW_DOWN);
        }
    }
}

/* The way up */

static sw_replica *fetch(sw_tensor *tensor, sw_chunks pieces, uint64_t rank) {
    sw_replica *replica = sw_space_try(tensor, pieces, rank);
    if (!replica)
        return NULL;
    replica->rank = sw_min(replica->rank, rank);
    if (replica->recency == SW_FIRST_OUT)
        replica->recency = sw_plan_tick(&tensor->store->plan);
    replica->leaving = false;
    if (tensor->twin->host_writers == 0)
        sw_replica_want(replica, pieces);
    replica->early = replica->early || replica->queued[SW_UP].next;
    return replica;
}

void sw_forecast_forget_wish(sw_tensor *tensor) {
    sw_twin *twin = tensor->twin;
    if (twin->wishing.next)
        sw_link_remove(&twin->wishing);
    twin->wishing = (sw_link){0};
}

static void grant_wishes(sw_tensor_device_tier *tier) {
    const sw_carrier *down = &tier->carriers[SW_DOWN];
    while (!sw_list_is_empty(&tier->wishes)) {
        sw_twin *twin = SW_MEMBER_OF(tier->wishes.next, sw_twin, wishing);
        if (!fetch(twin->tensor, twin->wish, sw_plan_rank_now(tier->store)) &&
            (down->carrying || down->queued_bytes > 0))
            return;
        sw_forecast_forget_wish(twin->tensor);
    }
}

void sw_forecast_wish(sw_tensor *tensor, sw_chunks pieces) {
    sw_tensor_device_tier *tier = tensor->store->tier;
    if (fetch(tensor, pieces, sw_plan_rank_now(tensor->store)))
        return;
    sw_forecast_forget_wish(tensor);
    tensor->twin->wish = pieces;
    sw_link_insert_before(&tier->wishes, &tensor->twin->wishing);
    grant_wishes(tier);
}

/* How far a look ahead has come, in uses on the device. */
typedef struct sweep {
    uint64_t uses;
    uint64_t bytes;
    uint64_t early_uses;
    uint64_t early_bytes;
    unsigned refusals;
} sweep;

static void fetch_for(sweep *so_far, const sw_outlook *ahead) {
    sw_tensor *tensor = ahead->use->tensor;
    sw_chunks pieces =
        sw_pieces_in_both(ahead->use->chunks, (sw_chunks){0, tensor->twin->piece_count});
    if (pieces.first >= pieces.end || (rests_below(tensor) && so_far->uses >= RESTING_AHEAD))
        return;
    sw_replica *replica = sw_twin_replica_of(tensor->twin, pieces);
    if (!replica || !sw_replica_is_all_valid(replica) || replica->leaving) {
        if (tensor->twin->host_writers > 0 || sw_plan_is_changed_before(tensor, ahead) ||
            sw_pieces_bytes(tensor, pieces) > sw_arena_reach(&tensor->store->tier->arena) / 2)
            return;
        replica = fetch(tensor, pieces, ahead->position);
        so_far->refusals += !replica;
    }
    if (replica && replica->early) {
        so_far->early_uses++;
        so_far->early_bytes += replica->bytes;
    }
}

/* It starts from the next use each time, since what it has passed may have had to make way. */
void sw_forecast_look_ahead(sw_tensor_store *store) {
    sw_tensor_device_tier *tier = store->tier;
    if (!tier || tier->fault != SW_OK)
        return;
    grant_wishes(tier);
    uint64_t reach = sw_arena_reach(&tier->arena);
    uint64_t most_early = sw_min(reach / AHEAD_DIVISOR, MOST_AHEAD);
    sweep so_far = {0};
    for (uint32_t distance = 0; distance < MOST_USES_AHEAD; distance++) {
        sw_outlook ahead = sw_plan_ahead(&store->plan, distance);
        if (!ahead.use || so_far.bytes > reach / 2 || so_far.refusals == MOST_REFUSALS ||
            (so_far.early_bytes >= most_early && so_far.early_uses >= LEAST_EARLY_USES))
            return;
        if (!ahead.use->on_device)
            continue;
        if (ahead.known && ahead.use->reads)
            fetch_for(&so_far, &ahead);
        so_far.uses++;
        so_far.bytes += sw_plan_bytes_of(&store->plan, ahead.use);
    }
}
