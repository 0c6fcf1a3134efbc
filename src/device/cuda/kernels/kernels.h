/* Every CUDA kernel. scripts/generate-ptx compiles this into ../kernels.ptx, which the library
 * embeds; run it after a change here or in kernels/math. All arithmetic comes from kernels/math, so
 * the results are the CPU's, bit for bit. */
#ifndef SW_DEVICE_CUDA_KERNELS_KERNELS_H
#define SW_DEVICE_CUDA_KERNELS_KERNELS_H

#include "device/cuda/kernels/copy.h"
#include "device/cuda/kernels/sum.h"
#include "device/cuda/kernels/update.h"

#endif
