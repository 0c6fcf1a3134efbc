/* XXH3-64 for bulk data. Distributions build xxHash for the oldest CPUs, at a quarter of the speed
 * that wider vectors give, so its header is compiled here once for each instruction set. */
#ifndef SW_KERNELS_CHECKSUM_CHECKSUM_H
#define SW_KERNELS_CHECKSUM_CHECKSUM_H

#include <stddef.h>
#include <stdint.h>

/* Room for xxHash's state at any address. It must not be moved while in use. */
typedef struct sw_checksum_state {
    char bytes[1024];
} sw_checksum_state;

typedef struct sw_checksummer {
    uint64_t (*once)(const void *bytes, size_t size);
    void (*reset)(sw_checksum_state *state);
    void (*update)(sw_checksum_state *state, const void *bytes, size_t size);
    uint64_t (*digest)(sw_checksum_state *state);
} sw_checksummer;

extern const sw_checksummer sw_checksummer_avx2;
extern const sw_checksummer sw_checksummer_avx512;

/* The quickest that this CPU runs. All give the same results. */
const sw_checksummer *sw_checksummer_best(void);

#endif
