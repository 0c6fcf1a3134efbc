/* Seeded random calls on a few tables. A call depends on the seed and on its number alone, so a
 * script can be played again in another context, or with some calls left out. */
#ifndef TESTS_TABLE_SCRIPT_H
#define TESTS_TABLE_SCRIPT_H

#include "table/support/basics.h"

enum {
    SLOTS = 4,      /* Tables open at a time. */
    KEY_IDS = 2500, /* Distinct keys that a table may see. */
    SHAPES = 12,
};

/* A kind of table. */
typedef struct shape {
    sw_table_options options;
    sw_optimizer optimizer;
    size_t dim;
} shape;

const shape *shape_at(size_t index);
int64_t key_of(const shape *of, size_t id);

typedef enum verb {
    CREATE, /* Replaces the slot's table with an empty one. */
    GET,
    POOL,
    PUT,
    IMPORT,
    APPLY,
    APPLY_POOLED,
    ERASE,
    CONTAINS,
    CLEAR,
    EVICT,
    PREFETCH,
    SET_LR,
    DIGEST,
} verb;

typedef struct call {
    verb verb;
    size_t slot;
    const shape *shape;
    size_t count;
    size_t *ids;
    int64_t *keys;
    bool insert;
    size_t bags;
    int64_t *offsets;
    sw_pool_mode mode;
    float *weights;
    float *input; /* Rows or gradients. */
    double lr;
    int32_t *statuses; /* Of an import; may be NULL. All of a key's entries have the same. */
    bool packed;       /* Whether it is passed without the erased keys' rows. */
    bool replace;
    const table_calls *route;
} call;

typedef struct outcome {
    sw_status status;
    size_t floats;
    float *rows;
    bool *found;
    uint64_t number; /* What evict or digest gave. */
    sw_table_stats stats;
} outcome;

const char *verb_name(verb of);
size_t bag_end(const call *c, size_t bag);

/* Call `number` of `length`. `shapes` tells what each slot holds. The first calls fill the slots;
 * the last update and read every key, which shows any optimizer state that went wrong. */
call make_call(uint64_t seed, size_t number, size_t length, const shape *const *shapes);
/* `table` is the call's slot. */
outcome perform(const call *c, sw_context *context, sw_table **table);
/* A hash of all that must not depend on where rows live. */
uint64_t fingerprint(const call *c, const outcome *result);
void free_call(call *c, outcome *result);

#endif
