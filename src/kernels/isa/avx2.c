/* Eight lanes: AVX2 and F16C. Partial vectors move in short runs, because AMD's masked stores are
 * slow and a masked load waits for earlier stores to the lanes that it skips. */
#define SW_LANES 8

#include <immintrin.h>

#include "kernels/isa/short_runs.h"
#include "kernels/loops/loops.h"

SW_INLINE sw_floats sw_sqrt(sw_floats x) {
    return _mm256_sqrt_ps(x);
}

SW_INLINE sw_floats sw_select(sw_words mask, sw_floats if_set, sw_floats if_clear) {
    return _mm256_blendv_ps(if_clear, if_set, (__m256)mask);
}

SW_INLINE sw_words sw_unpack(sw_halves halves) {
    return (sw_words)_mm256_cvtepu16_epi32((__m128i)halves);
}

SW_INLINE sw_halves sw_pack(sw_words words) {
    __m256i x = (__m256i)words;
    return (sw_halves)_mm_packus_epi32(_mm256_castsi256_si128(x), _mm256_extracti128_si256(x, 1));
}

SW_INLINE sw_floats sw_from_float16(sw_halves halves) {
    return _mm256_cvtph_ps((__m128i)halves);
}

SW_INLINE sw_halves sw_to_float16(sw_floats x) {
    return (sw_halves)_mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT);
}

SW_INLINE sw_floats load_floats(const void *from, size_t count) {
    if (count == SW_LANES)
        return _mm256_loadu_ps(from);
    if (count <= 4)
        return _mm256_zextps128_ps256((__m128)load_short_run(from, 4 * count));
    __m128 upper = (__m128)load_short_run((const char *)from + 16, 4 * (count % 4));
    return _mm256_set_m128(upper, _mm_loadu_ps(from));
}

SW_INLINE void store_floats(void *to, sw_floats x, size_t count) {
    if (count == SW_LANES) {
        _mm256_storeu_ps(to, x);
    } else if (count <= 4) {
        store_short_run(to, (short_run)_mm256_castps256_ps128(x), 4 * count);
    } else {
        _mm_storeu_ps(to, _mm256_castps256_ps128(x));
        store_short_run((char *)to + 16, (short_run)_mm256_extractf128_ps(x, 1), 4 * (count % 4));
    }
}

SW_INLINE sw_halves load_halves(const void *from, size_t count) {
    return (sw_halves)load_short_run(from, 2 * count);
}

SW_INLINE void store_halves(void *to, sw_halves halves, size_t count) {
    store_short_run(to, (short_run)halves, 2 * count);
}

SW_INLINE void stream_floats(float *to, sw_floats x, size_t count) {
    if (count == SW_LANES && (uintptr_t)to % sizeof x == 0) {
        _mm256_stream_ps(to, x);
        return;
    }
    _mm_stream_ps(to, _mm256_castps256_ps128(x));
    if (count > 4)
        _mm_stream_ps(to + 4, _mm256_extractf128_ps(x, 1));
}

SW_INLINE void stream_fence(void) {
    _mm_sfence();
}

SW_INLINE float fold_lanes(sw_floats x) {
    __m128 four = _mm256_castps256_ps128(x) + _mm256_extractf128_ps(x, 1);
    __m128 two = four + _mm_movehl_ps(four, four);
    return two[0] + two[1];
}

SW_INLINE unsigned match_lanes(const sw_bucket *bucket, uint64_t hash) {
    __m256i four = _mm256_cmpeq_epi64(_mm256_load_si256((const __m256i *)bucket->hashes),
                                      _mm256_set1_epi64x((int64_t)hash));
    return (unsigned)(_mm256_movemask_pd((__m256d)four) | (bucket->hashes[4] == hash) << 4);
}

const sw_kernels sw_kernels_avx2 = KERNELS_NAMED("avx2");
