/* A swap file: how it is opened, when it gives up direct I/O, and how its failures read. */
#ifndef SW_IO_FILE_H
#define SW_IO_FILE_H

#include "io/io.h"

/* In place of an errno: a read met the end of the file. ENODATA would not do, since it is how Linux
 * reports an unreadable sector. */
#define SW_IO_END_OF_FILE 0x10000

struct sw_io_file {
    int descriptor;
    atomic_bool direct; /* Only ever goes from true to false. */
    size_t alignment;
    unsigned generation; /* Of the process that made it. */
    sw_logger logger;
    char folder[];
};

sw_status sw_io_file_create(const char *folder, sw_logger logger, sw_io_file **file);

/* Whether the file was made by a process that this one is a fork of. */
bool sw_io_file_is_inherited(const sw_io_file *file);

/* Gives up direct I/O, and warns the first time. Returns 0 or an errno. */
int sw_io_file_fall_back(sw_io_file *file);

/* Records that `step`, such as "write to", failed at `offset`, with an errno or SW_IO_END_OF_FILE.
 */
sw_status sw_io_file_fail(const sw_io_file *file, const char *step, uint64_t offset, int error);
sw_status sw_io_file_fail_inherited(void);

#endif
