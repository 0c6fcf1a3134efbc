/* The fewest bytes that any policy could read for a sequence of uses that it knew beforehand. */
#ifndef TESTS_TENSOR_OPTIMUM_H
#define TESTS_TENSOR_OPTIMUM_H

#include "table/support/basics.h"

/* Ranges and the memory are whole units. */
#define UNIT (64 * KIB)

typedef struct touch {
    uint64_t unit; /* Its number among the units of all tensors. */
    bool reads;
    size_t use_start; /* The first touch of its range, all of which is in memory at once. */
} touch;

/* Starts zeroed. The caller frees `touches`. */
typedef struct trace {
    touch *touches;
    size_t count;
} trace;

void trace_use(trace *t, size_t tensor_number, uint64_t offset, uint64_t size, sw_access access);

/* Belady's rule, from empty memory: the unit that is read again latest leaves. Writes are free.
 * Only the touches from `first` up to `end` count. */
uint64_t least_bytes_read(const trace *t, uint64_t memory_bytes, size_t first, size_t end);

#endif
