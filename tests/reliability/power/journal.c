#include "journal.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/os_file.h"
#include "table/support/fault.h"

enum {
    HOLD_UP_MICROSECONDS = 500
};

static journal record;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool recording;
static pthread_t owner;
static ino_t inodes[MOST_NODES];

static _Atomic mishap planned;
static fault countdown;
static atomic_bool happened;

const journal *start_journal(const char *root) {
    for (size_t i = 0; i < record.count; i++)
        free(record.events[i].data.bytes);
    struct stat about;
    assert_int_equal(mkdir(root, 0777), 0);
    assert_int_equal(stat(root, &about), 0);
    record.count = 0;
    record.nodes = 1;
    record.is_folder[ROOT] = true;
    inodes[ROOT] = about.st_ino;
    owner = pthread_self();
    recording = true;
    return &record;
}

void stop_journal(void) {
    recording = false;
}

void plan_mishap(mishap kind, int delay) {
    planned = kind;
    arm(&countdown, delay, 1);
}

bool end_mishap(void) {
    heal(&countdown);
    return atomic_exchange(&happened, false);
}

/* Nodes. What is outside the root, or has no name, is NO_NODE. */

static int find_node(const struct stat *about) {
    int found = NO_NODE;
    pthread_mutex_lock(&mutex);
    for (int node = 0; about->st_nlink > 0 && node < record.nodes; node++)
        if (inodes[node] == about->st_ino)
            found = node;
    pthread_mutex_unlock(&mutex);
    return found;
}

static int node_behind(int descriptor) {
    struct stat about;
    return recording && fstat(descriptor, &about) == 0 ? find_node(&about) : NO_NODE;
}

static int node_at(const char *path) {
    struct stat about;
    return recording && stat(path, &about) == 0 ? find_node(&about) : NO_NODE;
}

static int folder_of(const char *path) {
    char copy[PATH_MAX];
    (void)snprintf(copy, sizeof copy, "%s", path);
    return node_at(dirname(copy));
}

/* Recording */

static void note(event happening) {
    pthread_mutex_lock(&mutex);
    if (record.count == MOST_EVENTS)
        abort();
    record.events[record.count++] = happening;
    pthread_mutex_unlock(&mutex);
}

static void note_entry(int folder, const char *path, int target) {
    if (folder == NO_NODE)
        return;
    event entry = {.kind = ENTRY, .node = folder, .target = target};
    (void)snprintf(entry.name, sizeof entry.name, "%s", base_name(path));
    note(entry);
}

/* The inode may be that of a file which is gone. */
static void note_birth(int folder, const char *path) {
    struct stat about;
    if (!recording || stat(path, &about) != 0)
        return;
    int former = find_node(&about);
    int node = NO_NODE;
    pthread_mutex_lock(&mutex);
    if (former != NO_NODE)
        inodes[former] = 0;
    if (folder != NO_NODE) {
        if (record.nodes == MOST_NODES)
            abort();
        node = record.nodes++;
        inodes[node] = about.st_ino;
        record.is_folder[node] = S_ISDIR(about.st_mode);
    }
    pthread_mutex_unlock(&mutex);
    note_entry(folder, path, node);
}

static void note_length(int node, int descriptor) {
    struct stat about;
    if (node != NO_NODE && fstat(descriptor, &about) == 0)
        note((event){.kind = RESIZE, .node = node, .offset = (size_t)about.st_size});
}

static bool comes_about(void) {
    if (!strikes(&countdown))
        return false;
    happened = true;
    errno = EIO;
    return true;
}

static bool is_killed(int node) {
    errno = EIO;
    return node != NO_NODE && planned == KILLED_AT_SYNC && happened;
}

/* The calls */

WRAPPED(open);
WRAPPED(mkdir);
WRAPPED(rename);
WRAPPED(unlink);
WRAPPED(pwrite);
WRAPPED(ftruncate);
WRAPPED(fallocate);
WRAPPED(fsync);
WRAPPED(sw_os_file_bypass_page_cache);

int __wrap_open(const char *path, int flags, ...) {
    va_list more;
    va_start(more, flags);
    mode_t mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(more, mode_t) : 0;
    va_end(more);
    if (!(flags & O_EXCL) || !(flags & O_CREAT))
        return __real_open(path, flags, mode);
    int folder = folder_of(path);
    int descriptor = is_killed(folder) ? -1 : __real_open(path, flags, mode);
    if (descriptor >= 0)
        note_birth(folder, path);
    return descriptor;
}

int __wrap_mkdir(const char *path, mode_t mode) {
    int folder = folder_of(path);
    if (is_killed(folder) || __real_mkdir(path, mode) != 0)
        return -1;
    note_birth(folder, path);
    return 0;
}

int __wrap_rename(const char *from, const char *to) {
    int node = node_at(from);
    if (is_killed(node) || __real_rename(from, to) != 0)
        return -1;
    note_entry(folder_of(to), to, node);
    note_entry(folder_of(from), from, NO_NODE);
    return planned == RENAME_SEEMS_TO_FAIL && comes_about() ? -1 : 0;
}

int __wrap_unlink(const char *path) {
    int folder = folder_of(path);
    if (is_killed(folder) || __real_unlink(path) != 0)
        return -1;
    note_entry(folder, path, NO_NODE);
    return 0;
}

ssize_t __wrap_pwrite(int descriptor, const void *bytes, size_t size, off_t offset) {
    int node = node_behind(descriptor);
    if (node != NO_NODE && !pthread_equal(pthread_self(), owner))
        usleep(HOLD_UP_MICROSECONDS);
    ssize_t written = is_killed(node) ? -1 : __real_pwrite(descriptor, bytes, size, offset);
    if (written > 0 && node != NO_NODE) {
        contents data = {(size_t)written, memcpy(allocate(size), bytes, size)};
        note((event){.kind = WRITE, .node = node, .offset = (size_t)offset, .data = data});
    }
    return written;
}

int __wrap_ftruncate(int descriptor, off_t length) {
    int node = node_behind(descriptor);
    if (is_killed(node) || __real_ftruncate(descriptor, length) != 0)
        return -1;
    note_length(node, descriptor);
    return 0;
}

int __wrap_fallocate(int descriptor, int mode, off_t offset, off_t length) {
    int node = node_behind(descriptor);
    if (is_killed(node) || __real_fallocate(descriptor, mode, offset, length) != 0)
        return -1;
    note_length(node, descriptor);
    return 0;
}

int __wrap_fsync(int descriptor) {
    int node = node_behind(descriptor);
    if (node == NO_NODE)
        return 0;
    bool fails = planned != RENAME_SEEMS_TO_FAIL && comes_about();
    if (is_killed(node))
        return -1;
    errno = EINTR;
    if (fails && planned == SYNC_IS_INTERRUPTED)
        return -1;
    note((event){.kind = fails ? FAILED_SYNC : SYNC, .node = node});
    errno = EIO;
    return fails ? -1 : 0;
}

/* The page cache is much quicker, so only the long form records direct I/O. */
int __wrap_sw_os_file_bypass_page_cache(int descriptor) {
    return recording && soaking() ? __real_sw_os_file_bypass_page_cache(descriptor) : EINVAL;
}
