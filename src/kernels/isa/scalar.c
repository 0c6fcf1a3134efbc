/* One lane in portable C: the kernels that every other set is compared with. */
#include <string.h>

#include "kernels/loops/loops.h"

SW_INLINE sw_floats load_floats(const void *from, size_t count) {
    (void)count;
    float x;
    memcpy(&x, from, sizeof x);
    return x;
}

SW_INLINE void store_floats(void *to, sw_floats x, size_t count) {
    (void)count;
    memcpy(to, &x, sizeof x);
}

SW_INLINE sw_halves load_halves(const void *from, size_t count) {
    (void)count;
    sw_halves halves;
    memcpy(&halves, from, sizeof halves);
    return halves;
}

SW_INLINE void store_halves(void *to, sw_halves halves, size_t count) {
    (void)count;
    memcpy(to, &halves, sizeof halves);
}

SW_INLINE void stream_floats(float *to, sw_floats x, size_t count) {
    store_floats(to, x, count);
}

SW_INLINE void stream_fence(void) {
}

SW_INLINE float fold_lanes(sw_floats x) {
    return x;
}

SW_INLINE unsigned match_lanes(const sw_bucket *bucket, uint64_t hash) {
    return sw_bucket_matches(bucket, hash);
}

const sw_kernels sw_kernels_scalar = KERNELS_NAMED("scalar");
