/* Folders and the names in them, from the operating system. As in os_file.h, calls that can fail
 * return 0 or an errno and record no message. */
#ifndef SW_BASE_OS_FOLDER_H
#define SW_BASE_OS_FOLDER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Makes a folder and its parents. One that exists, or that another process makes meanwhile, is
 * fine. */
int sw_os_folder_create(const char *path);

/* Makes a folder's entries durable. A file system that has no such call passes. */
int sw_os_folder_sync(const char *path);

/* Visits each name but "." and "..", until `visit` returns false. */
int sw_os_folder_list(const char *path, bool (*visit)(void *user, const char *name), void *user);

/* Gives a descriptor for the locks below. They belong to the descriptor, so two in one process meet
 * as those of two processes do. None of them waits. A forked child does not have the descriptor. */
int sw_os_folder_open(const char *path, int *descriptor);
/* Drops its locks too. A negative descriptor is ignored. */
void sw_os_folder_close(int descriptor);

/* An exclusive lock. EWOULDBLOCK if another descriptor has it. */
int sw_os_folder_lock(int descriptor);

/* Numbered marks that any number of descriptors may hold, whoever has the lock. */
int sw_os_folder_hold(int descriptor, uint32_t mark);
void sw_os_folder_let_go(int descriptor, uint32_t mark);
/* Whether another descriptor holds the mark. False where the file system has no such marks. */
bool sw_os_folder_is_held(int descriptor, uint32_t mark);

/* Follows symbolic links. Either result may be NULL. */
int sw_os_path_inspect(const char *path, bool *is_folder, uint64_t *bytes);
/* Whether the path leads to a pipe, socket or device. */
bool sw_os_path_is_special(const char *path);

/* Puts the working directory before a relative path, unless this user cannot reach it by its name.
 * An empty path gives ENOENT. */
int sw_os_path_absolute(const char *path, char *absolute, size_t size);

typedef struct sw_os_identity {
    uint64_t device;
    uint64_t inode;
} sw_os_identity;

int sw_os_path_identify(const char *path, sw_os_identity *identity);

/* Durably gives `to` the permissions of `from`, and its owner and group, as far as this process and
 * the file system can. */
int sw_os_file_copy_access(const char *from, const char *to);

/* Atomically replaces what is at `to`. On a network file system it may fail and yet be done. */
int sw_os_file_rename(const char *from, const char *to);
int sw_os_file_remove(const char *path);

#endif
