/* How a context's tables and tensors divide what its layout leaves them.
 *
 * The tensors have a share of each budget, and the tables the rest. Each side gets what it cannot
 * do without, if the other can spare it. Beyond that each is entitled to half of the memory, and
 * may borrow what the other does not use. Neither layer knows the other, so they ask through the
 * functions here, with the context's lock held. */
#ifndef SW_CONTEXT_SHARING_H
#define SW_CONTEXT_SHARING_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include <stepwell/tensor.h>

#include "context/layout.h"

struct sw_table_store;
struct sw_tensor_store;

typedef struct sw_share {
    uint64_t host;
    uint64_t disk;
} sw_share;

/* Whether a new context with those budgets would hold some tables beside that share; if `on_disk`,
 * with a place there for every row. */
typedef bool (*sw_tables_test)(void *tables, const sw_budgets *budgets, sw_share tensors,
                               bool on_disk);

typedef struct sw_sharing {
    sw_share tensors;
    atomic_bool has_slack; /* Whether a table has been closed since the tensors last asked. */

    /* Raises the tensors' share to `least`, and its memory towards `wanted`. SW_ERROR_BUDGET if the
     * tables cannot spare `least`. A failure leaves the share. */
    sw_status (*ask_tables)(struct sw_table_store *store, sw_share least, uint64_t wanted);
    sw_tables_test tables_fit; /* For the store. */

    /* Lowers the tensors' share by a step, as far as their entitlement, or `firmly` as far as they
     * can do without it. It fails if their bytes cannot be written. */
    sw_status (*ask_tensors)(struct sw_tensor_store *store, bool firmly);
    /* Raises the host budget, or else the `disk` budget, until the tensors and those tables would
     * fit, and returns it; or 0 if that budget alone cannot do it. Where neither can, the host
     * budget is one that suffices with enough disk. */
    uint64_t (*seek_budget)(struct sw_tensor_store *store, bool disk, sw_tables_test fit,
                            void *tables);
    void (*close_tensor_store)(struct sw_tensor_store *store);
} sw_sharing;

/* The same for the device budget. A side takes device memory only within its share. The shares
 * rise only with the context's lock held, and add up to no more than the budget. Each side is
 * entitled to half, and may borrow what the other leaves; one that cannot work within that asks for
 * more. */
typedef struct sw_device_sharing {
    _Atomic uint64_t tables;
    _Atomic uint64_t tensors;

    /* Each lowers its side's share to `most`, or as near as that side can. It fails if bytes cannot
     * be brought down. NULL until that side first takes a share. */
    sw_status (*ask_tables)(struct sw_table_store *store, uint64_t most);
    sw_status (*ask_tensors)(struct sw_tensor_store *store, uint64_t most);
} sw_device_sharing;

/* What the context's statistics tell of its device. */
typedef struct sw_device_counts {
    _Atomic uint64_t bytes_to_device;
    _Atomic uint64_t bytes_from_device;
    _Atomic uint64_t stall_nanoseconds; /* Also counted in the context's. */
} sw_device_counts;

enum {
    SW_ROLES = SW_ROLE_ACTIVATION + 1
};

/* What the context's statistics tell of its tensors. Stalls are in nanoseconds. */
typedef struct sw_tensor_counts {
    _Atomic uint64_t bytes;
    _Atomic uint64_t planned_uses;
    _Atomic uint64_t unplanned_uses;
    _Atomic uint64_t stalls[SW_ROLES];
    _Atomic uint64_t room_stalls;
    atomic_bool buffered; /* Whether one of their files has gone without direct I/O. */
} sw_tensor_counts;

#endif
