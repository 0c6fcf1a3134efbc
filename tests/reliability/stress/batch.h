/* Some keys of a shared table, with room for their rows. */
#ifndef TESTS_STRESS_BATCH_H
#define TESTS_STRESS_BATCH_H

#include "moves.h"

enum {
    BAG = 3 /* Keys in each bag but the last. Their sum is exact in float32. */
};

typedef struct batch {
    shared_table *table;
    size_t count;
    size_t *numbers;
    int64_t *keys;
    float *rows;
    size_t bags;
    int64_t *offsets;
} batch;

typedef enum whose {
    OWN,
    ANYBODYS,
} whose;

/* Hot keys, scattered ones or a run; they may repeat. */
batch draw_batch(actor *a, whose keys);
/* The numbers from `first` on, as far as the table goes. */
batch batch_of_run(shared_table *s, size_t first, size_t most);
void free_batch(const batch *b);

static inline history *history_at(const batch *b, size_t i) {
    return &b->table->histories[b->numbers[i]];
}

static inline float *row_at(const batch *b, size_t i) {
    return b->rows + i * b->table->t.dim;
}

/* Looks the keys up, and checks their rows. Only an inserting lookup may be refused. */
bool look_up(actor *a, const batch *b, bool insert);

#endif
