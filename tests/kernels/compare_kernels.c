/* compare_kernels [SET]: compares an instruction set, by default the best, with the scalar kernels.
 * Prints a digest of all the results, which is the same for every set on every machine. */
#include <inttypes.h>
#include <stdio.h>

#include "comparison.h"

enum {
    SKIPPED = 77
};

int main(int argc, char **argv) {
    const sw_kernels *kernels = NULL;
    sw_status status = sw_kernels_select(argc > 1 ? argv[1] : NULL, &kernels);
    if (status != SW_OK) {
        fprintf(stderr, "%s\n", sw_last_error());
        return status == SW_ERROR_UNAVAILABLE ? SKIPPED : 2;
    }
    uint64_t digest = 0;
    size_t failures = compare_with_scalar(kernels, &digest);
    fprintf(stderr, "%s: %zu cases failed\n", kernels->name, failures);
    printf("%016" PRIx64 "\n", digest);
    return failures > 0;
}
