/* File systems that only this process and its children see, and that go with them. */
#ifndef TESTS_SURROUNDINGS_MOUNTS_H
#define TESTS_SURROUNDINGS_MOUNTS_H

#include <stdint.h>

/* Mounts a new file system of 64 MiB, or of its kind's least size, with few inodes where that can
 * be chosen, and makes it the working directory. `kind` is one of:
 *
 *   tmpfs, ramfs       in memory; ramfs also lacks fallocate and O_DIRECT
 *   ext4, xfs, btrfs   an image on a loop device
 *   ext2               the same, without fallocate
 *   journalled ext4    the same, where O_DIRECT is accepted and ignored */
void enter_file_system(const char *kind);

/* For a process with one thread, before it calls the next. */
void keep_mounts_private(void);
/* Mounts a folder on itself. */
void mount_read_only(const char *path);
void unmount(const char *path);

/* Ballast in the working directory's file system, which takes all but that much of it. */
void leave_bytes(uint64_t bytes);
void leave_inodes(uint64_t count);
void remove_ballast(void);

#endif
