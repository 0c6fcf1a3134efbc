#include "device/device.h"

#include <string.h>

#include "base/error.h"
#include "device/cuda/driver.h"

const char *sw_device_kind_name(size_t index) {
    return index == 0 ? "cuda" : NULL;
}

sw_status sw_device_probe(const char *kind, char *detail, size_t size) {
    detail[0] = '\0';
    if (strcmp(kind, "cuda") != 0)
        return sw_fail(SW_ERROR_ARGUMENT, "unknown kind of device \"%s\"; use cuda", kind);
    return sw_cuda_describe(detail, size);
}
