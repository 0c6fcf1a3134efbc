/* Folders: their names, and the two locks on them. */
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/os_folder.h"
#include "queue/plain.h"

static int open_folder(void) {
    int opened;
    assert_int_equal(sw_os_folder_open(folder, &opened), 0);
    return opened;
}

static void the_lock_is_exclusive_and_the_mark_is_shared_and_apart(void **state) {
    (void)state;
    int writer = open_folder();
    int readers[] = {open_folder(), open_folder()};
    assert_int_equal(sw_os_folder_lock(writer), 0);
    assert_int_equal(sw_os_folder_lock(readers[0]), EWOULDBLOCK);
    assert_false(sw_os_folder_is_held(readers[0], 7));
    for (size_t i = 0; i < 2; i++)
        assert_int_equal(sw_os_folder_hold(readers[i], 7), 0);
    for (size_t i = 0; i < 2; i++) {
        assert_true(sw_os_folder_is_held(writer, 7));
        sw_os_folder_close(readers[i]);
    }
    assert_int_equal(sw_os_folder_hold(writer, 7), 0);
    assert_false(sw_os_folder_is_held(writer, 7));
    sw_os_folder_close(writer);
}

/* A copy of the descriptor is what a spawned child holds until it calls exec. */
static void closing_drops_both_although_a_child_has_the_descriptor(void **state) {
    (void)state;
    int first = open_folder();
    int copy = dup(first);
    int second = open_folder();
    assert_int_equal(sw_os_folder_lock(first), 0);
    assert_int_equal(sw_os_folder_hold(first, 7), 0);
    sw_os_folder_close(first);
    assert_false(sw_os_folder_is_held(second, 7));
    assert_int_equal(sw_os_folder_lock(second), 0);
    sw_os_folder_close(second);
    close(copy);
}

static bool add_length(void *user, const char *name) {
    *(size_t *)user += strlen(name);
    return true;
}

static bool count_and_stop(void *user, const char *name) {
    (void)name;
    ++*(size_t *)user;
    return false;
}

static void a_listing_has_each_name_once_and_can_be_stopped(void **state) {
    (void)state;
    write_plainly(path_of("a"), "", 0);
    write_plainly(path_of(".hidden"), "", 0);
    assert_int_equal(sw_os_folder_create(path_of("...")), 0);
    size_t letters = 0;
    assert_int_equal(sw_os_folder_list(folder, add_length, &letters), 0);
    assert_int_equal(letters, 1 + 7 + 3);
    size_t visits = 0;
    assert_int_equal(sw_os_folder_list(folder, count_and_stop, &visits), 0);
    assert_int_equal(visits, 1);
    assert_int_equal(sw_os_folder_list(path_of("a"), add_length, &letters), ENOTDIR);
}

static void a_path_is_inspected_and_made_absolute(void **state) {
    (void)state;
    const char *path = path_of("five");
    write_plainly(path, "12345", 5);
    char absolute[PATH_MAX];
    char resolved[PATH_MAX];
    assert_int_equal(sw_os_path_absolute(path, absolute, sizeof absolute), 0);
    assert_string_equal(absolute, realpath(path, resolved));
    assert_int_equal(sw_os_path_absolute(resolved, absolute, strlen(resolved)), ENAMETOOLONG);
    assert_int_equal(sw_os_path_absolute(resolved, absolute, strlen(resolved) + 1), 0);
    assert_string_equal(absolute, resolved);

    bool is_folder;
    uint64_t bytes;
    assert_int_equal(sw_os_path_inspect(absolute, &is_folder, &bytes), 0);
    assert_false(is_folder);
    assert_int_equal(bytes, 5);
    assert_int_equal(sw_os_file_remove(path), 0);
    assert_int_equal(sw_os_path_inspect(path, &is_folder, &bytes), ENOENT);
}

int main(void) {
    engine = "blocking";
    const struct CMUnitTest folders[] = {
        FILE_TEST(the_lock_is_exclusive_and_the_mark_is_shared_and_apart),
        FILE_TEST(closing_drops_both_although_a_child_has_the_descriptor),
        FILE_TEST(a_listing_has_each_name_once_and_can_be_stopped),
        FILE_TEST(a_path_is_inspected_and_made_absolute),
    };
    return cmocka_run_group_tests(folders, NULL, NULL);
}
