#include "checkpoint/files/place.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <xxhash.h>

#include "base/os_folder.h"
#include "base/os_thread.h"
#include "queue/queue.h"

#define DRAFT_START ".stepwell-0123456789abcdef-"
#define DRAFT_NAME DRAFT_START "0123456789abcdef.tmp"

static sw_status check(int error, const char *step, const char *path) {
    if (!error)
        return SW_OK;
    return sw_fail_errno(SW_ERROR_IO, error, "cannot %s '%s': %s; %s", step, path,
                         sw_errno_text(error).text, sw_named_file_remedy(error));
}

static sw_status fail_too_long(const char *path) {
    return sw_fail_errno(SW_ERROR_ARGUMENT, ENAMETOOLONG,
                         "the path '%.200s...' leaves no room within the limit of %d bytes; use a "
                         "shorter one",
                         path, PATH_MAX - 1);
}

static sw_status copy_start(const char *path, size_t length, sw_path *start) {
    if (length >= sizeof start->text)
        return fail_too_long(path);
    memcpy(start->text, path, length);
    start->text[length] = '\0';
    return SW_OK;
}

static sw_status folder_of(const char *path, sw_path *folder) {
    const char *slash = strrchr(path, '/');
    if (!slash)
        return copy_start(".", 1, folder);
    return copy_start(path, slash == path ? 1 : (size_t)(slash - path), folder);
}

sw_status sw_path_join(const char *folder, const char *name, sw_path *path) {
    size_t length = strlen(folder);
    const char *slash = length == 0 || folder[length - 1] == '/' ? "" : "/";
    if (length + strlen(slash) + strlen(name) >= sizeof path->text)
        return fail_too_long(folder);
    stpcpy(stpcpy(stpcpy(path->text, folder), slash), name);
    return SW_OK;
}

sw_status sw_place_sync(const char *folder) {
    return check(sw_os_folder_sync(folder), "sync the folder", folder);
}

static sw_status sync_entry(const char *path) {
    sw_path folder;
    SW_TRY(folder_of(path, &folder));
    return sw_place_sync(folder.text);
}

sw_status sw_place_folder(const char *folder) {
    if (strlen(folder) >= PATH_MAX)
        return fail_too_long(folder);
    bool is_folder = false;
    if (sw_os_path_inspect(folder, &is_folder, NULL) == 0 && is_folder)
        return SW_OK;
    return check(sw_os_folder_create(folder), "create the folder", folder);
}

/* A folder that this process may not read, or that nobody may change, is hardly new. */
static bool is_closed(int error) {
    return error == EACCES || error == EPERM || error == EROFS;
}

/* Goes by "..", which follows no link, and works below a folder that is closed to this user. */
sw_status sw_place_anchor(const char *folder) {
    sw_path above;
    sw_os_identity below;
    SW_TRY(copy_start(folder, strlen(folder), &above));
    SW_TRY(check(sw_os_path_identify(folder, &below), "find the folder", folder));
    for (size_t end = strlen(folder); end + sizeof "/.." <= sizeof above.text;
         end += strlen("/..")) {
        memcpy(above.text + end, "/..", sizeof "/..");
        sw_os_identity next;
        int error = sw_os_path_identify(above.text, &next);
        if (error)
            return check(is_closed(error) ? 0 : error, "find the folder", above.text);
        if (next.device != below.device || next.inode == below.inode)
            break;
        error = sw_os_folder_sync(above.text);
        SW_TRY(check(is_closed(error) ? 0 : error, "sync the folder", above.text));
        below = next;
    }
    return SW_OK;
}

/* A rename would replace a device as readily as a file. */
static sw_status check_replaceable(const char *path) {
    size_t length = strlen(path);
    if (length == 0)
        return sw_fail(SW_ERROR_ARGUMENT, "the path is empty; give the name of a file");
    bool is_folder = false;
    int error = sw_os_path_inspect(path, &is_folder, NULL);
    if (is_folder || path[length - 1] == '/')
        return sw_fail_errno(SW_ERROR_IO, EISDIR,
                             "cannot write a file at '%s': that is a folder; give a file's name",
                             path);
    if (sw_os_path_is_special(path))
        return sw_fail(SW_ERROR_IO,
                       "cannot write a file at '%s': that is a pipe, socket or device; give a "
                       "regular file's name",
                       path);
    return check(error == ENOENT ? 0 : error, "write a file at", path);
}

sw_status sw_place_draft(const char *path, sw_path *draft) {
    if (strlen(path) >= PATH_MAX)
        return fail_too_long(path);
    SW_TRY(check_replaceable(path));
    sw_path folder;
    SW_TRY(folder_of(path, &folder));
    const char *slash = strrchr(path, '/');
    const char *target = slash ? slash + 1 : path;
    char name[sizeof DRAFT_NAME];
    snprintf(name, sizeof name, ".stepwell-%016" PRIx64 "-%016" PRIx64 ".tmp",
             (uint64_t)XXH3_64bits(target, strlen(target)), sw_os_entropy());
    SW_TRY(sw_path_join(folder.text, name, draft));
    return sw_place_folder(folder.text);
}

sw_status sw_place_publish(const char *draft, const char *path, bool *replaced) {
    int error = sw_os_file_rename(draft, path);
    /* Only a draft that is still there proves that the rename was not done. */
    bool undone = error && sw_os_file_remove(draft) == 0;
    if (replaced)
        *replaced = !undone;
    return error ? check(error, "put the new file at", path) : sync_entry(path);
}

void sw_place_discard(const char *path) {
    sw_os_file_remove(path);
}

typedef struct drafting {
    sw_path folder;
    const char *name;
    int descriptor;
    uint32_t mark; /* Of the path, and above those of a checkpoint folder's readers. */
} drafting;

/* A draft's writer holds the folder from before it makes the file. */
static bool remove_if_abandoned(void *user, const char *name) {
    const drafting *own = user;
    sw_path path;
    if (strlen(name) == strlen(DRAFT_NAME) && strncmp(name, own->name, strlen(DRAFT_START)) == 0 &&
        !sw_os_folder_is_held(own->descriptor, own->mark) &&
        sw_path_join(own->folder.text, name, &path) == SW_OK)
        sw_place_discard(path.text);
    return true;
}

static sw_status prepare_to_replace(const char *folder, const char *draft, const char *path) {
    int error = sw_os_file_copy_access(path, draft);
    return error == ENOENT ? sw_place_anchor(folder)
                           : check(error, "keep the permissions of", path);
}

sw_status sw_place_replace(const char *path, sw_status (*fill)(void *user, const char *draft),
                           void *user) {
    sw_path draft;
    SW_TRY(sw_place_draft(path, &draft));
    drafting own = {.name = strrchr(draft.text, '/') + 1};
    own.mark = (uint32_t)XXH3_64bits(own.name, strlen(DRAFT_START)) | UINT32_C(1) << 31;
    SW_TRY(folder_of(path, &own.folder));
    SW_TRY(check(sw_os_folder_open(own.folder.text, &own.descriptor), "open the folder",
                 own.folder.text));
    if (sw_os_folder_hold(own.descriptor, own.mark) == 0)
        sw_os_folder_list(own.folder.text, remove_if_abandoned, &own);
    sw_status status = fill(user, draft.text);
    if (status == SW_OK)
        status = prepare_to_replace(own.folder.text, draft.text, path);
    if (status == SW_OK)
        status = sw_place_publish(draft.text, path, NULL);
    else
        sw_place_discard(draft.text);
    sw_os_folder_close(own.descriptor);
    return status;
}
