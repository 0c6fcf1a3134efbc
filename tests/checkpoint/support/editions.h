/* A small model whose right contents can be computed at each of its editions, from 1 on: a table
 * with optimizer state and ages, a tensor that changes, one that does not, an array and metadata.
 */
#ifndef TESTS_CHECKPOINT_EDITIONS_H
#define TESTS_CHECKPOINT_EDITIONS_H

#include "saving.h"

enum {
    NO_EDITION = 0,
    MOST_RANKS = 3,
};

typedef struct model {
    sw_context *context;
    int edition;
    uint32_t ranks;
    sw_table *shards[MOST_RANKS];
    sw_tensor *weights;
    sw_tensor *frozen;
} model;

model open_model(sw_context *context, uint32_t ranks, int edition);
/* Of the checkpoint, which must be at `edition`, and can be added to. */
model load_model(sw_context *context, const char *path, uint32_t ranks, int edition);
void close_model(model m);
/* Changes, adds and erases a few rows, and so on, to reach a later edition. */
void revise(model *m, int edition);

/* Several ranks write a part each, and commit. */
sw_status save_model(const model *m, const char *path, const sw_save_options *options);

typedef struct reading {
    sw_status opened; /* If that failed, the rest is zero. */
    int edition;
    size_t refused; /* Objects that are SW_ERROR_CORRUPT. All others have that edition's values. */
} reading;

reading read_model(sw_context *context, const char *path);

/* All must load and pass the checks, or nothing must be saved there. Gives the edition. */
int saved_edition(sw_context *context, const char *path);

#endif
