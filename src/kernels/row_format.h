/* What the kernels need to know of a table: plain data, shared with the device kernels. */
#ifndef SW_KERNELS_ROW_FORMAT_H
#define SW_KERNELS_ROW_FORMAT_H

#include <stdint.h>

#include <stepwell/optimizer.h>
#include <stepwell/table.h>

/* A row is its values, padded with zeros to a multiple of 4 bytes, then its float32 optimizer
 * state: Adagrad's sums; row-wise Adagrad's one sum; Adam's first moments, then its second; FTRL's
 * accumulators, then its linear terms. */
typedef struct sw_row_format {
    uint32_t dim;
    uint32_t value_bytes; /* Without the padding. */
    uint32_t state_offset;
    uint32_t row_bytes;
    sw_dtype dtype;
    sw_optimizer_kind optimizer;
} sw_row_format;

/* A random first value is `offset + scale * x`, with x standard normal or uniform in [0, 1). */
typedef struct sw_initializer {
    uint64_t seed;
    sw_default_value kind; /* SW_DEFAULT_NORMAL or SW_DEFAULT_UNIFORM. */
    float offset;          /* Finite, as is the scale. */
    float scale;
} sw_initializer;

/* The constants of one optimizer step; sw_step_make derives them. */
typedef struct sw_step {
    uint64_t rounding_salt; /* From the seed and the clock. With the key, decides the rounding. */
    float direction;        /* Multiplies each gradient: -1 to maximize, else 1. */
    float rate;             /* lr after decay or bias correction. For FTRL, 1 / lr. */
    float eps;
    float first_gain;  /* Adam: 1 - beta1. */
    float second_gain; /* Adam: 1 - beta2. */
    float power;       /* FTRL: -learning_rate_power. */
    float l1;          /* FTRL. */
    float l2;          /* FTRL: 2 l2_regularization_strength + beta / lr. */
    float shrinkage;   /* FTRL: 2 l2_shrinkage_regularization_strength. */
} sw_step;

#endif
