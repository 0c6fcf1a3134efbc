/* The kernels of each instruction set. A build has those of its own architecture. */
#ifndef SW_KERNELS_ISA_ISA_H
#define SW_KERNELS_ISA_ISA_H

#include "kernels/kernels.h"

extern const sw_kernels sw_kernels_scalar;
extern const sw_kernels sw_kernels_avx2;
extern const sw_kernels sw_kernels_avx512;
extern const sw_kernels sw_kernels_neon;

#endif
