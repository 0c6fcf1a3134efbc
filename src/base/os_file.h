/* Files and descriptors, from the operating system. Calls that can fail return 0 or an errno and
 * record no message, since only the caller knows what the file is for. Every descriptor is closed
 * on exec, and no call raises SIGXFSZ. */
#ifndef SW_BASE_OS_FILE_H
#define SW_BASE_OS_FILE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Opens a new file in `folder` that only its owner can read and that goes with its descriptor.
 * With `direct`, EINVAL means that the file system refuses direct I/O. */
int sw_os_file_create_nameless(const char *folder, bool direct, int *descriptor);
/* Makes a file that must not exist, with the permissions that the umask leaves. */
int sw_os_file_create_new(const char *path, int *descriptor);
/* Opens a regular file for reading. A folder gives EISDIR; a pipe, socket or device ENXIO. */
int sw_os_file_open(const char *path, int *descriptor, uint64_t *bytes);
void sw_os_file_close(int descriptor);

typedef struct sw_os_file_facts {
    uint64_t device;
    uint64_t inode;
    uint64_t bytes;
    uint64_t block_bytes;
} sw_os_file_facts;

static inline bool sw_os_file_is_same(const sw_os_file_facts *a, const sw_os_file_facts *b) {
    return a->device == b->device && a->inode == b->inode;
}

/* Both take only a regular file, as sw_os_file_open does. For writing, a missing one is made. */
int sw_os_file_examine(const char *path, sw_os_file_facts *facts);
int sw_os_file_open_regular(const char *path, bool writing, int *descriptor,
                            sw_os_file_facts *facts);

/* Whether the file's system keeps its contents in memory, as tmpfs does. */
bool sw_os_file_is_in_memory(int descriptor);

/* What direct I/O on the file needs of addresses, offsets and sizes alike: 0 if the file has no
 * direct I/O, and `otherwise` if the system does not say. */
size_t sw_os_file_direct_alignment(int descriptor, size_t otherwise);

/* Sends later transfers through the page cache, without reading ahead. */
int sw_os_file_use_page_cache(int descriptor);
/* Makes later transfers direct. EINVAL means that the file system refuses. */
int sw_os_file_bypass_page_cache(int descriptor);

/* The offset at which this process's writes stop (RLIMIT_FSIZE). */
uint64_t sw_os_file_size_limit(void);

/* Both give EOPNOTSUPP where the file system cannot do it. */
int sw_os_file_allocate(int descriptor, uint64_t offset, uint64_t size);
int sw_os_file_punch_hole(int descriptor, uint64_t offset, uint64_t size);

/* Sets the file's length. That frees the space beyond it, whoever else has the file open. */
int sw_os_file_truncate(int descriptor, uint64_t bytes);

/* After a failure the data may be gone, even if a second call succeeds. */
int sw_os_file_sync(int descriptor);
/* Gives the failure of earlier writes that a file system such as NFS reports only at a close. */
int sw_os_file_flush(int descriptor);

/* One blocking call each. They return the bytes moved, which may be fewer than `size`, or a
 * negated errno. */
int64_t sw_os_file_read(int descriptor, void *buffer, size_t size, uint64_t offset);
int64_t sw_os_file_write(int descriptor, const void *buffer, size_t size, uint64_t offset);

/* Sends written pages of the page cache on their way to the disk, and does not wait for them. */
void sw_os_file_start_writeback(int descriptor);

/* An event is a descriptor that is readable from a signal until the next wait. */
int sw_os_event_create(int *descriptor);
void sw_os_event_signal(int descriptor);
void sw_os_event_wait(int descriptor);

#endif
