/* A context: the settings, kernels, threads, I/O queue and budgets that its tables and tensors
 * share. */
#ifndef SW_CONTEXT_CONTEXT_H
#define SW_CONTEXT_CONTEXT_H

#include <limits.h>
#include <stdatomic.h>

#include <stepwell/context.h>

#include "base/fair_lock.h"
#include "base/workers.h"
#include "config/config.h"
#include "context/layout.h"
#include "context/sharing.h"
#include "device/device.h"
#include "kernels/kernels.h"
#include "memory/pool.h"
#include "memory/swap.h"
#include "queue/queue.h"

struct sw_context {
    sw_config *config;
    sw_budgets budgets;
    sw_layout layout;
    const sw_kernels *kernels;
    sw_workers *workers;
    sw_queue *queue;
    sw_ledger host;
    sw_ledger disk;
    sw_device *device; /* NULL for none. */
    sw_ledger device_memory;
    sw_device_counts device_counts;
    unsigned process_generation;
    atomic_size_t references; /* The user's handle, and each table and tensor. */
    _Atomic uint64_t stall_nanoseconds;
    sw_tensor_counts tensor_counts;
    /* Their files are made later, perhaps after a chdir. Empty if it has no absolute form. */
    char tensor_folder[PATH_MAX];

    /* Held, with no other lock, to make or close an sw_io handle. */
    sw_fair_lock io_turn;
    struct sw_io_scheduler *io_scheduler; /* What those handles share, while there are any. */

    /* Held for the whole of a save or a load, and taken before any other lock. */
    sw_fair_lock stream_turn;
    sw_region stream_memory;

    /* Held by whoever changes or moves anything, in any table; it guards the fields below. Memory
     * passes between tables under it, so two of them never wait for each other. */
    sw_fair_lock lock;
    bool in_background; /* No caller is waiting for the holder. */
    sw_pool pool;
    sw_swap swap;
    struct sw_table_store *table_store;           /* What the tables share, while there are any. */
    struct sw_tensor_store *_Atomic tensor_store; /* What the tensors share, from the first on. */
    sw_sharing sharing;
    sw_device_sharing device_sharing;
};

/* Refuses a NULL context, or one inherited through fork. It may call the logger, so hold no lock
 * but a turn. */
sw_status sw_context_check(const sw_context *context);
bool sw_context_is_inherited(const sw_context *context);

/* Refuses a context without a device. */
sw_status sw_context_check_device(const sw_context *context);

/* Keeps the context until a matching sw_context_close. */
void sw_context_retain(sw_context *context);

/* Gives the tensors that share, and the tables the rest. Needs the lock. */
void sw_context_set_share(sw_context *context, sw_share tensors);

/* sw_queue_wait, for the lock's holder, with a caller's time counted as a stall. */
sw_status sw_context_wait(sw_context *context, sw_token *token);

#endif
