/* The index: from every key of a table to its location, in all tiers.
 *
 * One array of cache-line buckets with linear probing. It stores a key's hash, which is reversible,
 * and a location of 0 marks a free lane, so no key is reserved. The hash is salted for each table,
 * so that neither chosen ids nor keys that arrive in another table's order can form clusters.
 *
 * A hash's home bucket rises with the hash. That lets the array grow in place and a little at a
 * time: it is extended at its end, and entries move up to their new homes from the top down, while
 * those below a moving frontier still use the old homes. Growth by a fifth at a load of 0.79 keeps
 * a key under 20 bytes, or 26 with stamps. */
#ifndef SW_TABLE_INDEX_H
#define SW_TABLE_INDEX_H

#include <stddef.h>

#include "kernels/kernels.h"
#include "memory/region.h"
#include "table/location.h"

enum {
    SW_LANES = 5
};

/* Used lanes come first. */
typedef struct sw_bucket {
    uint64_t hashes[SW_LANES];
    /* Each lane's low 32 bits of location; then one word with 6 more bits for each. */
    uint32_t words[SW_LANES + 1];
} sw_bucket;

typedef struct sw_index {
    const sw_kernels *kernels;
    sw_region buckets;
    sw_region stamps; /* With `stamped`, the low 32 bits of a clock for each lane. */
    uint64_t salt;
    uint64_t homes;
    uint64_t old_homes; /* Equal to `homes` unless entries are still to be moved. */
    uint64_t frontier;  /* Hashes up to this one use `old_homes`. */
    uint64_t count;
    bool stamped;
} sw_index;

/* Valid until the index next gains, loses or moves entries. */
typedef struct sw_entry {
    sw_bucket *bucket; /* NULL if the key is absent. */
    unsigned lane;
} sw_entry;

/* Sizes. An index of `homes` buckets holds sw_index_capacity(homes) keys. */
uint64_t sw_index_capacity(uint64_t homes);
uint64_t sw_index_least_homes(uint64_t keys);
uint64_t sw_index_next_homes(uint64_t homes);
uint64_t sw_index_cost(uint64_t homes, bool stamped);

/* Enlarges the array, or makes it. No entry moves yet. A failure keeps every entry. */
sw_status sw_index_grow(sw_index *index, sw_ledger *ledger, uint64_t homes);

/* Does the share of moving that `insertions` more keys owe. Call it before inserting them. */
sw_status sw_index_make_way(sw_index *index, uint64_t insertions);

/* Removes every entry, and shrinks to the least size. */
void sw_index_clear(sw_index *index, sw_ledger *ledger);
void sw_index_destroy(sw_index *index, sw_ledger *ledger);

/* Looks up a batch, with its cache misses overlapped. */
void sw_index_locate(const sw_index *index, const int64_t *keys, size_t count,
                     sw_location *locations);

void sw_index_prefetch(const sw_index *index, int64_t key);
sw_entry sw_index_find(const sw_index *index, int64_t key);
/* The key must be absent, and the index below its capacity. */
sw_entry sw_index_insert(sw_index *index, int64_t key, sw_location location);
void sw_index_remove(sw_index *index, sw_entry entry);

/* Calls `visit` on every entry, and removes those for which it returns true. After a removal it may
 * see a kept entry again. */
void sw_index_filter(sw_index *index, bool (*visit)(void *user, sw_entry entry), void *user);

int64_t sw_index_key(const sw_index *index, sw_entry entry);
uint32_t *sw_index_stamp(const sw_index *index, sw_entry entry);

static inline sw_location sw_lane_location(const sw_bucket *bucket, unsigned lane) {
    return bucket->words[lane] | (uint64_t)(bucket->words[SW_LANES] >> 6 * lane & 63) << 32;
}

static inline sw_location sw_entry_location(sw_entry entry) {
    return entry.bucket ? sw_lane_location(entry.bucket, entry.lane) : 0;
}

static inline void sw_entry_set(sw_entry entry, sw_location location) {
    uint32_t *words = entry.bucket->words;
    unsigned shift = 6 * entry.lane;
    words[entry.lane] = (uint32_t)location;
    words[SW_LANES] = (words[SW_LANES] & ~(63U << shift)) | (uint32_t)(location >> 32) << shift;
}

#endif
