#include "tensor/plan.h"

#include "tensor/budget/share.h"
#include "tensor/device/forecast.h"
#include "tensor/memory/room.h"

enum {
    /* How many expected uses may be skipped, and how many unexpected ones may come in a row. */
    MOST_SKIPPED = 16,
    MOST_SKIPPED_BY_HEIR = 2,
    MOST_SURPRISES = 48,
    /* How many uses are searched for the next of a chunk. */
    MOST_SEARCHED = 4096,
    /* How many uses ahead a tensor that rests on disk is fetched. */
    RESTING_AHEAD = 8,
    AHEAD_DIVISOR = 24,
};

#define MOST_AHEAD (512 * SW_MIB)

/* Positions are far below this. Under it lie the ranks of used chunks, and over it of scanned ones.
 */
#define RECENCY (UINT64_C(1) << 63)

static size_t record_bytes(uint64_t budget) {
    return sw_region_cost(sw_clamp(budget / 256, 16 * SW_KIB, 32 * SW_MIB));
}

size_t sw_plan_footprint(uint64_t budget) {
    return 2 * record_bytes(budget);
}

void sw_plan_destroy(sw_tensor_store *store) {
    sw_region_release(&store->plan.recorded.memory, &store->context->host);
    sw_region_release(&store->plan.expected.memory, &store->context->host);
}

static sw_use *use_at(const sw_use_list *record, uint32_t number) {
    return (sw_use *)record->memory.base + number;
}

uint64_t sw_plan_position(const sw_plan *plan) {
    const sw_use_list *expected = &plan->expected;
    return plan->cursor < expected->count ? use_at(expected, plan->cursor)->position
                                          : expected->bytes;
}

static uint64_t position_within(const sw_use *use, const sw_chunk *chunk) {
    return use->position +
           (sw_chunk_number(chunk) - use->chunks.first) * chunk->tensor->chunk_bytes;
}

static uint32_t next_expected(const sw_plan *plan, sw_tensor *tensor) {
    uint32_t *next = &tensor->chains.next_expected;
    while (*next < plan->cursor)
        *next = use_at(&plan->expected, *next)->next;
    return *next;
}

/* Outlooks */

static bool overlap(sw_chunks a, sw_chunks b) {
    return a.first < b.end && b.first < a.end;
}

/* The first such use in a chain, or NULL. */
static const sw_use *find_use(const sw_use_list *record, uint32_t number, sw_chunks chunks,
                              bool only_on_device) {
    for (int i = 0; number != SW_NO_USE && i < MOST_SEARCHED; i++) {
        const sw_use *use = use_at(record, number);
        if (overlap(use->chunks, chunks) && (use->on_device || !only_on_device))
            return use;
        number = use->next;
    }
    return NULL;
}

sw_outlook sw_plan_outlook(sw_tensor *tensor, sw_chunks chunks, bool only_on_device) {
    const sw_plan *plan = &tensor->store->plan;
    const sw_use_list *expected = &plan->expected;
    if (!plan->following || tensor->chains.first_expected == SW_NO_USE)
        return (sw_outlook){0};
    const sw_use *use = find_use(expected, next_expected(plan, tensor), chunks, only_on_device);
    if (use || !tensor->chains.lasting)
        return (sw_outlook){true, use, use ? use->position : expected->bytes};
    use = find_use(expected, tensor->chains.first_expected, chunks, only_on_device);
    return (sw_outlook){use != NULL, use, use ? expected->bytes + use->position : 0};
}

sw_outlook sw_plan_ahead(const sw_plan *plan, uint32_t distance) {
    const sw_use_list *expected = &plan->expected;
    if (!plan->following || distance >= expected->count)
        return (sw_outlook){0};
    bool is_later = plan->cursor + distance >= expected->count;
    const sw_use *use = use_at(expected, (plan->cursor + distance) % expected->count);
    return (sw_outlook){use->tensor && (!is_later || use->tensor->chains.lasting), use,
                        (is_later ? expected->bytes : 0) + use->position};
}

bool sw_plan_is_changed_before(sw_tensor *tensor, const sw_outlook *ahead) {
    const sw_plan *plan = &tensor->store->plan;
    for (uint32_t number = next_expected(plan, tensor);;) {
        const sw_use *use =
            use_at(&plan->expected, number == SW_NO_USE ? tensor->chains.first_expected : number);
        if (use == ahead->use)
            return false;
        if (use->writes && overlap(use->chunks, ahead->use->chunks))
            return true;
        number = use->next;
    }
}

uint64_t sw_plan_bytes_of(const sw_plan *plan, const sw_use *use) {
    const sw_use_list *expected = &plan->expected;
    bool is_last = use == use_at(expected, expected->count - 1);
    return (is_last ? expected->bytes : use[1].position) - use->position;
}

/* Ranks */

/* Whether a use will read the chunk, and not what the device has of it. */
static bool will_read(const sw_use *use, const sw_chunk *chunk) {
    const sw_twin *twin = chunk->tensor->twin;
    const sw_twin_piece *piece = twin ? &twin->pieces[sw_chunk_number(chunk)] : NULL;
    return use->reads && !(piece && (piece->dirty || (piece->valid && use->on_device)));
}

/* Bytes that will not be read again are the first to go, unless that would cost a write. What is
 * valid on the device may have left it by its next use. */
static uint64_t rank_of(const sw_chunk *chunk) {
    const sw_twin *twin = chunk->tensor->twin;
    uint32_t number = sw_chunk_number(chunk);
    if (!chunk->dirty && twin && twin->pieces[number].dirty)
        return SW_FIRST_OUT;
    sw_outlook next = sw_plan_outlook(chunk->tensor, (sw_chunks){number, number + 1}, false);
    if (!next.known)
        return chunk->recency;
    if (!chunk->dirty && (!next.use || !next.use->reads))
        return SW_FIRST_OUT;
    return next.position + (next.use ? position_within(next.use, chunk) - next.use->position : 0);
}

uint64_t sw_plan_tick(sw_plan *plan) {
    return RECENCY - ++plan->clock;
}

void sw_plan_rank(sw_tensor_store *store, sw_chunk *chunk, sw_manner manner) {
    sw_plan *plan = &store->plan;
    if (manner != SW_PEEKED)
        chunk->recency = manner == SW_SCANNED ? RECENCY + ++plan->clock : sw_plan_tick(plan);
    uint64_t rank = rank_of(chunk);
    sw_room_set_rank(store, chunk, manner == SW_FETCHED ? sw_plan_rank_now(store) : rank);
}

uint64_t sw_plan_rank_now(sw_tensor_store *store) {
    sw_plan *plan = &store->plan;
    return plan->following ? sw_plan_position(plan) : sw_plan_tick(plan);
}

void sw_plan_rank_chunks(sw_tensor *tensor, sw_chunks chunks) {
    sw_tensor_store *store = tensor->store;
    for (uint32_t i = chunks.first; i < sw_min(chunks.end, tensor->chunk_count); i++) {
        sw_chunk *chunk = &tensor->chunks[i];
        sw_room_set_early(store, chunk, false);
        if (chunk->has_room || chunk->wanted)
            sw_room_set_rank(store, chunk, sw_min(rank_of(chunk), SW_FIRST_OUT - 1));
    }
}

static void rank_anew(sw_tensor *tensor, sw_chunks chunks) {
    sw_plan_rank_chunks(tensor, chunks);
    if (tensor->twin)
        sw_forecast_rank(tensor, chunks);
}

static void rank_all(sw_tensor_store *store) {
    for (sw_link *link = store->tensors.next; link != &store->tensors; link = link->next)
        rank_anew(SW_MEMBER_OF(link, sw_tensor, link), (sw_chunks){0, UINT32_MAX});
}

/* Prefetching */

static void want_resting(sw_tensor_store *store) {
    const sw_plan *plan = &store->plan;
    uint64_t end = sw_min(plan->expected.count, (uint64_t)plan->cursor + RESTING_AHEAD);
    uint64_t horizon = sw_plan_position(plan) + sw_share_room(store) / 2;
    for (uint32_t number = plan->cursor; number < end; number++) {
        const sw_use *use = use_at(&plan->expected, number);
        sw_tensor *tensor = use->tensor;
        if (!tensor || !tensor->rests_on_disk || !use->reads)
            continue;
        for (uint32_t i = use->chunks.first; i < sw_min(use->chunks.end, tensor->chunk_count);
             i++) {
            sw_chunk *chunk = &tensor->chunks[i];
            if (position_within(use, chunk) > horizon)
                return;
            if (!chunk->has_room && will_read(use, chunk))
                sw_room_want(store, chunk, position_within(use, chunk));
        }
    }
}

/* Goes on through one use, which is `later` than its position says. Tells whether it got through.
 *
 * What is fetched early takes room from what could have stayed, so there is little of it. Nor is it
 * far ahead, where the uses in between would push it out again. */
static bool scan(sw_tensor_store *store, const sw_use *use, uint64_t later) {
    sw_plan *plan = &store->plan;
    sw_tensor *tensor = use->tensor;
    uint64_t room = sw_share_room(store);
    uint64_t horizon = sw_plan_position(plan) + room / 2;
    uint64_t most_early = sw_clamp(room / AHEAD_DIVISOR, 2 * store->chunk_bytes, MOST_AHEAD);
    if (!tensor || tensor->rests_on_disk || !use->reads || (later > 0 && !tensor->chains.lasting))
        return later + use->position <= horizon;

    uint32_t *at = &plan->scanned_chunk;
    for (*at = (uint32_t)sw_max(*at, use->chunks.first);
         *at < sw_min(use->chunks.end, tensor->chunk_count); ++*at) {
        sw_chunk *chunk = &tensor->chunks[*at];
        uint64_t position = later + position_within(use, chunk);
        if (position > horizon || store->early_bytes >= most_early)
            return false;
        if (will_read(use, chunk))
            sw_room_want(store, chunk, position);
        if (chunk->wanted && !chunk->loaded)
            sw_room_set_early(store, chunk, true);
    }
    return true;
}

void sw_plan_look_ahead(sw_tensor_store *store) {
    sw_plan *plan = &store->plan;
    const sw_use_list *expected = &plan->expected;
    if (!plan->following)
        return;
    if (store->has_resting)
        want_resting(store);
    if (plan->scanned_use < plan->cursor) {
        plan->scanned_use = plan->cursor;
        plan->scanned_chunk = 0;
    }
    for (; plan->scanned_use < (uint64_t)plan->cursor + expected->count; plan->scanned_use++) {
        const sw_use *use = use_at(expected, (uint32_t)(plan->scanned_use % expected->count));
        if (!scan(store, use, plan->scanned_use < expected->count ? 0 : expected->bytes))
            return;
        plan->scanned_chunk = 0;
    }
}

/* Following */

static void set_chain(const sw_use_list *record, uint32_t first, sw_tensor *tensor) {
    for (uint32_t number = first; number != SW_NO_USE; number = use_at(record, number)->next)
        use_at(record, number)->tensor = tensor;
}

/* Gives a new tensor the uses of one that was closed, if the first of them is due. A role is weak
 * evidence, so it skips few uses of the tensors that last. */
static void inherit(const sw_plan *plan, sw_tensor *tensor, uint64_t end) {
    unsigned skipped = 0;
    for (uint32_t number = plan->cursor; number < end && skipped <= MOST_SKIPPED_BY_HEIR;
         number++) {
        const sw_use *use = use_at(&plan->expected, number);
        skipped += use->tensor && use->tensor->chains.lasting;
        if (use->is_first && !use->tensor && use->role == tensor->role) {
            tensor->chains.first_expected = tensor->chains.next_expected = number;
            set_chain(&plan->expected, number, tensor);
            return;
        }
    }
}

/* What was kept or fetched for the uses that are skipped must not wait for them. */
static void move_past(sw_plan *plan, uint32_t number) {
    uint32_t skipped = plan->cursor;
    for (plan->cursor = number + 1; skipped < number; skipped++) {
        const sw_use *use = use_at(&plan->expected, skipped);
        if (use->tensor)
            rank_anew(use->tensor, use->chunks);
    }
}

/* Moves the cursor past a use, if it was expected about now. */
static bool follow(sw_plan *plan, sw_tensor *tensor, sw_chunks chunks) {
    uint64_t end = sw_min(plan->expected.count, (uint64_t)plan->cursor + MOST_SKIPPED);
    if (tensor->chains.first_expected == SW_NO_USE && tensor->chains.first_recorded == SW_NO_USE)
        inherit(plan, tensor, end);
    for (uint32_t number = next_expected(plan, tensor); number < end;) {
        const sw_use *use = use_at(&plan->expected, number);
        if (overlap(use->chunks, chunks)) {
            move_past(plan, number);
            return true;
        }
        number = use->next;
    }
    return false;
}

static void record(sw_tensor_store *store, sw_use use, uint64_t size) {
    sw_use_list *into = &store->plan.recorded;
    size_t most = record_bytes(store->context->budgets.host);
    size_t needed = (into->count + (size_t)1) * sizeof use;
    into->overflowed = into->overflowed || needed > most ||
                       sw_region_reserve(&into->memory, most) != SW_OK ||
                       sw_region_grow(&into->memory, &store->context->host, needed) != SW_OK;
    if (into->overflowed)
        return;
    sw_chains *chains = &use.tensor->chains;
    use.position = into->bytes;
    use.is_first = chains->first_recorded == SW_NO_USE;
    *(use.is_first ? &chains->first_recorded : &use_at(into, chains->last_recorded)->next) =
        into->count;
    chains->last_recorded = into->count;
    *use_at(into, into->count++) = use;
    into->bytes += size;
}

void sw_plan_note(const sw_hold *range) {
    sw_tensor *tensor = range->tensor;
    sw_tensor_store *store = tensor->store;
    sw_plan *plan = &store->plan;
    sw_tensor_counts *counts = &store->context->tensor_counts;
    /* One that never leaves memory may still come to the device and go. */
    sw_chunks chunks = tensor->twin ? sw_pieces_of(tensor, range->offset, range->size)
                                    : sw_chunks_of(tensor, range->offset, range->size);
    if (chunks.end == 0)
        return;
    if (range->size == tensor->bytes)
        chunks.end = UINT32_MAX;

    if (plan->following && follow(plan, tensor, chunks)) {
        plan->surprises = 0;
        counts->planned_uses++;
    } else {
        counts->unplanned_uses++;
    }
    if (plan->following && plan->surprises++ > sw_min(MOST_SURPRISES, plan->expected.count / 4)) {
        plan->following = false;
        rank_all(store);
    }
    sw_use use = {.tensor = tensor,
                  .chunks = chunks,
                  .next = SW_NO_USE,
                  .role = (uint8_t)tensor->role,
                  .reads = range->access != SW_ACCESS_OVERWRITE,
                  .writes = range->access != SW_ACCESS_READ,
                  .on_device = range->for_device};
    if (store->context->config->auto_offload)
        record(store, use, range->size);
}

void sw_plan_forget(sw_tensor_store *store, sw_tensor *tensor) {
    set_chain(&store->plan.recorded, tensor->chains.first_recorded, NULL);
    set_chain(&store->plan.expected, tensor->chains.first_expected, NULL);
}

void sw_plan_end_step(sw_tensor_store *store) {
    sw_plan *plan = &store->plan;
    if (plan->recorded.count == 0 && !plan->recorded.overflowed)
        return;
    *plan = (sw_plan){
        .recorded = {.memory = plan->expected.memory},
        .expected = plan->recorded,
        .following = !plan->recorded.overflowed,
        .clock = plan->clock,
    };
    for (sw_link *link = store->tensors.next; link != &store->tensors; link = link->next) {
        sw_chains *chains = &SW_MEMBER_OF(link, sw_tensor, link)->chains;
        uint32_t first = chains->first_recorded;
        *chains = (sw_chains){SW_NO_USE, SW_NO_USE, first, first, first != SW_NO_USE};
    }
    rank_all(store);
    sw_plan_look_ahead(store);
}
