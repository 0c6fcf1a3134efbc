#include "device/cuda/driver.h"

#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "base/os_library.h"

/* The name without a version is the toolkit's stub on machines that have no driver. */
static const char LIBRARY[] = "libcuda.so.1";

static sw_os_function find(sw_os_library *library, const char *symbol, const char **missing) {
    sw_os_function function = sw_os_library_find(library, symbol);
    if (!function)
        *missing = symbol;
    return function;
}

static sw_status find_functions(sw_os_library *library, sw_cuda_driver *driver) {
    const char *missing = NULL;
#define FIND(name, symbol, ...) \
    driver->name = (sw_cuda_result(*)(__VA_ARGS__))find(library, #symbol, &missing);
    SW_CUDA_FUNCTIONS(FIND)
#undef FIND
    if (missing)
        return sw_fail(SW_ERROR_UNAVAILABLE,
                       "%s lacks %s; install an NVIDIA driver for CUDA 11.0 or later", driver->path,
                       missing);
    return SW_OK;
}

static const char *explain(const sw_cuda_driver *driver, sw_cuda_result result) {
    const char *text = NULL;
    return driver->error_string(result, &text) == SW_CUDA_SUCCESS ? text : "unknown error";
}

static sw_status start(sw_cuda_driver *driver) {
    sw_cuda_result result = driver->init(0);
    if (result == SW_CUDA_SUCCESS)
        result = driver->device_count(&driver->devices);
    if (result == SW_CUDA_STUB_LIBRARY)
        return sw_fail(SW_ERROR_UNAVAILABLE,
                       "%s is the CUDA toolkit's stub; install the NVIDIA driver, and keep the "
                       "stub's folder out of LD_LIBRARY_PATH",
                       driver->path);
    if (result == SW_CUDA_NO_DEVICE || (result == SW_CUDA_SUCCESS && driver->devices == 0))
        return sw_fail(SW_ERROR_UNAVAILABLE,
                       "%s finds no device; check nvidia-smi and CUDA_VISIBLE_DEVICES",
                       driver->path);
    if (result != SW_CUDA_SUCCESS)
        return sw_fail(SW_ERROR_UNAVAILABLE,
                       "%s cannot start: %s (error %u); check nvidia-smi, and that this process "
                       "was not forked from one that used CUDA",
                       driver->path, explain(driver, result), result);
    return SW_OK;
}

sw_status sw_cuda_driver_load(sw_cuda_driver *driver) {
    sw_os_library *library;
    if (sw_os_library_load(LIBRARY, &library) != SW_OK)
        return sw_fail_errno(
            SW_ERROR_UNAVAILABLE, sw_last_errno(),
            "no NVIDIA driver; install one, or add its folder to LD_LIBRARY_PATH: %s",
            sw_last_error());
    driver->path = sw_os_library_path(library);
    SW_TRY(find_functions(library, driver));
    return start(driver);
}

sw_status sw_cuda_check(const sw_cuda_driver *driver, sw_cuda_result result, const char *step) {
    if (result == SW_CUDA_SUCCESS)
        return SW_OK;
    bool no_memory = result == SW_CUDA_OUT_OF_MEMORY;
    return sw_fail(no_memory ? SW_ERROR_SYSTEM : SW_ERROR_DEVICE,
                   "CUDA cannot %s: %s (error %u); %s", step, explain(driver, result), result,
                   no_memory ? "free some memory"
                             : "check nvidia-smi, and that each address and stream is this "
                               "device's; after a fault, start the process again");
}

static sw_cuda_result describe_device(const sw_cuda_driver *driver, int index, char *detail,
                                      size_t size) {
    int device;
    char name[96];
    size_t bytes;
    sw_cuda_result result = driver->device_get(&device, index);
    if (result == SW_CUDA_SUCCESS)
        result = driver->device_name(name, sizeof name, device);
    if (result == SW_CUDA_SUCCESS)
        result = driver->device_memory(&bytes, device);
    if (result == SW_CUDA_SUCCESS)
        snprintf(detail, size, "; cuda:%d %s, %s", index, name, sw_size_text(bytes).text);
    return result;
}

sw_status sw_cuda_describe(char *detail, size_t size) {
    sw_cuda_driver driver;
    SW_TRY(sw_cuda_driver_load(&driver));
    int version;
    SW_TRY(sw_cuda_check(&driver, driver.version(&version), "tell its version"));
    snprintf(detail, size, "driver for CUDA %d.%d", version / 1000, version % 1000 / 10);
    for (int index = 0; index < driver.devices; index++) {
        size_t used = strlen(detail);
        SW_TRY(sw_cuda_check(&driver, describe_device(&driver, index, detail + used, size - used),
                             "describe a device"));
    }
    return SW_OK;
}
