/* How the kernels reach memory: a quad at a time, in one access wherever its address allows. */
#ifndef SW_DEVICE_CUDA_KERNELS_QUAD_H
#define SW_DEVICE_CUDA_KERNELS_QUAD_H

#include <stddef.h>

#include "device/cuda/kernels/thread.h"
#include "kernels/math/rounding.h"

/* 4 floats as their bits; or 4 halves, as they are stored, in the first two words. */
typedef uint32_t quad __attribute__((vector_size(16), may_alias));
typedef uint32_t word_pair __attribute__((vector_size(8), may_alias));
typedef float floats __attribute__((vector_size(16)));

/* Part of a row. Rows are padded to whole words, so an odd half is never split off. */
typedef struct quad_span {
    size_t offset;
    uint32_t words;
} quad_span;

/* The quad that starts at element `at` of `elements`, which is below it. */
SW_INLINE quad_span span_of(sw_dtype dtype, uint32_t at, uint32_t elements) {
    uint32_t count = elements - at < SW_CUDA_QUAD ? elements - at : SW_CUDA_QUAD;
    bool halves = dtype != SW_FLOAT32;
    quad_span span = {(size_t)at * (halves ? 2 : 4), halves ? (count + 1) / 2 : count};
    return span;
}

/* The words past the span load as zero. */
SW_INLINE quad load_quad(const void *row, quad_span span) {
    const char *from = (const char *)row + span.offset;
    quad loaded = {0, 0, 0, 0};
    if (span.words == 4 && (uintptr_t)from % sizeof(quad) == 0) {
        loaded = *(const GLOBAL quad *)from;
    } else if (span.words == 2 && (uintptr_t)from % sizeof(word_pair) == 0) {
        word_pair pair = *(const GLOBAL word_pair *)from;
        loaded[0] = pair[0];
        loaded[1] = pair[1];
    } else {
        FOR_EACH_ELEMENT(i) {
            if (i == 0 || i < span.words)
                loaded[i] = ((const GLOBAL uint32_t *)from)[i];
        }
    }
    return loaded;
}

SW_INLINE void store_quad(void *row, quad_span span, quad stored) {
    char *to = (char *)row + span.offset;
    if (span.words == 4 && (uintptr_t)to % sizeof(quad) == 0) {
        *(GLOBAL quad *)to = stored;
    } else if (span.words == 2 && (uintptr_t)to % sizeof(word_pair) == 0) {
        word_pair pair = {stored[0], stored[1]};
        *(GLOBAL word_pair *)to = pair;
    } else {
        FOR_EACH_ELEMENT(i) {
            if (i == 0 || i < span.words)
                ((GLOBAL uint32_t *)to)[i] = stored[i];
        }
    }
}

SW_INLINE floats splat(float x) {
    floats all = {x, x, x, x};
    return all;
}

SW_INLINE quad canonical(floats x) {
    FOR_EACH_ELEMENT(i) {
        x[i] = sw_canonical(x[i]);
    }
    return (quad)x;
}

OUTLINED floats widen_halves(sw_dtype dtype, uint32_t low, uint32_t high) {
    floats wide = {sw_widen(dtype, low & 0xFFFFU), sw_widen(dtype, low >> 16),
                   sw_widen(dtype, high & 0xFFFFU), sw_widen(dtype, high >> 16)};
    return wide;
}

SW_INLINE floats widen(sw_dtype dtype, quad stored) {
    return dtype == SW_FLOAT32 ? (floats)stored : widen_halves(dtype, stored[0], stored[1]);
}

/* From a half in each word to how they are stored. A row's padding stays zero. */
SW_INLINE quad join_halves(quad halves, uint32_t at, uint32_t dim) {
    quad stored = {halves[0] | (at + 1 < dim ? halves[1] << 16 : 0),
                   halves[2] | (at + 3 < dim ? halves[3] << 16 : 0), 0, 0};
    return stored;
}

OUTLINED quad nearest_halves(sw_dtype dtype, floats x) {
    quad halves = {0, 0, 0, 0};
    FOR_EACH_ELEMENT(i) {
        halves[i] = sw_round_to_nearest(dtype, x[i]);
    }
    return halves;
}

SW_INLINE void store_nearest(const sw_row_format *format, void *row, uint32_t at, floats x) {
    quad stored = (quad)x;
    if (format->dtype != SW_FLOAT32)
        stored = join_halves(nearest_halves(format->dtype, x), at, format->dim);
    store_quad(row, span_of(format->dtype, at, format->dim), stored);
}

/* Zeros for a row that the terms' array lacks. */
SW_INLINE quad load_term(const sw_cuda_terms *terms, uint32_t index, quad_span span) {
    quad zeros = {0, 0, 0, 0};
    if (index >= terms->rows)
        return zeros;
    return load_quad((const char *)terms->base + (uint64_t)index * terms->pitch, span);
}

/* NULL past the end of the selection, and for a slot that the pool lacks. */
SW_INLINE char *selected_row(const sw_cuda_selection *rows, uint64_t i) {
    uint32_t slot = i < rows->count ? rows->slots[i] : SW_DEVICE_NO_SLOT;
    if (slot >= rows->pool.capacity)
        return NULL;
    return (char *)rows->pool.base + (uint64_t)slot * rows->pool.pitch;
}

#endif
