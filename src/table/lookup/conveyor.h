/* Carries announced rows from the log into the cache, for one thread and any number of tables.
 *
 * A list of keys goes in pieces. Each is planned under the context's lock, read without it, and
 * installed as far as its rows have not changed meanwhile. Several are underway, so the disk has
 * work while one is planned or installed. A failure only leaves rows where they were. None of this
 * may be called with the context's lock, except to make and to destroy. */
#ifndef SW_TABLE_LOOKUP_CONVEYOR_H
#define SW_TABLE_LOOKUP_CONVEYOR_H

#include "table/store.h"

enum {
    SW_MOST_PIECES = 8
};

/* A table's keys, and how far they have come. The rest starts as zeros. */
typedef struct sw_errand {
    sw_table *table;
    const int64_t *keys;
    size_t count;
    size_t planned;
    size_t pieces; /* Underway. */
    uint64_t installed;
    bool given_up;
    atomic_bool cancelled; /* Any thread may set it. */
} sw_errand;

static inline bool sw_errand_is_planned(const sw_errand *errand) {
    return errand->planned == errand->count;
}

static inline bool sw_errand_is_done(const sw_errand *errand) {
    return sw_errand_is_planned(errand) && errand->pieces == 0;
}

typedef struct sw_piece {
    sw_errand *errand;
    sw_stage stage;
    size_t begin; /* Its bytes in the conveyor's memory. */
    size_t end;
} sw_piece;

typedef struct sw_conveyor {
    sw_context *context;
    sw_region memory; /* A ring of the pieces' stages. */
    sw_region bounce;
    sw_reading reading;
    sw_piece pieces[SW_MOST_PIECES];
    size_t oldest;
    size_t count;
} sw_conveyor;

void sw_conveyor_init(sw_conveyor *conveyor, sw_context *context);
/* No piece may be underway. */
void sw_conveyor_destroy(sw_conveyor *conveyor);

/* Plans more of an errand, and starts its reads. Returns false if the conveyor must advance first,
 * which an empty one never does. */
bool sw_conveyor_take(sw_conveyor *conveyor, sw_errand *errand);

/* Waits for some of the oldest piece's reads, or installs it. Returns its errand. */
sw_errand *sw_conveyor_advance(sw_conveyor *conveyor);

#endif
