/* The data files that a reader has used. Objects may come from several files in turn, and parsing a
 * long header for each would take time by the square of their number. So such headers are kept,
 * up to a limit, though only the latest file stays open. */
#ifndef SW_CHECKPOINT_FILES_HEADER_CACHE_H
#define SW_CHECKPOINT_FILES_HEADER_CACHE_H

#include "checkpoint/files/safetensors.h"

/* Starts zeroed. */
typedef struct sw_header_cache {
    sw_safetensors *latest;
    void *others; /* A tree of search.h. */
    uint64_t header_bytes;
} sw_header_cache;

/* Gives the file whose header has this checksum. It lasts until the next call, and has no metadata.
 */
sw_status sw_header_cache_take(sw_header_cache *cache, sw_queue *queue, const char *path,
                               uint64_t checksum, sw_buffer buffer, const sw_safetensors **file);

void sw_header_cache_clear(sw_header_cache *cache);

#endif
