/* Stands for CANN's C++ library: an operator new[] whose memory `free` cannot take. */
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>

#include "double.h"

#define MARK UINT64_C(0xFFFFFFFFFFFFFFF1)

EXPORTED void *_Znam(size_t bytes);
EXPORTED void _ZdaPv(void *array);

static atomic_size_t live_arrays;

void *_Znam(size_t bytes) {
    uint64_t *block = malloc(sizeof *block + bytes);
    if (!block)
        double_die("out of host memory");
    block[0] = MARK;
    live_arrays++;
    return block + 1;
}

void _ZdaPv(void *array) {
    uint64_t *block = (uint64_t *)array - 1;
    if (block[0] != MARK)
        double_die("delete[] was given what new[] did not make");
    live_arrays--;
    free(block);
}

__attribute__((destructor)) static void check_arrays_were_deleted(void) {
    if (live_arrays)
        double_die("an array from new[] leaked");
}
