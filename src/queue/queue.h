/* Asynchronous direct I/O: a queue of requests in front of one engine.
 *
 * A thread of the queue's own talks to the engine, so a request survives the thread that made it.
 * Every call may come from any thread. Once the queue is open, submitting and waiting need no
 * more memory, so they work with every budget spent. In a forked child, a call on an inherited
 * queue or file fails with SW_ERROR_STATE or does nothing, and closing them leaves the parent
 * unharmed. */
#ifndef SW_QUEUE_QUEUE_H
#define SW_QUEUE_QUEUE_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/logger.h"

/* No file asks for a coarser alignment than this. */
#define SW_FILE_MAX_ALIGNMENT 4096

/* The threads engine runs at most this many of the requests in flight at once. */
#define SW_MOST_ENGINE_THREADS 64

typedef struct sw_queue sw_queue;
typedef struct sw_file sw_file;

typedef struct sw_queue_options {
    bool asynchronous;    /* false: sw_queue_submit does the work itself, with blocking calls. */
    const char *engine;   /* "auto" takes the first that works; a named one fails if it cannot. */
    const char *plugin;   /* LIBRARY[:ENTRY], tried before `engine`. May be NULL or empty. */
    uint64_t block_size;  /* The largest single request; a multiple of SW_FILE_MAX_ALIGNMENT. */
    uint32_t queue_depth; /* The most requests in flight. */
    sw_logger logger;     /* Told of each engine that does not start. */
} sw_queue_options;

/* An upper bound on the memory that a queue of this depth takes, whatever its engine, apart from
 * the few pages of stack that each of its threads touches. */
size_t sw_queue_footprint(uint32_t queue_depth);

sw_status sw_queue_create(const sw_queue_options *options, sw_queue **queue);
/* Finishes what was submitted first. NULL is ignored. */
void sw_queue_close(sw_queue *queue);

/* The asynchronous engines, in the order that "auto" tries them; NULL past the last. */
const char *sw_engine_name(size_t index);

typedef struct sw_queue_stats {
    const char *engine;
    uint64_t bytes_read;
    uint64_t bytes_written;
    uint64_t reads;
    uint64_t writes;
} sw_queue_stats;

sw_queue_stats sw_queue_get_stats(sw_queue *queue);

/* Makes a private file without a name in `folder`, and the folder if need be. Where direct I/O is
 * refused, now or at a later transfer, or the folder is memory-backed, it goes on through the page
 * cache. */
sw_status sw_file_create_scratch(const char *folder, sw_file **file);
/* Warns, once, if that has happened. The queue's thread does not, since a callback may wait for it.
 */
void sw_file_warn(sw_file *file, const sw_logger *logger);

/* Opens a regular file for reading, and gives its length; anything else at the path is refused
 * without blocking, as SW_ERROR_CORRUPT. Like the next, it uses direct I/O where it can and the
 * page cache elsewhere, without a warning, and its failures name the path.
 *
 * A read of a named file may take in the whole of the page in which the file ends. One that goes
 * further is SW_ERROR_CORRUPT. */
sw_status sw_file_open(const char *path, sw_file **file, uint64_t *bytes);
/* Makes a file that must not exist yet, for writing and reading. One thread at a time claims space
 * in it. */
sw_status sw_file_create_new(const char *path, sw_file **file);
/* Takes over a regular file's descriptor, even if it fails. The file has direct I/O if that is
 * asked for and offered; otherwise its spans need no alignment. */
sw_status sw_file_adopt(const char *path, int descriptor, uint64_t length, bool direct,
                        sw_file **file);
/* Claims a named file's space up to `end`, and where there is room some more, since a write that
 * lengthens a file is slow. */
sw_status sw_file_extend(sw_file *file, uint64_t end);
/* Sets a named file's length, and syncs it. No transfer on the file may be in flight. Once a sync
 * has failed, so does every later call. */
sw_status sw_file_finish(sw_file *file, uint64_t bytes);
/* Reports a failure of finished writes that would otherwise show only when the file is closed. */
sw_status sw_file_flush(sw_file *file);

const char *sw_file_path(const sw_file *file);
/* A named file's length when it was opened or finished, or as far as writes have since reached. */
uint64_t sw_file_length(const sw_file *file);
/* What to do about an errno met while saving or loading. */
const char *sw_named_file_remedy(int error);

/* Frees a scratch file's space. No transfer on the file may be in flight. NULL is ignored. */
void sw_file_close(sw_file *file);

/* What a span's buffer, offset and size must be multiples of. It never changes. */
size_t sw_file_alignment(const sw_file *file);
bool sw_file_is_direct(const sw_file *file);

/* Claims disk space for a range before it is written, so that a full disk or a limit on file size
 * shows here, as SW_ERROR_IO and never as a signal. A failure may leave part of the range claimed,
 * until it is deallocated. */
sw_status sw_file_allocate(sw_file *file, uint64_t offset, uint64_t size);
/* Returns a range's space to the file system, where that is possible. */
void sw_file_deallocate(sw_file *file, uint64_t offset, uint64_t size);

typedef enum sw_file_direction {
    SW_FILE_READ,
    SW_FILE_WRITE,
} sw_file_direction;

/* A transfer of any size; the queue cuts it into requests. */
typedef struct sw_file_span {
    void *buffer;
    uint64_t offset;
    size_t size;
} sw_file_span;

/* Stands for one list of spans from submission to completion. The caller provides the memory and
 * the queue owns the fields. A zeroed token is complete and succeeded. */
typedef struct sw_token {
    struct sw_token *next;
    struct sw_token_waiter *waiters;
    sw_file *file;
    const sw_file_span *spans;
    size_t count;
    size_t next_span;
    size_t next_byte;
    size_t in_flight;
    uint64_t failed_offset;
    int error;
    sw_file_direction direction;
    atomic_bool pending;
    uint8_t bells; /* A bit for each that it rings. */
} sw_token;

/* Starts the transfers, in no particular order. The token, the spans and their buffers must stay
 * in place until the token is complete. A misaligned span fails the token with SW_ERROR_ARGUMENT,
 * and nothing is transferred. Tokens take turns, and one that a thread waits for goes ahead. */
void sw_queue_submit(sw_queue *queue, sw_token *token, sw_file *file, sw_file_direction direction,
                     const sw_file_span *spans, size_t count);

/* A bell is for one thread that attends to many tokens. */
typedef enum sw_queue_bell {
    SW_BELL_OF_NAMED_FILES,
    SW_BELL_OF_SCRATCH_FILES,
    SW_BELLS,
} sw_queue_bell;

/* A token submitted this way rings the bell on completion, unless it is complete when the call
 * returns. Awaiting a bell returns once it has rung since the last such call. */
void sw_queue_submit_ringing(sw_queue *queue, sw_queue_bell bell, sw_token *token, sw_file *file,
                             sw_file_direction direction, const sw_file_span *spans, size_t count);
void sw_queue_ring_bell(sw_queue *queue, sw_queue_bell bell);
void sw_queue_await_bell(sw_queue *queue, sw_queue_bell bell);

/* Whether the token is complete. Takes no lock. */
bool sw_queue_poll(sw_queue *queue, sw_token *token);

/* Waits until the token is complete, and reports its first failure. Waiting again gives the same
 * status, as long as the file is open. A read past the end of the file fails. After a failure, any
 * of the token's transfers may be done in part or not at all. */
sw_status sw_queue_wait(sw_queue *queue, sw_token *token);

#endif
