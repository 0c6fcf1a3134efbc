/* The kernels that hash keys, and search the index for them. */
#ifndef SW_KERNELS_LOOPS_SEARCH_H
#define SW_KERNELS_LOOPS_SEARCH_H

#include "kernels/bucket.h"
#include "kernels/loops/prefetch.h"
#include "kernels/mix.h"

enum {
    BUCKETS_AHEAD = 48,
    HIGH_BITS_OF_LANES = 01717171717,
};

/* sw_bucket_matches, which each instruction set's file defines. */
SW_INLINE unsigned match_lanes(const sw_bucket *bucket, uint64_t hash);

/* sw_scale_hash. Only vectors of 16 lanes multiply 64-bit numbers, and then without a high half. */
SW_INLINE uint64_t scale_hash(uint64_t hash, uint64_t range) {
    if (SW_LANES < 16)
        return sw_scale_hash(hash, range);
    return ((hash >> 32) * range + ((hash & UINT32_MAX) * range >> 32)) >> 32;
}

/* It is all integers, so the compiler is left to vectorise it. */
static void hash_keys(sw_hash_space space, const int64_t *restrict keys, size_t count,
                      uint64_t *restrict hashes, uint64_t *restrict offsets) {
    for (size_t i = 0; i < count; i++) {
        uint64_t hash = sw_mix((uint64_t)keys[i] ^ space.salt);
        hashes[i] = hash;
        offsets[i] =
            scale_hash(hash, hash <= space.frontier ? space.old_lines : space.lines) * LINE_BYTES;
    }
}

/* The keys whose searches go on in the next bucket. */
typedef struct unsettled {
    uint16_t *numbers;
    size_t count;
} unsettled;

/* Looks in one bucket, with no branch that depends on the key. Only a table of a billion rows has
 * locations past 32 bits. */
SW_INLINE void probe(char *buckets, sw_search *search, size_t i, unsettled *left,
                     uint64_t *locations) {
    const sw_bucket *bucket = (const sw_bucket *)(buckets + search->offsets[i]);
    unsigned matches = match_lanes(bucket, search->hashes[i]);
    unsigned lane = sw_first_match(matches);
    uint32_t absent = 0U - (matches == 0);
    uint64_t location = __atomic_load_n(&bucket->words[lane], __ATOMIC_RELAXED) & ~absent;
    uint32_t last_word = sw_bucket_last_word(bucket);
    if (__builtin_expect(last_word & HIGH_BITS_OF_LANES, 0))
        location |= (uint64_t)(last_word >> 6 * lane & 15) << 32;
    size_t more = (bucket->words[SW_BUCKET_LANES - 1] & absent) != 0;
    __builtin_prefetch(bucket + more, 0, PREFETCH_LOCALITY);
    locations[i] = location;
    search->lanes[i] = (uint8_t)lane;
    left->numbers[left->count] = (uint16_t)i;
    left->count += more;
}

static void search_buckets(sw_search *search, size_t count, uint64_t *locations) {
    char *buckets = search->buckets;
    uint16_t numbers[SW_SEARCH_KEYS];
    unsettled left = {numbers, 0};
    size_t i = 0;
    for (size_t k = 0; k < sw_min(count, BUCKETS_AHEAD); k++)
        __builtin_prefetch(buckets + search->offsets[k], 0, PREFETCH_LOCALITY);
#pragma GCC unroll 2
    for (; i + BUCKETS_AHEAD < count; i++) {
        __builtin_prefetch(buckets + search->offsets[i + BUCKETS_AHEAD], 0, PREFETCH_LOCALITY);
        probe(buckets, search, i, &left, locations);
    }
    for (; i < count; i++)
        probe(buckets, search, i, &left, locations);

    while (left.count > 0) {
        size_t round = left.count;
        left.count = 0;
        for (i = 0; i < round; i++) {
            search->offsets[numbers[i]] += sizeof(sw_bucket);
            probe(buckets, search, numbers[i], &left, locations);
        }
    }
}

#endif
