#include "subcommands/train/folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "common/allocate.h"
#include "common/message.h"
#include "terminal/progress.h"

/* Data files without a manifest are either a first save that was cut short, or a checkpoint that
 * has lost it. This file is there from before the first save until after it, and tells which. */
#define FIRST_SAVE_SIGN ".stepwell-first-save"
#define DATA_FILES "stepwell-[0-9a-f]*-[0-9]*.safetensors"

enum {
    TURN_NANOSECONDS = 100000000
};

/* Returns 0 or an errno. */
static int write_trial_file(const char *folder) {
    char path[PATH_MAX];
    if (snprintf(path, sizeof path, "%s/.stepwell-trial-XXXXXX", folder) >= (int)sizeof path)
        return ENAMETOOLONG;
    int file = mkostemp(path, O_CLOEXEC);
    if (file < 0)
        return errno;
    unlink(path);
    int error = write(file, "", 1) == 1 ? 0 : errno;
    close(file);
    return error;
}

/* The first save makes missing folders, so the trial is in the nearest one that exists. */
static int try_writing(const char *path) {
    char *copy = memcpy(allocate(strlen(path) + 1, 1), path, strlen(path));
    char *nearest = copy;
    struct stat status;
    int error;
    while ((error = lstat(nearest, &status) == 0 ? 0 : errno) == ENOENT &&
           strcmp(nearest, ".") != 0)
        nearest = dirname(nearest);
    if (error == 0)
        error = write_trial_file(nearest);
    free(copy);
    return error;
}

typedef struct inner_path {
    char text[PATH_MAX + NAME_MAX];
} inner_path;

static inner_path inside(const char *folder, const char *name) {
    inner_path path;
    snprintf(path.text, sizeof path.text, "%s/%s", folder, name);
    return path;
}

static bool has_file(const char *folder, const char *name) {
    return access(inside(folder, name).text, F_OK) == 0;
}

static bool has_data_files(const char *path) {
    DIR *folder = opendir(path);
    if (!folder)
        return false;
    bool found = false;
    for (const struct dirent *entry; !found && (entry = readdir(folder));)
        found = fnmatch(DATA_FILES, entry->d_name, 0) == 0;
    closedir(folder);
    return found;
}

/* A failure here will be the save's too, which reports it. */
static void put_up_sign(const char *path) {
    inner_path sign = inside(path, FIRST_SAVE_SIGN);
    for (char *slash = sign.text; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(sign.text, 0777);
    }
    int file = open(sign.text, O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666);
    if (file < 0)
        return;
    close(file);
    int folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        return;
    fsync(folder);
    close(folder);
}

static void take_down_sign(const char *path) {
    unlink(inside(path, FIRST_SAVE_SIGN).text);
}

bool folder_examine(sw_context *context, const char *path, sw_checkpoint **found, problem *why) {
    *found = NULL;
    int error = try_writing(path);
    if (error != 0)
        return failure_at(why, path, 0, "cannot save there: %s; %s", strerror(error),
                          remedy_for(error, "give --save a folder that you can write to"));
    sw_status status = sw_checkpoint_open(context, path, SW_FORMAT_FOLDER, found);
    if (status == SW_ERROR_CORRUPT)
        return failure_at(why, path, 0, "%s; or, to start afresh, move that folder away",
                          sw_last_error());
    if (status != SW_ERROR_IO || sw_last_errno() != ENOENT)
        return succeeded(status, why);
    if (has_data_files(path) && !has_file(path, FIRST_SAVE_SIGN))
        return failure_at(why, path, 0,
                          "it has a checkpoint's data files, but no manifest.json; restore that "
                          "from a copy; or, to start afresh, move that folder away");
    if (has_checkpoint_ending(path))
        print_warning("%s will be a folder; 'stepwell convert' makes one file of it", path);
    return true;
}

static bool is_busy(sw_status status) {
    return status == SW_ERROR_STATE && sw_last_errno() == EWOULDBLOCK;
}

/* Another program, such as compact, may be saving to the folder. That is no reason to end a run. */
static sw_status write_in_turn(sw_saver *saver, const char *path, const sw_save_options *options) {
    sw_status status = sw_saver_write(saver, path, options);
    if (is_busy(status))
        print_notice("waiting for another program's save to %s", path);
    while (is_busy(status)) {
        nanosleep(&(struct timespec){.tv_nsec = TURN_NANOSECONDS}, NULL);
        status = sw_saver_write(saver, path, options);
    }
    return status;
}

bool folder_save(sw_context *context, const char *path, const run_to_save *run, problem *why) {
    progress meter = progress_start("saved");
    const sw_save_options options = {.size = sizeof options,
                                     .format = SW_FORMAT_FOLDER,
                                     .incremental = true,
                                     .progress = progress_follow,
                                     .user = &meter};
    if (!has_file(path, "manifest.json"))
        put_up_sign(path);
    sw_saver *saver = NULL;
    bool saved = succeeded(sw_saver_create(context, &saver), why) && saved_list(saver, run, why) &&
                 succeeded(write_in_turn(saver, path, &options), why);
    sw_saver_close(saver);
    if (saved || !has_data_files(path))
        take_down_sign(path);
    progress_erase(&meter);
    return saved;
}
