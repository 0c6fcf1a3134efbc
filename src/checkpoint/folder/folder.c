#include "checkpoint/folder/folder.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/os_folder.h"
#include "base/os_thread.h"
#include "checkpoint/folder/references.h"

/* How far the marks of parts lie above those of readers. */
#define PART_MARKS SW_FILE_MARKS
/* The kernel goes through all of a folder's locks to set one. Past this many, a holder keeps the
 * lock that holds every file. */
#define MOST_HELD_MARKS 4096

static sw_status path_of(const sw_folder *folder, unsigned number, const char *ending,
                         sw_path *path) {
    char name[64];
    snprintf(name, sizeof name, "stepwell-%016" PRIx64 "-%u.%s", folder->id, number, ending);
    return sw_path_join(folder->path, name, path);
}

sw_status sw_folder_name_file(sw_folder *folder, sw_path *path) {
    return path_of(folder, folder->files++, "safetensors", path);
}

/* Holding files */

static uint32_t marks_below(sw_holder holder) {
    return holder == SW_HELD_BY_PART ? PART_MARKS : 0;
}

static uint32_t mark_of(const char *name, sw_holder holder) {
    return sw_manifest_mark_of(name) + marks_below(holder);
}

void sw_folder_hold_only(int descriptor, json_t *files, sw_holder holder) {
    uint64_t wanted[SW_FILE_MARKS / 64 + 1] = {0};
    unsigned count = 0;
    for (void *at = json_object_iter(files); at; at = json_object_iter_next(files, at)) {
        uint32_t mark = sw_manifest_mark_of(json_object_iter_key(at));
        count += !(wanted[mark / 64] >> mark % 64 & 1);
        wanted[mark / 64] |= UINT64_C(1) << mark % 64;
    }
    if (count > MOST_HELD_MARKS)
        return;
    for (uint32_t mark = 1; mark <= SW_FILE_MARKS; mark++)
        if ((wanted[mark / 64] >> mark % 64 & 1) &&
            sw_os_folder_hold(descriptor, mark + marks_below(holder)) != 0)
            return;
    sw_os_folder_let_go(descriptor, 0);
}

/* A sweep that is under way has tested mark 0 already, but tests each file's as it comes to it. */
static sw_status hold_old_and_new_files(const sw_folder *folder) {
    sw_path first;
    SW_TRY(path_of(folder, 0, "safetensors", &first));
    (void)sw_os_folder_hold(folder->descriptor, 0);
    (void)sw_os_folder_hold(folder->descriptor,
                            mark_of(strrchr(first.text, '/') + 1, SW_HELD_BY_PART));
    return SW_OK;
}

static bool is_held(const sw_folder *folder, const char *name) {
    return sw_os_folder_is_held(folder->descriptor, mark_of(name, SW_HELD_BY_READER)) ||
           (!folder->ends_parts &&
            sw_os_folder_is_held(folder->descriptor, mark_of(name, SW_HELD_BY_PART)));
}

/* Removing what the manifest does not list */

typedef struct sweep {
    const sw_folder *folder;
    json_t *listed;
    bool synced;
} sweep;

/* A manifest that a killed save has left may not be durable yet. */
static bool remove_if_unlisted(void *user, const char *name) {
    sweep *now = user;
    if (!sw_manifest_is_own_name(name) || json_object_get(now->listed, name) ||
        is_held(now->folder, name))
        return true;
    now->synced = now->synced || sw_os_folder_sync(now->folder->path) == 0;
    sw_path path;
    if (now->synced && sw_path_join(now->folder->path, name, &path) == SW_OK)
        sw_place_discard(path.text);
    return now->synced;
}

/* A reader holds the folder before it reads the manifest, so one that comes later needs none of
 * these files. */
static void remove_unlisted(const sw_folder *folder, const json_t *manifest, bool synced) {
    sweep now = {folder, sw_manifest_list_files(manifest), synced};
    if (now.listed && !sw_os_folder_is_held(folder->descriptor, 0))
        sw_os_folder_list(folder->path, remove_if_unlisted, &now);
    json_decref(now.listed);
}

/* The change */

/* Where the file system has no locks, keeping saves apart is left to the user. */
static sw_status enter(sw_folder *folder, bool exclusive) {
    SW_TRY(sw_place_folder(folder->path));
    int descriptor;
    int error = sw_os_folder_open(folder->path, &descriptor);
    if (error)
        return sw_fail_errno(SW_ERROR_IO, error, "cannot open the folder '%s': %s; %s",
                             folder->path, sw_errno_text(error).text, sw_named_file_remedy(error));
    folder->descriptor = descriptor;
    if (exclusive && sw_os_folder_lock(descriptor) == EWOULDBLOCK)
        return sw_fail_errno(
            SW_ERROR_STATE, EWOULDBLOCK,
            "another save to '%s' is under way; wait for it, or save to another folder",
            folder->path);
    return exclusive ? SW_OK : hold_old_and_new_files(folder);
}

sw_status sw_folder_begin(sw_folder *folder, sw_job *job, const char *path, bool exclusive) {
    *folder = (sw_folder){.job = job, .path = path, .descriptor = -1, .id = sw_os_entropy()};
    SW_TRY(enter(folder, exclusive));
    bool ours;
    sw_status status =
        sw_manifest_read(job, path, &folder->manifest, &folder->manifest_bytes, &ours);
    if (status == SW_ERROR_CORRUPT && !ours)
        return sw_fail(SW_ERROR_ARGUMENT,
                       "'%s' has a " SW_MANIFEST_NAME " that is not Stepwell's, which a save would "
                       "overwrite; save to another folder, or move that file away",
                       path);
    bool missing = status == SW_ERROR_IO && sw_last_errno() == ENOENT;
    folder->damaged = status == SW_ERROR_CORRUPT;
    return missing || folder->damaged ? SW_OK : status;
}

void sw_folder_remove_litter(const sw_folder *folder) {
    if (!folder->damaged)
        remove_unlisted(folder, folder->manifest, false);
}

void sw_folder_end(sw_folder *folder) {
    sw_failure failure = sw_failure_save();
    for (unsigned number = 0; !folder->keeps_files && number < folder->files; number++) {
        sw_path path;
        if (path_of(folder, number, "safetensors", &path) == SW_OK)
            sw_place_discard(path.text);
    }
    sw_failure_restore(&failure);
    sw_os_folder_close(folder->descriptor);
    json_decref(folder->manifest);
}

sw_status sw_folder_keep(sw_folder *folder, const json_t *manifest, int *holder) {
    SW_TRY(sw_place_sync(folder->path));
    json_t *files = sw_manifest_list_files(manifest);
    if (!files)
        return sw_json_fail_memory();
    sw_folder_hold_only(folder->descriptor, files, SW_HELD_BY_PART);
    json_decref(files);
    folder->keeps_files = true;
    *holder = folder->descriptor;
    folder->descriptor = -1;
    return SW_OK;
}

static sw_status commit(sw_folder *folder, json_t *manifest) {
    const json_t *objects = json_object_get(manifest, "objects");
    for (size_t i = 0; i < json_array_size(objects); i++)
        if (sw_object_check_files(folder->path, json_array_get(objects, i)) != SW_OK)
            return sw_fail_errno(
                sw_last_errno() ? SW_ERROR_IO : SW_ERROR_CORRUPT, sw_last_errno(),
                "%s; or, if another save or a compaction has removed it, save again",
                sw_last_error());
    sw_path draft;
    sw_path path;
    SW_TRY(path_of(folder, 0, "tmp", &draft));
    SW_TRY(sw_path_join(folder->path, SW_MANIFEST_NAME, &path));
    sw_status status = sw_manifest_write(folder->job, draft.text, manifest);
    if (status == SW_OK)
        status = sw_place_sync(folder->path);
    if (status == SW_OK && !folder->manifest)
        status = sw_place_anchor(folder->path);
    if (status != SW_OK) {
        sw_place_discard(draft.text);
        return status;
    }
    SW_TRY(sw_place_publish(draft.text, path.text, &folder->keeps_files));
    remove_unlisted(folder, manifest, true);
    return SW_OK;
}

sw_status sw_folder_commit(sw_folder *folder, json_t *manifest) {
    sw_status status = manifest ? commit(folder, manifest) : sw_json_fail_memory();
    json_decref(manifest);
    return status;
}
