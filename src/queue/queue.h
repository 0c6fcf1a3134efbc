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
#include "queue/file.h"

/* The threads engine runs at most this many of the requests in flight at once. */
#define SW_MOST_ENGINE_THREADS 64

typedef struct sw_queue sw_queue;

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
