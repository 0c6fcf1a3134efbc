/* Four lanes: Advanced SIMD, which every arm64 processor has. */
#define SW_LANES 4

#include <arm_neon.h>

#include "kernels/isa/short_runs.h"
#include "kernels/loops/loops.h"

SW_INLINE sw_floats sw_sqrt(sw_floats x) {
    return (sw_floats)vsqrtq_f32((float32x4_t)x);
}

SW_INLINE sw_floats sw_select(sw_words mask, sw_floats if_set, sw_floats if_clear) {
    return (sw_floats)vbslq_f32((uint32x4_t)mask, (float32x4_t)if_set, (float32x4_t)if_clear);
}

SW_INLINE sw_words sw_unpack(sw_halves halves) {
    return (sw_words)vmovl_u16((uint16x4_t)halves);
}

SW_INLINE sw_halves sw_pack(sw_words words) {
    return (sw_halves)vmovn_u32((uint32x4_t)words);
}

SW_INLINE sw_floats sw_from_float16(sw_halves halves) {
    return (sw_floats)vcvt_f32_f16((float16x4_t)halves);
}

SW_INLINE sw_halves sw_to_float16(sw_floats x) {
    return (sw_halves)vcvt_f16_f32((float32x4_t)x);
}

SW_INLINE sw_floats load_floats(const void *from, size_t count) {
    return (sw_floats)load_short_run(from, 4 * count);
}

SW_INLINE void store_floats(void *to, sw_floats x, size_t count) {
    store_short_run(to, (short_run)x, 4 * count);
}

SW_INLINE sw_halves load_halves(const void *from, size_t count) {
    return (sw_halves)vget_low_u16((uint16x8_t)load_short_run(from, 2 * count));
}

SW_INLINE void store_halves(void *to, sw_halves halves, size_t count) {
    uint16x4_t packed = (uint16x4_t)halves;
    store_short_run(to, (short_run)vcombine_u16(packed, packed), 2 * count);
}

/* These processors notice a run of whole-line stores, and write it past the cache themselves. */
SW_INLINE void stream_floats(float *to, sw_floats x, size_t count) {
    store_floats(to, x, count);
}

SW_INLINE void stream_fence(void) {
}

SW_INLINE float fold_lanes(sw_floats x) {
    return (x[0] + x[2]) + (x[1] + x[3]);
}

SW_INLINE unsigned match_lanes(const sw_bucket *bucket, uint64_t hash) {
    return sw_bucket_matches(bucket, hash);
}

const sw_kernels sw_kernels_neon = KERNELS_NAMED("neon");
