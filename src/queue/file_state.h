/* A file from within this layer: when it gives up direct I/O, and how its failures read. */
#ifndef SW_QUEUE_FILE_STATE_H
#define SW_QUEUE_FILE_STATE_H

#include <stdatomic.h>

#include "queue/file.h"

/* In place of an errno: a read met the end of the file. ENODATA would not do, since it is how Linux
 * reports an unreadable sector. */
#define SW_END_OF_FILE 0x10000

struct sw_file {
    int descriptor;
    atomic_bool direct;           /* Only ever goes from true to false. */
    _Atomic uint64_t dirty_bytes; /* Written to the page cache since writeback was last started. */
    size_t alignment;
    unsigned generation; /* Of the process that made it. */
    bool in_memory;
    atomic_bool warned;

    bool named;              /* The next three are only for a named file. */
    _Atomic uint64_t length; /* As sw_file_length gives it. */
    uint64_t claimed;        /* Space is claimed from the start up to here. */
    int sync_error;

    char path[];
};

/* A file that has no descriptor yet. NULL is SW_ERROR_SYSTEM. */
sw_file *sw_file_new(const char *path);

/* Whether the file was made by a process that this one is a fork of. */
bool sw_file_is_inherited(const sw_file *file);

/* Gives up direct I/O. Returns 0 or an errno. */
int sw_file_fall_back(sw_file *file);
void sw_file_note_cached_write(sw_file *file, uint32_t bytes);

/* Records that `step`, such as "write to", failed at `offset`, with an errno or SW_END_OF_FILE.
 */
sw_status sw_file_fail(const sw_file *file, const char *step, uint64_t offset, int error);
sw_status sw_file_fail_inherited(void);

/* What to do if `error` is a lack of descriptors or of the kernel's memory; else `otherwise`. */
const char *sw_queue_shortage_remedy(int error, const char *otherwise);

/* sw_file_fail, for each kind. */
sw_status sw_scratch_file_fail(const sw_file *file, const char *step, uint64_t offset, int error);
sw_status sw_named_file_fail(const sw_file *file, const char *step, uint64_t offset, int error);

/* Notes that a write to a named file has reached `end`. */
void sw_named_file_reach(sw_file *file, uint64_t end);

#endif
