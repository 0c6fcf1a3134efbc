/* A budget and what has been charged to it, for any thread. */
#ifndef SW_MEMORY_LEDGER_H
#define SW_MEMORY_LEDGER_H

#include <stdatomic.h>
#include <stdint.h>

#include <stepwell/status.h>

typedef struct sw_ledger {
    const char *name;    /* "device", "host" or "disk". */
    const char *setting; /* What raises the budget. */
    uint64_t budget;
    _Atomic uint64_t used;
    _Atomic uint64_t peak;
} sw_ledger;

/* The last line of defence: callers plan their needs so that it does not refuse them midway. */
sw_status sw_ledger_charge(sw_ledger *ledger, uint64_t bytes);
void sw_ledger_refund(sw_ledger *ledger, uint64_t bytes);

#endif
