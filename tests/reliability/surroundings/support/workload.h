/* The work that every case does, in the working directory: a table and a tensor, transfers of a
 * named file, and two rounds of saves in each format, with loads. Every value is checked.
 *
 * It is a list of steps. One that fails leaves the library's message and may be taken again. No
 * step takes memory, a descriptor or a thread but through the library. For one thread at a time. */
#ifndef TESTS_SURROUNDINGS_WORKLOAD_H
#define TESTS_SURROUNDINGS_WORKLOAD_H

#include "table/support/basics.h"

#define SWAP "swap"
#define SAVES "saves"
#define NAMED_FILE "named.bin"
#define SAVED_FOLDER SAVES "/folder"

/* The size of the table and of the tensor, unless a case needs another. */
#define USUAL_BYTES (soaking() ? 3 * TINY : SANITIZED ? TINY : 3 * TINY / 2)

/* What a step does. They combine. */
typedef enum activity {
    STARTING = 1,
    SWAPPING_ROWS = 2,
    SWAPPING_TENSORS = 4,
    TRANSFERRING = 8,
    WRITING_SAVES = 16,
    LOADING_SAVES = 32, /* Which swaps too. */
    VERIFYING_SAVES = 64,
    COMPACTING = 128,
    WRITING = COMPACTING | SWAPPING_ROWS | SWAPPING_TENSORS | TRANSFERRING | WRITING_SAVES |
              LOADING_SAVES,
} activity;

enum {
    FORMATS = 3,
    WORKLOAD_DIM = 512,
};

extern const char *const saved_paths[FORMATS];

typedef struct workload {
    sw_context *context;
    sw_table *table;
    sw_tensor *tensor;
    sw_io *io;
    struct progress *progress;
} workload;

/* The least host budget. Skips the case where the machine lacks the engine; NULL is automatic. */
setup tiny_on(const char *engine);

/* With a host budget of 0, every setting is the default. */
workload plan_workload(setup where, uint64_t bytes);
/* 0 when there is no step left. */
activity next_activity(const workload *work);
const char *next_step_name(const workload *work);
sw_status take_step(workload *work);
/* Takes the steps before the next of that activity, or with 0 all; they must succeed. */
void work_until(workload *work, activity stop);
/* Takes the remaining steps, checks everything once more, and closes it. */
void finish_workload(workload *work);
void run_workload(setup where);

/* The table and the tensor hold what has been written, as far as a failed call promises. */
void expect_values(const workload *work);
/* The checkpoint in this format is the last whose save returned, or that of a later attempt. */
void expect_checkpoint(const workload *work, size_t format);
/* The same check, by a load into that context. */
sw_status load_and_compare(const workload *work, sw_context *context, size_t format);
/* After a step has failed: the values, and the checkpoint that it was to replace. */
void expect_nothing_lost(const workload *work);

/* Starts to write the named file anew and to read it back, and checks what was read. */
sw_status start_transfers(workload *work);
sw_status finish_transfers(workload *work);

/* How many warnings of this process's workloads have held these words. */
size_t warnings_with(const char *words);

#endif
