/* Stands between a context and its device, to count the library's calls and to make some fail. */
#ifndef TESTS_TENSOR_SPY_H
#define TESTS_TENSOR_SPY_H

#include "queues.h"
#include "table/support/fault.h"

typedef struct device_spy {
    atomic_size_t allocations;
    atomic_size_t frees;
    atomic_size_t pinnings;
    atomic_size_t callers_waits; /* By the thread that set the spy. */
    atomic_size_t spinning_waits;

    fault copying;
    fault anything;              /* But for giving things back. */
    _Atomic uint64_t free_bytes; /* What the device is to seem to have. */
    atomic_size_t misalignment;  /* Of its memory. */
    atomic_bool holds_copies_up; /* Those to the device are not even queued until this ends. */
    atomic_size_t held_up_copies;
    atomic_bool holds_waits; /* Those for events do not return until this ends. */
    atomic_size_t held_waits;
} device_spy;

extern device_spy spy;

/* Resets the spy, which watches one context at a time. Returns that. */
sw_context *spy_on(sw_context *context);

#endif
