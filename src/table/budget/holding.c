/* Charges the caller's own memory, such as gradients that wait for their update, to the host
 * budget. */
#include "table/budget/capacity.h"
#include "table/budget/sharing.h"

static sw_status refuse(const sw_ledger *host, uint64_t bytes) {
    return sw_fail(SW_ERROR_BUDGET,
                   "host budget of %s has no room for %s of the caller's; hold less, or raise "
                   "offload_cpu_size",
                   sw_size_text(host->budget).text, sw_size_text(bytes).text);
}

/* Gets the room for what the table is now said to hold, of which `more` is new. */
static sw_status charge(sw_table *table, uint64_t more) {
    sw_ledger *host = &table->context->host;
    while (!sw_capacity_has_room(table, (sw_growth){0, 0})) {
        sw_status status = sw_sharing_reclaim(table->store, true);
        SW_TRY(status == SW_ERROR_BUDGET ? refuse(host, table->held_bytes) : status);
    }
    SW_TRY(sw_capacity_reserve(table, (sw_growth){0, 0}));
    return sw_ledger_charge(host, more);
}

static sw_status hold(sw_table *table, uint64_t bytes) {
    sw_ledger *host = &table->context->host;
    sw_table_store *store = table->store;
    uint64_t before = table->held_bytes;
    uint64_t room = host->budget / 4 - (store->held_bytes - before);
    table->held_bytes = sw_min(bytes, room);
    sw_status status = SW_OK;
    if (bytes <= before)
        sw_ledger_refund(host, before - bytes);
    else
        status = bytes > room ? refuse(host, bytes) : charge(table, bytes - before);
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
