/* Visiting chosen keys once each, in every tier, while the table goes on changing.
 *
 * The keys are marked as owed in the index, and a visit takes the mark off. Segments with many owed
 * rows are read whole and ahead; the index then leads to the rest. No row moves or is warmed. */
#ifndef SW_TABLE_WALK_H
#define SW_TABLE_WALK_H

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

typedef struct sw_walk {
    sw_table *table;
    uint64_t owed;
} sw_walk;

#endif
