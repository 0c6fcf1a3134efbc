#include "table/budget/sharing.h"

#include "table/cache/balance.h"
#include "table/log/cleaner.h"

static sw_needs needs_beside(const sw_table_store *store, sw_share tensors) {
    sw_needs needs = store->needs;
    needs.tensors = tensors;
    return needs;
}

static bool can_spare(const sw_table_store *store, sw_share tensors) {
    sw_needs needs = needs_beside(store, tensors);
    return sw_needs_are_met(&needs, &store->context->layout);
}

/* What the tables would leave with every row in memory, or half if that is more. */
static uint64_t offer(const sw_table_store *store) {
    const sw_layout *layout = &store->context->layout;
    uint64_t blocks = store->needs.blocks + store->needs.tables_with_rows;
    uint64_t used = store->needs.fixed_bytes + blocks * layout->block_bytes;
    return sw_max(sw_excess(layout->shared_bytes, used), layout->shared_bytes / 2);
}

sw_status sw_sharing_lend(sw_table_store *store, sw_share least, uint64_t wanted) {
    sw_context *context = store->context;
    if (!can_spare(store, least))
        return sw_fail(SW_ERROR_BUDGET, "tables fill the budgets; raise offload_cpu_size");
    sw_share share = {sw_max(least.host, sw_min(wanted, offer(store))), least.disk};
    while (!can_spare(store, share))
        share.host = least.host + (share.host - least.host) / 2;

    sw_share before = context->sharing.tensors;
    sw_needs needs = needs_beside(store, share);
    sw_context_set_share(context, share);
    sw_status status = sw_cleaner_shrink_swap(store);
    if (status == SW_OK)
        status = sw_balance_limit_pool(store, sw_needs_pool_blocks(&needs, &context->layout));
    store->needs.tensors = status == SW_OK ? share : before;
    sw_context_set_share(context, store->needs.tensors);
    return status;
}

sw_status sw_sharing_reclaim(sw_table_store *store, bool firmly) {
    sw_context *context = store->context;
    if (!context->tensor_store)
        return SW_ERROR_BUDGET;
    sw_share before = context->sharing.tensors;
    sw_status status = context->sharing.ask_tensors(context->tensor_store, firmly);
    sw_share after = store->needs.tensors = context->sharing.tensors;
    if (after.host < before.host || after.disk < before.disk)
        return SW_OK;
    return status == SW_OK ? SW_ERROR_BUDGET : status;
}
