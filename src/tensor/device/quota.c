#include "tensor/device/quota.h"

#include "tensor/access/stream.h"
#include "tensor/device/space.h"

enum {
    /* An empty slab outlasts so many, since batches differ in length. */
    IDLE_STEPS = 8
};

/* Leaves the tables at least `theirs`. */
static sw_status ask(sw_tensor_device_tier *tier, uint64_t wanted, uint64_t theirs) {
    sw_tensor_store *store = tier->store;
    sw_context *context = store->context;
    sw_device_sharing *sharing = &context->device_sharing;
    uint64_t budget = context->device_memory.budget;
    uint64_t most = sw_max(sw_excess(budget, wanted), theirs);
    sw_status status = SW_OK;
    sw_tensor_store_unlock(store);
    sw_fair_lock_acquire(&context->lock);
    if (context->table_store && sharing->ask_tables && sharing->tables > most)
        status = sharing->ask_tables(context->table_store, most);
    sw_tensor_store_lock(store);
    sharing->tensors = sw_max(sharing->tensors, sw_min(wanted, budget - sharing->tables));
    tier->asked = tier->asked || sharing->tensors < wanted;
    sw_fair_lock_release(&context->lock);
    return status;
}

bool sw_slab_quota_seek(sw_tensor_device_tier *tier, uint64_t bytes) {
    const sw_context *context = tier->store->context;
    const sw_arena *arena = &tier->arena;
    uint64_t budget = context->device_memory.budget;
    uint64_t ours = context->device_sharing.tensors;
    uint64_t wanted = sw_min(arena->bytes + sw_arena_next_slab(arena, bytes), budget);
    /* Rows leave only if what the tables do not use is too little. */
    bool is_owed = !tier->asked && ours < budget / 2 &&
                   arena->bytes + sw_arena_least_slab(arena, bytes) > sw_arena_reach(arena);
    if (ours >= sw_min(wanted, arena->ceiling) || (ours >= sw_arena_reach(arena) && !is_owed))
        return false;
    (void)ask(tier, wanted, is_owed ? budget - budget / 2 : budget);
    return true;
}

sw_status sw_slab_quota_demand(sw_tensor_device_tier *tier, uint64_t least) {
    return ask(tier, least, 0);
}

/* A share that falls harms nobody, so that does not wait for the context's lock. */
void sw_slab_quota_trim(sw_tensor_device_tier *tier, bool all) {
    sw_arena *arena = &tier->arena;
    uint64_t before = arena->bytes;
    for (sw_slab *slab = arena->slabs; slab < arena->slabs + SW_MOST_SLABS; slab++)
        if (slab->memory && sw_list_is_empty(&slab->replicas) &&
            (all || slab->ended_steps > IDLE_STEPS))
            sw_device_tier_free_slab(tier, slab);
    if (all || arena->bytes < before)
        arena->context->device_sharing.tensors = arena->bytes;
}

void sw_slab_quota_end_step(sw_tensor_device_tier *tier) {
    sw_arena *arena = &tier->arena;
    for (sw_slab *slab = arena->slabs; slab < arena->slabs + SW_MOST_SLABS; slab++)
        slab->ended_steps++;
    sw_slab_quota_trim(tier, false);
    arena->ceiling = UINT64_MAX;
    tier->asked = false;
    tier->pressed[1] = tier->pressed[0];
    tier->pressed[0] = false;
}

sw_status sw_slab_quota_give_back(sw_tensor_store *store, uint64_t most) {
    sw_tensor_device_tier *tier = store->tier;
    _Atomic uint64_t *share = &store->context->device_sharing.tensors;
    sw_status status = SW_OK;
    sw_tensor_store_lock(store);
    tier->asked = true;
    for (;;) {
        *share = sw_min(*share, sw_max(most, tier->arena.bytes));
        /* With the disk full only what is clean can go. And a lone stream may be a save's, whose
         * progress callback has called the tables. */
        bool only_ready = status != SW_OK || store->lone_streams > 0;
        uint64_t total;
        sw_spot spot = sw_arena_find_slab(&tier->arena, only_ready, &total);
        if (!spot.slab || tier->arena.bytes <= most)
            break;
        sw_status freed = sw_space_free_slab(tier, &spot, NULL);
        status = status == SW_OK ? freed : status;
    }
    if (status == SW_OK && tier->arena.bytes > most && store->lone_streams > 0)
        status = sw_stream_fail_as_lone(store);
    sw_tensor_store_unlock(store);
    return status;
}
