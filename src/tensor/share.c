#include "tensor/share.h"

#include "tensor/room.h"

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

uint64_t sw_share_stream_bytes(const sw_vault *vault) {
    return stream_bytes(vault->context->budgets.host, vault->chunk_bytes);
}

uint64_t sw_share_room(const sw_vault *vault) {
    return sw_excess(vault->share.host, vault->fixed_bytes + vault->chunk_bytes);
}

uint64_t sw_share_overhead(const sw_vault *vault, uint64_t budget) {
    return sizeof *vault + (vault->context->config->auto_offload ? sw_plan_footprint(budget) : 0);
}

static sw_tensor_demand demand_after(const sw_vault *vault, change asked) {
    const sw_tensor *newcomer = asked.newcomer;
    sw_tensor_demand result = {vault->fixed_bytes, vault->movable_bytes, vault->viewed_bytes,
                               sw_homes_disk_cost(&vault->homes, newcomer)};
    if (asked.view)
        result.viewed += sw_hold_unviewed_bytes(asked.view);
    if (!newcomer)
        return result;
    result.fixed += sw_tensor_fixed_bytes(newcomer) + sw_homes_host_cost(&vault->homes, newcomer) -
                    sw_homes_host_cost(&vault->homes, NULL);
    if (vault->fixed_bytes == 0)
        result.fixed += sw_share_overhead(vault, vault->context->budgets.host);
    result.movable += newcomer->chunk_count > 0 ? newcomer->mapped_bytes : 0;
    return result;
}

sw_share sw_share_least(sw_tensor_demand asked, uint64_t budget, uint64_t chunk_bytes) {
    uint64_t pinned = sw_min(asked.movable, asked.viewed + stream_bytes(budget, chunk_bytes));
    return (sw_share){asked.fixed + chunk_bytes + pinned, asked.disk};
}

static sw_share least_share(const sw_vault *vault, sw_tensor_demand asked) {
    return sw_share_least(asked, vault->context->budgets.host, vault->chunk_bytes);
}

static uint64_t wanted_bytes(const sw_vault *vault, sw_tensor_demand asked) {
    return asked.fixed + vault->chunk_bytes + asked.movable;
}

/* Growing */

/* Needs the context's lock, and may wait for rows to be written. */
static sw_status raise_share(sw_context *context, sw_share least, uint64_t wanted) {
    if (least.disk > context->budgets.disk)
        return SW_ERROR_BUDGET;
    if (context->store)
        return context->sharing.ask_tables(context->store, least, wanted);
    uint64_t most = context->layout.shared_bytes + context->layout.table_bytes;
    if (least.host > most)
        return SW_ERROR_BUDGET;
    sw_context_set_share(context, (sw_share){sw_clamp(wanted, least.host, most), least.disk});
    return SW_OK;
}

/* Needs the context's lock too, so the share stays while the tensors go on without the mutex. */
static sw_status ask_once(sw_vault *vault, change asked) {
    sw_tensor_demand total = demand_after(vault, asked);
    sw_share least = least_share(vault, total);
    least.host = sw_max(least.host, vault->share.host);
    least.disk = sw_max(least.disk, vault->share.disk);
    uint64_t wanted = wanted_bytes(vault, total);
    sw_vault_unlock(vault);
    sw_status status = raise_share(vault->context, least, wanted);
    sw_vault_lock(vault);
    vault->share = vault->context->sharing.tensors;
    vault->asked_bytes = status == SW_OK ? wanted : 0;
    return status;
}

/* Gives up the disk that no open tensor is promised, and tells whether there was any. */
static bool give_up_spare_disk(sw_vault *vault) {
    uint64_t before = vault->share.disk;
    sw_homes_trim(&vault->homes, true);
    vault->share.disk = sw_homes_disk_cost(&vault->homes, NULL);
    return vault->share.disk < before;
}

static sw_status ask(sw_vault *vault, change asked) {
    sw_vault_lock_context(vault);
    vault->context->sharing.has_slack = false;
    sw_status status = ask_once(vault, asked);
    if (status == SW_ERROR_BUDGET && sw_room_drop_spares(vault))
        status = ask_once(vault, asked);
    if (status == SW_ERROR_BUDGET && give_up_spare_disk(vault))
        status = ask_once(vault, asked);
    sw_fair_lock_release(&vault->context->lock);
    return status;
}

static bool is_covered(const sw_vault *vault, sw_tensor_demand asked) {
    sw_share least = least_share(vault, asked);
    return vault->share.host >= least.host && vault->share.disk >= least.disk;
}

static bool is_worth_asking(const sw_vault *vault, sw_tensor_demand asked) {
    uint64_t wanted = wanted_bytes(vault, asked);
    return wanted > vault->share.host &&
           (wanted > vault->asked_bytes || vault->context->sharing.has_slack);
}

/* Other threads may need more meanwhile. */
static sw_status cover(sw_vault *vault, change asked) {
    sw_tensor_demand total = demand_after(vault, asked);
    if (is_covered(vault, total) && !is_worth_asking(vault, total))
        return SW_OK;
    for (;;) {
        sw_status status = ask(vault, asked);
        if (is_covered(vault, demand_after(vault, asked)))
            return SW_OK;
        SW_TRY(status);
    }
}

sw_status sw_share_admit(sw_vault *vault, sw_tensor *tensor) {
    SW_TRY(cover(vault, (change){.newcomer = tensor}));
    sw_tensor_demand total = demand_after(vault, (change){.newcomer = tensor});
    vault->fixed_bytes = total.fixed;
    vault->movable_bytes = total.movable;
    vault->movable_peaks[0] = sw_max(vault->movable_peaks[0], total.movable);
    sw_homes_promise(&vault->homes, tensor);

    sw_status status = sw_room_shrink(vault, tensor);
    if (status == SW_OK)
        status = sw_ledger_charge(&vault->context->host, sw_tensor_fixed_bytes(tensor));
    if (status != SW_OK) {
        vault->fixed_bytes -= sw_tensor_fixed_bytes(tensor);
        sw_share_dismiss(vault, tensor);
        sw_room_settle(vault);
    }
    return status;
}

void sw_share_dismiss(sw_vault *vault, const sw_tensor *tensor) {
    vault->movable_bytes -= tensor->chunk_count > 0 ? tensor->mapped_bytes : 0;
    sw_homes_give_up(&vault->homes, tensor);
    if (vault->movable_bytes == 0)
        for (int i = 0; i < 2; i++)
            vault->movable_peaks[i] = vault->viewed_peaks[i] = 0;
}

void sw_share_refund(sw_vault *vault, const sw_tensor *tensor) {
    vault->fixed_bytes -= sw_tensor_fixed_bytes(tensor);
    sw_ledger_refund(&vault->context->host, sw_tensor_fixed_bytes(tensor));
}

sw_status sw_share_make_viewable(sw_vault *vault, const sw_hold *view) {
    SW_TRY(cover(vault, (change){.view = view}));
    uint64_t viewed = vault->viewed_bytes + sw_hold_unviewed_bytes(view);
    vault->viewed_peaks[0] = sw_max(vault->viewed_peaks[0], viewed);
    return SW_OK;
}

void sw_share_seek_more(sw_vault *vault) {
    if (is_worth_asking(vault, demand_after(vault, (change){0})))
        (void)ask(vault, (change){0});
}

void sw_share_end_step(sw_vault *vault) {
    vault->movable_peaks[1] = vault->movable_peaks[0];
    vault->movable_peaks[0] = vault->movable_bytes;
    vault->viewed_peaks[1] = vault->viewed_peaks[0];
    vault->viewed_peaks[0] = vault->viewed_bytes;
    vault->asked_bytes = 0;
    vault->steps++;
}

/* Shrinking */

sw_tensor_demand sw_share_lately(const sw_vault *vault) {
    sw_tensor_demand lately = demand_after(vault, (change){0});
    lately.movable = sw_max(vault->movable_peaks[0], vault->movable_peaks[1]);
    lately.viewed = sw_max(vault->viewed_peaks[0], vault->viewed_peaks[1]);
    return lately;
}

/* Where there are steps, the next must be able to repeat the last. Without them, a range that was
 * acquired once is no reason to refuse the tables for ever. */
static uint64_t kept_bytes(const sw_vault *vault, bool firmly) {
    sw_tensor_demand lately =
        firmly && vault->steps == 0 ? demand_after(vault, (change){0}) : sw_share_lately(vault);
    uint64_t least = lately.movable == 0 ? lately.fixed : least_share(vault, lately).host;
    if (firmly || lately.movable == 0)
        return least;
    return sw_max(least,
                  sw_min(wanted_bytes(vault, lately), vault->context->layout.shared_bytes / 2));
}

sw_status sw_share_give_back(sw_vault *vault, bool firmly) {
    sw_context *context = vault->context;
    sw_status status = SW_OK;
    sw_vault_lock(vault);
    if (firmly)
        sw_room_drop_spares(vault);
    uint64_t before = vault->share.host;
    uint64_t target =
        sw_max(kept_bytes(vault, firmly), sw_excess(before, context->budgets.host / STEP_DIVISOR));
    if (target < before) {
        vault->share.host = target;
        vault->asked_bytes = 0;
        status = sw_room_shrink(vault, NULL);
    }
    if (status != SW_OK) {
        vault->share.host = before;
        sw_room_settle(vault);
    }
    if (firmly)
        give_up_spare_disk(vault);
    sw_context_set_share(context, vault->share);
    sw_vault_unlock(vault);
    return status;
}
