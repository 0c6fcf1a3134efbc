/* The optimizers and the 16-bit formats in double precision, written from their definitions. */
#ifndef TESTS_TABLE_REFERENCE_H
#define TESTS_TABLE_REFERENCE_H

#include "basics.h"

/* One element of a row, with the state that any of the optimizers keeps for it. */
typedef struct element {
    double value;
    double squares; /* Adagrad's sum, Adam's second moment, FTRL's accumulator. */
    double linear;  /* Adam's first moment, FTRL's linear term. */
} element;

element fresh_element(const sw_optimizer *optimizer, double value);

/* Gradient update number `step` of the table, counted from 1, on one of its rows. */
void reference_update(const sw_optimizer *optimizer, uint64_t step, const float *gradient,
                      size_t dim, element *row);

/* The gap between neighbouring numbers of `dtype` around `value`. */
double spacing_at(sw_dtype dtype, double value);
/* To nearest, ties to even. `value` is within the format's range. */
float round_to(sw_dtype dtype, float value);

#endif
