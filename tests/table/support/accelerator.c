#include "accelerator.h"

#include <stdio.h>

enum {
    SKIPPED = 77
};

const char *accelerator_name;
sw_device *accelerator;

void find_accelerator(int argc, char **argv) {
    accelerator_name = argc > 1 ? argv[1] : "cuda";
    sw_status status = sw_device_open(accelerator_name, &accelerator);
    if (status != SW_OK) {
        printf("%s: %s\n", status == SW_ERROR_UNAVAILABLE ? "skipped" : "failed", sw_last_error());
        exit(status == SW_ERROR_UNAVAILABLE ? SKIPPED : EXIT_FAILURE);
    }
    printf("testing %s\n", accelerator->name);
}

bool accelerator_is_exact(void) {
    return strncmp(accelerator_name, "cuda", 4) == 0;
}

setup with_device(setup where, uint64_t bytes) {
    where.device = accelerator_name;
    where.device_bytes = bytes;
    return where;
}
