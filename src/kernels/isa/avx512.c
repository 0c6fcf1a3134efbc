/* Sixteen lanes: AVX-512 F, BW, DQ and VL. A masked lane is neither accessed nor able to fault. */
#define SW_LANES 16

#include <immintrin.h>

#include "kernels/loops/loops.h"

SW_INLINE __mmask16 first_lanes(size_t count) {
    return (__mmask16)((1U << count) - 1);
}

SW_INLINE sw_floats sw_sqrt(sw_floats x) {
    return _mm512_sqrt_ps(x);
}

SW_INLINE sw_floats sw_select(sw_words mask, sw_floats if_set, sw_floats if_clear) {
    return sw_from_bits((mask & sw_bits(if_set)) | (~mask & sw_bits(if_clear)));
}

SW_INLINE sw_words sw_unpack(sw_halves halves) {
    return (sw_words)_mm512_cvtepu16_epi32((__m256i)halves);
}

SW_INLINE sw_halves sw_pack(sw_words words) {
    return (sw_halves)_mm512_cvtepi32_epi16((__m512i)words);
}

SW_INLINE sw_floats sw_from_float16(sw_halves halves) {
    return _mm512_cvtph_ps((__m256i)halves);
}

SW_INLINE sw_halves sw_to_float16(sw_floats x) {
    return (sw_halves)_mm512_maskz_cvtps_ph(first_lanes(SW_LANES), x, _MM_FROUND_TO_NEAREST_INT);
}

SW_INLINE sw_floats load_floats(const void *from, size_t count) {
    if (count == SW_LANES)
        return _mm512_loadu_ps(from);
    return _mm512_maskz_loadu_ps(first_lanes(count), from);
}

SW_INLINE void store_floats(void *to, sw_floats x, size_t count) {
    if (count == SW_LANES)
        _mm512_storeu_ps(to, x);
    else
        _mm512_mask_storeu_ps(to, first_lanes(count), x);
}

SW_INLINE sw_halves load_halves(const void *from, size_t count) {
    if (count == SW_LANES)
        return (sw_halves)_mm256_loadu_si256(from);
    return (sw_halves)_mm256_maskz_loadu_epi16(first_lanes(count), from);
}

SW_INLINE void store_halves(void *to, sw_halves halves, size_t count) {
    if (count == SW_LANES)
        _mm256_storeu_si256(to, (__m256i)halves);
    else
        _mm256_mask_storeu_epi16(to, first_lanes(count), (__m256i)halves);
}

SW_INLINE void stream_floats(float *to, sw_floats x, size_t count) {
    if (count == SW_LANES && (uintptr_t)to % sizeof x == 0) {
        _mm512_stream_ps(to, x);
        return;
    }
    _mm_stream_ps(to, _mm512_castps512_ps128(x));
    if (count > 4)
        _mm_stream_ps(to + 4, _mm512_extractf32x4_ps(x, 1));
    if (count > 8)
        _mm_stream_ps(to + 8, _mm512_extractf32x4_ps(x, 2));
    if (count > 12)
        _mm_stream_ps(to + 12, _mm512_extractf32x4_ps(x, 3));
}

SW_INLINE void stream_fence(void) {
    _mm_sfence();
}

SW_INLINE float fold_lanes(sw_floats x) {
    __m256 eight = _mm512_castps512_ps256(x) + _mm512_extractf32x8_ps(x, 1);
    __m128 four = _mm256_castps256_ps128(eight) + _mm256_extractf128_ps(eight, 1);
    __m128 two = four + _mm_movehl_ps(four, four);
    return two[0] + two[1];
}

SW_INLINE unsigned match_lanes(const sw_bucket *bucket, uint64_t hash) {
    __m512i hashes = _mm512_maskz_loadu_epi64(first_lanes(SW_BUCKET_LANES), bucket->hashes);
    return _mm512_mask_cmpeq_epi64_mask(first_lanes(SW_BUCKET_LANES), hashes,
                                        _mm512_set1_epi64((int64_t)hash));
}

const sw_kernels sw_kernels_avx512 = KERNELS_NAMED("avx512");
