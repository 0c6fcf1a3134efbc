#include "tensor/device/portion.h"

#include "tensor/device/space.h"
#include "tensor/stream.h"

enum {
    /* An empty slab outlasts so many, since batches differ in length. */
    IDLE_STEPS = 8
};

/* Leaves the tables at least `theirs`. */
static sw_status ask(sw_deck *deck, uint64_t wanted, uint64_t theirs) {
    sw_vault *vault = deck->vault;
    sw_context *context = vault->context;
    sw_device_sharing *sharing = &context->device_sharing;
    uint64_t budget = context->device_memory.budget;
    uint64_t most = sw_max(sw_excess(budget, wanted), theirs);
    sw_status status = SW_OK;
    sw_vault_unlock(vault);
    sw_fair_lock_acquire(&context->lock);
    if (context->store && sharing->ask_tables && sharing->tables > most)
        status = sharing->ask_tables(context->store, most);
    sw_vault_lock(vault);
    sharing->tensors = sw_max(sharing->tensors, sw_min(wanted, budget - sharing->tables));
    deck->asked = deck->asked || sharing->tensors < wanted;
    sw_fair_lock_release(&context->lock);
    return status;
}

bool sw_portion_seek(sw_deck *deck, uint64_t bytes) {
    const sw_context *context = deck->vault->context;
    const sw_arena *arena = &deck->arena;
    uint64_t budget = context->device_memory.budget;
    uint64_t ours = context->device_sharing.tensors;
    uint64_t wanted = sw_min(arena->bytes + sw_arena_next_slab(arena, bytes), budget);
    /* Rows leave only if what the tables do not use is too little. */
    bool is_owed = !deck->asked && ours < budget / 2 &&
                   arena->bytes + sw_arena_least_slab(arena, bytes) > sw_arena_reach(arena);
    if (ours >= sw_min(wanted, arena->ceiling) || (ours >= sw_arena_reach(arena) && !is_owed))
        return false;
    (void)ask(deck, wanted, is_owed ? budget - budget / 2 : budget);
    return true;
}

sw_status sw_portion_demand(sw_deck *deck, uint64_t least) {
    return ask(deck, least, 0);
}

/* A share that falls harms nobody, so that does not wait for the context's lock. */
void sw_portion_trim(sw_deck *deck, bool all) {
    sw_arena *arena = &deck->arena;
    uint64_t before = arena->bytes;
    for (sw_slab *slab = arena->slabs; slab < arena->slabs + SW_MOST_SLABS; slab++)
        if (slab->memory && sw_list_is_empty(&slab->replicas) &&
            (all || slab->ended_steps > IDLE_STEPS))
            sw_deck_free_slab(deck, slab);
    if (all || arena->bytes < before)
        arena->context->device_sharing.tensors = arena->bytes;
}

void sw_portion_end_step(sw_deck *deck) {
    sw_arena *arena = &deck->arena;
    for (sw_slab *slab = arena->slabs; slab < arena->slabs + SW_MOST_SLABS; slab++)
        slab->ended_steps++;
    sw_portion_trim(deck, false);
    arena->ceiling = UINT64_MAX;
    deck->asked = false;
    deck->pressed[1] = deck->pressed[0];
    deck->pressed[0] = false;
}

sw_status sw_portion_give_back(sw_vault *vault, uint64_t most) {
    sw_deck *deck = vault->deck;
    _Atomic uint64_t *share = &vault->context->device_sharing.tensors;
    sw_status status = SW_OK;
    sw_vault_lock(vault);
    deck->asked = true;
    for (;;) {
        *share = sw_min(*share, sw_max(most, deck->arena.bytes));
        /* With the disk full only what is clean can go. And a lone stream may be a save's, whose
         * progress callback has called the tables. */
        bool only_ready = status != SW_OK || vault->lone_streams > 0;
        uint64_t total;
        sw_spot spot = sw_arena_find_slab(&deck->arena, only_ready, &total);
        if (!spot.slab || deck->arena.bytes <= most)
            break;
        sw_status freed = sw_space_free_slab(deck, &spot, NULL);
        status = status == SW_OK ? freed : status;
    }
    if (status == SW_OK && deck->arena.bytes > most && vault->lone_streams > 0)
        status = sw_stream_fail_as_lone(vault);
    sw_vault_unlock(vault);
    return status;
}
