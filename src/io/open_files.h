/* The files that started transfers are using. Each is shared by its transfers and closed with the
 * last of them, so that an idle handle holds no descriptor, and a deleted file keeps no space. */
#ifndef SW_IO_OPEN_FILES_H
#define SW_IO_OPEN_FILES_H

#include "base/os_file.h"
#include "queue/queue.h"

enum {
    SW_MOST_OPEN_FILES = 32
};

typedef struct sw_open_file {
    sw_os_file_facts facts; /* When it was opened. */
    sw_file_direction direction;
    size_t users;

    /* Reads use only `direct`, where there is one. Writes send the ragged ends of a range through
     * `cached`: the kernel then merges them into their blocks, whoever else writes there, and sets
     * the file's length to the byte. */
    sw_file *direct;
    sw_file *cached;
    size_t block_bytes; /* The unit in which the page cache holds the file. */
} sw_open_file;

/* Starts zeroed. */
typedef struct sw_open_files {
    sw_open_file files[SW_MOST_OPEN_FILES];
} sw_open_files;

/* Shares the open file that `facts` describe. NULL if there is none. */
sw_open_file *sw_open_files_share(sw_open_files *set, const sw_os_file_facts *facts,
                                  sw_file_direction direction);

/* Opens the path, and for writing creates it if need be. With no room for another file it fails as
 * the system would, with EMFILE. */
sw_status sw_open_files_open(sw_open_files *set, const char *path, sw_file_direction direction,
                             sw_open_file **file);

/* NULL is ignored. */
void sw_open_file_release(sw_open_file *file);

#endif
