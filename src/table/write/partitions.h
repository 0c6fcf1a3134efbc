/* A put or an update in progress: its batch in partitions, one for each thread, and how far each
 * is. */
#ifndef SW_TABLE_WRITE_PARTITIONS_H
#define SW_TABLE_WRITE_PARTITIONS_H

#include "table/store.h"
#include "table/write/groups.h"

/* Every partition reads every key, so more would gain little. */
enum {
    SW_MOST_WRITE_PARTITIONS = 16
};

typedef struct sw_write_partition {
    _Alignas(64) sw_groups groups;
    const float *values; /* What the piece's sources count in. */
    bool finished;
    /* The piece's groups whose rows are in another tier are listed, rising, in `groups.spare`. */
    size_t waiting;
    size_t done;
    bool held_back; /* Whether none of the piece has been written after all. */
    bool changed;
    uint64_t skipped;
    uint64_t young_rows; /* Written, and not yet hot. */
} sw_write_partition;

/* Lists an oversized piece's one group as waiting. */
static inline void sw_partition_defer_oversized(sw_write_partition *own) {
    own->groups.spare[0] = 0;
    own->waiting = 1;
    own->done = 0;
}

/* A call's rows or gradients. */
typedef struct sw_values {
    const float *data;
    bool on_device;
    float scale; /* On the device: a factor on the gradients of a batch without bags. */
} sw_values;

typedef struct sw_write_job {
    sw_write_partition partitions[SW_MOST_WRITE_PARTITIONS];
    size_t partition_count;
    sw_table *table;
    const sw_batch *batch;
    sw_values values;
    const uint32_t *row_numbers; /* Each key's row of the values; or NULL for its position. */
    bool is_put;
    sw_step step;
    bool lone; /* Whether no lookup has come since the last write. */
} sw_write_job;

/* The partitions are many and large, so they are left for sw_partitions_start. */
void sw_write_job_init(sw_write_job *job, sw_table *table, const sw_batch *batch, sw_values values,
                       bool is_put);

/* The partitions' pieces together have at most `most_occurrences`. They use the store's scratch
 * memory.
 */
sw_status sw_partitions_start(sw_write_job *job, size_t most_occurrences);

typedef enum sw_writes {
    SW_WRITES_CACHE,
    SW_WRITES_DEVICE,
} sw_writes;

/* Locates at most SW_CHUNK keys. Those with a row in that tier count as written: they lose their
 * marks, and their ages become 0. Partitions may do this side by side. */
void sw_partitions_locate(const sw_table *table, const int64_t *keys, size_t count,
                          sw_writes writes, sw_location *locations);

/* Whether a key of the batch has been written, or skipped. */
bool sw_partitions_have_applied(const sw_write_job *job, int64_t key);

#endif
