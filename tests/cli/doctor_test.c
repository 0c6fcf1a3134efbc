/* What `stepwell doctor` tells of accelerators, on the doubles of their runtimes. */
#include <string.h>
#include <unistd.h>

#include "shell.h"

#define WITH_CANN "ASCEND_HOME_PATH=$PWD/cann ASCEND_CUSTOM_OPP_PATH=$PWD/cann/opp/vendors/plain "

static char scratch[4096];

/* It lacks the profiler, and one of its vendors. */
static int install_cann(void **state) {
    if (enter_scratch_folder(state) != 0 || !getcwd(scratch, sizeof scratch))
        return -1;
    run(0, "cp -R '" DOUBLES "/ascend_double' cann; rm cann/lib64/libmsprofiler.so;"
           "printf 'load_priority=gone,shadow\\n' > cann/opp/vendors/config.ini");
    return 0;
}

static const char *text_in(const json_t *object, const char *name) {
    assert_true(json_is_string(json_object_get(object, name)));
    return json_string_value(json_object_get(object, name));
}

static bool flag_in(const json_t *object, const char *name) {
    assert_true(json_is_boolean(json_object_get(object, name)));
    return json_is_true(json_object_get(object, name));
}

static const json_t *capability(const char *name) {
    const json_t *list = json_object_get(latest.json, "capabilities");
    size_t i = 0;
    while (strcmp(text_in(json_array_get(list, i), "name"), name) != 0)
        i++;
    return json_array_get(list, i);
}

static const json_t *ascends(const char *name) {
    return json_object_get(json_object_get(latest.json, "ascend"), name);
}

static void assert_path(const char *path, const char *within_scratch) {
    assert_memory_equal(path, scratch, strlen(scratch));
    assert_string_equal(path + strlen(scratch), within_scratch);
}

TEST(the_devices_of_both_runtimes_are_listed) {
    run(0, WITH_CANN "LD_LIBRARY_PATH='" DOUBLES "/cuda_double' stepwell doctor --json");
    assert_true(flag_in(capability("cuda"), "available"));
    assert_contains(text_in(capability("cuda"), "detail"), "cuda:1 CUDA double 1, 16 GiB");
    assert_true(flag_in(capability("ascend"), "available"));
    assert_string_equal(text_in(capability("ascend"), "detail"),
                        "ascend:0 Ascend double; ascend:1 Ascend double");
}

TEST(the_nine_groups_are_listed_in_order_with_the_reason_for_an_absent_one) {
    static const char *const names[] = {"base",      "op_compiler", "model", "op", "profiler",
                                        "allocator", "runtime",     "acl",   "tdt"};
    run(0, WITH_CANN "stepwell doctor --json");
    assert_path(json_string_value(ascends("root")), "/cann");
    assert_int_equal(json_array_size(ascends("symbol_groups")), COUNT_OF(names));
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        const json_t *group = json_array_get(ascends("symbol_groups"), i);
        bool absent = strcmp(names[i], "profiler") == 0;
        assert_string_equal(text_in(group, "name"), names[i]);
        assert_int_equal(flag_in(group, "loaded"), !absent);
        assert_int_equal(json_integer_value(json_object_get(group, "found")),
                         absent ? 0 : json_integer_value(json_object_get(group, "symbols")));
        if (absent)
            assert_contains(text_in(group, "detail"), "libmsprofiler.so: cannot open shared");
    }
}

TEST(operator_libraries_are_listed_by_full_path_in_search_order) {
    static const char *const expected[][2] = {
        {"ASCEND_CUSTOM_OPP_PATH", "/cann/opp/vendors/plain/op_api/lib/libcust_opapi.so"},
        {"config.ini", "/cann/opp/vendors/gone/op_api/lib/libcust_opapi.so"},
        {"config.ini", "/cann/opp/vendors/shadow/op_api/lib/libcust_opapi.so"},
        {"built-in", "/cann/lib64/libopapi.so"},
        {"built-in", "/cann/lib64/libnnopbase.so"},
        {"built-in", "/cann/lib64/libdummy_tls.so"},
    };
    run(0, WITH_CANN "stepwell doctor --json");
    assert_int_equal(json_array_size(ascends("operator_libraries")), COUNT_OF(expected));
    for (size_t i = 0; i < COUNT_OF(expected); i++) {
        const json_t *library = json_array_get(ascends("operator_libraries"), i);
        assert_string_equal(text_in(library, "source"), expected[i][0]);
        assert_path(text_in(library, "path"), expected[i][1]);
        assert_int_equal(flag_in(library, "loaded"), i != 1);
        assert_int_equal(flag_in(library, "warning"), i == 1);
    }
}

TEST(the_text_tells_the_same) {
    run(0, WITH_CANN "stepwell doctor | sed \"s|$PWD||g\" | tr -s ' '");
    assert_contains(latest.out, " ascend yes: ascend:0 Ascend double; ascend:1 Ascend double\n");
    assert_contains(latest.out, "Ascend symbol groups, from /cann (ASCEND_HOME_PATH)\n"
                                " base 13 of 13 in /cann/lib64/libascendcl.so\n");
    assert_contains(latest.out, " profiler no: cannot load /cann/lib64/libmsprofiler.so (");
    assert_contains(
        latest.out,
        "Ascend operator libraries, in search order\n"
        " /cann/opp/vendors/plain/op_api/lib/libcust_opapi.so (ASCEND_CUSTOM_OPP_PATH)\n"
        " /cann/opp/vendors/gone/op_api/lib/libcust_opapi.so (config.ini)\n"
        " warning: the vendor /cann/opp/vendors/gone is absent;");
}

TEST(an_absent_runtime_is_unavailable_with_its_path_and_the_loaders_message) {
    run(0, "ASCEND_HOME_PATH=/nowhere stepwell doctor --json");
    assert_false(flag_in(capability("ascend"), "available"));
    assert_contains(text_in(capability("ascend"), "detail"),
                    "/nowhere/lib64/libascendcl.so: cannot open shared object file");
    assert_true(json_is_null(json_object_get(latest.json, "ascend")));
    run(1, "ASCEND_HOME_PATH=/nowhere stepwell doctor --device ascend");
    assert_contains(latest.err, "/nowhere/lib64/libascendcl.so");
}

TEST(the_libraries_are_listed_even_without_a_device) {
    run(0, WITH_CANN "ASCEND_DOUBLE_FAIL=aclrtGetDeviceCount=507899 stepwell doctor --json");
    assert_false(flag_in(capability("ascend"), "available"));
    assert_contains(text_in(capability("ascend"), "detail"), "error 507899");
    assert_int_equal(json_array_size(ascends("operator_libraries")), 6);
}

TEST(a_context_on_the_device_warns_of_an_absent_vendor) {
    run(0, WITH_CANN "stepwell doctor --device ascend:1");
    assert_contains(latest.err, "vendors/gone is absent");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_devices_of_both_runtimes_are_listed),
        cmocka_unit_test(the_nine_groups_are_listed_in_order_with_the_reason_for_an_absent_one),
        cmocka_unit_test(operator_libraries_are_listed_by_full_path_in_search_order),
        cmocka_unit_test(the_text_tells_the_same),
        cmocka_unit_test(an_absent_runtime_is_unavailable_with_its_path_and_the_loaders_message),
        cmocka_unit_test(the_libraries_are_listed_even_without_a_device),
        cmocka_unit_test(a_context_on_the_device_warns_of_an_absent_vendor),
    };
    return cmocka_run_group_tests(tests, install_cann, leave_scratch_folder);
}
