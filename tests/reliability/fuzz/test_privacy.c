/* Nobody else can open a swap file, and nobody can have a library loaded by leaving it in the
 * current folder. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "checkpoint/support/saving.h"
#include "table/support/process.h"

/* Swap files */

#define SWAP "swap"

static bool refuses_nameless;
static size_t named_files;

int __real_open(const char *path, int flags, ...);
int __wrap_open(const char *path, int flags, ...);

/* A file that has a name for a moment must be new and private from the start. */
int __wrap_open(const char *path, int flags, ...) {
    bool nameless = (flags & O_TMPFILE) == O_TMPFILE;
    va_list rest;
    va_start(rest, flags);
    mode_t mode = nameless || (flags & O_CREAT) ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    if (nameless && refuses_nameless) {
        errno = EOPNOTSUPP;
        return -1;
    }
    named_files += (flags & O_CREAT) && (flags & O_EXCL) && mode == 0600;
    return __real_open(path, flags, mode);
}

static bool check_if_swap_file(int descriptor) {
    char link[32];
    char target[PATH_MAX] = "";
    (void)snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    if (readlink(link, target, sizeof target - 1) < 0 || !strstr(target, "/" SWAP "/") ||
        !strstr(target, "scratch-"))
        return false;
    struct stat about;
    assert_int_equal(fstat(descriptor, &about), 0);
    assert_int_equal(about.st_mode & 07777, 0600);
    assert_int_equal(about.st_nlink, 0);
    assert_true(fcntl(descriptor, F_GETFD) & FD_CLOEXEC);
    assert_int_not_equal(linkat(AT_FDCWD, link, AT_FDCWD, "named", AT_SYMLINK_FOLLOW), 0);
    return true;
}

static size_t check_swap_files(void) {
    mode_t mask = umask(0);
    sw_context *context =
        open_context_with((setup){.host = TINY, .disk = 64 * MIB, .folder = SWAP});
    sw_tensor *tensor;
    char *bytes = memset(NEW(char, 2 * TINY), 1, 2 * TINY);
    OK(sw_tensor_create(context, SW_UINT8, 1, &(uint64_t){2 * TINY}, NULL, &tensor));
    OK(sw_tensor_write(tensor, 0, 2 * TINY, bytes));
    size_t files = 0;
    for (int descriptor = 0; descriptor < 1024; descriptor++)
        files += check_if_swap_file(descriptor);
    /* The tables' and the tensors'. */
    AT_LEAST(files, 2);
    assert_int_equal(count_entries(SWAP), 0);
    sw_tensor_close(tensor);
    free(bytes);
    close_context(context);
    umask(mask);
    return files;
}

TEST(swap_files_are_private_and_nameless_under_any_umask) {
    check_swap_files();
}

TEST(swap_files_are_so_too_where_they_cannot_be_made_without_a_name) {
    refuses_nameless = true;
    named_files = 0;
    size_t files = check_swap_files();
    refuses_nameless = false;
    AT_LEAST(named_files, files);
}

/* Libraries */

static const char *const libraries[] = {"plugin.so", "libcuda.so.1", "libascendcl.so"};

/* What the test's program does when it is given an argument. */
static int try_each_library(const char *argument) {
    static const char *const wanted[][2] = {
        {"aio_plugin", "plugin.so"}, {"device", "cuda"}, {"device", "ascend"}};
    if (strcmp(argument, "unset") == 0)
        unsetenv("LD_LIBRARY_PATH");
    for (size_t i = 0; i < COUNT_OF(wanted); i++) {
        sw_settings *settings = make_settings((setup){.host = TINY, .threads = 1});
        sw_context *context;
        OK(sw_settings_set(settings, wanted[i][0], wanted[i][1]));
        if (sw_context_create(settings, &context) == SW_OK)
            sw_context_close(context);
        sw_settings_close(settings);
    }
    return 0;
}

/* The loader reads its variable only as a program starts. */
static bool loads_a_decoy(const char *search_path, const char *argument) {
    pid_t child = start_child();
    if (child == 0) {
        unsetenv("LD_LIBRARY_PATH");
        if (search_path)
            setenv("LD_LIBRARY_PATH", search_path, 1);
        execl("/proc/self/exe", "process_privacy", argument, NULL);
        _exit(1);
    }
    expect_child_succeeds(child);
    return unlink("loaded") == 0;
}

static void put_files(const char *in, contents file) {
    char path[PATH_MAX];
    for (const char *end = in; *end;) {
        end = strchrnul(end + 1, '/');
        (void)snprintf(path, sizeof path, "%.*s", (int)(end - in), in);
        (void)mkdir(path, 0700);
    }
    for (size_t i = 0; i < COUNT_OF(libraries); i++) {
        (void)snprintf(path, sizeof path, "%s/%s", in, libraries[i]);
        write_file(path, file.bytes, file.size);
    }
}

/* With `for_another_machine`, they are files that the loader passes over. */
static void put_decoys(const char *in, bool for_another_machine) {
    contents decoy = read_file(DECOY);
    if (for_another_machine)
        decoy.bytes[4] = 1; /* ELFCLASS32 */
    put_files(in, decoy);
    free(decoy.bytes);
}

static const char *from_here(const char *rest) {
    static char path[2 * PATH_MAX];
    char here[PATH_MAX];
    assert_non_null(getcwd(here, sizeof here));
    (void)snprintf(path, sizeof path, "%s%s", here, rest);
    return path;
}

TEST(library_in_the_current_folder_is_loaded_only_by_an_absolute_path) {
    put_decoys(".", false);
    put_decoys("lib", false);
    assert_false(loads_a_decoy(NULL, "keep"));
    assert_false(loads_a_decoy(from_here("/absent:"), "keep"));
    assert_false(loads_a_decoy("lib", "keep"));
    assert_true(loads_a_decoy(from_here(""), "keep"));
    assert_true(loads_a_decoy(from_here("/lib:"), "keep"));
}

TEST(library_is_not_loaded_through_a_variable_that_was_unset_later) {
    put_decoys(".", false);
    assert_false(loads_a_decoy(from_here("/absent:"), "unset"));
}

TEST(library_is_not_loaded_from_a_subfolder_for_the_processor) {
    static const char *const subfolders[] = {"glibc-hwcaps/x86-64-v2", "tls/x86_64", "tls",
                                             "aarch64"};
    for (size_t i = 0; i < COUNT_OF(subfolders); i++) {
        put_decoys(subfolders[i], false);
        assert_false(loads_a_decoy(from_here("/absent:"), "keep"));
        remove_tree(subfolders[i]);
    }
}

TEST(library_for_another_machine_does_not_let_the_search_reach_the_current_folder) {
    put_decoys(".", false);
    put_decoys("lib32", true);
    assert_false(loads_a_decoy(from_here("/lib32:"), "keep"));
}

int main(int argc, char **argv) {
    if (argc > 1)
        return try_each_library(argv[1]);
    const struct CMUnitTest tests[] = {
        IN_FOLDER(swap_files_are_private_and_nameless_under_any_umask),
        IN_FOLDER(swap_files_are_so_too_where_they_cannot_be_made_without_a_name),
        IN_FOLDER(library_in_the_current_folder_is_loaded_only_by_an_absolute_path),
        IN_FOLDER(library_is_not_loaded_through_a_variable_that_was_unset_later),
        IN_FOLDER(library_is_not_loaded_from_a_subfolder_for_the_processor),
        IN_FOLDER(library_for_another_machine_does_not_let_the_search_reach_the_current_folder),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
