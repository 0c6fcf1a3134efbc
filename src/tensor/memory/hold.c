#include "tensor/memory/hold.h"

#include "tensor/memory/room.h"

#define EACH_CHUNK(chunk, hold) \
    for (sw_chunk * (chunk) = first_of(hold), *end = end_of(hold); (chunk) < end; (chunk)++)

static sw_chunk *first_of(const sw_hold *hold) {
    return hold->tensor->chunks + sw_chunks_of(hold->tensor, hold->offset, hold->size).first;
}

static sw_chunk *end_of(const sw_hold *hold) {
    return hold->tensor->chunks + sw_chunks_of(hold->tensor, hold->offset, hold->size).end;
}

static bool replaces(const sw_hold *hold, const sw_chunk *chunk) {
    uint64_t start = sw_chunk_offset(chunk);
    uint64_t end = sw_min(start + sw_chunk_size(chunk), hold->tensor->bytes);
    return hold->access == SW_ACCESS_OVERWRITE && hold->offset <= start &&
           end <= hold->offset + hold->size;
}

uint64_t sw_hold_unviewed_bytes(const sw_hold *hold) {
    uint64_t bytes = 0;
    EACH_CHUNK(chunk, hold) {
        bytes += chunk->views == 0 ? sw_chunk_size(chunk) : 0;
    }
    return bytes;
}

void sw_hold_begin(const sw_hold *hold) {
    sw_tensor_store *store = hold->tensor->store;
    EACH_CHUNK(chunk, hold) {
        chunk->pins++;
        chunk->needs_data = chunk->needs_data || !replaces(hold, chunk);
        chunk->wanted = chunk->leaving = false;
        sw_room_set_early(store, chunk, false);
        sw_room_refile(store, chunk);
    }
}

static bool is_barred(const sw_chunk *chunk, bool may_overdraw) {
    return chunk == chunk->tensor->store->overdrawn && !may_overdraw;
}

static bool is_ready(const sw_hold *hold, const sw_chunk *chunk, bool may_overdraw) {
    if (is_barred(chunk, may_overdraw))
        return false;
    if (chunk->loaded)
        return hold->access == SW_ACCESS_READ || chunk->place != SW_WRITING;
    return chunk->has_room && chunk->place == SW_NOWHERE && replaces(hold, chunk);
}

static sw_chunk *first_unready(const sw_hold *hold, bool may_overdraw) {
    EACH_CHUNK(chunk, hold) {
        if (!is_ready(hold, chunk, may_overdraw))
            return chunk;
    }
    return NULL;
}

bool sw_hold_is_ready(const sw_hold *hold) {
    return !first_unready(hold, false);
}

/* A failure may be an old one whose cause is gone, so the chunk gets a second try. */
static sw_status await_chunk(const sw_hold *hold, sw_chunk *chunk, bool may_overdraw) {
    sw_tensor_store *store = hold->tensor->store;
    bool retried = false;
    while (!is_ready(hold, chunk, may_overdraw)) {
        if (is_barred(chunk, may_overdraw)) {
            SW_TRY(sw_room_shrink(store, hold->for_device ? NULL : hold->tensor));
            continue;
        }
        /* A hold that is barred from the overdrawn chunk soon fails, or brings room. */
        if (!chunk->failed || (may_overdraw && !chunk->has_room && store->overdrawn)) {
            if (hold->for_device)
                sw_tensor_store_wait(store);
            else
                sw_tensor_stall(hold->tensor, !chunk->has_room);
            continue;
        }
        if (!may_overdraw || !sw_room_overdraw(store, chunk)) {
            if (retried)
                return sw_room_fail(store, chunk->has_room ? SW_FILE_READ : SW_FILE_WRITE);
            retried = true;
            sw_room_unstick(store);
        }
        chunk->failed = false;
        sw_room_refile(store, chunk);
        sw_room_settle(store);
    }
    return SW_OK;
}

static void note_change(const sw_hold *hold) {
    if (hold->access != SW_ACCESS_READ && !hold->for_device)
        hold->tensor->contents_id = 0;
}

void sw_hold_use(const sw_hold *hold) {
    note_change(hold);
    if (hold->access != SW_ACCESS_READ) {
        EACH_CHUNK(chunk, hold) {
            sw_room_set_loaded(chunk, true);
            chunk->dirty = true;
            chunk->failed = false;
        }
    }
}

sw_status sw_hold_await(const sw_hold *hold, bool may_overdraw) {
    /* While this waits for one chunk, another hold may start to read an earlier one. */
    for (sw_chunk *chunk; (chunk = first_unready(hold, may_overdraw));)
        for (; chunk < end_of(hold); chunk++)
            SW_TRY(await_chunk(hold, chunk, may_overdraw));
    sw_hold_use(hold);
    return SW_OK;
}

void sw_hold_end(const sw_hold *hold, sw_manner manner) {
    sw_tensor_store *store = hold->tensor->store;
    note_change(hold);
    EACH_CHUNK(chunk, hold) {
        if (--chunk->pins > 0)
            continue;
        chunk->needs_data = chunk->failed = false;
        chunk->leaving = hold->tensor->rests_on_disk && manner != SW_FETCHED && chunk->has_room;
        if (chunk->has_room)
            sw_plan_rank(store, chunk, manner);
        sw_room_refile(store, chunk);
    }
}
