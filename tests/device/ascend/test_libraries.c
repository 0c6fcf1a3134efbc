/* The search of the operator libraries. The vendor `plain` marks its results with 1. `shadow` marks
 * them with 2, and has an aclnnSqrt of its own. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "installation.h"
#include "kernels/optimizer.h"

#define CONFIG "cann/opp/vendors/config.ini"
#define BUILT_IN "cann/lib64/libopapi.so"

static void set_vendors(const char *first, const char *second) {
    char list[4096];
    int length = snprintf(list, sizeof list, ":%s/::", absolute(first));
    snprintf(list + length, sizeof list - (size_t)length, "%s", second ? absolute(second) : "");
    setenv("ASCEND_CUSTOM_OPP_PATH", list, 1);
}

static void assert_library(size_t index, const char *path, const char *source) {
    sw_ascend_library_info library = library_number(index);
    assert_string_equal(library.path, absolute(path));
    assert_string_equal(library.source, source);
    assert_true(library.loaded && !library.warning);
}

static void assert_skipped(size_t index, bool warning, const char *words) {
    sw_ascend_library_info library = library_number(index);
    assert_false(library.loaded);
    assert_int_equal(library.warning, warning);
    assert_contains(library.detail, words);
}

IN_CHILD(without_vendors_the_built_in_library_has_all) {
    assert_library(0, BUILT_IN, "built-in");
    assert_defined_in("aclnnSqrt", BUILT_IN);
    assert_defined_in("aclCreateTensor", "cann/lib64/libnnopbase.so");
    void *address = &address;
    assert_fails(sw_ascend_resolve("aclnnMark", &address, NULL), SW_ERROR_UNAVAILABLE, "aclnnMark");
    assert_null(address);
    sw_ascend_library_info library = {.size = sizeof library};
    assert_fails(sw_ascend_get_library(3, &library), SW_ERROR_ARGUMENT, "below 3");
}

IN_CHILD(the_variables_vendors_come_in_its_order) {
    set_vendors("cann/opp/vendors/shadow", "cann/opp/vendors/plain");
    assert_library(0, VENDOR_LIBRARY("shadow"), "ASCEND_CUSTOM_OPP_PATH");
    assert_library(1, VENDOR_LIBRARY("plain"), "ASCEND_CUSTOM_OPP_PATH");
    assert_library(2, BUILT_IN, "built-in");
    assert_defined_in("aclnnMark", VENDOR_LIBRARY("shadow"));
}

IN_CHILD(the_variable_comes_before_the_file) {
    set_vendors("cann/opp/vendors/plain", NULL);
    write_file(CONFIG, "load_priority=shadow\n");
    assert_library(1, VENDOR_LIBRARY("shadow"), "config.ini");
    assert_defined_in("aclnnMark", VENDOR_LIBRARY("plain"));
}

/* The first vendor's handle finds the built-in operator too, as one of its dependencies'. */
IN_CHILD(a_later_vendor_shadows_a_built_in_operator) {
    write_file(CONFIG, "load_priority=plain,shadow\n");
    assert_defined_in("aclnnSqrt", VENDOR_LIBRARY("shadow"));
    assert_defined_in("aclnnAdd", BUILT_IN);
    open_device();
    assert_true(root_of_81() == 2);
    close_device();
}

IN_CHILD(an_operators_phases_must_come_from_one_library) {
    hide_symbol(VENDOR_LIBRARY("shadow"), "aclnnSqrt");
    write_file(CONFIG, "load_priority=shadow\n");
    sw_ascend_call call = {.size = sizeof call, .name = "aclnnSqrt"};
    assert_fails(sw_ascend_run(&call), SW_ERROR_UNAVAILABLE, "libcust_opapi.so, but aclnnSqrt in");
}

static const char *const FORMS[] = {
    "load_priority=shadow,plain\n",
    "load_priority=shadow,plain",
    "load_priority=shadow,plain\r\n",
    "# Vendors\rload_priority=shadow,plain\r",
    "\xEF\xBB\xBFload_priority=shadow,plain\r\n",
    "\xEF\xBB\xBF# Vendors\r\nload_priority=shadow,plain\r\n",
    "; load_priority=plain\n# load_priority=plain\n\nload_priority=shadow,plain\n",
    "load_priority=shadow,plain # not,these\n",
    "load_priority=shadow,plain\t; not,these\n",
    "[vendors]\nload_priority=shadow,plain\n[other]\n",
    "version=1\n \tload_priority \t=  shadow ,\tplain  \r\n\r\n",
    "load_priority=,shadow,,plain, \n",
    "load_priority = \"shadow, plain\"\n",
    "LOAD_PRIORITY: shadow,plain\n",
    "load_priority=shadow,plain\nload_priority=plain\n",
};

FOR_EACH_IN_CHILD(the_file_is_read_however_it_is_typed, SW_COUNT_OF(FORMS)) {
    write_file(CONFIG, FORMS[turn]);
    assert_library(0, VENDOR_LIBRARY("shadow"), "config.ini");
    assert_library(1, VENDOR_LIBRARY("plain"), "config.ini");
    assert_library(2, BUILT_IN, "built-in");
}

static const char *const EMPTY_FORMS[] = {"", "load_priority=\n", "[vendors]\n", "other=plain\n"};

FOR_EACH_IN_CHILD(a_file_may_name_no_vendor, SW_COUNT_OF(EMPTY_FORMS)) {
    write_file(CONFIG, EMPTY_FORMS[turn]);
    assert_library(0, BUILT_IN, "built-in");
}

IN_CHILD(a_stray_line_is_a_warning_and_the_rest_counts) {
    write_file(CONFIG, "My vendors\nload_priority=plain\n");
    assert_library(0, VENDOR_LIBRARY("plain"), "config.ini");
    assert_skipped(1, true, "config.ini, line 1");
}

IN_CHILD(a_line_that_is_too_long_is_a_warning_and_is_not_cut) {
    char text[400];
    snprintf(text, sizeof text, "load_priority=%*s,plain\n", 300, "shadow");
    write_file(CONFIG, text);
    assert_skipped(0, true, "at most");
    assert_library(1, BUILT_IN, "built-in");
}

static void keep_warning(void *kept, sw_log_level level, const char *message) {
    if (level == SW_LOG_WARNING && strstr(message, "vendor"))
        *(bool *)kept = strstr(message, "vendors/gone is absent") != NULL;
}

IN_CHILD(an_absent_vendor_is_a_warning_and_the_others_work) {
    write_file(CONFIG, "load_priority=gone,plain\n");
    assert_skipped(0, true, "vendors/gone is absent");
    assert_defined_in("aclnnMark", VENDOR_LIBRARY("plain"));

    bool warned = false;
    sw_settings *settings;
    sw_context *context;
    assert_ok(sw_settings_create(&settings));
    assert_ok(sw_settings_set(settings, "device", "ascend"));
    assert_ok(sw_settings_set(settings, "offload_disk_size", "0"));
    assert_ok(sw_settings_set_logger(settings, keep_warning, &warned));
    assert_ok(sw_context_create(settings, &context));
    assert_true(warned);
    sw_context_close(context);
    sw_settings_close(settings);
}

IN_CHILD(a_vendor_without_a_library_is_normal) {
    assert_int_equal(remove(VENDOR_LIBRARY("plain")), 0);
    write_file(CONFIG, "load_priority=plain\n");
    assert_skipped(0, false, "no aclnn operators");
    open_device();
    assert_string_equal(device->warning, "");
    assert_true(root_of_81() == 9);
    close_device();
}

IN_CHILD(a_damaged_library_comes_with_the_loaders_message) {
    write_file(VENDOR_LIBRARY("plain"), "no library");
    write_file(CONFIG, "load_priority=plain\n");
    assert_skipped(0, true, "libcust_opapi.so: file too short");
    void *address;
    assert_fails(sw_ascend_resolve("aclnnMark", &address, NULL), SW_ERROR_UNAVAILABLE,
                 "file too short");
}

IN_CHILD(no_vendor_is_loaded_through_the_current_folder) {
    assert_int_equal(chdir("cann/opp/vendors/plain"), 0);
    setenv("ASCEND_CUSTOM_OPP_PATH", ":.:../shadow:", 1);
    assert_skipped(0, true, "current folder");
    assert_skipped(1, true, "current folder");
    assert_library(2, BUILT_IN, "built-in");
}

IN_CHILD(a_vendor_that_is_added_later_is_found) {
    open_device();
    assert_true(root_of_81() == 9);
    set_vendors("cann/opp/vendors/plain", NULL);
    assert_defined_in("aclnnMark", VENDOR_LIBRARY("plain"));
    assert_true(root_of_81() == 9);

    write_file(CONFIG, "load_priority=shadow\n");
    assert_ok(sw_ascend_reload());
    assert_true(root_of_81() == 2);
    assert_int_equal(remove(CONFIG), 0);
    assert_ok(sw_ascend_reload());
    assert_true(root_of_81() == 9);
    close_device();
}

IN_CHILD(the_built_in_library_may_come_in_parts) {
    move_file(BUILT_IN, "cann/lib64/libopapi_math.so");
    assert_library(0, "cann/lib64/libopapi_math.so", "built-in");
    assert_defined_in("aclnnSqrt", "cann/lib64/libopapi_math.so");
}

IN_CHILD(without_operators_only_the_row_operations_fail) {
    assert_int_equal(remove(BUILT_IN), 0);
    open_device();
    assert_contains(device->warning, "libopapi.so: cannot open shared object file");
    float *values = upload((float[]){6, 2}, 2 * sizeof(float), 0);
    assert_fails(ops->divide(device, work_with(4096), values, 1, values + 1, 1),
                 SW_ERROR_UNAVAILABLE, "aclnnDiv");
    assert_message_has("libopapi.so");
    assert_true(*(float *)download(values, sizeof(float)) == 6);
    close_device();
}

static sw_status update_a_row(sw_dtype dtype) {
    static const uint32_t starts[] = {0, 1};
    const uint32_t *zero = upload(starts, sizeof starts, 0);
    sw_device_pool pool = {upload(starts, 4, 0), 1, 4,
                           sw_row_format_make(1, dtype, SW_OPTIMIZER_SGD)};
    sw_device_groups groups = {.runs = {1, 1, zero},
                               .slots = zero,
                               .keys = (const int64_t *)zero,
                               .sources = zero,
                               .gradients = {upload(&(float){1}, 4, 0), 1},
                               .host_starts = starts};
    sw_status status = ops->update(device, work_with(ops->workspace_bytes(&pool.format, 1)), &pool,
                                   &(sw_step){.direction = 1, .rate = 1}, &groups);
    assert_true(*(float *)download(pool.base, 4) == (status == SW_OK ? -1 : 0));
    return status;
}

IN_CHILD(a_missing_operator_fails_only_the_rows_that_need_it) {
    hide_symbol(BUILT_IN, "aclnnRightShiftGetWorkspaceSize");
    open_device();
    assert_ok(update_a_row(SW_FLOAT32));
    assert_fails(update_a_row(SW_BFLOAT16), SW_ERROR_UNAVAILABLE, "aclnnRightShift");
    close_device();
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(without_vendors_the_built_in_library_has_all),
        cmocka_unit_test(the_variables_vendors_come_in_its_order),
        cmocka_unit_test(the_variable_comes_before_the_file),
        cmocka_unit_test(a_later_vendor_shadows_a_built_in_operator),
        cmocka_unit_test(an_operators_phases_must_come_from_one_library),
        cmocka_unit_test(the_file_is_read_however_it_is_typed),
        cmocka_unit_test(a_file_may_name_no_vendor),
        cmocka_unit_test(a_stray_line_is_a_warning_and_the_rest_counts),
        cmocka_unit_test(a_line_that_is_too_long_is_a_warning_and_is_not_cut),
        cmocka_unit_test(an_absent_vendor_is_a_warning_and_the_others_work),
        cmocka_unit_test(a_vendor_without_a_library_is_normal),
        cmocka_unit_test(a_damaged_library_comes_with_the_loaders_message),
        cmocka_unit_test(no_vendor_is_loaded_through_the_current_folder),
        cmocka_unit_test(a_vendor_that_is_added_later_is_found),
        cmocka_unit_test(the_built_in_library_may_come_in_parts),
        cmocka_unit_test(without_operators_only_the_row_operations_fail),
        cmocka_unit_test(a_missing_operator_fails_only_the_rows_that_need_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
