/* The files that a queue reads and writes. A scratch file has no name, and holds swap. A named file
 * outlasts the process: it is a checkpoint's, or the user's own. Either uses direct I/O where it
 * can, and the page cache elsewhere. */
#ifndef SW_QUEUE_FILE_H
#define SW_QUEUE_FILE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/logger.h"

/* No file asks for a coarser alignment than this. */
#define SW_FILE_MAX_ALIGNMENT 4096

typedef struct sw_file sw_file;

/* Any file */

/* Frees a scratch file's space. No transfer on the file may be in flight. NULL is ignored. */
void sw_file_close(sw_file *file);

/* A named file's own, or a scratch file's folder. */
const char *sw_file_path(const sw_file *file);

/* What a span's buffer, offset and size must be multiples of. It never changes. */
size_t sw_file_alignment(const sw_file *file);
bool sw_file_is_direct(const sw_file *file);

/* Claims disk space for a range before it is written, so that a full disk or a limit on file size
 * shows here, as SW_ERROR_IO and never as a signal. A failure may leave part of the range claimed,
 * until it is deallocated. */
sw_status sw_file_allocate(sw_file *file, uint64_t offset, uint64_t size);

/* Returns a range's space to the file system, where that is possible. */
void sw_file_deallocate(sw_file *file, uint64_t offset, uint64_t size);

/* Scratch files */

/* Makes a private file in `folder`, and the folder if need be. Where direct I/O is refused, now or
 * at a later transfer, or the folder is memory-backed, it goes on through the page cache. */
sw_status sw_file_create_scratch(const char *folder, sw_file **file);

/* Warns of that, once. The queue's thread does not, since a callback may wait for it. */
void sw_file_warn(sw_file *file, const sw_logger *logger);

/* Named files. Their failures name the path. */

/* Opens a regular file for reading, and gives its length; anything else at the path is refused
 * without blocking, as SW_ERROR_CORRUPT.
 *
 * A read may take in the whole of the page in which the file ends. One that goes further is
 * SW_ERROR_CORRUPT. */
sw_status sw_file_open(const char *path, sw_file **file, uint64_t *bytes);

/* Makes a file that must not exist yet, for writing and reading. One thread at a time claims space
 * in it. */
sw_status sw_file_create_new(const char *path, sw_file **file);

/* Takes over a regular file's descriptor, even if it fails. The file has direct I/O if that is
 * asked for and offered; otherwise its spans need no alignment. */
sw_status sw_file_adopt(const char *path, int descriptor, uint64_t length, bool direct,
                        sw_file **file);

/* Claims space up to `end`, and where there is room some more, since a write that lengthens a file
 * is slow. */
sw_status sw_file_extend(sw_file *file, uint64_t end);

/* Sets the length, and syncs the file. No transfer on it may be in flight. Once a sync has failed,
 * so does every later call. */
sw_status sw_file_finish(sw_file *file, uint64_t bytes);

/* Reports a failure of finished writes that would otherwise show only when the file is closed. */
sw_status sw_file_flush(sw_file *file);

/* The length when the file was opened or finished, or as far as writes have since reached. */
uint64_t sw_file_length(const sw_file *file);

/* What to do about an errno met at a named file or its folder. */
const char *sw_named_file_remedy(int error);

/* Records that `step`, such as "open", failed with an errno, as SW_ERROR_IO with that remedy. */
sw_status sw_path_fail(const char *step, const char *path, int error);

#endif
