/* The optimizers of kernels/math/steps.h, made of aclnn operators. */
#ifndef SW_DEVICE_ASCEND_STEPS_H
#define SW_DEVICE_ASCEND_STEPS_H

#include "device/ascend/piece.h"

/* About how much workspace a step takes for each row, and no less. */
uint64_t sw_ascend_step_bytes(const sw_row_format *format);

/* Takes one step on `slots`, which are whole rows as words. Overwrites `gradients`. */
void sw_ascend_step(sw_piece *piece, const sw_row_format *format, const sw_step *step,
                    const int64_t *keys, sw_view gradients, sw_view slots);

#endif
