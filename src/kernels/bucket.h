/* A cache line of the index, which the kernels search. table/index.h says what it means. */
#ifndef SW_KERNELS_BUCKET_H
#define SW_KERNELS_BUCKET_H

#include <stdbool.h>
#include <stdint.h>

enum {
    SW_BUCKET_LANES = 5,
    SW_SEARCH_KEYS = 1024,
};

/* Used lanes come first. A free one is all zeros. */
typedef struct sw_bucket {
    uint64_t hashes[SW_BUCKET_LANES];
    /* Each lane's low 32 bits of location; then one word with 4 more, and 2 marks, for each. */
    uint32_t words[SW_BUCKET_LANES + 1];
} sw_bucket;

/* A search for many keys at once. Each ends at the key's bucket, or at the first with room. */
typedef struct sw_search {
    char *buckets;
    uint64_t hashes[SW_SEARCH_KEYS];
    uint64_t offsets[SW_SEARCH_KEYS]; /* In bytes. */
    uint8_t lanes[SW_SEARCH_KEYS];    /* Of the keys that were found. */
} sw_search;

static inline sw_bucket *sw_search_bucket(const sw_search *search, uint64_t i) {
    return (sw_bucket *)(search->buckets + search->offsets[i]);
}

static inline bool sw_bucket_is_full(const sw_bucket *bucket) {
    return bucket->words[SW_BUCKET_LANES - 1] != 0;
}

/* A bit for each lane that holds `hash`. A match in a free lane has location 0, and so rightly
 * reads as absent. */
static inline unsigned sw_bucket_matches(const sw_bucket *bucket, uint64_t hash) {
    unsigned matches = 0;
    for (unsigned lane = SW_BUCKET_LANES; lane-- > 0;)
        matches = 2 * matches + (bucket->hashes[lane] == hash);
    return matches;
}

/* The first lane among them, or SW_BUCKET_LANES. */
static inline unsigned sw_first_match(unsigned matches) {
    return (unsigned)__builtin_ctz(matches | 1U << SW_BUCKET_LANES);
}

/* Threads that write different keys share a bucket's last word. */
static inline uint32_t sw_bucket_last_word(const sw_bucket *bucket) {
    return __atomic_load_n(&bucket->words[SW_BUCKET_LANES], __ATOMIC_RELAXED);
}

#endif
