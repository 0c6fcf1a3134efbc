/* Stands under the library's os_*.c files and I/O engines, through the linker's --wrap: asks the
 * fuse before each call to the system, and counts what the library holds. */
#ifndef TESTS_FAULTS_SYSTEM_H
#define TESTS_FAULTS_SYSTEM_H

#include <stddef.h>

/* To be called once, before the first context is made. */
void intercept_system(void);

typedef struct holdings {
    size_t allocations;
    size_t mapped_bytes;
    size_t threads;
    size_t descriptors;
    size_t aio_contexts;
} holdings;

holdings system_holdings(void);

#endif
