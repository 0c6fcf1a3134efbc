/* Finding CANN and loading its symbol groups, and what is said when that fails. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "installation.h"

#define RUNTIME "cann/lib64/libascendcl.so"

static void assert_root(const char *folder, const char *source) {
    sw_ascend_info info = {.size = sizeof info};
    assert_ok(sw_ascend_get_info(&info));
    assert_string_equal(info.root, absolute(folder));
    assert_string_equal(info.root_source, source);
}

static sw_ascend_group_info group_named(const char *name) {
    sw_ascend_group_info group = {.size = sizeof group, .name = ""};
    for (size_t i = 0; strcmp(group.name, name) != 0; i++)
        assert_ok(sw_ascend_get_group(i, &group));
    return group;
}

static void assert_operators_run(void) {
    open_device();
    assert_true(root_of_81() == 9);
    close_device();
}

static void assert_unavailable(const char *words) {
    assert_fails(sw_device_open("ascend", &device), SW_ERROR_UNAVAILABLE, words);
    assert_null(device);
}

/* Returns the new folder of the libraries. */
static const char *move_libraries_under_the_machines_name(void) {
    static char folder[128];
    struct utsname system;
    assert_int_equal(uname(&system), 0);
    snprintf(folder, sizeof folder, "cann/%s-linux/lib64", system.machine);
    move_file("cann/lib64", folder);
    return folder;
}

IN_CHILD(every_symbol_of_the_nine_groups_is_found) {
    static const struct {
        const char *name;
        const char *library;
        const char *symbol;
        size_t symbols;
    } expected[] = {
        {"base", RUNTIME, "aclSetTensorPlaceMent", 13},
        {"op_compiler", "cann/lib64/libacl_op_compiler.so", "aclGenGraphAndDumpForOp", 5},
        {"model", RUNTIME, "aclmdlLoadFromMem", 27},
        {"op", RUNTIME, "aclopSetAttrListListInt", 12},
        {"profiler", "cann/lib64/libmsprofiler.so", "aclprofStart", 9},
        {"allocator", RUNTIME, "aclrtAllocatorRegister", 9},
        {"runtime", RUNTIME, "aclrtMalloc", 46},
        {"acl", RUNTIME, "aclFinalize", 3},
        {"tdt", "cann/lib64/libacl_tdt_channel.so", "acltdtSendTensor", 21},
    };
    sw_ascend_group_info group = {.size = sizeof group};
    for (size_t i = 0; i < SW_COUNT_OF(expected); i++) {
        assert_ok(sw_ascend_get_group(i, &group));
        assert_string_equal(group.name, expected[i].name);
        assert_string_equal(group.path, absolute(expected[i].library));
        assert_int_equal(group.found_count, expected[i].symbols);
        assert_string_equal(group.detail, "");
        assert_defined_in(expected[i].symbol, expected[i].library);
    }
    assert_fails(sw_ascend_get_group(9, &group), SW_ERROR_ARGUMENT, "below 9");
    assert_root("cann", "ASCEND_HOME_PATH");
    assert_string_equal(journal(), "");
}

FOR_EACH_IN_CHILD(a_runtime_that_is_already_loaded_wins_over_the_variable, 3) {
    const char *folder = turn == 2 ? move_libraries_under_the_machines_name() : "cann/lib64";
    char library[256];
    snprintf(library, sizeof library, "%s/libascendcl.so", folder);
    assert_non_null(dlopen(absolute(library), RTLD_NOW | (turn ? RTLD_LOCAL : RTLD_GLOBAL)));
    setenv("ASCEND_HOME_PATH", ASCEND_DOUBLE, 1);
    assert_root("cann", "already loaded");
    assert_operators_run();
}

IN_CHILD(the_libraries_may_be_under_the_machines_name) {
    move_libraries_under_the_machines_name();
    setenv("ASCEND_HOME_PATH", absolute("cann/"), 1);
    assert_root("cann", "ASCEND_HOME_PATH");
    assert_operators_run();
}

static const char *const USUAL_FOLDERS[] = {"Ascend/cann", "Ascend/ascend-toolkit/latest",
                                            "Ascend/nnae/latest", "Ascend/nnrt/latest"};

FOR_EACH_IN_CHILD(the_usual_folders_come_last, SW_COUNT_OF(USUAL_FOLDERS)) {
    move_file("cann", USUAL_FOLDERS[turn]);
    setenv("ASCEND_HOME_PATH", "", 1);
    setenv("HOME", absolute(""), 1);
    sw_ascend_info info = {.size = sizeof info};
    assert_ok(sw_ascend_get_info(&info));
    assert_contains(info.root, USUAL_FOLDERS[turn]);
    assert_string_equal(info.root_source, "usual folder");
}

IN_CHILD(an_absent_runtime_names_the_paths_tried_and_is_looked_for_again) {
    unsetenv("ASCEND_HOME_PATH");
    setenv("HOME", "/nobody", 1);
    if (access("/usr/local/Ascend", F_OK) != 0) {
        assert_unavailable("cann, ascend-toolkit/latest, nnae/latest or nnrt/latest under "
                           "/nobody/Ascend or /usr/local/Ascend");
        assert_message_has("libascendcl.so: cannot open shared object file");
    }
    setenv("ASCEND_HOME_PATH", "/nowhere", 1);
    assert_unavailable("/nowhere/lib64/libascendcl.so: cannot open shared object file");
    assert_fails(sw_ascend_init(), SW_ERROR_UNAVAILABLE, "ASCEND_HOME_PATH");
    setenv("ASCEND_HOME_PATH", absolute("cann"), 1);
    assert_operators_run();
}

IN_CHILD(nothing_is_loaded_through_the_current_folder) {
    setenv("ASCEND_HOME_PATH", "cann", 1);
    assert_unavailable("current folder");
    move_file("cann", "Ascend/cann");
    unsetenv("ASCEND_HOME_PATH");
    setenv("HOME", ".", 1);
    if (access("/usr/local/Ascend", F_OK) != 0)
        assert_unavailable("no CANN");
}

/* This library needs another, as the real runtime needs the driver's. */
IN_CHILD(a_missing_dependency_is_named_with_the_file_that_needs_it) {
    move_file("cann/lib64/libacl_tdt_channel.so", RUNTIME);
    assert_unavailable(absolute(RUNTIME));
    assert_message_has("libacl_tdt_queue.so: cannot open shared object file");
    assert_message_has("set_env.sh");
}

static const char *const OPTIONAL_LIBRARIES[][3] = {
    {"op_compiler", "libacl_op_compiler.so", "aclSetCompileopt"},
    {"profiler", "libmsprofiler.so", "aclprofInit"},
    {"tdt", "libacl_tdt_channel.so", "acltdtCreateChannel"},
    {"tdt", "libacl_tdt_queue.so", "acltdtCreateChannel"},
};

FOR_EACH_IN_CHILD(a_missing_group_is_reported_and_disables_only_itself,
                  SW_COUNT_OF(OPTIONAL_LIBRARIES)) {
    const char *const *missing = OPTIONAL_LIBRARIES[turn];
    assert_int_equal(chdir("cann/lib64") | remove(missing[1]), 0);
    sw_ascend_group_info group = group_named(missing[0]);
    assert_false(group.loaded);
    assert_contains(group.detail, missing[1]);
    assert_contains(group.detail, "cannot open shared object file");
    void *address;
    assert_fails(sw_ascend_resolve(missing[2], &address, NULL), SW_ERROR_UNAVAILABLE, missing[2]);
    assert_message_has(missing[1]);
    assert_operators_run();
}

IN_CHILD(missing_symbols_are_reported_and_disable_only_what_needs_them) {
    hide_symbol(RUNTIME, "aclrtGetRunMode");
    hide_symbol(RUNTIME, "aclrtMemset");
    hide_symbol(RUNTIME, "aclrtGetSocName");
    hide_symbol(RUNTIME, "aclGetRecentErrMsg");
    assert_string_equal(group_named("runtime").detail, "aclrtGetRunMode, aclrtMemset");
    assert_int_equal(group_named("runtime").found_count, 44);
    open_device();
    assert_string_equal(device->name, "Ascend NPU");
    assert_non_null(pinned_memory(1));
    assert_fails(ops->free(device, &device), SW_ERROR_DEVICE, "error 107000");
    assert_true(root_of_81() == 9);
    close_device();
}

IN_CHILD(without_a_vital_symbol_there_is_no_device) {
    hide_symbol(RUNTIME, "aclrtMemcpyAsync");
    assert_unavailable("libascendcl.so lacks aclrtMemcpyAsync");
    assert_fails(sw_ascend_init(), SW_ERROR_UNAVAILABLE, "aclrtMemcpyAsync");
    assert_defined_in("aclrtMalloc", RUNTIME);
}

IN_CHILD(a_relative_path_is_not_followed_from_another_current_folder) {
    assert_non_null(dlopen(RUNTIME, RTLD_NOW));
    write_file("downloads/" RUNTIME, "not the runtime");
    assert_int_equal(chdir("downloads"), 0);
    assert_root("cann", "ASCEND_HOME_PATH");
    assert_operators_run();
}

IN_CHILD(a_root_that_leaves_no_room_for_its_libraries_is_refused) {
    char folder[SW_ASCEND_PATH_BYTES];
    snprintf(folder, sizeof folder, "/%0*d", SW_ASCEND_PATH_BYTES - 12, 0);
    setenv("ASCEND_HOME_PATH", folder, 1);
    assert_unavailable("ASCEND_HOME_PATH is longer");
    setenv("ASCEND_HOME_PATH", absolute("cann"), 1);
    assert_operators_run();
}

IN_CHILD(the_runtimes_other_functions_are_found_without_any_operator_library) {
    assert_int_equal(chdir("cann/lib64"), 0);
    assert_int_equal(remove("libopapi.so") | remove("libnnopbase.so") | remove("libdummy_tls.so"),
                     0);
    assert_defined_in("aclrtCreateStream", RUNTIME);
}

IN_CHILD(a_device_past_the_last_is_unavailable) {
    assert_fails(sw_device_open("ascend:2", &device), SW_ERROR_UNAVAILABLE, "ascend:1");
}

/* The double aborts at exit if a device is still set. */
IN_CHILD(a_failed_open_leaves_nothing_behind) {
    static const char *const plans[] = {"aclInit=500000", "aclrtSetDevice=507033",
                                        "aclrtGetCurrentContext=507899"};
    for (size_t i = 0; i < SW_COUNT_OF(plans); i++) {
        setenv("ASCEND_DOUBLE_FAIL", plans[i], 1);
        assert_fails(sw_device_open("ascend", &device), SW_ERROR_DEVICE, strchr(plans[i], '=') + 1);
    }
    unsetenv("ASCEND_DOUBLE_FAIL");
    assert_ok(sw_ascend_finalize());
    assert_operators_run();
}

IN_CHILD(a_stream_that_cannot_stop_at_a_fault_is_not_handed_out) {
    open_device();
    sw_device_stream *other;
    setenv("ASCEND_DOUBLE_FAIL", "aclrtSetStreamFailureMode=207000", 1);
    assert_fails(ops->stream_create(device, &other), SW_ERROR_DEVICE, "stop at a fault");
    assert_null(other);
    close_device();
}

enum {
    THREADS = 8
};

static pthread_barrier_t all_ready;

static void *load_and_open(void *starts) {
    pthread_barrier_wait(&all_ready);
    sw_device *own;
    assert_ok(sw_device_open("ascend", &own));
    *(bool *)starts = strstr(journal(), "aclInit ") != NULL;
    assert_ok(sw_ascend_reload());
    assert_ok(sw_ascend_init());
    assert_int_equal(group_named("tdt").found_count, 21);
    sw_device_close(own);
    return NULL;
}

IN_CHILD(threads_that_all_come_first_load_and_start_it_once) {
    pthread_t threads[THREADS];
    bool started[THREADS];
    pthread_barrier_init(&all_ready, NULL, THREADS);
    for (size_t i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, load_and_open, &started[i]), 0);
    size_t starts = 0;
    for (size_t i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
        starts += started[i];
    }
    assert_int_equal(starts, 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_symbol_of_the_nine_groups_is_found),
        cmocka_unit_test(a_runtime_that_is_already_loaded_wins_over_the_variable),
        cmocka_unit_test(the_libraries_may_be_under_the_machines_name),
        cmocka_unit_test(the_usual_folders_come_last),
        cmocka_unit_test(an_absent_runtime_names_the_paths_tried_and_is_looked_for_again),
        cmocka_unit_test(nothing_is_loaded_through_the_current_folder),
        cmocka_unit_test(a_missing_dependency_is_named_with_the_file_that_needs_it),
        cmocka_unit_test(a_missing_group_is_reported_and_disables_only_itself),
        cmocka_unit_test(missing_symbols_are_reported_and_disable_only_what_needs_them),
        cmocka_unit_test(without_a_vital_symbol_there_is_no_device),
        cmocka_unit_test(a_relative_path_is_not_followed_from_another_current_folder),
        cmocka_unit_test(a_root_that_leaves_no_room_for_its_libraries_is_refused),
        cmocka_unit_test(the_runtimes_other_functions_are_found_without_any_operator_library),
        cmocka_unit_test(a_device_past_the_last_is_unavailable),
        cmocka_unit_test(a_failed_open_leaves_nothing_behind),
        cmocka_unit_test(a_stream_that_cannot_stop_at_a_fault_is_not_handed_out),
        cmocka_unit_test(threads_that_all_come_first_load_and_start_it_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
