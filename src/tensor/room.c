#include "tensor/room.h"

#include "base/os_memory.h"
#include "tensor/heap.h"
#include "tensor/share.h"

enum {
    /* How far down a list a chunk of the same size is looked for. */
    MOST_COMPARED = 48,
    CLEAN_DIVISOR = 32,
};

#define MOST_KEPT_CLEAN (128 * SW_MIB)

/* Places */

static sw_chunk *chunk_at(const sw_link *list, sw_link *link) {
    return link == list ? NULL : SW_MEMBER_OF(link, sw_chunk, link);
}

sw_chunk *sw_room_first(const sw_vault *vault, sw_place place) {
    return chunk_at(&vault->places[place], vault->places[place].next);
}

void sw_room_put(sw_vault *vault, sw_chunk *chunk, sw_place place) {
    if (chunk->place == place)
        return;
    if (chunk->place == SW_RANKED)
        sw_heap_remove(&vault->heap, chunk);
    else if (chunk->place != SW_NOWHERE)
        sw_link_remove(&chunk->link);
    if (place == SW_RANKED)
        sw_heap_insert(&vault->heap, chunk);
    else if (place != SW_NOWHERE)
        sw_link_insert_before(&vault->places[place], &chunk->link);
    vault->bytes_in[chunk->place] -= sw_chunk_size(chunk);
    vault->bytes_in[place] += sw_chunk_size(chunk);
    chunk->place = (uint8_t)place;
}

void sw_room_set_rank(sw_vault *vault, sw_chunk *chunk, uint64_t rank) {
    if (chunk->place == SW_RANKED)
        sw_heap_remove(&vault->heap, chunk);
    chunk->rank = rank;
    if (chunk->place == SW_RANKED)
        sw_heap_insert(&vault->heap, chunk);
}

void sw_room_set_loaded(sw_chunk *chunk, bool loaded) {
    if (chunk->loaded != loaded)
        chunk->tensor->loaded_bytes += loaded ? sw_chunk_size(chunk) : -sw_chunk_size(chunk);
    chunk->loaded = loaded;
}

void sw_room_set_early(sw_vault *vault, sw_chunk *chunk, bool early) {
    if (chunk->early != early)
        vault->early_bytes += early ? sw_chunk_size(chunk) : -sw_chunk_size(chunk);
    chunk->early = early;
}

/* Giving room up */

/* The chunk's pages must be gone. That may be the end of its tensor, and so of the chunk. */
static void vacate(sw_vault *vault, sw_chunk *chunk) {
    bool was_spare = chunk->place == SW_SPARE;
    sw_room_put(vault, chunk, SW_NOWHERE);
    sw_room_set_loaded(chunk, false);
    sw_room_set_early(vault, chunk, false);
    chunk->has_room = chunk->leaving = false;
    chunk->rank = chunk->recency = SW_FIRST_OUT;
    if (chunk == vault->overdrawn)
        vault->overdrawn = NULL;
    if (was_spare && --chunk->tensor->spares == 0)
        sw_vault_free_tensor(chunk->tensor);
}

static void drop(sw_vault *vault, sw_chunk *chunk) {
    size_t size = sw_chunk_size(chunk);
    sw_os_discard(sw_chunk_data(chunk), size);
    vault->used_bytes -= size;
    sw_ledger_refund(&vault->context->host, size);
    vacate(vault, chunk);
}

void sw_room_refile(sw_vault *vault, sw_chunk *chunk) {
    if (sw_chunk_is_moving(chunk))
        return;
    bool pinned = chunk->pins > 0 && !chunk->failed;
    bool to_load =
        chunk->has_room && !chunk->loaded && (pinned ? chunk->needs_data : chunk->wanted);
    if (to_load && !chunk->has_slot) {
        sw_os_discard(sw_chunk_data(chunk), sw_chunk_size(chunk));
        sw_room_set_loaded(chunk, true);
    }
    chunk->wanted = chunk->wanted && !chunk->loaded;
    bool stays = chunk->loaded && !chunk->leaving && chunk != vault->overdrawn;

    if (chunk->tensor->closed)
        sw_room_put(vault, chunk, SW_NOWHERE);
    else if (!chunk->has_room)
        sw_room_put(vault, chunk, pinned ? SW_WAITING : chunk->wanted ? SW_SOON : SW_NOWHERE);
    else if (to_load && !chunk->loaded)
        sw_room_put(vault, chunk, pinned ? SW_URGENT : SW_TO_READ);
    else if (chunk->pins > 0 || stays)
        sw_room_put(vault, chunk, chunk->pins > 0 ? SW_NOWHERE : SW_RANKED);
    else if (chunk->dirty)
        sw_room_put(vault, chunk, SW_TO_WRITE);
    else
        drop(vault, chunk);
}

void sw_room_want(sw_vault *vault, sw_chunk *chunk, uint64_t rank) {
    if (chunk->pins > 0 || !(chunk->has_room || chunk->has_slot))
        return;
    sw_room_set_rank(vault, chunk, sw_min(rank, chunk->rank));
    chunk->wanted = true;
    chunk->leaving = false;
    sw_room_refile(vault, chunk);
}

/* Taking room */

/* Among a list's first chunks with a rank of at least `least`: one whose pages `taker` can have, or
 * else unless `only_such`, the first. */
static sw_chunk *find_giver(const sw_vault *vault, sw_place place, const sw_chunk *taker,
                            uint64_t least, bool only_such) {
    const sw_link *list = &vault->places[place];
    sw_chunk *first = NULL;
    sw_chunk *chunk = sw_room_first(vault, place);
    for (int i = 0; chunk && i < MOST_COMPARED; i++, chunk = chunk_at(list, chunk->link.next)) {
        if (chunk->rank < least)
            continue;
        if (sw_chunk_size(chunk) == sw_chunk_size(taker) && chunk->tensor->recycles)
            return chunk;
        first = first ? first : chunk;
    }
    return only_such ? NULL : first;
}

/* A chunk that is partly on huge pages is two mappings. */
static bool take_pages(sw_vault *vault, sw_chunk *giver, const sw_chunk *taker) {
    size_t size = sw_chunk_size(taker);
    if (sw_chunk_size(giver) != size || !giver->tensor->recycles || !taker->tensor->recycles ||
        (size > SW_HUGE_PAGE_BYTES && size % SW_HUGE_PAGE_BYTES != 0) ||
        !sw_os_hand_over(sw_chunk_data(giver), sw_chunk_data(taker), size))
        return false;
    vacate(vault, giver);
    return true;
}

static bool take_fresh(sw_vault *vault, const sw_chunk *chunk, uint64_t limit) {
    size_t size = sw_chunk_size(chunk);
    if (vault->used_bytes + size > limit || sw_ledger_charge(&vault->context->host, size) != SW_OK)
        return false;
    vault->used_bytes += size;
    return true;
}

/* A chunk that is only wanted displaces none that is needed sooner. */
static bool find_room(sw_vault *vault, const sw_chunk *chunk) {
    uint64_t least = chunk->pins > 0 ? 0 : chunk->rank + 1;
    if (vault->used_bytes > sw_share_room(vault))
        return false;
    sw_chunk *giver = find_giver(vault, SW_SPARE, chunk, 0, true);
    if (giver && take_pages(vault, giver, chunk))
        return true;
    while (!take_fresh(vault, chunk, sw_share_room(vault))) {
        giver = sw_room_first(vault, SW_SPARE);
        if (!giver)
            giver = find_giver(vault, SW_STANDBY, chunk, least, false);
        if (!giver)
            return false;
        if (take_pages(vault, giver, chunk))
            break;
        drop(vault, giver);
    }
    return true;
}

/* Returns the first chunk that is left without room, or NULL. */
static sw_chunk *serve(sw_vault *vault) {
    for (;;) {
        sw_chunk *chunk = sw_room_first(vault, SW_WAITING);
        if (!chunk)
            chunk = sw_room_first(vault, SW_SOON);
        if (!chunk || !find_room(vault, chunk))
            return chunk;
        chunk->has_room = true;
        sw_room_refile(vault, chunk);
    }
}

/* The limit is no guide: it may have been lowered for memory that has not been given up yet. */
bool sw_room_overdraw(sw_vault *vault, sw_chunk *chunk) {
    if (chunk->has_room || !take_fresh(vault, chunk, UINT64_MAX))
        return false;
    vault->overdrawn = chunk;
    chunk->has_room = true;
    return true;
}

/* Settling */

bool sw_room_is_short(const sw_vault *vault) {
    return vault->movable_bytes > sw_share_room(vault);
}

/* Even with room to spare, a step's new tensors are better off with the last step's pages. */
static bool has_use_for_spares(const sw_vault *vault) {
    return sw_room_is_short(vault) || (vault->steps > 0 && vault->movable_bytes > 0);
}

static void shed(sw_vault *vault) {
    while (vault->bytes_in[SW_SPARE] > 0 &&
           (vault->used_bytes > sw_share_room(vault) || !has_use_for_spares(vault)))
        drop(vault, sw_room_first(vault, SW_SPARE));
    while (vault->bytes_in[SW_STANDBY] > 0 && vault->used_bytes > sw_share_room(vault))
        drop(vault, sw_room_first(vault, SW_STANDBY));
}

static uint64_t bytes_being_cleaned(const sw_vault *vault) {
    return vault->bytes_in[SW_TO_WRITE] + vault->bytes_in[SW_WRITING];
}

static bool needs_victim(const sw_vault *vault) {
    const uint64_t *bytes = vault->bytes_in;
    uint64_t room = sw_share_room(vault);
    uint64_t needed = vault->used_bytes + bytes[SW_WAITING];
    const sw_chunk *soon = sw_room_first(vault, SW_SOON);
    if (soon && vault->heap->rank > soon->rank)
        needed += bytes[SW_SOON];
    if (sw_room_is_short(vault))
        needed += sw_min(room / CLEAN_DIVISOR, MOST_KEPT_CLEAN);
    return needed > room + bytes[SW_SPARE] + bytes[SW_STANDBY] + bytes_being_cleaned(vault);
}

/* Tells whether any of them is ready to go. */
static bool choose_victims(sw_vault *vault) {
    uint64_t before = vault->bytes_in[SW_STANDBY];
    while (vault->heap && needs_victim(vault))
        sw_room_put(vault, vault->heap, vault->heap->dirty ? SW_TO_WRITE : SW_STANDBY);
    return vault->bytes_in[SW_STANDBY] > before;
}

static bool is_at_rest(const sw_vault *vault) {
    const uint64_t *bytes = vault->bytes_in;
    return bytes_being_cleaned(vault) + bytes[SW_URGENT] + bytes[SW_TO_READ] + bytes[SW_READING] ==
           0;
}

/* Gives up on a chunk that no transfer will bring room for. Tells whether it did. */
static bool give_up(sw_vault *vault, sw_chunk *chunk) {
    if (chunk->place == SW_SOON && bytes_being_cleaned(vault) == 0) {
        chunk->wanted = false;
        chunk->rank = SW_FIRST_OUT;
        sw_room_set_early(vault, chunk, false);
    } else if (chunk->place == SW_WAITING && is_at_rest(vault) && vault->bytes_in[SW_STUCK] > 0) {
        chunk->failed = true;
    } else {
        return false;
    }
    sw_room_refile(vault, chunk);
    return true;
}

void sw_room_settle(sw_vault *vault) {
    for (bool again = true; again;) {
        shed(vault);
        sw_chunk *unserved = serve(vault);
        again = choose_victims(vault) || (unserved && give_up(vault, unserved));
    }
    if (vault->used_bytes <= sw_share_room(vault))
        vault->overdrawn = NULL;
    const uint64_t *bytes = vault->bytes_in;
    if (bytes[SW_URGENT] + bytes[SW_TO_READ] + bytes[SW_TO_WRITE] > 0)
        sw_mover_wake(vault);
    pthread_cond_broadcast(&vault->changed);
}

void sw_room_end_read(sw_vault *vault, sw_chunk *chunk, bool succeeded) {
    sw_room_set_loaded(chunk, succeeded);
    chunk->failed = !succeeded && chunk->pins > 0;
    chunk->wanted = false;
    sw_room_put(vault, chunk, SW_NOWHERE);
    sw_room_refile(vault, chunk);
    sw_room_settle(vault);
}

void sw_room_end_write(sw_vault *vault, sw_chunk *chunk, bool succeeded) {
    chunk->dirty = !succeeded;
    chunk->leaving = chunk->leaving && succeeded;
    sw_room_put(vault, chunk, succeeded ? SW_STANDBY : SW_STUCK);
    if (chunk->pins > 0 || chunk->wanted || chunk->leaving || chunk->tensor->closed)
        sw_room_refile(vault, chunk);
    sw_room_settle(vault);
}

void sw_room_unstick(sw_vault *vault) {
    while (vault->bytes_in[SW_STUCK] > 0)
        sw_room_put(vault, sw_room_first(vault, SW_STUCK), SW_RANKED);
}

sw_status sw_room_fail(const sw_vault *vault, sw_file_direction direction) {
    sw_failure_restore(&vault->failures[direction]);
    return vault->failure_statuses[direction];
}

sw_status sw_room_shrink(sw_vault *vault, sw_tensor *waiter) {
    bool retried = false;
    for (sw_room_settle(vault); vault->used_bytes > sw_share_room(vault);) {
        if (!is_at_rest(vault) || vault->bytes_in[SW_STUCK] == 0) {
            if (waiter)
                sw_vault_stall(waiter, true);
            else
                sw_vault_wait(vault);
        } else if (retried) {
            return sw_room_fail(vault, SW_FILE_WRITE);
        } else {
            retried = true;
            sw_room_unstick(vault);
            sw_room_settle(vault);
        }
    }
    return SW_OK;
}

void sw_room_retire(sw_vault *vault, sw_tensor *tensor) {
    bool winds_up = !sw_tensor_recurs(tensor) && !sw_room_is_short(vault);
    tensor->closed_in = vault->steps;
    sw_chunk *end = tensor->chunks + tensor->chunk_count;
    for (sw_chunk *chunk = tensor->chunks; chunk < end; chunk++) {
        sw_room_set_early(vault, chunk, false);
        if (chunk->has_room) {
            sw_room_put(vault, chunk, SW_SPARE);
            tensor->spares++;
        }
    }
    if (tensor->spares == 0)
        sw_vault_free_tensor(tensor);
    if (!winds_up || !sw_room_drop_spares(vault))
        sw_room_settle(vault);
}

void sw_room_end_step(sw_vault *vault) {
    sw_room_unstick(vault);
    for (sw_chunk *spare; !sw_room_is_short(vault) && (spare = sw_room_first(vault, SW_SPARE)) &&
                          spare->tensor->closed_in < vault->steps;)
        drop(vault, spare);
}

bool sw_room_drop_spares(sw_vault *vault) {
    if (vault->bytes_in[SW_SPARE] == 0)
        return false;
    while (vault->bytes_in[SW_SPARE] > 0)
        drop(vault, sw_room_first(vault, SW_SPARE));
    sw_room_settle(vault);
    return true;
}
