/* What scratch files and named files have in common. */
#include <errno.h>
#include <string.h>

#include "base/numbers.h"
#include "base/os_file.h"
#include "base/os_memory.h"
#include "base/os_thread.h"
#include "queue/file_state.h"

enum {
    MOST_DIRTY_BYTES = 1 << 20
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

sw_status sw_file_fail(const sw_file *file, const char *step, uint64_t offset, int error) {
    return file->named ? sw_named_file_fail(file, step, offset, error)
                       : sw_scratch_file_fail(file, step, offset, error);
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

/* A control group of version 1 kills a process whose memory is full of pages that are not yet on
 * their way to the disk. The ragged ends of direct writes are left to the system. */
void sw_file_note_cached_write(sw_file *file, uint32_t bytes) {
    if (bytes < SW_FILE_MAX_ALIGNMENT ||
        atomic_fetch_add(&file->dirty_bytes, bytes) + bytes < MOST_DIRTY_BYTES)
        return;
    file->dirty_bytes = 0;
    sw_os_file_start_writeback(file->descriptor);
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

const char *sw_file_path(const sw_file *file) {
    return file->path;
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
