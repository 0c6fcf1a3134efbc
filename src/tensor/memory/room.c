#include "tensor/memory/room.h"

#include "base/os_memory.h"
#include "tensor/budget/share.h"
#include "tensor/memory/heap.h"
#include "tensor/tensor.h"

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

sw_chunk *sw_room_first(const sw_tensor_store *store, sw_chunk_place place) {
    return chunk_at(&store->places[place], store->places[place].next);
}

void sw_room_put(sw_tensor_store *store, sw_chunk *chunk, sw_chunk_place place) {
    if (chunk->place == place)
        return;
    if (chunk->place == SW_RANKED)
        sw_heap_remove(&store->heap, chunk);
    else if (chunk->place != SW_NOWHERE)
        sw_link_remove(&chunk->link);
    if (place == SW_RANKED)
        sw_heap_insert(&store->heap, chunk);
    else if (place != SW_NOWHERE)
        sw_link_insert_before(&store->places[place], &chunk->link);
    store->bytes_in[chunk->place] -= sw_chunk_size(chunk);
    store->bytes_in[place] += sw_chunk_size(chunk);
    chunk->place = (uint8_t)place;
}

void sw_room_set_rank(sw_tensor_store *store, sw_chunk *chunk, uint64_t rank) {
    if (chunk->place == SW_RANKED)
        sw_heap_remove(&store->heap, chunk);
    chunk->rank = rank;
    if (chunk->place == SW_RANKED)
        sw_heap_insert(&store->heap, chunk);
}

void sw_room_set_loaded(sw_chunk *chunk, bool loaded) {
    if (chunk->loaded != loaded)
        chunk->tensor->loaded_bytes += loaded ? sw_chunk_size(chunk) : -sw_chunk_size(chunk);
    chunk->loaded = loaded;
}

void sw_room_set_early(sw_tensor_store *store, sw_chunk *chunk, bool early) {
    if (chunk->early != early)
        store->early_bytes += early ? sw_chunk_size(chunk) : -sw_chunk_size(chunk);
    chunk->early = early;
}

/* Giving room up */

/* The chunk's pages must be gone. That may be the end of its tensor, and so of the chunk. */
static void vacate(sw_tensor_store *store, sw_chunk *chunk) {
    bool was_spare = chunk->place == SW_SPARE;
    sw_room_put(store, chunk, SW_NOWHERE);
    sw_room_set_loaded(chunk, false);
    sw_room_set_early(store, chunk, false);
    chunk->has_room = chunk->leaving = false;
    chunk->rank = chunk->recency = SW_FIRST_OUT;
    if (chunk == store->overdrawn)
        store->overdrawn = NULL;
    if (was_spare && --chunk->tensor->spares == 0)
        sw_tensor_free(chunk->tensor);
}

static void drop(sw_tensor_store *store, sw_chunk *chunk) {
    size_t size = sw_chunk_size(chunk);
    sw_os_discard(sw_chunk_data(chunk), size);
    store->used_bytes -= size;
    sw_ledger_refund(&store->context->host, size);
    vacate(store, chunk);
}

void sw_room_refile(sw_tensor_store *store, sw_chunk *chunk) {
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
    bool stays = chunk->loaded && !chunk->leaving && chunk != store->overdrawn;

    if (chunk->tensor->closed)
        sw_room_put(store, chunk, SW_NOWHERE);
    else if (!chunk->has_room)
        sw_room_put(store, chunk, pinned ? SW_WAITING : chunk->wanted ? SW_SOON : SW_NOWHERE);
    else if (to_load && !chunk->loaded)
        sw_room_put(store, chunk, pinned ? SW_URGENT : SW_TO_READ);
    else if (chunk->pins > 0 || stays)
        sw_room_put(store, chunk, chunk->pins > 0 ? SW_NOWHERE : SW_RANKED);
    else if (chunk->dirty)
        sw_room_put(store, chunk, SW_TO_WRITE);
    else
        drop(store, chunk);
}

void sw_room_want(sw_tensor_store *store, sw_chunk *chunk, uint64_t rank) {
    if (chunk->pins > 0 || !(chunk->has_room || chunk->has_slot))
        return;
    sw_room_set_rank(store, chunk, sw_min(rank, chunk->rank));
    chunk->wanted = true;
    chunk->leaving = false;
    sw_room_refile(store, chunk);
}

/* Taking room */

/* Among a list's first chunks with a rank of at least `least`: one whose pages `taker` can have, or
 * else unless `only_such`, the first. */
static sw_chunk *find_giver(const sw_tensor_store *store, sw_chunk_place place,
                            const sw_chunk *taker, uint64_t least, bool only_such) {
    const sw_link *list = &store->places[place];
    sw_chunk *first = NULL;
    sw_chunk *chunk = sw_room_first(store, place);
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
static bool take_pages(sw_tensor_store *store, sw_chunk *giver, const sw_chunk *taker) {
    size_t size = sw_chunk_size(taker);
    if (sw_chunk_size(giver) != size || !giver->tensor->recycles || !taker->tensor->recycles ||
        (size > SW_HUGE_PAGE_BYTES && size % SW_HUGE_PAGE_BYTES != 0) ||
        !sw_os_hand_over(sw_chunk_data(giver), sw_chunk_data(taker), size))
        return false;
    vacate(store, giver);
    return true;
}

static bool take_fresh(sw_tensor_store *store, const sw_chunk *chunk, uint64_t limit) {
    size_t size = sw_chunk_size(chunk);
    if (store->used_bytes + size > limit || sw_ledger_charge(&store->context->host, size) != SW_OK)
        return false;
    store->used_bytes += size;
    return true;
}

/* A chunk that is only wanted displaces none that is needed sooner. */
static bool find_room(sw_tensor_store *store, const sw_chunk *chunk) {
    uint64_t least = chunk->pins > 0 ? 0 : chunk->rank + 1;
    if (store->used_bytes > sw_share_room(store))
        return false;
    sw_chunk *giver = find_giver(store, SW_SPARE, chunk, 0, true);
    if (giver && take_pages(store, giver, chunk))
        return true;
    while (!take_fresh(store, chunk, sw_share_room(store))) {
        giver = sw_room_first(store, SW_SPARE);
        if (!giver)
            giver = find_giver(store, SW_STANDBY, chunk, least, false);
        if (!giver)
            return false;
        if (take_pages(store, giver, chunk))
            break;
        drop(store, giver);
    }
    return true;
}

/* Returns the first chunk that is left without room, or NULL. */
static sw_chunk *serve(sw_tensor_store *store) {
    for (;;) {
        sw_chunk *chunk = sw_room_first(store, SW_WAITING);
        if (!chunk)
            chunk = sw_room_first(store, SW_SOON);
        if (!chunk || !find_room(store, chunk))
            return chunk;
        chunk->has_room = true;
        sw_room_refile(store, chunk);
    }
}

/* The limit is no guide: it may have been lowered for memory that has not been given up yet. */
bool sw_room_overdraw(sw_tensor_store *store, sw_chunk *chunk) {
    if (chunk->has_room || !take_fresh(store, chunk, UINT64_MAX))
        return false;
    store->overdrawn = chunk;
    chunk->has_room = true;
    return true;
}

/* Settling */

bool sw_room_is_short(const sw_tensor_store *store) {
    return store->movable_bytes > sw_share_room(store);
}

/* Even with room to spare, a step's new tensors are better off with the last step's pages. */
static bool has_use_for_spares(const sw_tensor_store *store) {
    return sw_room_is_short(store) || (store->steps > 0 && store->movable_bytes > 0);
}

static void shed(sw_tensor_store *store) {
    while (store->bytes_in[SW_SPARE] > 0 &&
           (store->used_bytes > sw_share_room(store) || !has_use_for_spares(store)))
        drop(store, sw_room_first(store, SW_SPARE));
    while (store->bytes_in[SW_STANDBY] > 0 && store->used_bytes > sw_share_room(store))
        drop(store, sw_room_first(store, SW_STANDBY));
}

static uint64_t bytes_being_cleaned(const sw_tensor_store *store) {
    return store->bytes_in[SW_TO_WRITE] + store->bytes_in[SW_WRITING];
}

static bool needs_victim(const sw_tensor_store *store) {
    const uint64_t *bytes = store->bytes_in;
    uint64_t room = sw_share_room(store);
    uint64_t needed = store->used_bytes + bytes[SW_WAITING];
    const sw_chunk *soon = sw_room_first(store, SW_SOON);
    if (soon && store->heap->rank > soon->rank)
        needed += bytes[SW_SOON];
    if (sw_room_is_short(store))
        needed += sw_min(room / CLEAN_DIVISOR, MOST_KEPT_CLEAN);
    return needed > room + bytes[SW_SPARE] + bytes[SW_STANDBY] + bytes_being_cleaned(store);
}

/* Tells whether any of them is ready to go. */
static bool choose_victims(sw_tensor_store *store) {
    uint64_t before = store->bytes_in[SW_STANDBY];
    while (store->heap && needs_victim(store))
        sw_room_put(store, store->heap, store->heap->dirty ? SW_TO_WRITE : SW_STANDBY);
    return store->bytes_in[SW_STANDBY] > before;
}

static bool is_at_rest(const sw_tensor_store *store) {
    const uint64_t *bytes = store->bytes_in;
    return bytes_being_cleaned(store) + bytes[SW_URGENT] + bytes[SW_TO_READ] + bytes[SW_READING] ==
           0;
}

/* Gives up on a chunk that no transfer will bring room for. Tells whether it did. */
static bool give_up(sw_tensor_store *store, sw_chunk *chunk) {
    if (chunk->place == SW_SOON && bytes_being_cleaned(store) == 0) {
        chunk->wanted = false;
        chunk->rank = SW_FIRST_OUT;
        sw_room_set_early(store, chunk, false);
    } else if (chunk->place == SW_WAITING && is_at_rest(store) && store->bytes_in[SW_STUCK] > 0) {
        chunk->failed = true;
    } else {
        return false;
    }
    sw_room_refile(store, chunk);
    return true;
}

void sw_room_settle(sw_tensor_store *store) {
    for (bool again = true; again;) {
        shed(store);
        sw_chunk *unserved = serve(store);
        again = choose_victims(store) || (unserved && give_up(store, unserved));
    }
    if (store->used_bytes <= sw_share_room(store))
        store->overdrawn = NULL;
    const uint64_t *bytes = store->bytes_in;
    if (bytes[SW_URGENT] + bytes[SW_TO_READ] + bytes[SW_TO_WRITE] > 0)
        sw_mover_wake(store);
    pthread_cond_broadcast(&store->changed);
}

void sw_room_end_read(sw_tensor_store *store, sw_chunk *chunk, bool succeeded) {
    sw_room_set_loaded(chunk, succeeded);
    chunk->failed = !succeeded && chunk->pins > 0;
    chunk->wanted = false;
    sw_room_put(store, chunk, SW_NOWHERE);
    sw_room_refile(store, chunk);
    sw_room_settle(store);
}

void sw_room_end_write(sw_tensor_store *store, sw_chunk *chunk, bool succeeded) {
    chunk->dirty = !succeeded;
    chunk->leaving = chunk->leaving && succeeded;
    sw_room_put(store, chunk, succeeded ? SW_STANDBY : SW_STUCK);
    if (chunk->pins > 0 || chunk->wanted || chunk->leaving || chunk->tensor->closed)
        sw_room_refile(store, chunk);
    sw_room_settle(store);
}

void sw_room_unstick(sw_tensor_store *store) {
    while (store->bytes_in[SW_STUCK] > 0)
        sw_room_put(store, sw_room_first(store, SW_STUCK), SW_RANKED);
}

sw_status sw_room_fail(const sw_tensor_store *store, sw_file_direction direction) {
    sw_failure_restore(&store->failures[direction]);
    return store->failure_statuses[direction];
}

sw_status sw_room_shrink(sw_tensor_store *store, sw_tensor *waiter) {
    bool retried = false;
    for (sw_room_settle(store); store->used_bytes > sw_share_room(store);) {
        if (!is_at_rest(store) || store->bytes_in[SW_STUCK] == 0) {
            if (waiter)
                sw_tensor_stall(waiter, true);
            else
                sw_tensor_store_wait(store);
        } else if (retried) {
            return sw_room_fail(store, SW_FILE_WRITE);
        } else {
            retried = true;
            sw_room_unstick(store);
            sw_room_settle(store);
        }
    }
    return SW_OK;
}

void sw_room_retire(sw_tensor_store *store, sw_tensor *tensor) {
    bool winds_up = !sw_tensor_recurs(tensor) && !sw_room_is_short(store);
    tensor->closed_in = store->steps;
    sw_chunk *end = tensor->chunks + tensor->chunk_count;
    for (sw_chunk *chunk = tensor->chunks; chunk < end; chunk++) {
        sw_room_set_early(store, chunk, false);
        if (chunk->has_room) {
            sw_room_put(store, chunk, SW_SPARE);
            tensor->spares++;
        }
    }
    if (tensor->spares == 0)
        sw_tensor_free(tensor);
    if (!winds_up || !sw_room_drop_spares(store))
        sw_room_settle(store);
}

void sw_room_end_step(sw_tensor_store *store) {
    sw_room_unstick(store);
    for (sw_chunk *spare; !sw_room_is_short(store) && (spare = sw_room_first(store, SW_SPARE)) &&
                          spare->tensor->closed_in < store->steps;)
        drop(store, spare);
}

bool sw_room_drop_spares(sw_tensor_store *store) {
    if (store->bytes_in[SW_SPARE] == 0)
        return false;
    while (store->bytes_in[SW_SPARE] > 0)
        drop(store, sw_room_first(store, SW_SPARE));
    sw_room_settle(store);
    return true;
}
