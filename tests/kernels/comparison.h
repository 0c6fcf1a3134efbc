/* Runs every kernel of an instruction set on seeded inputs, beside the scalar set. It needs only
 * the C library, so that it also runs on other machines and under an emulator. */
#ifndef SW_TESTS_KERNELS_COMPARISON_H
#define SW_TESTS_KERNELS_COMPARISON_H

#include "kernels/kernels.h"

/* Returns how many cases differed from the scalar kernels or wrote outside a row, and describes the
 * first few on standard error. A read past the end of an array faults. `digest` becomes a hash of
 * all the results. */
size_t compare_with_scalar(const sw_kernels *kernels, uint64_t *digest);

#endif
