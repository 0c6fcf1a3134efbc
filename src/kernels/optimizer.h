/* From an optimizer's public description to what the kernels take. */
#ifndef SW_KERNELS_OPTIMIZER_H
#define SW_KERNELS_OPTIMIZER_H

#include <stdint.h>

#include "kernels/row_format.h"

/* Copies and checks a caller's optimizer. NULL gives SW_OPTIMIZER_NONE. */
sw_status sw_optimizer_read(const sw_optimizer *given, sw_optimizer *optimizer);

/* Checks the fields that the optimizer's kind uses. */
sw_status sw_optimizer_check(const sw_optimizer *optimizer);

/* A kind's name in files and text forms, such as "rowwise_adagrad"; NULL for no optimizer. */
const char *sw_optimizer_name(sw_optimizer_kind kind);

/* The name and address of number `index` among the real fields that the optimizer's kind uses; NULL
 * past the last. */
const char *sw_optimizer_field(sw_optimizer *optimizer, size_t index, double **value);

/* `dim` is at most 2^26. */
sw_row_format sw_row_format_make(uint32_t dim, sw_dtype dtype, sw_optimizer_kind optimizer);

/* Writes a new row's padding and optimizer state. */
void sw_optimizer_reset_state(const sw_optimizer *optimizer, const sw_row_format *format,
                              void *row);

/* The constants of gradient update number `updates`, counted from 1. */
sw_step sw_step_make(const sw_optimizer *optimizer, uint64_t updates, uint64_t seed,
                     uint64_t clock);

/* 1 - beta^updates, without libm. */
double sw_bias_correction(double beta, uint64_t updates);

#endif
