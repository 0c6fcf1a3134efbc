/* The two ways in which a move may be turned down: a spent budget, and a full disk. */
#include <errno.h>
#include <sys/stat.h>

#include "base/os_file.h"
#include "moves.h"
#include "table/support/fault.h"

enum {
    MEAN_FAILURES_PER_FULL_DISK = 12
};

static atomic_bool disk_is_full;

/* Only swap files have no name. Checkpoints are on another disk, as it were. */
static bool has_no_space(int descriptor) {
    struct stat file;
    return PEEK(disk_is_full) && fstat(descriptor, &file) == 0 && file.st_nlink == 0;
}

WRAPPED(sw_os_file_allocate);
WRAPPED(sw_os_file_write);

int __wrap_sw_os_file_allocate(int descriptor, uint64_t offset, uint64_t size) {
    return has_no_space(descriptor) ? ENOSPC : __real_sw_os_file_allocate(descriptor, offset, size);
}

int64_t __wrap_sw_os_file_write(int descriptor, const void *buffer, size_t size, uint64_t offset) {
    return has_no_space(descriptor) ? -ENOSPC
                                    : __real_sw_os_file_write(descriptor, buffer, size, offset);
}

void fill_the_disk(actor *a) {
    if (a->world->scene.disk_fills)
        POKE(disk_is_full, true);
}

void free_the_disk(void) {
    POKE(disk_is_full, false);
}

bool met_full_disk(actor *a, sw_status status) {
    a->status = status;
    if (status != SW_ERROR_IO || !a->world->scene.disk_fills)
        return false;
    expect_message(strerror(ENOSPC));
    assert_int_equal(sw_last_errno(), ENOSPC);
    a->full_disks++;
    TALLY(a->world->full_disks, 1);
    if (draw(a, MEAN_FAILURES_PER_FULL_DISK) == 0)
        free_the_disk();
    return true;
}

bool was_refused(actor *a, const char *file, int line) {
    if (a->status == SW_OK)
        return false;
    const char *setting = strstr(sw_last_error(), "device_mem_size") ? "" : "offload_";
    check_status(a->status, SW_ERROR_BUDGET, setting, a->doing, file, line);
    TALLY(a->world->refusals, 1);
    return true;
}
