/* A user who is not root, and folders that are closed to them. */
#include <fcntl.h>
#include <fts.h>
#include <sys/stat.h>
#include <unistd.h>

#include "checkpoint/support/saving.h"
#include "support/cases.h"
#include "support/mounts.h"
#include "support/scarcity.h"
#include "support/user.h"

static void expect_mode(const char *path, mode_t mode) {
    struct stat about;
    DONE(stat(path, &about));
    assert_int_equal(about.st_mode & 0777, mode);
}

CASE(files_get_the_permissions_that_the_umask_leaves) {
    mode_t mask = (mode_t)strtoul(variant, NULL, 8);
    become_ordinary_user();
    umask(mask);
    run_workload(tiny_on(NULL));
    listing files = list_files(".");
    AT_LEAST(files.count, FORMATS + 2);
    for (size_t i = 0; i < files.count; i++)
        expect_mode(files.paths[i], 0666 & ~mask);
    expect_mode(SAVED_FOLDER, 0777 & ~mask);
}

CASE(file_that_cannot_keep_its_group_gives_the_new_one_no_more_than_anybody) {
    if (geteuid() != 0)
        skip_case("only root can make a file of another group");
    write_text(SINGLE_FILE, "");
    DONE(chmod(SINGLE_FILE, 0674));
    become_ordinary_user();
    sw_context *context = open_context(TINY, 0);
    OK(save(context, SINGLE_FILE, open_known(context, 4).table, NULL));
    expect_mode(SINGLE_FILE, 0644);
}

/* As after `sudo -u`, from a home folder that is private. */
CASE(folders_above_the_working_directory_need_not_be_open) {
    become_ordinary_user();
    DONE(mkdir("home", 0700));
    DONE(mkdir("home/job", 0700));
    int scratch = open(".", O_RDONLY);
    DONE(chdir("home/job"));
    DONE(chmod("..", strcmp(variant, "can be entered") == 0 ? 0100 : 0));
    run_workload(tiny_on(NULL));
    DONE(fchmodat(scratch, "home", 0700, 0));
}

/* Read-only folders */

static void set_permissions(const char *path, mode_t files, mode_t folders) {
    FTS *tree = fts_open((char *[]){(char *)path, NULL}, FTS_PHYSICAL | FTS_NOCHDIR, NULL);
    assert_non_null(tree);
    for (FTSENT *entry; (entry = fts_read(tree));)
        DONE(chmod(entry->fts_path, entry->fts_info == FTS_F ? files : folders));
    fts_close(tree);
}

static bool is_by_mount(const char *variant) {
    return strcmp(variant, "mount") == 0;
}

static void prepare_to_protect(const char *variant) {
    if (is_by_mount(variant))
        keep_mounts_private();
    else
        become_ordinary_user();
}

/* Gives the errno of a write there. */
static int protect(const char *path, const char *variant) {
    if (is_by_mount(variant)) {
        mount_read_only(path);
        return EROFS;
    }
    set_permissions(path, 0444, 0555);
    return EACCES;
}

static void unprotect(const char *path, const char *variant) {
    if (is_by_mount(variant))
        unmount(path);
    else
        set_permissions(path, 0644, 0755);
}

CASE(read_only_swap_folder_is_refused_until_it_is_opened) {
    prepare_to_protect(variant);
    DONE(mkdir(SWAP, 0777));
    int error = protect(SWAP, variant);
    sw_context *context;
    expect_refusal(try_context(tiny_on(NULL), &context), SW_ERROR_IO, error, "set offload_path");
    expect_refusal(try_context((setup){TINY, GIB, .folder = SWAP "/new"}, &context), SW_ERROR_IO,
                   error, "set offload_path");

    /* The default folder is needed only once rows have to leave memory. */
    DONE(setenv("TMPDIR", SWAP, 1));
    workload work = plan_workload((setup){.host = TINY, .disk = GIB}, USUAL_BYTES);
    OK(take_step(&work));
    assert_int_equal(warnings_with(strerror(error)), 1);
    expect_refusal(take_step(&work), SW_ERROR_IO, error, "set offload_path");
    expect_nothing_lost(&work);
    unprotect(SWAP, variant);
    finish_workload(&work);
}

static void expect_saves_refused(workload *work, int error) {
    const char *remedy = "give this process permission";
    for (size_t format = 0; format < FORMATS; format++)
        expect_refusal(save(work->context, saved_paths[format], work->table, NULL), SW_ERROR_IO,
                       error, remedy);
    expect_refusal(save(work->context, SAVES "/new/folder", work->table, NULL), SW_ERROR_IO, error,
                   remedy);
    expect_refusal(sw_checkpoint_compact(work->context, SAVED_FOLDER, NULL), SW_ERROR_IO, error,
                   remedy);
    expect_refusal(sw_io_write(work->io, SAVES "/new.bin", "", 1, 0), SW_ERROR_IO, error,
                   "permission");
}

CASE(read_only_checkpoints_load_and_are_not_replaced) {
    prepare_to_protect(variant);
    workload work = plan_workload(tiny_on(NULL), USUAL_BYTES);
    work_until(&work, COMPACTING);
    uint64_t before = hash_files(SAVES);
    expect_saves_refused(&work, protect(SAVES, variant));
    for (size_t format = 0; format < FORMATS; format++) {
        OK(verify(work.context, saved_paths[format]));
        expect_checkpoint(&work, format);
    }
    OK(sw_checkpoint_convert(work.context, SAVED_FOLDER, SINGLE_FILE, NULL));
    assert_int_equal(hash_files(SAVES), before);
    unprotect(SAVES, variant);
    finish_workload(&work);
}

CASE(checkpoints_load_from_folders_that_cannot_be_listed) {
    become_ordinary_user();
    workload work = plan_workload(tiny_on(NULL), USUAL_BYTES);
    work_until(&work, COMPACTING);
    DONE(chmod(SAVED_FOLDER, 0100));
    DONE(chmod(SAVES, 0100));
    for (size_t format = 0; format < FORMATS; format++)
        expect_checkpoint(&work, format);
    DONE(chmod(SAVES, 0700));
    DONE(chmod(SAVED_FOLDER, 0700));
}

int test_users(void) {
    const struct CMUnitTest users[] = {
        WITH(files_get_the_permissions_that_the_umask_leaves, "027"),
        WITH(folders_above_the_working_directory_need_not_be_open, "closed"),
        WITH(read_only_swap_folder_is_refused_until_it_is_opened, "permission"),
        WITH(read_only_checkpoints_load_and_are_not_replaced, "mount"),
        ONCE(file_that_cannot_keep_its_group_gives_the_new_one_no_more_than_anybody),
        ONCE(checkpoints_load_from_folders_that_cannot_be_listed),
    };
    const struct CMUnitTest more_users[] = {
        WITH(files_get_the_permissions_that_the_umask_leaves, "000"),
        WITH(files_get_the_permissions_that_the_umask_leaves, "077"),
        WITH(folders_above_the_working_directory_need_not_be_open, "can be entered"),
        WITH(read_only_swap_folder_is_refused_until_it_is_opened, "mount"),
        WITH(read_only_checkpoints_load_and_are_not_replaced, "permission"),
    };
    return RUN_CASES(users, more_users);
}
