/* The hash of the library's own tables in memory. It is no format: nothing stored depends on it. */
#ifndef SW_KERNELS_MIX_H
#define SW_KERNELS_MIX_H

#include <stdint.h>

/* A bijection that spreads every bit of its input over the high bits of its result. */
static inline uint64_t sw_mix(uint64_t bits) {
    bits = (bits ^ bits >> 32) * UINT64_C(0xd6e8feb86659fd93);
    return (bits ^ bits >> 32) * UINT64_C(0x9e3779b97f4a7c15);
}

static inline uint64_t sw_unmix(uint64_t bits) {
    bits *= UINT64_C(0xf1de83e19937733d);
    bits = (bits ^ bits >> 32) * UINT64_C(0xcfee444d8b59a89b);
    return bits ^ bits >> 32;
}

/* Where keys belong in an array of cache lines. A key's hash is sw_mix(key ^ salt), and its line is
 * that hash scaled to `old_lines` if it is at most `frontier`, else to `lines`. Both are below
 * 2^32. */
typedef struct sw_hash_space {
    uint64_t salt;
    uint64_t frontier;
    uint64_t old_lines;
    uint64_t lines;
} sw_hash_space;

#endif
