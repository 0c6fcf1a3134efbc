#include "base/os_folder.h"

#include <dirent.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/os_call.h"

static int create_one_folder(const char *path) {
    int error = sw_os_error_of(mkdir(path, 0777));
    /* Some file systems report a lack of permission before they notice that the name is taken. */
    struct stat found;
    if (error && stat(path, &found) == 0)
        return S_ISDIR(found.st_mode) ? 0 : ENOTDIR;
    return error == EEXIST ? errno : error;
}

int sw_os_folder_create(const char *path) {
    char parent[PATH_MAX];
    size_t length = strlen(path);
    if (length >= sizeof parent)
        return ENAMETOOLONG;
    for (size_t end = 1; end < length; end++) {
        if (path[end] != '/')
            continue;
        memcpy(parent, path, end);
        parent[end] = '\0';
        int error = create_one_folder(parent);
        if (error)
            return error;
    }
    return create_one_folder(path);
}

static int sync_and_close(int descriptor) {
    int error = SW_OS_RETRY(fsync(descriptor));
    close(descriptor);
    return error;
}

int sw_os_folder_sync(const char *path) {
    int descriptor;
    int error = sw_os_open(path, O_RDONLY | O_DIRECTORY, 0, &descriptor);
    if (error)
        return error;
    error = sync_and_close(descriptor);
    return error == EINVAL ? 0 : error;
}

int sw_os_folder_list(const char *path, bool (*visit)(void *user, const char *name), void *user) {
    DIR *folder = opendir(path);
    if (!folder)
        return errno;
    int error = 0;
    for (bool going = true; going;) {
        errno = 0;
        const struct dirent *entry = readdir(folder);
        if (!entry) {
            error = errno;
            break;
        }
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            going = visit(user, entry->d_name);
    }
    closedir(folder);
    return error;
}

/* Locks last while any copy of their descriptor is open. A forked worker that outlived its killed
 * parent would hold back every later save, so a child closes its copies at once. */

enum {
    WORD_BITS = 64,
    MOST_TRACKED = 1 << 20, /* The kernel's default limit on descriptors. */
};

static pthread_mutex_t tracking = PTHREAD_MUTEX_INITIALIZER;
static uint64_t tracked[MOST_TRACKED / WORD_BITS];
static int tracked_words;

static uint64_t bit_of(int descriptor) {
    return UINT64_C(1) << descriptor % WORD_BITS;
}

static void lock_tracking(void) {
    pthread_mutex_lock(&tracking);
}

static void unlock_tracking(void) {
    pthread_mutex_unlock(&tracking);
}

static void close_inherited(void) {
    for (int word = 0; word < tracked_words; word++)
        for (; tracked[word] != 0; tracked[word] &= tracked[word] - 1)
            close(word * WORD_BITS + __builtin_ctzll(tracked[word]));
    unlock_tracking();
}

static void watch_forks(void) {
    pthread_atfork(lock_tracking, unlock_tracking, close_inherited);
}

int sw_os_folder_open(const char *path, int *descriptor) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    lock_tracking();
    int error = sw_os_open(path, O_RDONLY | O_DIRECTORY, 0, descriptor);
    if (!error && *descriptor < MOST_TRACKED) {
        int word = *descriptor / WORD_BITS;
        tracked[word] |= bit_of(*descriptor);
        tracked_words = word < tracked_words ? tracked_words : word + 1;
    }
    unlock_tracking();
    return error;
}

int sw_os_folder_lock(int descriptor) {
    return sw_os_error_of(flock(descriptor, LOCK_EX | LOCK_NB));
}

/* A mark is a byte. A length of 0 reaches to the end. */
static int set_hold(int descriptor, short type, off_t start, off_t length) {
    struct flock bytes = {.l_type = type, .l_whence = SEEK_SET, .l_start = start, .l_len = length};
    return sw_os_error_of(fcntl(descriptor, F_OFD_SETLK, &bytes));
}

int sw_os_folder_hold(int descriptor, uint32_t mark) {
    return set_hold(descriptor, F_RDLCK, mark, 1);
}

void sw_os_folder_let_go(int descriptor, uint32_t mark) {
    set_hold(descriptor, F_UNLCK, mark, 1);
}

bool sw_os_folder_is_held(int descriptor, uint32_t mark) {
    struct flock byte = {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = mark, .l_len = 1};
    return fcntl(descriptor, F_OFD_GETLK, &byte) == 0 && byte.l_type != F_UNLCK;
}

/* The locks are dropped first, since a child that is about to exec may still have a copy. */
void sw_os_folder_close(int descriptor) {
    if (descriptor < 0)
        return;
    set_hold(descriptor, F_UNLCK, 0, 0);
    flock(descriptor, LOCK_UN);
    lock_tracking();
    if (descriptor < MOST_TRACKED)
        tracked[descriptor / WORD_BITS] &= ~bit_of(descriptor);
    close(descriptor);
    unlock_tracking();
}

int sw_os_path_inspect(const char *path, bool *is_folder, uint64_t *bytes) {
    struct stat found;
    if (stat(path, &found) != 0)
        return errno;
    if (is_folder)
        *is_folder = S_ISDIR(found.st_mode);
    if (bytes)
        *bytes = (uint64_t)found.st_size;
    return 0;
}

bool sw_os_path_is_special(const char *path) {
    struct stat found;
    return stat(path, &found) == 0 && !S_ISREG(found.st_mode) && !S_ISDIR(found.st_mode);
}

int sw_os_path_absolute(const char *path, char *absolute, size_t size) {
    char working[PATH_MAX] = "";
    if (path[0] == '\0')
        return ENOENT;
    if (path[0] != '/' && !getcwd(working, sizeof working))
        return errno == ERANGE ? ENAMETOOLONG : errno;
    /* Below a folder that is closed to this user, only a relative path leads anywhere. */
    if (path[0] != '/' && faccessat(AT_FDCWD, working, F_OK, AT_EACCESS) != 0 && errno == EACCES)
        working[0] = '\0';
    int length = snprintf(absolute, size, "%s%s%s", working, strlen(working) > 1 ? "/" : "", path);
    return length < 0 || (size_t)length >= size ? ENAMETOOLONG : 0;
}

int sw_os_path_identify(const char *path, sw_os_identity *identity) {
    struct stat found;
    if (stat(path, &found) != 0)
        return errno;
    *identity = (sw_os_identity){found.st_dev, found.st_ino};
    return 0;
}

static int set_access(int descriptor, const struct stat *wanted) {
    mode_t mode = wanted->st_mode & ACCESSPERMS;
    /* Only root may give a file away. Another group than the old gets no more than anybody. */
    if (fchown(descriptor, wanted->st_uid, wanted->st_gid) != 0 &&
        fchown(descriptor, (uid_t)-1, wanted->st_gid) != 0)
        mode &= ~S_IRWXG | (mode & S_IRWXO) << 3;
    int error = sw_os_error_of(fchmod(descriptor, mode));
    return error == EPERM || error == EOPNOTSUPP || error == ENOSYS ? 0 : error;
}

int sw_os_file_copy_access(const char *from, const char *to) {
    struct stat wanted;
    struct stat present;
    if (stat(from, &wanted) != 0 || stat(to, &present) != 0)
        return errno;
    if (wanted.st_mode == present.st_mode && wanted.st_uid == present.st_uid &&
        wanted.st_gid == present.st_gid)
        return 0;
    int descriptor;
    int error = sw_os_open(to, O_RDONLY | O_NOFOLLOW, 0, &descriptor);
    if (error)
        return error;
    error = set_access(descriptor, &wanted);
    int sync_error = sync_and_close(descriptor);
    return error ? error : sync_error;
}

int sw_os_file_rename(const char *from, const char *to) {
    return sw_os_error_of(rename(from, to));
}

int sw_os_file_remove(const char *path) {
    return sw_os_error_of(unlink(path));
}
