/* Swap I/O: reads and writes of named files, at any size, offset and alignment.
 *
 * The files hold the caller's bytes and nothing else: no header and no checksum. They do not count
 * against the disk budget, and nothing here syncs them or makes their folders.
 *
 * A context's transfers start in the order of their calls and run side by side. Where two overlap
 * in a file and either writes, the later one waits for the earlier. Transfers of different bytes of
 * one block never disturb each other, even from different processes.
 *
 * Whole pages of a file bypass the page cache, where the file system has direct I/O. They are
 * fastest, and are not copied, when the buffer's address and the offset are equal modulo the page
 * size. On some kernels, a fork during such a read can lose it, unless the buffer is a shared
 * mapping or has MADV_DONTFORK. */
#ifndef STEPWELL_IO_H
#define STEPWELL_IO_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <stepwell/context.h>
#include <stepwell/status.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct sw_io sw_io;

/* Stands for one transfer, to the handle that gave it. It needs no freeing, and is never given
 * again. 0 is a transfer that has succeeded. */
typedef uint64_t sw_io_token;

/* Makes a handle, which the caller closes. It keeps the context, whose I/O engine it uses and whose
 * host budget has room for its buffers, however full the rest is. */
SW_API sw_status sw_io_create(sw_context *context, sw_io **io);

/* Waits for the handle's transfers, and frees it. A failure that no call has reported goes to the
 * log as a warning. NULL is ignored. */
SW_API void sw_io_close(sw_io *io);

/* The first makes an empty file, or empties the one that is there; the second removes one. Both
 * block, first for the earlier transfers on that file. */
SW_API sw_status sw_io_create_file(sw_io *io, const char *path);
SW_API sw_status sw_io_delete_file(sw_io *io, const char *path);

/* Reads exactly `size` bytes, and blocks. A missing file is not created. One that ends too soon is
 * SW_ERROR_IO, with ENODATA. After a failure the buffer's contents are unspecified. */
SW_API sw_status sw_io_read(sw_io *io, const char *path, void *buffer, size_t size,
                            uint64_t offset);

/* Writes `size` bytes, and blocks. Creates or lengthens the file if need be; a gap reads as zeros.
 * After a failure the file's length and the bytes of that range are unspecified, and its other
 * bytes are unchanged. */
SW_API sw_status sw_io_write(sw_io *io, const char *path, const void *buffer, size_t size,
                             uint64_t offset);

/* The same, but they return at once, unless `enable_aio` is false. The buffer is the library's
 * until the token is complete; the path is copied. They fail only for a bad argument, a lack of
 * memory or a fork, and the token is then 0. Whatever goes wrong with the file is the token's to
 * report. */
SW_API sw_status sw_io_read_async(sw_io *io, const char *path, void *buffer, size_t size,
                                  uint64_t offset, sw_io_token *token);
SW_API sw_status sw_io_write_async(sw_io *io, const char *path, const void *buffer, size_t size,
                                   uint64_t offset, sw_io_token *token);

/* Blocks until the token is complete, and gives its transfer's status, as often as it is asked. */
SW_API sw_status sw_io_wait(sw_io *io, sw_io_token token);

/* Tells whether the token is complete, by success or failure. Does not block. */
SW_API sw_status sw_io_poll(sw_io *io, sw_io_token token, bool *complete);

/* Blocks until every token given so far is complete. Fails if any of them has a failure that no
 * wait has reported: with the earliest one's, and a count of the others. */
SW_API sw_status sw_io_wait_all(sw_io *io);

/* How the bytes of the handle's transfers have travelled. */
typedef struct sw_io_stats {
    size_t size;           /* Set by the caller to sizeof(sw_io_stats). */
    uint64_t direct_bytes; /* Straight between the caller's buffer and the disk. */
    uint64_t copied_bytes; /* Through the context's buffers, and directly from there. */
    uint64_t cached_bytes; /* Through the page cache. */
} sw_io_stats;

/* Counts the transfers that have succeeded. Does not wait for the others. */
SW_API sw_status sw_io_get_stats(sw_io *io, sw_io_stats *stats);

#ifdef __cplusplus
}
#endif

#endif
