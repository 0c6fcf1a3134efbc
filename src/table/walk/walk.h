/* Visiting chosen keys once each, in every tier, while the table goes on changing.
 *
 * The keys are noted as owed in the index, and a visit takes the note off. Rows in memory and on
 * the device come first, so that a load puts the hot ones there again. Then segments with many owed
 * rows are read whole and ahead, and the index leads to the rest. No row moves or is warmed. */
#ifndef SW_TABLE_WALK_WALK_H
#define SW_TABLE_WALK_WALK_H

#include "table/store.h"

typedef struct sw_visit {
    int64_t key;
    const void *row; /* As table->spec.format describes it; NULL if the key has none. */
    uint32_t count;  /* Towards admission, without a row. */
    uint32_t age;    /* 0 unless the table keeps ages. */
    bool modified;   /* Since the last finished export. */
} sw_visit;

/* After a failure the key is still owed. */
typedef sw_status (*sw_visitor)(void *user, const sw_visit *visit);

typedef enum sw_walk_phase {
    SW_WALK_MEMORY,
    SW_WALK_SEGMENTS,
    SW_WALK_REST,
} sw_walk_phase;

typedef struct sw_walk {
    sw_table *table;
    unsigned note; /* One of the two for owed keys. */
    uint64_t owed;
    bool keys_only; /* While set, nothing is read, and a visit's row may be any row. */
    sw_walk_phase phase;
    uint64_t bucket;
    uint32_t segment;
    uint32_t record;
    uint32_t unrequested; /* The first segment that may still have to be read ahead. */
    size_t requested;     /* Of those from `segment` up to there. */
} sw_walk;

/* These take the context's lock. The first and the last need the table's turn. */

/* Starts a walk that is owed no key yet. */
void sw_walk_begin(sw_walk *walk, sw_table *table, unsigned note);

/* Visits the next keys: some megabytes' worth at most, and no more than `most`; perhaps none.
 * The visitor runs under the context's lock, and may wait for a file. */
sw_status sw_walk_step(sw_walk *walk, uint64_t most, sw_visitor visit, void *user);

/* Takes the note off the keys that are still owed. */
void sw_walk_end(sw_walk *walk);

/* Adds a key that is not owed yet. Needs the context's lock. */
static inline void sw_walk_owe(sw_walk *walk, sw_entry entry) {
    const sw_index *index = &walk->table->index;
    sw_entry_set_notes(index, entry, sw_entry_notes(index, entry) | walk->note);
    walk->owed++;
}

#endif
