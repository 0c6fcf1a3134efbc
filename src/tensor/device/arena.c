#include "tensor/device/arena.h"

#include "base/error.h"

/* What a runtime rounds large allocations up to. */
#define DEVICE_PAGE_BYTES (2 * SW_MIB)

#define EACH_SLAB(slab, arena)                                                                 \
    for (sw_slab * (slab) = (arena)->slabs; (slab) < (arena)->slabs + SW_MOST_SLABS; (slab)++) \
        if ((slab)->memory)

/* Sizes */

static uint64_t budget_of(const sw_arena *arena) {
    return arena->context->device_memory.budget;
}

static uint64_t granule(uint64_t budget) {
    return budget >= 64 * DEVICE_PAGE_BYTES ? DEVICE_PAGE_BYTES : SW_DEVICE_ALIGNMENT;
}

static uint64_t standard_slab(uint64_t budget) {
    return sw_round_down(sw_min(budget / 8, sw_max(SW_GIB, budget / 64)), granule(budget));
}

uint64_t sw_arena_needed_for(const sw_arena *arena, uint64_t budget, uint64_t wanted) {
    return sw_round_up(wanted + arena->slack, granule(budget));
}

/* A slab in which `wanted` bytes find no place has smaller gaps than that around each pin. */
uint64_t sw_arena_blocked_by(const sw_arena *arena, uint64_t budget, uint64_t pinned,
                             uint64_t wanted) {
    uint64_t standard = standard_slab(budget);
    uint64_t in_standard = sw_min(standard, pinned + 2 * wanted + SW_DEVICE_ALIGNMENT);
    uint64_t in_large = sw_arena_needed_for(arena, budget, 2 * pinned);
    return in_large > standard ? in_large : in_standard;
}

uint64_t sw_arena_least_slab(const sw_arena *arena, uint64_t bytes) {
    return sw_arena_needed_for(arena, budget_of(arena), bytes);
}

/* Layers repeat their sizes, so a multiple of one leaves the least unused. */
static uint64_t slab_within(const sw_arena *arena, uint64_t bytes, uint64_t most) {
    uint64_t standard = standard_slab(budget_of(arena));
    most = sw_min(sw_min(sw_max(arena->bytes, DEVICE_PAGE_BYTES), standard), most);
    most = sw_excess(sw_round_down(most, granule(budget_of(arena))), arena->slack);
    return sw_arena_least_slab(arena, sw_max(bytes, sw_round_down(most, bytes)));
}

uint64_t sw_arena_next_slab(const sw_arena *arena, uint64_t bytes) {
    return slab_within(arena, bytes, UINT64_MAX);
}

uint64_t sw_arena_room(const sw_arena *arena) {
    return sw_excess(sw_min(arena->context->device_sharing.tensors, arena->ceiling), arena->bytes);
}

uint64_t sw_arena_reach(const sw_arena *arena) {
    return sw_min(budget_of(arena) - arena->context->device_sharing.tables, arena->ceiling);
}

static bool suits(const sw_arena *arena, const sw_slab *slab, uint64_t bytes) {
    return bytes <= slab->bytes && (slab->bytes <= standard_slab(budget_of(arena)) ||
                                    slab->bytes <= sw_arena_least_slab(arena, 2 * bytes));
}

/* Places */

static sw_replica *replica_at(sw_link *link) {
    return SW_MEMBER_OF(link, sw_replica, link);
}

static size_t misalignment(const char *memory) {
    return -(uintptr_t)memory % SW_DEVICE_ALIGNMENT;
}

/* The gap before a replica, or before the slab's end. */
static sw_spot gap_before(sw_slab *slab, sw_link *link) {
    char *data = slab->memory + misalignment(slab->memory);
    if (link->previous != &slab->replicas)
        data = replica_at(link->previous)->data + replica_at(link->previous)->bytes;
    return (sw_spot){slab, data, link, link, SW_FIRST_OUT, 0, true};
}

static uint64_t bytes_of(const sw_spot *spot) {
    const sw_slab *slab = spot->slab;
    bool is_last = spot->end == &slab->replicas;
    return (uint64_t)((is_last ? slab->memory + slab->bytes : replica_at(spot->end)->data) -
                      spot->data);
}

/* Takes in the next replica, if there is one that is not pinned. */
static bool widen(sw_spot *spot) {
    if (spot->end == &spot->slab->replicas || replica_at(spot->end)->pins > 0)
        return false;
    const sw_replica *replica = replica_at(spot->end);
    spot->rank = sw_min(spot->rank, replica->rank);
    spot->displaced_bytes += replica->bytes;
    spot->ready = spot->ready && sw_replica_is_ready(replica);
    spot->end = spot->end->next;
    return true;
}

static bool is_better(const sw_spot *spot, const sw_spot *best) {
    return !best->slab || spot->rank > best->rank ||
           (spot->rank == best->rank && spot->displaced_bytes < best->displaced_bytes);
}

sw_spot sw_arena_find_gap(sw_arena *arena, uint64_t bytes) {
    sw_spot best = {0};
    uint64_t best_bytes = UINT64_MAX;
    EACH_SLAB(slab, arena) {
        if (slab->bytes - slab->taken_bytes < bytes || !suits(arena, slab, bytes))
            continue;
        sw_link *link = &slab->replicas;
        do {
            link = link->next;
            sw_spot gap = gap_before(slab, link);
            if (bytes_of(&gap) >= bytes && bytes_of(&gap) < best_bytes) {
                best = gap;
                best_bytes = bytes_of(&gap);
            }
        } while (link != &slab->replicas);
    }
    return best;
}

sw_spot sw_arena_find_victims(sw_arena *arena, uint64_t bytes, uint64_t least, bool only_ready) {
    sw_spot best = {0};
    EACH_SLAB(slab, arena) {
        if (!suits(arena, slab, bytes))
            continue;
        for (sw_link *link = slab->replicas.next; link != &slab->replicas; link = link->next) {
            sw_spot spot = gap_before(slab, link);
            bool fit = true;
            while (fit && bytes_of(&spot) < bytes)
                fit = widen(&spot) && spot.rank >= least && (spot.ready || !only_ready) &&
                      is_better(&spot, &best);
            if (fit)
                best = spot;
        }
    }
    return best;
}

/* No place if a replica is pinned. */
static sw_spot all_of(sw_slab *slab) {
    sw_spot spot = gap_before(slab, slab->replicas.next);
    while (widen(&spot))
        continue;
    return spot.end == &slab->replicas ? spot : (sw_spot){0};
}

sw_spot sw_arena_find_slab(sw_arena *arena, bool only_ready, uint64_t *total) {
    sw_spot best = {0};
    *total = 0;
    EACH_SLAB(slab, arena) {
        sw_spot spot = all_of(slab);
        *total += spot.slab ? slab->bytes : 0;
        if (spot.slab && (spot.ready || !only_ready) && is_better(&spot, &best))
            best = spot;
    }
    return best;
}

/* Beside that much traffic, one wait for the whole device costs little. */
sw_spot sw_arena_find_stale_slab(sw_arena *arena, uint64_t bytes) {
    EACH_SLAB(slab, arena) {
        uint64_t patience = (sw_list_is_empty(&slab->replicas) ? 1 : 4) * sw_arena_reach(arena);
        if (suits(arena, slab, bytes) || arena->turnover - slab->used_at <= patience)
            continue;
        sw_spot spot = all_of(slab);
        if (spot.slab)
            return spot;
    }
    return (sw_spot){0};
}

/* Slabs */

static sw_status allocate(sw_arena *arena, sw_slab *slab, uint64_t bytes) {
    sw_device *device = arena->context->device;
    SW_TRY(sw_ledger_charge(&arena->context->device_memory, bytes));
    void *memory;
    sw_status status = device->ops->allocate(device, bytes, &memory);
    if (status != SW_OK) {
        sw_ledger_refund(&arena->context->device_memory, bytes);
        return status;
    }
    *slab = (sw_slab){.memory = memory, .bytes = bytes, .used_at = arena->turnover};
    sw_list_init(&slab->replicas);
    arena->bytes += bytes;
    return SW_OK;
}

sw_status sw_arena_grow(sw_arena *arena, uint64_t bytes, sw_spot *spot) {
    *spot = (sw_spot){0};
    sw_slab *slab = arena->slabs;
    while (slab < arena->slabs + SW_MOST_SLABS && slab->memory)
        slab++;
    while (slab < arena->slabs + SW_MOST_SLABS &&
           sw_arena_least_slab(arena, bytes) <= sw_arena_room(arena)) {
        uint64_t size = slab_within(arena, bytes, sw_arena_room(arena));
        sw_status status = allocate(arena, slab, size);
        if (status == SW_ERROR_SYSTEM) {
            arena->ceiling = arena->bytes + size / 2;
            continue;
        }
        SW_TRY(status);
        if (misalignment(slab->memory) <= arena->slack) {
            *spot = gap_before(slab, &slab->replicas);
            break;
        }
        arena->slack = SW_DEVICE_ALIGNMENT;
        sw_arena_free(arena, slab);
    }
    return SW_OK;
}

void sw_arena_free(sw_arena *arena, sw_slab *slab) {
    sw_device *device = arena->context->device;
    (void)device->ops->free(device, slab->memory);
    sw_ledger_refund(&arena->context->device_memory, slab->bytes);
    arena->bytes -= slab->bytes;
    slab->memory = NULL;
}
