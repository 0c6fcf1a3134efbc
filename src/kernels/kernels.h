/* The arithmetic on rows and tensors, as one table of functions for each instruction set.
 *
 * Every table gives the same bits. So no kernel uses libm or fused multiply-add, and sums run in a
 * fixed order. Kernels take rows by address, at any multiple of 4 bytes, and prefetch the rows and
 * inputs that they are about to need. They allocate nothing, read and write nothing past a row's
 * end, and assume the default floating-point environment. */
#ifndef SW_KERNELS_KERNELS_H
#define SW_KERNELS_KERNELS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <stepwell/table.h>

#include "kernels/bucket.h"
#include "kernels/mix.h"
#include "kernels/row_format.h"

/* The gradients of a batch, grouped by the row that they update. */
typedef struct sw_gradient_groups {
    size_t count;           /* Distinct rows. */
    void *const *rows;      /* [count]. A NULL row is skipped. */
    const int64_t *keys;    /* [count]. Read only to round 16-bit rows. */
    const uint32_t *starts; /* [count + 1]. Row i owns terms starts[i] up to starts[i + 1], >= 1. */
    const uint32_t *sources; /* For each term, its row of `gradients`. */
    const float *scales;     /* For each term, a factor; or NULL for all 1. */
    const float *gradients;
} sw_gradient_groups;

/* The constants of one AdamW update; docs/numerics.md gives the formulas. */
typedef struct sw_adamw_factors {
    float gradient; /* The scale, negated to maximize. */
    float decay;
    float first_gain;
    float beta2;
    float second_gain;
    float root_correction;
    float eps;
    float rate;
} sw_adamw_factors;

/* Arrays of `count` elements. `master` is NULL exactly for float32 values. */
typedef struct sw_adamw_arrays {
    size_t count;
    sw_dtype values_dtype;
    sw_dtype gradient_dtype;
    void *values;
    const void *gradient;
    float *first;
    float *second;
    float *master;
} sw_adamw_arrays;

typedef struct sw_kernels {
    const char *name;

    /* Widens the values of `count` rows into consecutive rows of `out`. With `stream`, the output
     * is too large to stay in cache and may be written past it. */
    void (*gather)(const sw_row_format *format, const void *const *rows, size_t count, bool stream,
                   float *out);

    /* Row b of `out` becomes 0 plus rows starts[b] up to starts[b + 1], in order, each first
     * multiplied by its weight unless `weights` is NULL. With `resume`, the first bag adds to what
     * `out` holds instead of to 0. */
    void (*pool)(const sw_row_format *format, const void *const *rows, const float *weights,
                 const uint32_t *starts, size_t bags, bool resume, float *out);

    /* Divides `count` floats in place. */
    void (*divide)(float *values, size_t count, float divisor);

    /* Rounds row sources[i] of `values` to nearest, ties to even, into the values of rows[i]. A
     * NULL row is skipped. Leaves the optimizer state. */
    void (*scatter)(const sw_row_format *format, const float *values, const uint32_t *sources,
                    void *const *rows, size_t count);

    /* Draws the first values of keys[i], rounded to nearest, into rows[i]. Leaves the state. */
    void (*initialize)(const sw_row_format *format, const sw_initializer *initializer,
                       const int64_t *keys, void *const *rows, size_t count);

    /* Sums each row's terms in order, starting from the first, then takes one optimizer step. */
    void (*update)(const sw_row_format *format, const sw_step *step,
                   const sw_gradient_groups *groups);

    void (*adamw)(const sw_adamw_factors *factors, const sw_adamw_arrays *arrays);

    /* Gives each key's hash, and where its line starts in the array, in bytes. */
    void (*hash)(sw_hash_space space, const int64_t *keys, size_t count, uint64_t *hashes,
                 uint64_t *offsets);

    /* Takes each of `count` searches from its offset to its end, and gives the key's location, or
     * 0. Other threads may clear marks meanwhile. */
    void (*search)(sw_search *search, size_t count, uint64_t *locations);
} sw_kernels;

/* The kernels for the instruction set `name`, or with NULL the best that this CPU runs. An unknown
 * name is SW_ERROR_ARGUMENT; one that this CPU or build lacks, SW_ERROR_UNAVAILABLE. */
sw_status sw_kernels_select(const char *name, const sw_kernels **kernels);

/* The names of all instruction sets, on any CPU; NULL past the last. */
const char *sw_kernels_name(size_t index);

#endif
