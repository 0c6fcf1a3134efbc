/* Files without a name, which hold swap and go with their descriptor. */
#include <errno.h>

#include "base/numbers.h"
#include "base/os_file.h"
#include "base/os_folder.h"
#include "base/os_memory.h"
#include "queue/file_state.h"

enum {
    SECTOR_BYTES = 512
};

static const char *remedy_for(int error) {
    switch (error) {
    case ENOSPC:
    case EDQUOT:
        return "free some space there, set offload_path to a roomier disk, or lower "
               "offload_disk_size";
    case EFBIG:
        return "raise the limit on file size (ulimit -f), set offload_path to a file system for "
               "larger files, or lower offload_disk_size";
    case EIO:
    case ENODATA:
        return "check the disk, or set offload_path to another one";
    default:
        return sw_queue_shortage_remedy(
            error, "set offload_path to a folder that this process can read and write");
    }
}

static sw_status fail_to_create(const char *what, const char *folder, int error) {
    return sw_fail_errno(SW_ERROR_IO, error, "cannot create %s '%s': %s; %s", what, folder,
                         sw_errno_text(error).text, remedy_for(error));
}

sw_status sw_scratch_file_fail(const sw_file *file, const char *step, uint64_t offset, int error) {
    sw_text cause = {"that is past the end of the file"};
    if (error == SW_END_OF_FILE)
        error = ENODATA;
    else
        cause = sw_errno_text(error);
    return sw_fail_errno(SW_ERROR_IO, error, "cannot %s the swap file in '%s' at offset %s: %s; %s",
                         step, file->path, sw_count_text(offset).text, cause.text,
                         remedy_for(error));
}

/* A file that starts without direct I/O needs no alignment. It gets a sector's all the same, so
 * that callers meet only the values that disks have. */
static int open_descriptor(sw_file *file) {
    int error = sw_os_file_create_nameless(file->path, true, &file->descriptor);
    bool refused = error == EINVAL;
    if (refused)
        error = sw_os_file_create_nameless(file->path, false, &file->descriptor);
    if (error)
        return error;

    /* A memory-backed file system may accept O_DIRECT, but its files live in the page cache. */
    file->in_memory = sw_os_file_is_in_memory(file->descriptor);
    size_t needed = refused || file->in_memory
                        ? 0
                        : sw_os_file_direct_alignment(file->descriptor, SW_FILE_MAX_ALIGNMENT);
    bool usable = needed != 0 && SW_FILE_MAX_ALIGNMENT % needed == 0;
    file->alignment = usable ? sw_max(needed, SECTOR_BYTES) : SECTOR_BYTES;
    error = usable ? 0 : sw_file_fall_back(file);
    if (error)
        sw_os_file_close(file->descriptor);
    return error;
}

sw_status sw_file_create_scratch(const char *folder, sw_file **file) {
    int error = sw_os_folder_create(folder);
    if (error)
        return fail_to_create("the swap folder", folder, error);

    sw_file *made = sw_file_new(folder);
    if (!made)
        return SW_ERROR_SYSTEM;

    error = open_descriptor(made);
    if (error) {
        sw_os_free(made);
        return fail_to_create("a swap file in", folder, error);
    }
    *file = made;
    return SW_OK;
}

void sw_file_warn(sw_file *file, const sw_logger *logger) {
    if (file->direct || file->warned || atomic_exchange(&file->warned, true))
        return;
    if (file->in_memory)
        sw_logger_write(logger, SW_LOG_WARNING,
                        "the swap folder '%s' is memory-backed, so what is swapped there still "
                        "takes memory; set offload_path to a folder on a disk",
                        file->path);
    else
        sw_logger_write(logger, SW_LOG_WARNING,
                        "direct I/O is refused in '%s', so swap goes through the page cache, which "
                        "no budget counts; set offload_path to a local disk to avoid that",
                        file->path);
}
