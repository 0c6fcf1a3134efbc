/* The contract of a table, as plain arrays.
 *
 * The model takes two things from the library, since the contract does not fix their bits: the
 * random first values, which it reads from an empty table; and the last bits of an updated row,
 * once it has checked them against the double-precision reference. All else must match exactly. */
#ifndef TESTS_TABLE_MODEL_H
#define TESTS_TABLE_MODEL_H

#include "script.h"

typedef struct model model;

/* `context` is roomy, and outlives the model. */
model *model_create(const shape *of, sw_context *context);
void model_close(model *m);

/* Follows a call that `table` has just answered, and fails the test where the two differ. */
void model_check(model *m, const call *c, const outcome *result, sw_table *table);

typedef struct key_state {
    bool has_row;
    bool counted;     /* Towards its admission. */
    uint64_t changes; /* Rises whenever its row is made, written or erased. */
    uint64_t losses;  /* Rises whenever its row or its count is erased. */
} key_state;

key_state model_key(const model *m, size_t id);
/* Zeros if the key has no row. */
void model_row(const model *m, size_t id, float *row);
/* The digest of a table that got the same rows by another route. */
uint64_t model_digest(const model *m);

#endif
