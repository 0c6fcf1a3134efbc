#include "memory/ledger.h"

#include "base/error.h"

sw_status sw_ledger_charge(sw_ledger *ledger, uint64_t bytes) {
    uint64_t used = atomic_load(&ledger->used);
    do {
        if (bytes > ledger->budget - used)
            return sw_fail(SW_ERROR_BUDGET, "%s budget of %s is spent; set %s to at least %s",
                           ledger->name, sw_size_text(ledger->budget).text, ledger->setting,
                           sw_size_text(used + bytes).text);
    } while (!atomic_compare_exchange_weak(&ledger->used, &used, used + bytes));

    uint64_t peak = atomic_load(&ledger->peak);
    while (peak < used + bytes && !atomic_compare_exchange_weak(&ledger->peak, &peak, used + bytes))
        continue;
    return SW_OK;
}

void sw_ledger_refund(sw_ledger *ledger, uint64_t bytes) {
    atomic_fetch_sub(&ledger->used, bytes);
}
