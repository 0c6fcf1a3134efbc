/* What this machine offers, and why not where it does not. */
#ifndef STEPWELL_CAPABILITY_H
#define STEPWELL_CAPABILITY_H

#include <stdbool.h>
#include <stddef.h>

#include <stepwell/status.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct sw_capability {
    size_t size;      /* Set by the caller to sizeof(sw_capability). */
    const char *kind; /* "isa", "io_engine", "memory" or "device"; static. */
    const char *name; /* Such as "avx2", "io_uring", "huge_pages" or "cuda"; static. */
    bool available;
    char detail[512]; /* What was found, or why it is unavailable. May be empty. */
} sw_capability;

/* How many capabilities the library can probe. */
SW_API size_t sw_capability_count(void);

/* Tries capability number `index`, counted from 0. An unavailable one is not a failure. Probing a
 * device loads and starts its driver, which can take seconds, and after which a forked child cannot
 * use that device. */
SW_API sw_status sw_capability_probe(size_t index, sw_capability *capability);

#ifdef __cplusplus
}
#endif

#endif
