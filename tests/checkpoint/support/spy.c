#include "spy.h"

#include <errno.h>
#include <pthread.h>
#include <sys/stat.h>

#include "base/error.h"
#include "base/os_file.h"
#include "base/os_folder.h"
#include "base/os_memory.h"

spy_state spy = {.failing.error = ENOSPC};
static pthread_mutex_t recording = PTHREAD_MUTEX_INITIALIZER;

ino_t inode_of(const char *path) {
    struct stat about;
    return stat(path, &about) == 0 ? about.st_ino : 0;
}

static ino_t inode_behind(int descriptor) {
    struct stat about;
    return fstat(descriptor, &about) == 0 ? about.st_ino : 0;
}

static bool refuses(call_kind kind, ino_t file) {
    if (spy.failing.error != ENOMEM && strikes(&spy.failing)) {
        spy.failed++;
        return true;
    }
    pthread_mutex_lock(&recording);
    if (spy.count < MOST_CALLS)
        spy.calls[spy.count++] = (call){kind, file};
    pthread_mutex_unlock(&recording);
    return false;
}

/* For a function that returns 0 or an errno. */
#define SPY_ON(name, parameters, arguments, kind, file)                           \
    WRAPPED(name);                                                                \
    int __wrap_##name parameters {                                                \
        return refuses(kind, file) ? spy.failing.error : __real_##name arguments; \
    }

SPY_ON(sw_os_file_create_new, (const char *path, int *made), (path, made), CALL_CREATE, 0)
SPY_ON(sw_os_file_open, (const char *path, int *opened, uint64_t *bytes), (path, opened, bytes),
       CALL_OTHER, 0)
SPY_ON(sw_os_file_allocate, (int file, uint64_t offset, uint64_t size), (file, offset, size),
       CALL_WRITE, inode_behind(file))
SPY_ON(sw_os_file_truncate, (int file, uint64_t bytes), (file, bytes), CALL_WRITE,
       inode_behind(file))
SPY_ON(sw_os_file_rename, (const char *from, const char *to), (from, to), CALL_RENAME,
       inode_of(from))
SPY_ON(sw_os_file_remove, (const char *path), (path), CALL_REMOVE, inode_of(path))
SPY_ON(sw_os_folder_create, (const char *path), (path), CALL_OTHER, 0)
SPY_ON(sw_os_folder_open, (const char *path, int *opened), (path, opened), CALL_OTHER, 0)
SPY_ON(sw_os_folder_list, (const char *path, bool (*visit)(void *, const char *), void *user),
       (path, visit, user), CALL_OTHER, 0)

WRAPPED(sw_os_file_sync);
WRAPPED(sw_os_folder_sync);
WRAPPED(sw_os_file_write);
WRAPPED(sw_os_file_read);

int __wrap_sw_os_file_sync(int descriptor) {
    return refuses(CALL_SYNC, inode_behind(descriptor)) ? spy.failing.error : 0;
}

int __wrap_sw_os_folder_sync(const char *path) {
    return refuses(CALL_SYNC_FOLDER, inode_of(path)) ? spy.failing.error : 0;
}

int64_t __wrap_sw_os_file_write(int descriptor, const void *buffer, size_t size, uint64_t offset) {
    return refuses(CALL_WRITE, inode_behind(descriptor))
               ? -spy.failing.error
               : __real_sw_os_file_write(descriptor, buffer, size, offset);
}

int64_t __wrap_sw_os_file_read(int descriptor, void *buffer, size_t size, uint64_t offset) {
    return refuses(CALL_OTHER, 0) ? -spy.failing.error
                                  : __real_sw_os_file_read(descriptor, buffer, size, offset);
}

WRAPPED(sw_os_file_bypass_page_cache);

int __wrap_sw_os_file_bypass_page_cache(int descriptor) {
    return spy.direct ? __real_sw_os_file_bypass_page_cache(descriptor) : EINVAL;
}

WRAPPED(sw_os_allocate);

void *__wrap_sw_os_allocate(size_t bytes) {
    if (spy.failing.error != ENOMEM || !strikes(&spy.failing))
        return __real_sw_os_allocate(bytes);
    spy.failed++;
    (void)sw_fail_errno(SW_ERROR_SYSTEM, ENOMEM, "%s", strerror(ENOMEM));
    return NULL;
}
