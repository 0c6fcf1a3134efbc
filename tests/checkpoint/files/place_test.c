/* Putting files in place: what is synced and when, and what a failure leaves. */
#include <errno.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/os_folder.h"
#include "checkpoint/files/place.h"
#include "support.h"

WRAPPED(sw_os_folder_sync);

/* For each sync within the test's own folder: where, and the entries that it had. */
static char synced[256];
static int sync_error;

int __wrap_sw_os_folder_sync(const char *path) {
    size_t used = strlen(synced);
    char real[PATH_MAX];
    const char *own = realpath(path, real) ? strstr(real, folder) : NULL;
    if (own)
        snprintf(synced + used, sizeof synced - used, "[%s %zu]", own + strlen(folder),
                 count_entries(path));
    return sync_error ? sync_error : __real_sw_os_folder_sync(path);
}

static void assert_text(const char *path, const char *text) {
    incoming[read_plainly(path, incoming)] = '\0';
    assert_string_equal(incoming, text);
}

static void a_folder_is_made_with_its_parents_unless_a_file_is_in_the_way(void **state) {
    (void)state;
    assert_ok(sw_place_folder(path_of("new/%s/b/")));
    assert_ok(sw_place_folder(path_of("new/%s//b")));
    assert_int_equal(count_entries(path_of("new/%s")), 1);

    write_plainly(path_of("file"), "", 0);
    assert_io_error(sw_place_folder(path_of("file")), ENOTDIR, path_of("file"));
    assert_io_error(sw_place_folder(path_of("file/below")), ENOTDIR, path_of("file"));
}

static void anchoring_syncs_the_real_parents_and_passes_over_forbidden_ones(void **state) {
    (void)state;
    assert_ok(sw_place_folder(path_of("a/b/c")));
    assert_int_equal(symlink("a/b/c", path_of("link")), 0);
    synced[0] = '\0';
    assert_ok(sw_place_anchor(path_of("link")));
    assert_string_equal(synced, "[/a/b 1][/a 1][ 2]");

    sync_error = EACCES;
    sw_status forbidden = sw_place_anchor(path_of("link"));
    sync_error = EIO;
    sw_status failed = sw_place_anchor(path_of("link"));
    sync_error = 0;
    assert_ok(forbidden);
    assert_io_error(failed, EIO, "link/..'");
}

static void a_draft_lies_beside_its_file_and_replaces_it_before_the_sync(void **state) {
    (void)state;
    const char *path = path_of("new/model");
    sw_path drafts[2];
    assert_ok(sw_place_draft(path, &drafts[0]));
    write_plainly(path, "old", 3);
    assert_ok(sw_place_draft(path, &drafts[1]));
    assert_string_not_equal(drafts[0].text, drafts[1].text);
    assert_int_equal(fnmatch(path_of("new/.stepwell-*-????????????????.tmp"), drafts[1].text, 0),
                     0);

    write_plainly(drafts[1].text, "new", 3);
    synced[0] = '\0';
    assert_ok(sw_place_publish(drafts[1].text, path, NULL));
    assert_string_equal(synced, "[/new 1]");
    assert_text(path, "new");

    assert_ok(sw_place_draft("bare", &drafts[0]));
    assert_int_equal(fnmatch("./.stepwell-*.tmp", drafts[0].text, 0), 0);
}

static void only_a_regular_file_is_replaced(void **state) {
    (void)state;
    sw_path draft;
    assert_io_error(sw_place_draft(folder, &draft), EISDIR, folder);
    assert_io_error(sw_place_draft(path_of("missing/"), &draft), EISDIR, "folder");
    assert_int_equal(mkfifo(path_of("pipe"), 0600), 0);
    assert_io_error(sw_place_draft(path_of("pipe"), &draft), 0, "a pipe");
    assert_int_equal(sw_place_draft("", &draft), SW_ERROR_ARGUMENT);
    assert_int_equal(count_entries(folder), 1);
}

static void a_failure_tells_whether_the_file_was_replaced_and_leaves_no_draft(void **state) {
    (void)state;
    const char *draft = path_of("draft");
    const char *path = path_of("model");
    bool replaced = true;
    write_plainly(draft, "new", 3);
    assert_int_equal(mkdir(path, 0777), 0);
    assert_io_error(sw_place_publish(draft, path, &replaced), EISDIR, path);
    assert_false(replaced);
    assert_int_equal(rmdir(path), 0);
    assert_int_equal(count_entries(folder), 0);

    write_plainly(draft, "new", 3);
    sync_error = EIO;
    sw_status status = sw_place_publish(draft, path, &replaced);
    sync_error = 0;
    sw_place_discard(draft);
    assert_io_error(status, EIO, "cannot sync the folder");
    assert_true(replaced);
    assert_text(path, "new");
}

static void a_path_that_is_too_long_is_refused_and_never_cut(void **state) {
    (void)state;
    sw_path path;
    char *name = memset(outgoing, 'n', PATH_MAX - 3);
    assert_ok(sw_path_join(name, "a", &path));
    assert_int_equal(strlen(path.text), PATH_MAX - 1);
    assert_int_equal(sw_path_join(name, "ab", &path), SW_ERROR_ARGUMENT);
    assert_int_equal(sw_last_errno(), ENAMETOOLONG);
    name[NAME_MAX + 1] = '\0';
    assert_io_error(sw_place_draft(path_of(name), &path), ENAMETOOLONG, name);
}

int main(void) {
    engine = "blocking";
    const struct CMUnitTest places[] = {
        FILE_TEST(a_folder_is_made_with_its_parents_unless_a_file_is_in_the_way),
        FILE_TEST(anchoring_syncs_the_real_parents_and_passes_over_forbidden_ones),
        FILE_TEST(a_draft_lies_beside_its_file_and_replaces_it_before_the_sync),
        FILE_TEST(only_a_regular_file_is_replaced),
        FILE_TEST(a_failure_tells_whether_the_file_was_replaced_and_leaves_no_draft),
        FILE_TEST(a_path_that_is_too_long_is_refused_and_never_cut),
    };
    return cmocka_run_group_tests(places, NULL, NULL);
}
