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

/* What the tensors would be, with a change that is being asked for. */
typedef struct demand {
    uint64_t fixed;
    uint64_t movable;
    uint64_t viewed;
    uint64_t disk;
} demand;

typedef struct change {
    const sw_tensor *newcomer;
    uint64_t viewed;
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

static uint64_t peak(const uint64_t peaks[2]) {
    return sw_max(peaks[0], peaks[1]);
}

/* What the vault takes from its first tensor on: itself, and its records. */
static uint64_t overhead(const sw_context *context, uint64_t budget) {
    return sizeof(sw_vault) + (context->config->auto_offload ? sw_plan_footprint(budget) : 0);
}

static demand demand_after(const sw_vault *vault, change asked) {
    const sw_tensor *newcomer = asked.newcomer;
    sw_share homes = sw_homes_cost(&vault->homes, newcomer);
    demand result = {vault->fixed_bytes, vault->movable_bytes, vault->viewed_bytes + asked.viewed,
                     homes.disk};
    if (!newcomer)
        return result;
    result.fixed +=
        sw_tensor_fixed_bytes(newcomer) + homes.host - sw_homes_cost(&vault->homes, NULL).host;
    if (vault->fixed_bytes == 0)
        result.fixed += overhead(vault->context, vault->context->budgets.host);
    result.movable += newcomer->chunk_count > 0 ? newcomer->mapped_bytes : 0;
    return result;
}

static uint64_t least_for(demand asked, uint64_t budget, uint64_t chunk_bytes) {
    return asked.fixed + chunk_bytes +
           sw_min(asked.movable, asked.viewed + stream_bytes(budget, chunk_bytes));
}

static sw_share least_share(const sw_vault *vault, demand asked) {
    return (sw_share){least_for(asked, vault->context->budgets.host, vault->chunk_bytes),
                      asked.disk};
}

static uint64_t wanted_bytes(const sw_vault *vault, demand asked) {
    return asked.fixed + vault->chunk_bytes + asked.movable;
}

/* Refusing */

static bool would_fit(const sw_vault *vault, demand asked, sw_budgets budgets) {
    const sw_context *context = vault->context;
    sw_layout layout = sw_layout_make(&budgets);
    uint64_t space = layout.shared_bytes + layout.table_bytes;
    /* Tables can do with what they have now, and a few of the larger blocks. */
    if (context->store)
        space = sw_excess(layout.shared_bytes,
                          4 * layout.block_bytes +
                              sw_excess(context->layout.shared_bytes, vault->share.host));
    asked.fixed += overhead(context, budgets.host) - overhead(context, context->budgets.host);
    asked.viewed += 2 * layout.chunk_bytes;
    return least_for(asked, budgets.host, layout.chunk_bytes) <= space;
}

/* Chunks grow in steps with the budget, so one is named only if those well above it work too. */
static sw_text budget_for(const sw_vault *vault, demand asked) {
    sw_budgets budgets = vault->context->budgets;
    uint64_t found = 0;
    for (; found == 0 || budgets.host < found + found / 4; budgets.host += budgets.host / 64) {
        if (budgets.host > UINT64_MAX / 4)
            break;
        if (budgets.host == vault->context->budgets.host || !would_fit(vault, asked, budgets))
            found = 0;
        else if (found == 0)
            found = budgets.host;
    }
    return sw_size_text(found);
}

static sw_status refuse(const sw_vault *vault, change asked) {
    const sw_context *context = vault->context;
    demand total = demand_after(vault, asked);
    sw_text host = sw_size_text(context->budgets.host);
    const char *ratio = context->config->cpu_ratio < 1 ? ", divided by cpu_ratio" : "";
    if (!asked.newcomer)
        return sw_fail(SW_ERROR_BUDGET,
                       "host budget of %s cannot hold %s of tensors in use at once; set "
                       "offload_cpu_size to at least %s%s, or use them in smaller ranges",
                       host.text, sw_size_text(total.viewed).text, budget_for(vault, total).text,
                       ratio);
    sw_text size = sw_size_text(asked.newcomer->bytes);
    if (asked.newcomer->chunk_count > 0 && total.disk > vault->share.disk) {
        /* The tables can do with what they have now. */
        uint64_t tables = context->store ? context->budgets.disk - vault->share.disk : 0;
        if (total.disk + tables > context->budgets.disk)
            return sw_fail(SW_ERROR_BUDGET,
                           "disk budget of %s has no place for another tensor of %s; set "
                           "offload_disk_size to at least %s",
                           sw_size_text(context->budgets.disk).text, size.text,
                           sw_size_text(total.disk + tables).text);
    }
    return sw_fail(
        SW_ERROR_BUDGET,
        "host budget of %s has no room for another tensor of %s; set offload_cpu_size to "
        "at least %s%s",
        host.text, size.text, budget_for(vault, total).text, ratio);
}

/* Growing */

/* Needs the context's lock, and may wait for rows to be written. */
static sw_status raise_share(sw_context *context, sw_share least, uint64_t wanted) {
    if (context->store)
        return context->sharing.ask_tables(context->store, least, wanted);
    uint64_t most = context->layout.shared_bytes + context->layout.table_bytes;
    if (least.host > most || least.disk > context->budgets.disk)
        return SW_ERROR_BUDGET;
    sw_context_set_share(context, (sw_share){sw_clamp(wanted, least.host, most), least.disk});
    return SW_OK;
}

static bool covers(sw_share share, sw_share least) {
    return share.host >= least.host && share.disk >= least.disk;
}

static sw_status ask(sw_vault *vault, change asked) {
    sw_context *context = vault->context;
    sw_vault_unlock(vault);
    sw_fair_lock_acquire(&context->lock);
    sw_vault_lock(vault);

    context->sharing.has_slack = false;
    sw_status status;
    for (bool trimmed = false;; trimmed = true) {
        demand total = demand_after(vault, asked);
        sw_share least = least_share(vault, total);
        least.host = sw_max(least.host, vault->share.host);
        least.disk = sw_max(least.disk, trimmed ? 0 : vault->share.disk);
        vault->asked_bytes = wanted_bytes(vault, total);
        status = raise_share(context, least, vault->asked_bytes);
        if (status != SW_ERROR_BUDGET || trimmed)
            break;
        sw_homes_trim(&vault->homes, true);
    }
    vault->share = context->sharing.tensors;
    if (status == SW_ERROR_BUDGET)
        status = refuse(vault, asked);
    sw_fair_lock_release(&context->lock);
    return status;
}

static bool is_worth_asking(const sw_vault *vault, demand asked) {
    uint64_t wanted = wanted_bytes(vault, asked);
    return wanted > vault->share.host &&
           (wanted > vault->asked_bytes || vault->context->sharing.has_slack);
}

static sw_status cover(sw_vault *vault, change asked) {
    demand total = demand_after(vault, asked);
    if (covers(vault->share, least_share(vault, total)) && !is_worth_asking(vault, total))
        return SW_OK;
    sw_status status = ask(vault, asked);
    return covers(vault->share, least_share(vault, demand_after(vault, asked))) ? SW_OK : status;
}

sw_status sw_share_admit(sw_vault *vault, const sw_tensor *tensor) {
    SW_TRY(cover(vault, (change){.newcomer = tensor}));
    demand total = demand_after(vault, (change){.newcomer = tensor});
    vault->fixed_bytes = total.fixed;
    vault->movable_bytes = total.movable;
    vault->movable_peaks[0] = sw_max(vault->movable_peaks[0], total.movable);
    sw_homes_promise(&vault->homes, tensor);

    sw_status status = sw_room_shrink(vault);
    if (status == SW_OK)
        status = sw_ledger_charge(&vault->context->host, sw_tensor_fixed_bytes(tensor));
    if (status != SW_OK) {
        vault->fixed_bytes -= sw_tensor_fixed_bytes(tensor);
        sw_share_dismiss(vault, tensor);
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

sw_status sw_share_make_viewable(sw_vault *vault, uint64_t bytes) {
    SW_TRY(cover(vault, (change){.viewed = bytes}));
    vault->viewed_peaks[0] = sw_max(vault->viewed_peaks[0], vault->viewed_bytes + bytes);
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
}

/* Shrinking */

/* What was lately acquired at once is kept too, or the next step could not repeat the last. */
static uint64_t kept_bytes(const sw_vault *vault, bool firmly) {
    demand lately = demand_after(vault, (change){0});
    lately.movable = peak(vault->movable_peaks);
    lately.viewed = peak(vault->viewed_peaks);
    uint64_t least = lately.movable == 0 ? lately.fixed : least_share(vault, lately).host;
    if (firmly || lately.movable == 0)
        return least;
    return sw_max(least,
                  sw_min(wanted_bytes(vault, lately), vault->context->layout.shared_bytes / 2));
}

void sw_share_give_back(sw_vault *vault, bool firmly) {
    sw_context *context = vault->context;
    sw_vault_lock(vault);
    uint64_t before = vault->share.host;
    uint64_t target =
        sw_max(kept_bytes(vault, firmly), sw_excess(before, context->budgets.host / STEP_DIVISOR));
    if (target < before) {
        vault->share.host = target;
        vault->asked_bytes = 0;
        if (sw_room_shrink(vault) != SW_OK)
            vault->share.host = before;
    }
    if (firmly) {
        sw_homes_trim(&vault->homes, true);
        vault->share.disk = sw_homes_cost(&vault->homes, NULL).disk;
    }
    sw_context_set_share(context, vault->share);
    sw_vault_unlock(vault);
}
