/* The checksummer, for an instruction set's file to compile with its own flags. */
#ifndef SW_KERNELS_CHECKSUM_XXH3_H
#define SW_KERNELS_CHECKSUM_XXH3_H

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "kernels/checksum/checksum.h"

_Static_assert(sizeof(XXH3_state_t) + _Alignof(XXH3_state_t) <= sizeof(sw_checksum_state),
               "the state fits once it is aligned");

static XXH3_state_t *aligned(sw_checksum_state *state) {
    return (XXH3_state_t *)(state->bytes + -(uintptr_t)state->bytes % _Alignof(XXH3_state_t));
}

static uint64_t once(const void *bytes, size_t size) {
    return XXH3_64bits(bytes, size);
}

static void reset(sw_checksum_state *state) {
    XXH3_64bits_reset(aligned(state));
}

static void update(sw_checksum_state *state, const void *bytes, size_t size) {
    XXH3_64bits_update(aligned(state), bytes, size);
}

static uint64_t digest(sw_checksum_state *state) {
    return XXH3_64bits_digest(aligned(state));
}

#define CHECKSUMMER \
    { once, reset, update, digest }

#endif
