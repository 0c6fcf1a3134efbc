/* What an I/O plugin implements. A plugin is a shared library that takes the place of the built-in
 * engine, for all of a context's reads and writes, unless `enable_aio` is false. It includes only
 * this header, and does not link to Stepwell. The setting `aio_plugin` names it, as
 * LIBRARY[:ENTRY].
 *
 * Stepwell opens the files, cuts transfers into requests, and keeps to the block size and the queue
 * depth. The plugin makes one attempt at each request, in any order. Stepwell tries again after a
 * short transfer, EINTR or EAGAIN, and gives up direct I/O on a file after EINVAL.
 *
 * Each context starts the plugin anew, and calls `start`, `submit` and `stop` from one thread,
 * which has every signal blocked but those of faults. A forked child never calls an inherited
 * state. The library is never unloaded, and its own memory is not charged to the host budget. */
#ifndef STEPWELL_AIO_PLUGIN_H
#define STEPWELL_AIO_PLUGIN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Rises when a struct below grows. Later releases still start a plugin of this version, and give it
 * these layouts; one of a later version than the library's is not started. */
#define SW_AIO_PLUGIN_VERSION 1

/* As for pread or pwrite. If the descriptor has O_DIRECT, the request is aligned for that. */
typedef struct sw_aio_request {
    void *ticket; /* Stands for the request when it is finished. */
    void *buffer;
    uint64_t offset;
    uint32_t size;
    int descriptor;
    bool writing;
} sw_aio_request;

typedef struct sw_aio_host {
    uint32_t block_size;  /* No request is larger. */
    uint32_t queue_depth; /* No more requests than this are unfinished at once. */

    /* To be called once for each request, from any thread, even within `submit`. `result` is the
     * number of bytes moved, or a negated errno. The buffer must not be touched afterwards. */
    void (*finish)(const struct sw_aio_host *host, void *ticket, int64_t result);
} sw_aio_host;

typedef struct sw_aio_plugin {
    uint32_t version; /* SW_AIO_PLUGIN_VERSION. */

    /* Returns 0, or an errno after freeing what it took. `host` lasts until `stop` returns. */
    int (*start)(const sw_aio_host *host, void **state);
    /* Takes all of the requests, and should not wait for them. The array lasts only for the call.
     */
    void (*submit)(void *state, const sw_aio_request *requests, size_t count);
    /* Every request is finished. Frees the state, once its threads have left `finish`. */
    void (*stop)(void *state);
} sw_aio_plugin;

/* The function that a plugin exports. What it returns lasts as long as the process. */
typedef const sw_aio_plugin *sw_aio_plugin_entry(void);

/* Its name, where `aio_plugin` gives none. */
#define SW_AIO_PLUGIN_ENTRY "stepwell_aio_plugin"

#ifdef __cplusplus
}
#endif

#endif
