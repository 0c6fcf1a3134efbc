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

/* Gives a descriptor for the locks below, to be closed with sw_os_file_close. The locks belong to
 * the descriptor, so two in one process meet as those of two processes do. None of them waits. */
int sw_os_folder_open(const char *path, int *descriptor);

/* An exclusive lock. EWOULDBLOCK if another descriptor has it. */
int sw_os_folder_lock(int descriptor);

/* Numbered marks that any number of descriptors may hold, whoever has the lock. */
int sw_os_folder_hold(int descriptor, uint32_t mark);
void sw_os_folder_let_go(int descriptor, uint32_t mark);
/* Whether another descriptor holds the mark. False where the file system has no such marks. */
bool sw_os_folder_is_held(int descriptor, uint32_t mark);

/* Drops all of them. Closing would not, while a forked child has a copy of the descriptor; and a
 * child that calls this drops its parent's. */
void sw_os_folder_release(int descriptor);

/* Follows symbolic links. Either result may be NULL. */
int sw_os_path_inspect(const char *path, bool *is_folder, uint64_t *bytes);
/* Whether the path leads to a pipe, socket or device. */
bool sw_os_path_is_special(const char *path);

/* Puts the working directory before a relative path. An empty one gives ENOENT. */
int sw_os_path_absolute(const char *path, char *absolute, size_t size);

/* Atomically replaces what is at `to`. */
int sw_os_file_rename(const char *from, const char *to);
int sw_os_file_remove(const char *path);

#endif
