/* The stochastic rounding of kernels/math/rounding.h, made of aclnn operators. */
#ifndef SW_DEVICE_ASCEND_ROUNDING_H
#define SW_DEVICE_ASCEND_ROUNDING_H

#include "device/ascend/piece.h"

/* Rounds a contiguous float32 matrix in place to values that a 16-bit `dtype` holds, with the same
 * random bits as the CPU draws. `keys` has one for each row. */
void sw_ascend_round(sw_piece *piece, sw_dtype dtype, uint64_t salt, const int64_t *keys,
                     sw_view values);

#endif
