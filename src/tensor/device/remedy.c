#include "tensor/device/remedy.h"

#include "tensor/device/replica.h"

/* Under another budget, other tensors are on the device as a whole. */
static uint64_t bytes_under(uint64_t budget, const sw_tensor *tensor, sw_chunks pieces) {
    if (sw_twin_is_whole(tensor->bytes, budget))
        pieces = (sw_chunks){0, tensor->twin->piece_count};
    return sw_replica_bytes(tensor, pieces);
}

#define EACH_PINNED(replica, arena)                                                           \
    for (const sw_slab *slab = (arena)->slabs; slab < (arena)->slabs + SW_MOST_SLABS; slab++) \
        for (const sw_replica *(replica) = (const void *)slab->replicas.next;                 \
             slab->memory && &(replica)->link != &slab->replicas;                             \
             (replica) = (const void *)(replica)->link.next)                                  \
            if ((replica)->pins > 0)

/* Wherever the views may lie, and beside what the tables have. */
static uint64_t needed_under(uint64_t budget, const sw_tensor *tensor, sw_chunks pieces) {
    const sw_arena *arena = &tensor->store->tier->arena;
    uint64_t wanted = bytes_under(budget, tensor, pieces);
    uint64_t largest = wanted;
    EACH_PINNED(replica, arena) {
        largest = sw_max(largest, bytes_under(budget, replica->tensor, replica->pieces));
    }
    uint64_t needed = sw_arena_needed_for(arena, budget, largest);
    EACH_PINNED(replica, arena) {
        uint64_t pinned = bytes_under(budget, replica->tensor, replica->pieces);
        needed += sw_arena_blocked_by(arena, budget, pinned, largest);
    }
    return needed + arena->context->device_sharing.tables;
}

/* As sizes are shown. */
static uint64_t round_for_show(uint64_t bytes) {
    return sw_round_up(bytes, sw_max(sw_floor_power_of_two(bytes) / 8, SW_KIB));
}

static uint64_t seek(uint64_t budget, const sw_tensor *tensor, sw_chunks pieces) {
    budget = round_for_show(budget);
    while (needed_under(budget + budget / 8, tensor, pieces) > budget ||
           needed_under(budget, tensor, pieces) > budget)
        budget = round_for_show(budget + 1);
    return budget;
}

static bool overlaps_view(const sw_tensor *tensor, sw_chunks pieces) {
    SW_EACH_REPLICA(replica, tensor->twin, pieces) {
        if (replica->pins > 0)
            return true;
    }
    return false;
}

sw_status sw_remedy_refuse_replica(const sw_tensor *tensor, sw_chunks pieces) {
    const sw_tensor_device_tier *tier = tensor->store->tier;
    const sw_arena *arena = &tier->arena;
    uint64_t budget = arena->context->device_memory.budget;
    if (overlaps_view(tensor, pieces))
        return sw_fail(SW_ERROR_BUDGET,
                       "under a device budget of %s, a tensor of %s is there only in parts, and "
                       "this range passes the end of one that is acquired; set device_mem_size to "
                       "at least %s, or release the other range first",
                       sw_size_text(budget).text, sw_size_text(tensor->bytes).text,
                       sw_size_text(seek(4 * tensor->bytes, tensor, pieces)).text);
    uint64_t wanted = bytes_under(budget, tensor, pieces);
    uint64_t in_use = wanted;
    EACH_PINNED(replica, arena) {
        in_use += replica->bytes;
    }
    if (arena->ceiling < budget && in_use <= budget)
        return sw_fail(SW_ERROR_SYSTEM,
                       "%s has no room for a tensor's %s, though the device budget of %s has; free "
                       "some of its memory, or use fewer tensors at once",
                       tier->device->name, sw_size_text(wanted).text, sw_size_text(budget).text);
    return sw_fail(SW_ERROR_BUDGET,
                   "device budget of %s has no place for %s of tensors in use at once; set "
                   "device_mem_size to at least %s, or use them in smaller ranges",
                   sw_size_text(budget).text, sw_size_text(in_use).text,
                   sw_size_text(seek(budget + 1, tensor, pieces)).text);
}
