/* An engine carries requests to the system and back. It makes one attempt at each, in any order,
 * and leaves retries to the queue. Every call but `wake` comes from the queue's own thread. */
#ifndef SW_QUEUE_ENGINE_H
#define SW_QUEUE_ENGINE_H

#include <stepwell/aio_plugin.h>

#include "queue/request.h"

typedef struct sw_engine_setup {
    uint32_t depth; /* The most requests at a time. */
    uint32_t block_size;
    const sw_aio_plugin *plugin; /* For the plugin engine. */
} sw_engine_setup;

typedef struct sw_engine {
    const char *name;
    const char *advice; /* What a user can do when it does not start. */

    /* The size of `state`, which the queue provides, zeroed. An engine allocates nothing else. */
    size_t state_bytes;
    /* An upper bound on what the kernel maps into the process for it; NULL if nothing. */
    size_t (*mapped_bytes)(uint32_t depth);

    /* Returns 0 or an errno. */
    int (*open)(void *state, const sw_engine_setup *setup);
    /* No request is in flight. */
    void (*close)(void *state);

    /* Starts all of `fresh`, sleeps until a request finishes or `wake` is called, and returns those
     * that have finished, with their results. It may return early with none. */
    sw_requests (*exchange)(void *state, sw_requests fresh);
    /* Ends the sleep of the exchange in progress, or else of the next one. */
    void (*wake)(void *state);
} sw_engine;

extern const sw_engine sw_engine_io_uring;
extern const sw_engine sw_engine_libaio;
extern const sw_engine sw_engine_threads;
extern const sw_engine sw_engine_plugin;

/* Finds the plugin that LIBRARY[:ENTRY] names. A failure is SW_ERROR_UNAVAILABLE. */
sw_status sw_engine_load_plugin(const char *setting, const sw_aio_plugin **plugin);

/* The built-in engines in order of preference; NULL past the last. */
const sw_engine *sw_engine_at(size_t index);
/* NULL if there is none of that name. */
const sw_engine *sw_engine_named(const char *name);

/* The most memory that any engine takes at this depth. */
size_t sw_engine_footprint(uint32_t depth);

#endif
