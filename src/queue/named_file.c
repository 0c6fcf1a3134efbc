/* Files that have a name and outlast the process: those of checkpoints, and the user's own. */
#include <errno.h>

#include "base/numbers.h"
#include "base/os_file.h"
#include "base/os_memory.h"
#include "queue/file_state.h"

#define LEAST_EXTENSION SW_MIB
#define MOST_EXTENSION (64 * SW_MIB)

const char *sw_named_file_remedy(int error) {
    switch (error) {
    case ENOSPC:
    case EDQUOT:
        return "free some space there, or use a roomier disk";
    case EFBIG:
        return "raise the limit on file size (ulimit -f), or use a file system for larger files";
    case EIO:
    case ENODATA:
        return "check the disk, or use another one";
    case EACCES:
    case EPERM:
    case EROFS:
        return "give this process permission there, or use another path";
    default:
        return sw_queue_shortage_remedy(error, "check the path");
    }
}

sw_status sw_path_fail(const char *step, const char *path, int error) {
    return sw_fail_errno(SW_ERROR_IO, error, "cannot %s '%s': %s; %s", step, path,
                         sw_errno_text(error).text, sw_named_file_remedy(error));
}

sw_status sw_named_file_fail(const sw_file *file, const char *step, uint64_t offset, int error) {
    if (error == SW_END_OF_FILE)
        return sw_fail(SW_ERROR_CORRUPT,
                       "'%s' is truncated: a read at offset %s met its end; restore it from a copy",
                       file->path, sw_count_text(offset).text);
    return sw_fail_errno(SW_ERROR_IO, error, "cannot %s '%s' at offset %s: %s; %s", step,
                         file->path, sw_count_text(offset).text, sw_errno_text(error).text,
                         sw_named_file_remedy(error));
}

static bool start_direct(int descriptor) {
    if (sw_os_file_is_in_memory(descriptor))
        return false;
    size_t needed = sw_os_file_direct_alignment(descriptor, SW_FILE_MAX_ALIGNMENT);
    return needed != 0 && SW_FILE_MAX_ALIGNMENT % needed == 0 &&
           sw_os_file_bypass_page_cache(descriptor) == 0;
}

static sw_file *set_up(sw_file *file, uint64_t length) {
    file->named = true;
    file->alignment = SW_FILE_MAX_ALIGNMENT;
    atomic_store(&file->length, length);
    atomic_store(&file->direct, start_direct(file->descriptor));
    return file;
}

sw_status sw_file_open(const char *path, sw_file **file, uint64_t *bytes) {
    sw_file *made = sw_file_new(path);
    if (!made)
        return SW_ERROR_SYSTEM;
    int error = sw_os_file_open(path, &made->descriptor, bytes);
    if (!error) {
        *file = set_up(made, *bytes);
        return SW_OK;
    }
    sw_os_free(made);
    if (error == EISDIR || error == ENXIO)
        return sw_fail(SW_ERROR_CORRUPT, "'%s' is %s; give the path of a regular file", path,
                       error == EISDIR ? "a folder" : "a pipe, socket or device");
    return sw_path_fail("open", path, error);
}

sw_status sw_file_create_new(const char *path, sw_file **file) {
    sw_file *made = sw_file_new(path);
    if (!made)
        return SW_ERROR_SYSTEM;
    int error = sw_os_file_create_new(path, &made->descriptor);
    if (error) {
        sw_os_free(made);
        return sw_path_fail("create", path, error);
    }
    *file = set_up(made, 0);
    return SW_OK;
}

sw_status sw_file_adopt(const char *path, int descriptor, uint64_t length, bool direct,
                        sw_file **file) {
    sw_file *made = sw_file_new(path);
    if (!made) {
        sw_os_file_close(descriptor);
        return SW_ERROR_SYSTEM;
    }
    direct = direct && start_direct(descriptor);
    made->descriptor = descriptor;
    made->named = true;
    made->alignment = direct ? SW_FILE_MAX_ALIGNMENT : 1;
    atomic_store(&made->length, length);
    atomic_store(&made->direct, direct);
    *file = made;
    return SW_OK;
}

uint64_t sw_file_length(const sw_file *file) {
    return atomic_load(&file->length);
}

void sw_named_file_reach(sw_file *file, uint64_t end) {
    uint64_t length = atomic_load(&file->length);
    while (length < end && !atomic_compare_exchange_weak(&file->length, &length, end))
        continue;
}

sw_status sw_file_extend(sw_file *file, uint64_t end) {
    if (end <= file->claimed)
        return SW_OK;
    uint64_t needed = end - file->claimed;
    uint64_t spare = sw_clamp(end, LEAST_EXTENSION, MOST_EXTENSION);
    if (sw_file_allocate(file, file->claimed, needed + spare) == SW_OK)
        return SW_OK;
    return sw_file_allocate(file, file->claimed, needed);
}

sw_status sw_file_finish(sw_file *file, uint64_t bytes) {
    if (sw_file_is_inherited(file))
        return sw_file_fail_inherited();
    if (!file->sync_error) {
        int error = sw_os_file_truncate(file->descriptor, bytes);
        if (error)
            return sw_path_fail("set the length of", file->path, error);
        atomic_store(&file->length, bytes);
        file->claimed = sw_min(file->claimed, bytes);
        file->sync_error = sw_os_file_sync(file->descriptor);
    }
    return file->sync_error ? sw_path_fail("sync", file->path, file->sync_error) : SW_OK;
}

/* A failure may be that of any write so far, and is told only once. */
sw_status sw_file_flush(sw_file *file) {
    if (!file->sync_error)
        file->sync_error = sw_os_file_flush(file->descriptor);
    return file->sync_error ? sw_path_fail("write to", file->path, file->sync_error) : SW_OK;
}
