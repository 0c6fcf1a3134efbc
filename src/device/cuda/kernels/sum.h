/* Sums of runs of terms, in order: the pooling kernel, and the sums of a row's gradients. Only the
 * additions have to keep that order, so the loads run far ahead of them. */
#ifndef SW_DEVICE_CUDA_KERNELS_SUM_H
#define SW_DEVICE_CUDA_KERNELS_SUM_H

#include "device/cuda/kernels/quad.h"

enum {
    STRIP_ELEMENTS = SW_CUDA_STRIP_LANES * SW_CUDA_QUAD,
    STRIP_TEAMS = SW_CUDA_BLOCK_THREADS / SW_CUDA_STRIP_LANES,
    TILE_TERMS = STRIP_TEAMS * SW_CUDA_DEPTH,
    TERMS_PER_TURN = 32, /* Read from a tile before the first of them is added. */
};

/* Adding this changes no bit of a sum, not even of a zero. */
#define NOTHING (-0.0F)

typedef struct run {
    uint32_t number;
    uint32_t begin;
    uint32_t length;
} run;

SW_INLINE run run_at(const sw_device_runs *runs, uint32_t number) {
    uint32_t begin = runs->starts[number];
    uint32_t next = runs->starts[(uint64_t)number + 1];
    uint32_t end = next < runs->terms ? next : runs->terms;
    run found = {number, begin, begin < end ? end - begin : 0};
    return found;
}

SW_INLINE bool is_long(run terms) {
    return terms.length >= SW_CUDA_LONG_RUN;
}

SW_INLINE float *sum_of(const sw_cuda_sum_arguments *sums, run terms) {
    uint64_t row = sums->bags ? terms.number : terms.begin / SW_CUDA_LONG_RUN;
    return sums->out + row * sums->terms.dim;
}

/* Some terms of a run on their way from memory: `first`, `first + stride` and so on, as far as the
 * run goes. Loading them takes two trips, for their indexes and then for their rows. */
typedef struct flight {
    uint32_t indexes[SW_CUDA_DEPTH];
    float factors[SW_CUDA_DEPTH];
    quad stored[SW_CUDA_DEPTH];
} flight;

SW_INLINE void load_indexes(const sw_cuda_terms *terms, run within, uint64_t first, uint32_t stride,
                            flight *loads) {
    const GLOBAL uint32_t *indexes = (const GLOBAL uint32_t *)terms->indexes + within.begin + first;
    FOR_EACH_IN_FLIGHT(i) {
        uint64_t ahead = (uint64_t)i * stride;
        loads->indexes[i] = first + ahead < within.length ? indexes[ahead] : SW_DEVICE_NO_SLOT;
    }
}

/* A term past the run's end becomes 0 times -1, which is NOTHING. */
SW_INLINE void load_rows(const sw_cuda_terms *terms, run within, uint64_t first, uint32_t stride,
                         quad_span span, flight *loads) {
    const GLOBAL float *factors = (const GLOBAL float *)terms->factors;
    FOR_EACH_IN_FLIGHT(i) {
        uint64_t term = first + (uint64_t)i * stride;
        loads->factors[i] = term < within.length ? 1 : -1;
        if (factors && term < within.length)
            loads->factors[i] = factors[within.begin + term];
    }
    FOR_EACH_IN_FLIGHT(i) {
        loads->stored[i] = load_term(terms, loads->indexes[i], span);
    }
}

SW_INLINE floats landed_term(sw_dtype dtype, const flight *loads, uint32_t i) {
    return loads->factors[i] * widen(dtype, loads->stored[i]);
}

/* One quad of a short run's terms, added to `sum`. */
SW_INLINE floats add_short_run(const sw_cuda_terms *terms, sw_dtype dtype, run within, uint32_t at,
                               floats sum) {
    for (uint32_t first = 0; first < within.length; first += SW_CUDA_DEPTH) {
        flight loads;
        load_indexes(terms, within, first, 1, &loads);
        load_rows(terms, within, first, 1, span_of(dtype, at, terms->dim), &loads);
        FOR_EACH_IN_FLIGHT(i) {
            sum += landed_term(dtype, &loads, i);
        }
    }
    return sum;
}

KERNEL void sw_cuda_pool(sw_cuda_sum_arguments call) {
    if (team_row() >= call.runs.count)
        return;
    run bag = run_at(&call.runs, (uint32_t)team_row());
    if (is_long(bag))
        return;
    float *out = call.out + (uint64_t)bag.number * call.terms.dim;
    FOR_EACH_QUAD(at, call.terms.dim) {
        quad_span span = span_of(SW_FLOAT32, at, call.terms.dim);
        floats sum = call.resume && bag.number == 0 ? (floats)load_quad(out, span) : splat(0);
        store_quad(out, span,
                   canonical(add_short_run(&call.terms, call.terms.dtype, bag, at, sum)));
    }
}

/* Only starts that fall can give more long runs than this. */
SW_INLINE uint32_t most_long_runs(const sw_device_runs *runs) {
    return runs->terms / SW_CUDA_LONG_RUN;
}

KERNEL void sw_cuda_list_long_runs(sw_cuda_sum_arguments call) {
    if (team_row() >= call.runs.count || !is_long(run_at(&call.runs, (uint32_t)team_row())))
        return;
    uint32_t place = take_next(call.long_runs.count);
    if (place < most_long_runs(&call.runs))
        call.long_runs.numbers[place] = (uint32_t)team_row();
}

/* A strip of TILE_TERMS terms, as the teams write it and as the adding threads read it. */
typedef union tile {
    floats quads[TILE_TERMS][SW_CUDA_STRIP_LANES];
    float elements[TILE_TERMS][STRIP_ELEMENTS];
} tile;

SW_INLINE float add_column(const tile *staged, uint32_t column, uint64_t terms, float sum) {
    uint32_t end = terms < TILE_TERMS ? (uint32_t)terms : TILE_TERMS;
    for (uint32_t first = 0; first < end; first += TERMS_PER_TURN) {
        FOR_EACH_BELOW(i, TERMS_PER_TURN) {
            sum += staged->elements[first + i][column];
        }
    }
    return sum;
}

/* The whole block loads, and one thread adds each column. While it adds one tile, the rows of the
 * next and the indexes of the one after are in flight. */
SW_INLINE void sum_strip(const sw_cuda_sum_arguments *call, run within, uint32_t strip,
                         tile *staged) {
    const sw_cuda_terms *terms = &call->terms;
    uint32_t at = strip * STRIP_ELEMENTS + lane_index() * SW_CUDA_QUAD;
    /* Lanes past the row's end load its start again, for columns that nobody adds. */
    quad_span span = span_of(terms->dtype, at < terms->dim ? at : 0, terms->dim);
    uint32_t column = team_index() * SW_CUDA_STRIP_LANES + lane_index();
    uint32_t element = strip * STRIP_ELEMENTS + column;
    bool adds = column < STRIP_ELEMENTS && element < terms->dim;
    float sum = call->bags ? 0 : NOTHING;
    if (adds && call->resume && within.number == 0)
        sum = sum_of(call, within)[element];

    flight loads;
    load_indexes(terms, within, team_index(), STRIP_TEAMS, &loads);
    load_rows(terms, within, team_index(), STRIP_TEAMS, span, &loads);
    load_indexes(terms, within, TILE_TERMS + team_index(), STRIP_TEAMS, &loads);
    for (uint64_t first = 0; first < within.length; first += TILE_TERMS) {
        FOR_EACH_IN_FLIGHT(i) {
            staged->quads[i * STRIP_TEAMS + team_index()][lane_index()] =
                landed_term(terms->dtype, &loads, i);
        }
        block_barrier();
        uint64_t next = first + TILE_TERMS + team_index();
        load_rows(terms, within, next, STRIP_TEAMS, span, &loads);
        load_indexes(terms, within, next + TILE_TERMS, STRIP_TEAMS, &loads);
        if (adds)
            sum = add_column(staged, column, within.length - first, sum);
        block_barrier();
    }
    if (adds)
        sum_of(call, within)[element] = sw_canonical(sum);
}

KERNEL void sw_cuda_sum_long_runs(sw_cuda_sum_arguments call) {
    BLOCK_SHARED tile staged;
    uint32_t listed = *call.long_runs.count;
    uint64_t runs = listed < most_long_runs(&call.runs) ? listed : most_long_runs(&call.runs);
    uint32_t strips = (call.terms.dim + STRIP_ELEMENTS - 1) / STRIP_ELEMENTS;
    for (uint64_t job = block_index(); job < runs * strips; job += block_count()) {
        run within = run_at(&call.runs, call.long_runs.numbers[job / strips]);
        sum_strip(&call, within, (uint32_t)(job % strips), &staged);
    }
}

#endif
