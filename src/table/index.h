/* The index: from every key of a table to its location, in all tiers.
 *
 * One array of cache-line buckets with linear probing. It stores a key's hash, which is reversible,
 * and a location of 0 marks a free lane, so no key is reserved. The hash is salted for each table,
 * so that neither chosen ids nor keys that arrive in another table's order can form clusters.
 *
 * A hash's home bucket rises with the hash. That lets the array grow in place and a little at a
 * time: it is extended at its end, and entries move up to their new homes from the top down, while
 * those below a moving frontier still use the old homes. Growth by 3/16 at a load of 0.79 keeps a
 * key under 20 bytes, or 26 with stamps. */
#ifndef SW_TABLE_INDEX_H
#define SW_TABLE_INDEX_H

#include <stddef.h>

#include "kernels/kernels.h"
#include "memory/region.h"
#include "table/location.h"

/* Who is up to date on a key. Marks are in the bucket, so that a write clears them with no further
 * cache miss. */
enum {
    SW_MARK_SAVED = 1,
    SW_MARK_EXPORTED = 2,
    SW_ALL_MARKS = 3,
};

/* What a walk in progress knows of a key. Notes are beside the buckets, and all 0 between walks. */
enum {
    SW_NOTE_OWED_TO_SAVE = 1,
    SW_NOTE_OWED_TO_EXPORT = 2,
    SW_NOTE_MODIFIED = 4, /* It lacked SW_MARK_EXPORTED when the export was opened. */
    SW_ALL_NOTES = 7,
};

typedef struct sw_index {
    const sw_kernels *kernels;
    sw_region buckets;
    sw_region stamps; /* With `stamped`, the low 32 bits of a clock for each lane. */
    sw_region notes;  /* 16 bits for each bucket. */
    uint64_t salt;
    uint64_t homes;
    uint64_t old_homes; /* Equal to `homes` unless entries are still to be moved. */
    uint64_t frontier;  /* Hashes up to this one use `old_homes`. */
    uint64_t count;
    bool stamped;
    unsigned walks; /* While there are none, the notes are left untouched. */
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

/* Removes every entry, and shrinks to the least size. No walk may be in progress. */
void sw_index_clear(sw_index *index, sw_ledger *ledger);
void sw_index_destroy(sw_index *index, sw_ledger *ledger);

/* Looks up a batch, with its cache misses overlapped. */
void sw_index_locate(const sw_index *index, const int64_t *keys, size_t count,
                     sw_location *locations);

/* The same for at most SW_SEARCH_KEYS, and keeps where each search ended. */
void sw_index_search(const sw_index *index, const int64_t *keys, size_t count, sw_search *search,
                     sw_location *locations);

void sw_index_prefetch(const sw_index *index, int64_t key);
sw_entry sw_index_find(const sw_index *index, int64_t key);
/* The key must be absent, and the index below its capacity. The entry has no marks or notes. */
sw_entry sw_index_insert(sw_index *index, int64_t key, sw_location location);
void sw_index_remove(sw_index *index, sw_entry entry);

/* Returns whether to remove the entry. After a removal, a kept one may be visited again. */
typedef bool (*sw_entry_visitor)(void *user, sw_entry entry);

/* The entries that lack one of these marks or have one of these notes; with neither, all. */
typedef struct sw_choice {
    unsigned lacking;
    unsigned noted;
} sw_choice;

uint64_t sw_index_buckets(const sw_index *index);

/* Visits every entry; or the chosen ones in the buckets from `first` up to `end`. */
void sw_index_filter(sw_index *index, sw_entry_visitor visit, void *user);
void sw_index_filter_some(sw_index *index, uint64_t first, uint64_t end, sw_choice choice,
                          sw_entry_visitor visit, void *user);

/* Lists up to `most` entries with `note`, from `*bucket` up to `end`, without reading the buckets.
 * Moves `*bucket` past those that it has listed whole. */
size_t sw_index_list_noted(const sw_index *index, uint64_t *bucket, uint64_t end, unsigned note,
                           size_t most, sw_entry *entries);

/* Takes these notes off every entry. */
void sw_index_drop_notes(sw_index *index, unsigned notes);

int64_t sw_index_key(const sw_index *index, sw_entry entry);

static inline uint32_t *sw_index_stamp(const sw_index *index, sw_entry entry) {
    size_t number = (size_t)(entry.bucket - (sw_bucket *)index->buckets.base);
    return (uint32_t *)index->stamps.base + number * SW_BUCKET_LANES + entry.lane;
}

static inline sw_location sw_lane_location(const sw_bucket *bucket, unsigned lane) {
    return bucket->words[lane] | (uint64_t)(bucket->words[SW_BUCKET_LANES] >> 6 * lane & 15) << 32;
}

static inline sw_location sw_entry_location(sw_entry entry) {
    return entry.bucket ? sw_lane_location(entry.bucket, entry.lane) : 0;
}

/* Keeps the marks. */
static inline void sw_entry_set(sw_entry entry, sw_location location) {
    uint32_t *words = entry.bucket->words;
    unsigned shift = 6 * entry.lane;
    words[entry.lane] = (uint32_t)location;
    words[SW_BUCKET_LANES] = (words[SW_BUCKET_LANES] & ~(15U << shift)) | (uint32_t)(location >> 32)
                                                                              << shift;
}

/* The same, while other threads do it to other entries, and nothing else. */
static inline void sw_entry_set_beside_others(sw_entry entry, sw_location location) {
    uint32_t *words = entry.bucket->words;
    unsigned shift = 6 * entry.lane;
    words[entry.lane] = (uint32_t)location;
    uint32_t high = __atomic_load_n(&words[SW_BUCKET_LANES], __ATOMIC_RELAXED) >> shift & 15;
    if (high != location >> 32)
        __atomic_fetch_xor(&words[SW_BUCKET_LANES], (high ^ (uint32_t)(location >> 32)) << shift,
                           __ATOMIC_RELAXED);
}

static inline unsigned sw_entry_marks(sw_entry entry) {
    return entry.bucket->words[SW_BUCKET_LANES] >> (6 * entry.lane + 4) & SW_ALL_MARKS;
}

static inline void sw_entry_set_marks(sw_entry entry, unsigned marks) {
    entry.bucket->words[SW_BUCKET_LANES] ^= (sw_entry_marks(entry) ^ marks) << (6 * entry.lane + 4);
}

/* The same, while other threads do it to other entries, or search. */
static inline void sw_entry_clear_marks_beside_others(sw_entry entry) {
    uint32_t marks = (uint32_t)SW_ALL_MARKS << (6 * entry.lane + 4);
    if (sw_bucket_last_word(entry.bucket) & marks)
        __atomic_fetch_and(&entry.bucket->words[SW_BUCKET_LANES], ~marks, __ATOMIC_RELAXED);
}

/* The entry of a key that a search found. */
static inline sw_entry sw_search_entry(const sw_search *search, size_t i) {
    return (sw_entry){sw_search_bucket(search, i), search->lanes[i]};
}

static inline unsigned sw_bucket_used_lanes(const sw_bucket *bucket) {
    unsigned count = 0;
    for (unsigned lane = 0; lane < SW_BUCKET_LANES; lane++)
        count += bucket->words[lane] != 0;
    return count;
}

/* The entry with that hash, from `bucket` on; or else the free lane where it belongs. */
static inline sw_entry sw_bucket_seek(sw_bucket *bucket, uint64_t hash) {
    for (;; bucket++) {
        unsigned matches = sw_bucket_matches(bucket, hash);
        if (matches != 0)
            return (sw_entry){bucket, sw_first_match(matches)};
        if (!sw_bucket_is_full(bucket))
            return (sw_entry){bucket, sw_bucket_used_lanes(bucket)};
    }
}

/* A searched key's entry or free lane, if the index has since only gained entries. */
static inline sw_entry sw_search_resume(const sw_search *search, size_t i) {
    return sw_bucket_seek(sw_search_bucket(search, i), search->hashes[i]);
}

/* sw_index_insert, into the free lane that sw_search_resume gave. The caller sets the location. */
static inline void sw_index_claim(sw_index *index, sw_entry lane, const sw_search *search,
                                  size_t i) {
    lane.bucket->hashes[lane.lane] = search->hashes[i];
    index->count++;
}

static inline uint16_t *sw_bucket_notes(const sw_index *index, const sw_bucket *bucket) {
    return (uint16_t *)index->notes.base + (bucket - (const sw_bucket *)index->buckets.base);
}

static inline unsigned sw_entry_notes(const sw_index *index, sw_entry entry) {
    return index->walks ? *sw_bucket_notes(index, entry.bucket) >> 3 * entry.lane & SW_ALL_NOTES
                        : 0;
}

/* Only during a walk. */
static inline void sw_entry_set_notes(const sw_index *index, sw_entry entry, unsigned notes) {
    *sw_bucket_notes(index, entry.bucket) ^= (sw_entry_notes(index, entry) ^ notes)
                                             << 3 * entry.lane;
}

#endif
