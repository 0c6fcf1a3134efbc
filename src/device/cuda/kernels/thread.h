/* Where a thread is in its grid. This is all that the kernels take from CUDA, so with these few
 * functions supplied they also run as plain C on a CPU, which is how the tests' double runs them.
 */
#ifndef SW_DEVICE_CUDA_KERNELS_THREAD_H
#define SW_DEVICE_CUDA_KERNELS_THREAD_H

#include <stdint.h>

#include "device/cuda/arguments.h"
#include "kernels/math/lanes.h"

#ifdef __CUDA__

#define KERNEL extern "C" __attribute__((global, launch_bounds(SW_CUDA_BLOCK_THREADS)))
#define BLOCK_SHARED static __attribute__((shared))
/* One copy keeps the PTX small; the driver's compiler may still inline it. */
#define OUTLINED static __attribute__((host, device, noinline))
#define UNROLLED _Pragma("unroll")
/* Tells the compiler that an address is not in shared memory. */
#define GLOBAL __attribute__((address_space(1)))

SW_INLINE uint32_t lane_index(void) {
    return __nvvm_read_ptx_sreg_tid_x();
}

SW_INLINE uint32_t lane_count(void) {
    return __nvvm_read_ptx_sreg_ntid_x();
}

SW_INLINE uint32_t team_index(void) {
    return __nvvm_read_ptx_sreg_tid_y();
}

SW_INLINE uint32_t team_count(void) {
    return __nvvm_read_ptx_sreg_ntid_y();
}

SW_INLINE uint32_t block_index(void) {
    return __nvvm_read_ptx_sreg_ctaid_x();
}

SW_INLINE uint32_t block_count(void) {
    return __nvvm_read_ptx_sreg_nctaid_x();
}

SW_INLINE uint32_t take_next(uint32_t *counter) {
    return __nvvm_atom_add_gen_i((int *)counter, 1);
}

SW_INLINE void block_barrier(void) {
    __syncthreads();
}

#else

#define KERNEL static
#define BLOCK_SHARED static
#define OUTLINED static inline
#define UNROLLED
#define GLOBAL

uint32_t lane_index(void);
uint32_t lane_count(void);
uint32_t team_index(void);
uint32_t team_count(void);
uint32_t block_index(void);
uint32_t block_count(void);
/* Adds one, atomically, and returns the value before. */
uint32_t take_next(uint32_t *counter);
/* Every thread of the block must get here. */
void block_barrier(void);

#endif

/* The row of this thread's team, where each takes one. */
SW_INLINE uint64_t team_row(void) {
    return (uint64_t)block_index() * team_count() + team_index();
}

/* NOLINTBEGIN(bugprone-macro-parentheses): the first argument is a name to declare. */

/* Loops over the first elements of this lane's quads. */
#define FOR_EACH_QUAD(at, elements)                                  \
    for (uint32_t at = lane_index() * SW_CUDA_QUAD; at < (elements); \
         at += lane_count() * SW_CUDA_QUAD)

/* Unrolled, so that what they index stays in registers. */
#define FOR_EACH_BELOW(i, count) UNROLLED for (uint32_t i = 0; i < (count); i++)
#define FOR_EACH_ELEMENT(i) FOR_EACH_BELOW(i, SW_CUDA_QUAD)
#define FOR_EACH_IN_FLIGHT(i) FOR_EACH_BELOW(i, SW_CUDA_DEPTH)

/* NOLINTEND(bugprone-macro-parentheses) */

#endif
