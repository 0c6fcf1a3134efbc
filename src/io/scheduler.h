/* The scheduler: one thread for all of a context's handles, which carries out their transfers.
 *
 * It starts transfers strictly in turn, each once no started transfer is in its way, and cuts each
 * wholly into pieces before it starts the next. Files are opened only then, so any number of
 * transfers can wait without a descriptor. It makes the copies too, so a transfer needs no caller
 * to go on. */
#ifndef SW_IO_SCHEDULER_H
#define SW_IO_SCHEDULER_H

#include "io/client.h"
#include "io/open_files.h"
#include "io/pieces.h"

typedef struct sw_io_scheduler {
    sw_context *context;
    size_t clients; /* Under the context's `io_turn`. */
    pthread_t thread;

    /* The thread's own. */
    sw_pieces *pieces;
    sw_open_files files;
    sw_io_transfer *cutting;
    bool stuck; /* The first waiting transfer cannot start until another is complete. */

    /* Guards the rest. The thread alone changes `started`, and so reads it without the lock. */
    pthread_mutex_t lock;
    pthread_cond_t completed;
    sw_link waiting;
    sw_link started;
    bool closing;
    bool met_page_cache;
    /* The first that found no direct I/O, until a caller has told of it. */
    sw_io_transfer *to_warn_of;
} sw_io_scheduler;

/* These set and clear the context's `io_scheduler`, and need its `io_turn`. */
sw_status sw_io_scheduler_start(sw_context *context);
/* Every transfer must be complete. */
void sw_io_scheduler_stop(sw_io_scheduler *self);

#endif
