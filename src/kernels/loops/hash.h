/* The kernel that hashes keys. It is all integers, so the compiler is left to vectorise it. */
#ifndef SW_KERNELS_LOOPS_HASH_H
#define SW_KERNELS_LOOPS_HASH_H

#include "kernels/loops/prefetch.h"
#include "kernels/mix.h"

/* sw_scale_hash. Only vectors of 16 lanes multiply 64-bit numbers, and then without a high half. */
SW_INLINE uint64_t scale_hash(uint64_t hash, uint64_t range) {
    if (SW_LANES < 16)
        return sw_scale_hash(hash, range);
    return ((hash >> 32) * range + ((hash & UINT32_MAX) * range >> 32)) >> 32;
}

static void hash_keys(sw_hash_space space, const int64_t *restrict keys, size_t count,
                      uint64_t *restrict hashes, uint64_t *restrict offsets) {
    for (size_t i = 0; i < count; i++) {
        uint64_t hash = sw_mix((uint64_t)keys[i] ^ space.salt);
        hashes[i] = hash;
        offsets[i] =
            scale_hash(hash, hash <= space.frontier ? space.old_lines : space.lines) * LINE_BYTES;
    }
}

#endif
