#include "mounts.h"

#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cases.h"
#include "cli/shell.h"

#define MOUNT_POINT "disk"
#define BALLAST "ballast"
#define MAKE_EXT "mke2fs -q -m 0 -b 4096 -N 64 -E nodiscard,lazy_journal_init=1"

enum {
    MOST_BALLAST_FILES = 1000
};

static const struct image {
    const char *kind;
    const char *size;
    const char *maker;
    const char *options;
} images[] = {
    {"ext4", "64M", MAKE_EXT " -t ext4", "loop"},
    {"journalled ext4", "64M", MAKE_EXT " -t ext4", "loop,data=journal"},
    {"ext2", "64M", MAKE_EXT " -t ext2", "loop"},
    {"xfs", "300M", "mkfs.xfs -q", "loop"},
    {"btrfs", "200M", "mkfs.btrfs -q", "loop"},
};

static bool are_private;

static void write_own_setting(const char *path, const char *text) {
    int file = open(path, O_WRONLY);
    ALLOWED(write(file, text, strlen(text)));
    close(file);
}

/* An ordinary user may mount in a user namespace of their own. */
static void enter_user_namespace(void) {
    char user[32];
    char group[32];
    (void)snprintf(user, sizeof user, "0 %u 1", geteuid());
    (void)snprintf(group, sizeof group, "0 %u 1", getegid());
    ALLOWED(unshare(CLONE_NEWUSER));
    write_own_setting("/proc/self/setgroups", "deny");
    write_own_setting("/proc/self/uid_map", user);
    write_own_setting("/proc/self/gid_map", group);
}

void keep_mounts_private(void) {
    if (geteuid() != 0)
        enter_user_namespace();
    ALLOWED(unshare(CLONE_NEWNS));
    ALLOWED(mount("none", "/", "none", MS_REC | MS_PRIVATE, NULL));
    are_private = true;
}

/* The loop device is freed when the mount goes. */
static void mount_image(const struct image *wanted) {
    if (await(start("PATH=$PATH:/usr/sbin:/sbin; truncate -s %s image && %s image && "
                    "mount -n -o %s image " MOUNT_POINT,
                    wanted->size, wanted->maker, wanted->options)) != 0)
        skip_case("cannot mount an image of %s: %s", wanted->kind, latest.err);
}

static void mount_kind(const char *kind) {
    for (size_t i = 0; i < COUNT_OF(images); i++) {
        if (strcmp(kind, images[i].kind) == 0) {
            mount_image(&images[i]);
            return;
        }
    }
    const char *options = strcmp(kind, "tmpfs") == 0 ? "size=64m,nr_inodes=64" : NULL;
    ALLOWED(mount(kind, MOUNT_POINT, kind, 0, options));
}

void enter_file_system(const char *kind) {
    keep_mounts_private();
    DONE(mkdir(MOUNT_POINT, 0777));
    mount_kind(kind);
    DONE(chdir(MOUNT_POINT));
}

void mount_read_only(const char *path) {
    assert_true(are_private);
    ALLOWED(mount(path, path, "none", MS_BIND, NULL));
    ALLOWED(mount("none", path, "none", MS_REMOUNT | MS_BIND | MS_RDONLY, NULL));
}

void unmount(const char *path) {
    DONE(umount2(path, MNT_DETACH));
}

/* Ballast */

static uint64_t length_of(int file) {
    struct stat about;
    DONE(fstat(file, &about));
    return (uint64_t)about.st_size;
}

/* posix_fallocate writes where the file system cannot claim. */
void leave_bytes(uint64_t bytes) {
    int file = open(BALLAST, O_RDWR | O_CREAT, 0600);
    DONE(file);
    for (uint64_t more = 16 * MIB; more >= 4 * KIB;) {
        int error = posix_fallocate(file, (off_t)length_of(file), (off_t)more);
        if (error) {
            assert_int_equal(error, ENOSPC);
            more /= 4;
        }
    }
    AT_MOST(bytes, length_of(file));
    DONE(ftruncate(file, (off_t)(length_of(file) - bytes)));
    close(file);
}

static size_t ballast_files;

static const char *ballast_file(size_t number) {
    static char name[32];
    (void)snprintf(name, sizeof name, BALLAST "-%zu", number);
    return name;
}

void leave_inodes(uint64_t count) {
    while (mknod(ballast_file(ballast_files), S_IFREG | 0600, 0) == 0)
        AT_MOST(++ballast_files, MOST_BALLAST_FILES);
    assert_int_equal(errno, ENOSPC);
    for (uint64_t i = 0; i < count; i++)
        DONE(unlink(ballast_file(--ballast_files)));
}

void remove_ballast(void) {
    (void)unlink(BALLAST);
    while (ballast_files > 0)
        DONE(unlink(ballast_file(--ballast_files)));
}
