#include "queue/file.h"

#include <errno.h>
#include <string.h>

#include "base/numbers.h"
#include "base/os_file.h"
#include "base/os_folder.h"
#include "base/os_memory.h"
#include "base/os_thread.h"

enum {
    SECTOR_BYTES = 512,
    MOST_DIRTY_BYTES = 1 << 20,
};

const char *sw_queue_shortage_remedy(int error, const char *otherwise) {
    switch (error) {
    case EMFILE:
    case ENFILE:
        return "raise the limit on open files (ulimit -n)";
    case EAGAIN:
        return "the system is short of resources, so try again or lower aio_queue_depth";
    case ENOMEM:
        return "raise the process's limit on memory, or lower aio_queue_depth";
    default:
        return otherwise;
    }
}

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

sw_status sw_file_fail(const sw_file *file, const char *step, uint64_t offset, int error) {
    if (file->named)
        return sw_named_file_fail(file, step, offset, error);
    sw_text cause = {"that is past the end of the file"};
    if (error == SW_END_OF_FILE)
        error = ENODATA;
    else
        cause = sw_errno_text(error);
    return sw_fail_errno(SW_ERROR_IO, error, "cannot %s the swap file in '%s' at offset %s: %s; %s",
                         step, file->path, sw_count_text(offset).text, cause.text,
                         remedy_for(error));
}

sw_status sw_file_fail_inherited(void) {
    return sw_fail(SW_ERROR_STATE, "cannot use the parent's swap I/O in a forked child; create a "
                                   "new context in the child");
}

bool sw_file_is_inherited(const sw_file *file) {
    return file->generation != sw_os_process_generation();
}

int sw_file_fall_back(sw_file *file) {
    int error = sw_os_file_use_page_cache(file->descriptor);
    if (!error)
        atomic_store(&file->direct, false);
    return error;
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

/* A control group of version 1 kills a process whose memory is full of pages that are not yet on
 * their way to the disk. The ragged ends of direct writes are left to the system. */
void sw_file_note_cached_write(sw_file *file, uint32_t bytes) {
    if (bytes < SW_FILE_MAX_ALIGNMENT ||
        atomic_fetch_add(&file->dirty_bytes, bytes) + bytes < MOST_DIRTY_BYTES)
        return;
    file->dirty_bytes = 0;
    sw_os_file_start_writeback(file->descriptor);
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

sw_file *sw_file_new(const char *path) {
    size_t path_bytes = strlen(path) + 1;
    sw_file *made = sw_os_allocate(sizeof *made + path_bytes);
    if (!made)
        return NULL;
    atomic_init(&made->direct, true);
    atomic_init(&made->warned, false);
    atomic_init(&made->length, 0);
    made->generation = sw_os_process_generation();
    memcpy(made->path, path, path_bytes);
    return made;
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

void sw_file_close(sw_file *file) {
    if (!file)
        return;
    /* A forked child's copy of the descriptor would keep the space for as long as the child lives.
     */
    if (!file->named && !sw_file_is_inherited(file))
        sw_os_file_truncate(file->descriptor, 0);
    else if (file->named && file->dirty_bytes > 0)
        sw_os_file_start_writeback(file->descriptor);
    sw_os_file_close(file->descriptor);
    sw_os_free(file);
}

size_t sw_file_alignment(const sw_file *file) {
    return file->alignment;
}

bool sw_file_is_direct(const sw_file *file) {
    return atomic_load(&file->direct);
}

sw_status sw_file_allocate(sw_file *file, uint64_t offset, uint64_t size) {
    if (sw_file_is_inherited(file))
        return sw_file_fail_inherited();
    if (size == 0)
        return SW_OK;
    /* The kernel checks the limit only where the file grows, but stops every write at it. */
    uint64_t room = sw_excess(sw_min(sw_os_file_size_limit(), INT64_MAX), offset);
    int error = size > room ? EFBIG : sw_os_file_allocate(file->descriptor, offset, size);
    if (error && error != EOPNOTSUPP)
        return sw_file_fail(file, "claim space for", offset, error);
    if (file->named && offset <= file->claimed)
        file->claimed = sw_max(file->claimed, offset + size);
    return SW_OK;
}

void sw_file_deallocate(sw_file *file, uint64_t offset, uint64_t size) {
    if (!sw_file_is_inherited(file))
        sw_os_file_punch_hole(file->descriptor, offset, size);
}
