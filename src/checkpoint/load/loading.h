/* Where a stored table's keys go: into a table, or nowhere if the files are only being checked. */
#ifndef SW_CHECKPOINT_LOAD_LOADING_H
#define SW_CHECKPOINT_LOAD_LOADING_H

#include "checkpoint/job.h"

typedef struct sw_loading {
    sw_job *job;     /* All of its memory is the reader's. */
    sw_table *table; /* Whose writers are held back; or NULL. */
    uint32_t shard;
    uint32_t shards; /* 1 for all keys. */
    bool with_state;
    uint64_t save_id;  /* Set by a driver if the table can add increments to what it has read. */
    uint64_t rows_met; /* Of this shard. */
    uint64_t counts_met;
} sw_loading;

/* Lists the positions of those among at most SW_CHUNK keys that belong to the shard, moves the keys
 * to the front, and returns their number. */
size_t sw_loading_select(const sw_loading *loading, int64_t *keys, size_t count,
                         uint16_t *positions);

/* Takes keys that come with nothing but float32 values: stores rows[i] under keys[i], or with NULL
 * `rows`, erases the keys. Both arrays may be overwritten. */
sw_status sw_loading_import(sw_loading *loading, int64_t *keys, size_t count, float *rows);

#endif
