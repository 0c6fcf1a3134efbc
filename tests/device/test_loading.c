/* Finding a runtime, and what is said when that fails. Runs against the CUDA double. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/numbers.h"
#include "base/os_library.h"
#include "rig.h"

static sw_status open_with_failure(const char *plan) {
    setenv("CUDA_DOUBLE_FAIL", plan, 1);
    sw_device *opened;
    sw_status status = sw_device_open("cuda", &opened);
    unsetenv("CUDA_DOUBLE_FAIL");
    assert_null(opened);
    return status;
}

static void a_probe_lists_the_devices(void **state) {
    (void)state;
    char detail[200];
    assert_ok(sw_device_probe("cuda", detail, sizeof detail));
    assert_string_equal(
        detail, "driver for CUDA 11.0; cuda:0 CUDA double 0, 16 GiB; cuda:1 CUDA double 1, 16 GiB");
}

static void a_probe_is_cut_to_fit(void **state) {
    (void)state;
    char detail[7];
    assert_ok(sw_device_probe("cuda", detail, sizeof detail));
    assert_string_equal(detail, "driver");
}

static void the_number_picks_the_device(void **state) {
    (void)state;
    sw_device *second;
    assert_ok(sw_device_open("cuda:1", &second));
    assert_string_equal(second->name, "CUDA double 1");
    sw_device_close(second);
}

static void a_malformed_name_is_refused(void **state) {
    (void)state;
    static const char *const names[] = {"",      "gpu",     "cud",     "cuda0",
                                        "cuda:", "cuda:-1", "cuda:1x", "cuda:4294967296"};
    for (size_t i = 0; i < SW_COUNT_OF(names); i++) {
        sw_device *opened;
        assert_fails(sw_device_open(names[i], &opened), SW_ERROR_ARGUMENT, names[i]);
    }
}

static void the_toolkits_stub_is_unavailable(void **state) {
    (void)state;
    assert_fails(open_with_failure("cuInit=34"), SW_ERROR_UNAVAILABLE,
                 "/libcuda.so.1 is the CUDA toolkit's stub");
}

static void a_driver_without_devices_is_unavailable(void **state) {
    (void)state;
    assert_fails(open_with_failure("cuInit=100"), SW_ERROR_UNAVAILABLE, "finds no device");
}

static void a_driver_that_cannot_start_is_unavailable(void **state) {
    (void)state;
    assert_fails(open_with_failure("cuInit=803"), SW_ERROR_UNAVAILABLE, "error 803");
}

/* The double aborts on a leak, at the latest when this process ends. */
static void a_failed_open_leaves_nothing_behind(void **state) {
    (void)state;
    static const char *const plans[] = {
        "cuDeviceGet=999",          "cuDeviceGetName=999",
        "cuDeviceGetAttribute=999", "cuDevicePrimaryCtxRetain=999",
        "cuCtxPushCurrent_v2=999",  "cuModuleLoadData=999",
        "cuModuleGetFunction=999",
    };
    for (size_t i = 0; i < SW_COUNT_OF(plans); i++)
        assert_fails(open_with_failure(plans[i]), SW_ERROR_DEVICE, "error 999");
}

static void an_absent_library_comes_with_the_loaders_message(void **state) {
    (void)state;
    sw_os_library *library;
    assert_fails(sw_os_library_load("libstepwell-absent.so.1", &library), SW_ERROR_UNAVAILABLE,
                 "LD_LIBRARY_PATH");
    assert_message_has("libstepwell-absent.so.1: cannot open shared object file");
    assert_message_has("/cuda_double");
}

static void nothing_is_loaded_through_the_current_folder(void **state) {
    (void)state;
    static const char *const searches[] = {".", ":/nowhere", "/nowhere:", "/nowhere::/nowhere"};
    sw_os_library *library;
    assert_ok(sw_os_library_load("libcuda.so.1", &library));
    char folder[PATH_MAX];
    const char *path = sw_os_library_path(library);
    snprintf(folder, sizeof folder, "%.*s", (int)(strrchr(path, '/') - path), path);
    assert_int_equal(chdir(folder), 0);

    assert_fails(sw_os_library_load("./libcuda.so.1", &library), SW_ERROR_UNAVAILABLE,
                 "current folder");
    for (size_t i = 0; i < SW_COUNT_OF(searches); i++) {
        setenv("LD_LIBRARY_PATH", searches[i], 1);
        assert_fails(sw_os_library_load("libcuda.so.1", &library), SW_ERROR_UNAVAILABLE,
                     "current folder");
    }
    setenv("LD_LIBRARY_PATH", folder, 1);
    assert_ok(sw_os_library_load("libcuda.so.1", &library));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_probe_lists_the_devices),
        cmocka_unit_test(a_probe_is_cut_to_fit),
        cmocka_unit_test(the_number_picks_the_device),
        cmocka_unit_test(a_malformed_name_is_refused),
        cmocka_unit_test(the_toolkits_stub_is_unavailable),
        cmocka_unit_test(a_driver_without_devices_is_unavailable),
        cmocka_unit_test(a_driver_that_cannot_start_is_unavailable),
        cmocka_unit_test(a_failed_open_leaves_nothing_behind),
        cmocka_unit_test(an_absent_library_comes_with_the_loaders_message),
        cmocka_unit_test(nothing_is_loaded_through_the_current_folder),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
