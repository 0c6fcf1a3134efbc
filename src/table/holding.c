/* Charges the caller's own memory, such as gradients that wait for their update, to the host
 * budget. */
#include "table/capacity.h"
#include "table/sharing.h"

static bool find_room(const sw_table *table) {
    while (!sw_capacity_has_room(table, (sw_growth){0, 0}))
        if (sw_sharing_reclaim(table->store, true) != SW_OK)
            return false;
    return true;
}

static sw_status hold(sw_table *table, uint64_t bytes) {
    sw_ledger *host = &table->context->host;
    sw_store *store = table->store;
    uint64_t before = table->held_bytes;
    uint64_t room = host->budget / 4 - (store->held_bytes - before);
    table->held_bytes = sw_min(bytes, room);
    sw_status status = SW_OK;
    if (bytes <= before)
        sw_ledger_refund(host, before - bytes);
    else if (bytes > room || !find_room(table))
        status = sw_fail(SW_ERROR_BUDGET,
                         "host budget of %s has no room for %s of the caller's; hold less, or "
                         "raise offload_cpu_size",
                         sw_size_text(host->budget).text, sw_size_text(bytes).text);
    else if ((status = sw_capacity_reserve(table, (sw_growth){0, 0})) == SW_OK)
        status = sw_ledger_charge(host, bytes - before);
    if (status != SW_OK)
        table->held_bytes = before;
    store->held_bytes += table->held_bytes - before;
    sw_capacity_settle(table);
    return status;
}

sw_status sw_table_hold_bytes(sw_table *table, uint64_t bytes) {
    SW_TRY(sw_table_check(table));
    sw_table_begin_change(table);
    sw_status status = hold(table, bytes);
    sw_table_end_change(table);
    return status;
}
