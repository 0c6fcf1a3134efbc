#include "tensor/budget/share.h"

#include "tensor/memory/room.h"
#include "tensor/tensor.h"

enum {
    /* An optimizer pins five at a time. */
    LEAST_STREAMED_CHUNKS = 6,
    STREAM_DIVISOR = 8,
    /* The share falls by this fraction of the budget at a time. */
    STEP_DIVISOR = 32,
};

#define MOST_STREAMED (128 * SW_MIB)

/* What is being asked for. Either may be NULL. */
typedef struct change {
    const sw_tensor *newcomer;
    const sw_hold *view;
} change;

static uint64_t stream_bytes(uint64_t budget, uint64_t chunk_bytes) {
    return sw_max(LEAST_STREAMED_CHUNKS * chunk_bytes,
                  sw_min(budget / STREAM_DIVISOR, MOST_STREAMED));
}

uint64_t sw_share_stream_bytes(const sw_tensor_store *store) {
    return stream_bytes(store->context->budgets.host, store->chunk_bytes);
}

uint64_t sw_share_room(const sw_tensor_store *store) {
    return sw_excess(store->share.host, store->fixed_bytes + store->chunk_bytes);
}

uint64_t sw_share_overhead(const sw_tensor_store *store, uint64_t budget) {
    return sizeof *store + (store->context->config->auto_offload ? sw_plan_footprint(budget) : 0);
}

static sw_tensor_demand demand_after(const sw_tensor_store *store, change asked) {
    const sw_tensor *newcomer = asked.newcomer;
    sw_tensor_demand result = {store->fixed_bytes, store->movable_bytes, store->viewed_bytes,
                               sw_disk_slots_disk_cost(&store->disk_slots, newcomer)};
    if (asked.view)
        result.viewed += sw_hold_unviewed_bytes(asked.view);
    if (!newcomer)
        return result;
    result.fixed += sw_tensor_fixed_bytes(newcomer) +
                    sw_disk_slots_host_cost(&store->disk_slots, newcomer) -
                    sw_disk_slots_host_cost(&store->disk_slots, NULL);
    if (store->fixed_bytes == 0)
        result.fixed += sw_share_overhead(store, store->context->budgets.host);
    result.movable += newcomer->chunk_count > 0 ? newcomer->mapped_bytes : 0;
    return result;
}

sw_share sw_share_least(sw_tensor_demand asked, uint64_t budget, uint64_t chunk_bytes) {
    uint64_t pinned = sw_min(asked.movable, asked.viewed + stream_bytes(budget, chunk_bytes));
    return (sw_share){asked.fixed + chunk_bytes + pinned, asked.disk};
}

static sw_share least_share(const sw_tensor_store *store, sw_tensor_demand asked) {
    return sw_share_least(asked, store->context->budgets.host, store->chunk_bytes);
}

static uint64_t wanted_bytes(const sw_tensor_store *store, sw_tensor_demand asked) {
    return asked.fixed + store->chunk_bytes + asked.movable;
}

/* Growing */

/* Needs the context's lock, and may wait for rows to be written. */
static sw_status raise_share(sw_context *context, sw_share least, uint64_t wanted) {
    if (least.disk > context->budgets.disk)
        return SW_ERROR_BUDGET;
    if (context->table_store)
        return context->sharing.ask_tables(context->table_store, least, wanted);
    uint64_t most = context->layout.shared_bytes + context->layout.table_bytes;
    if (least.host > most)
        return SW_ERROR_BUDGET;
    sw_context_set_share(context, (sw_share){sw_clamp(wanted, least.host, most), least.disk});
    return SW_OK;
}

/* Needs the context's lock too, so the share stays while the tensors go on without the mutex. */
static sw_status ask_once(sw_tensor_store *store, change asked) {
    sw_tensor_demand total = demand_after(store, asked);
    sw_share least = least_share(store, total);
    least.host = sw_max(least.host, store->share.host);
    least.disk = sw_max(least.disk, store->share.disk);
    uint64_t wanted = wanted_bytes(store, total);
    sw_tensor_store_unlock(store);
    sw_status status = raise_share(store->context, least, wanted);
    sw_tensor_store_lock(store);
    store->share = store->context->sharing.tensors;
    store->asked_bytes = status == SW_OK ? wanted : 0;
    return status;
}

/* Gives up the disk that no open tensor is promised, and tells whether there was any. */
static bool give_up_spare_disk(sw_tensor_store *store) {
    uint64_t before = store->share.disk;
    sw_disk_slots_trim(&store->disk_slots, true);
    store->share.disk = sw_disk_slots_disk_cost(&store->disk_slots, NULL);
    return store->share.disk < before;
}

static sw_status ask(sw_tensor_store *store, change asked) {
    sw_tensor_store_lock_context(store);
    store->context->sharing.has_slack = false;
    sw_status status = ask_once(store, asked);
    if (status == SW_ERROR_BUDGET && sw_room_drop_spares(store))
        status = ask_once(store, asked);
    if (status == SW_ERROR_BUDGET && give_up_spare_disk(store))
        status = ask_once(store, asked);
    sw_fair_lock_release(&store->context->lock);
    return status;
}

static bool is_covered(const sw_tensor_store *store, sw_tensor_demand asked) {
    sw_share least = least_share(store, asked);
    return store->share.host >= least.host && store->share.disk >= least.disk;
}

static bool is_worth_asking(const sw_tensor_store *store, sw_tensor_demand asked) {
    uint64_t wanted = wanted_bytes(store, asked);
    return wanted > store->share.host &&
           (wanted > store->asked_bytes || store->context->sharing.has_slack);
}

/* Other threads may need more meanwhile. */
static sw_status cover(sw_tensor_store *store, change asked) {
    sw_tensor_demand total = demand_after(store, asked);
    if (is_covered(store, total) && !is_worth_asking(store, total))
        return SW_OK;
    for (;;) {
        sw_status status = ask(store, asked);
        if (is_covered(store, demand_after(store, asked)))
            return SW_OK;
        SW_TRY(status);
    }
}

sw_status sw_share_admit(sw_tensor_store *store, sw_tensor *tensor) {
    SW_TRY(cover(store, (change){.newcomer = tensor}));
    sw_tensor_demand total = demand_after(store, (change){.newcomer = tensor});
    store->fixed_bytes = total.fixed;
    store->movable_bytes = total.movable;
    store->movable_peaks[0] = sw_max(store->movable_peaks[0], total.movable);
    sw_disk_slots_promise(&store->disk_slots, tensor);

    sw_status status = sw_room_shrink(store, tensor);
    if (status == SW_OK)
        status = sw_ledger_charge(&store->context->host, sw_tensor_fixed_bytes(tensor));
    if (status != SW_OK) {
        store->fixed_bytes -= sw_tensor_fixed_bytes(tensor);
        sw_share_dismiss(store, tensor);
        sw_room_settle(store);
    }
    return status;
}

void sw_share_dismiss(sw_tensor_store *store, const sw_tensor *tensor) {
    store->movable_bytes -= tensor->chunk_count > 0 ? tensor->mapped_bytes : 0;
    sw_disk_slots_give_up(&store->disk_slots, tensor);
    if (store->movable_bytes == 0)
        for (int i = 0; i < 2; i++)
            store->movable_peaks[i] = store->viewed_peaks[i] = 0;
}

void sw_share_refund(sw_tensor_store *store, const sw_tensor *tensor) {
    store->fixed_bytes -= sw_tensor_fixed_bytes(tensor);
    sw_ledger_refund(&store->context->host, sw_tensor_fixed_bytes(tensor));
}

sw_status sw_share_make_viewable(sw_tensor_store *store, const sw_hold *view) {
    SW_TRY(cover(store, (change){.view = view}));
    uint64_t viewed = store->viewed_bytes + sw_hold_unviewed_bytes(view);
    store->viewed_peaks[0] = sw_max(store->viewed_peaks[0], viewed);
    return SW_OK;
}

void sw_share_seek_more(sw_tensor_store *store) {
    if (is_worth_asking(store, demand_after(store, (change){0})))
        (void)ask(store, (change){0});
}

void sw_share_end_step(sw_tensor_store *store) {
    store->movable_peaks[1] = store->movable_peaks[0];
    store->movable_peaks[0] = store->movable_bytes;
    store->viewed_peaks[1] = store->viewed_peaks[0];
    store->viewed_peaks[0] = store->viewed_bytes;
    store->asked_bytes = 0;
    store->steps++;
}

/* Shrinking */

sw_tensor_demand sw_share_lately(const sw_tensor_store *store) {
    sw_tensor_demand lately = demand_after(store, (change){0});
    lately.movable = sw_max(store->movable_peaks[0], store->movable_peaks[1]);
    lately.viewed = sw_max(store->viewed_peaks[0], store->viewed_peaks[1]);
    return lately;
}

/* Where there are steps, the next must be able to repeat the last. Without them, a range that was
 * acquired once is no reason to refuse the tables for ever. */
static uint64_t kept_bytes(const sw_tensor_store *store, bool firmly) {
    sw_tensor_demand lately =
        firmly && store->steps == 0 ? demand_after(store, (change){0}) : sw_share_lately(store);
    uint64_t least = lately.movable == 0 ? lately.fixed : least_share(store, lately).host;
    if (firmly || lately.movable == 0)
        return least;
    return sw_max(least,
                  sw_min(wanted_bytes(store, lately), store->context->layout.shared_bytes / 2));
}

sw_status sw_share_give_back(sw_tensor_store *store, bool firmly) {
    sw_context *context = store->context;
    sw_status status = SW_OK;
    sw_tensor_store_lock(store);
    if (firmly)
        sw_room_drop_spares(store);
    uint64_t before = store->share.host;
    uint64_t target =
        sw_max(kept_bytes(store, firmly), sw_excess(before, context->budgets.host / STEP_DIVISOR));
    if (target < before) {
        store->share.host = target;
        store->asked_bytes = 0;
        status = sw_room_shrink(store, NULL);
    }
    if (status != SW_OK) {
        store->share.host = before;
        sw_room_settle(store);
    }
    if (firmly)
        give_up_spare_disk(store);
    sw_context_set_share(context, store->share);
    sw_tensor_store_unlock(store);
    return status;
}
