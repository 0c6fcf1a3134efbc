/* A batch's occurrences, grouped by key.
 *
 * The batch is cut into pieces by a hash of the key, not by position. So all of a key's occurrences
 * are in one piece, in batch order, however little memory there is; and threads that take different
 * partitions of the hash never share a row. */
#ifndef SW_TABLE_WRITE_GROUPS_H
#define SW_TABLE_WRITE_GROUPS_H

#include "kernels/kernels.h"
#include "table/batch.h"

typedef struct sw_groups {
    const sw_batch *batch;
    uint64_t salt;
    size_t capacity; /* Occurrences. */
    uint64_t partition_first;
    uint64_t partition_last;
    uint64_t width;
    bool started;

    /* The present piece: the hashes from `first` to `last`. The arrays are as in
     * sw_gradient_groups; a term's source is its bag, or its position if there are no bags. */
    uint64_t first;
    uint64_t last;
    size_t count;
    int64_t *keys;
    uint32_t *starts;
    uint32_t *sources;
    float *scales;
    /* The piece is one key with more occurrences than the arrays hold. `starts` counts them, and
     * sources[0] is the last one's position. */
    bool oversized;
    uint32_t *spare; /* The user's, until the next piece: room for a number for each group. */

    uint32_t *positions; /* Likewise. */
    uint32_t *cells;
} sw_groups;

/* The memory for pieces of that many occurrences, and the reverse. */
size_t sw_groups_bytes(size_t capacity);
size_t sw_groups_capacity(size_t bytes);

/* Prepares to go through one of `partitions` equal shares of the hashes. */
void sw_groups_init(sw_groups *groups, const sw_batch *batch, uint64_t salt, size_t partition,
                    size_t partitions, void *memory, size_t capacity);

/* Moves on to the next piece, if there is one. */
bool sw_groups_next(sw_groups *groups);

static inline bool sw_groups_is_last(const sw_groups *groups) {
    return groups->started && groups->last == groups->partition_last;
}

/* The group of a key of the batch in the present piece, or one of these. */
enum {
    SW_GROUP_EARLIER = -1,
    SW_GROUP_LATER = -2,
    SW_GROUP_ELSEWHERE = -3
};
int64_t sw_groups_find(const sw_groups *groups, int64_t key);

typedef struct sw_term_cursor {
    size_t position;
    size_t bag;
} sw_term_cursor;

/* Lists the next terms of an oversized piece, from a cursor that starts at 0. Returns how many. */
uint32_t sw_groups_list_oversized(const sw_groups *groups, sw_term_cursor *at, size_t most,
                                  uint32_t *sources, float *factors);

/* Adds up an oversized piece's gradients, as the update kernel would. */
void sw_groups_sum_oversized(const sw_groups *groups, const sw_kernels *kernels, uint32_t dim,
                             const float *gradients, float *sum);

#endif
