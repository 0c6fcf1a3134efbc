#include "train/folder.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "allocate.h"
#include "progress.h"
#include "text.h"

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

bool folder_examine(sw_context *context, const char *path, sw_checkpoint **found, problem *why) {
    *found = NULL;
    int error = try_writing(path);
    if (error != 0)
        return failure_at(why, path, 0,
                          "cannot save there: %s; give --save a folder that you can write to",
                          strerror(error));
    sw_status status = sw_checkpoint_open(context, path, SW_FORMAT_FOLDER, found);
    if (status == SW_ERROR_CORRUPT)
        return failure_at(why, path, 0, "%s; or, to start afresh, move that folder away",
                          sw_last_error());
    if (status != SW_ERROR_IO || sw_last_errno() != ENOENT)
        return succeeded(status, why);
    if (ends_with(path, ".safetensors") || ends_with(path, ".ckpt"))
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
    sw_saver *saver = NULL;
    bool saved = succeeded(sw_saver_create(context, &saver), why) && saved_list(saver, run, why) &&
                 succeeded(write_in_turn(saver, path, &options), why);
    sw_saver_close(saver);
    progress_erase(&meter);
    return saved;
}
