/* How often the rows that are now on disk were used, roughly: so that a row which comes back has
 * its history counted, however short each of its stays in memory was.
 *
 * It is a count-min sketch of two-bit cells, which a context's tables share. A key's two cells are
 * in one word. */
#ifndef SW_TABLE_CACHE_GHOSTS_H
#define SW_TABLE_CACHE_GHOSTS_H

#include <stdint.h>

#include "memory/region.h"

typedef struct sw_ghosts {
    sw_region words;
    uint64_t faded_words; /* In all, so far. */
} sw_ghosts;

static inline uint64_t sw_ghosts_words(const sw_ghosts *ghosts) {
    return ghosts->words.bytes / sizeof(uint64_t);
}

void sw_ghosts_prefetch(const sw_ghosts *ghosts, uint64_t hash);

/* Never fewer uses than were left under that hash, less what has faded. */
unsigned sw_ghosts_recall(const sw_ghosts *ghosts, uint64_t hash);

void sw_ghosts_leave(const sw_ghosts *ghosts, uint64_t hash, unsigned uses);

/* Halves the counts in the next `words` words, going round. */
void sw_ghosts_fade(sw_ghosts *ghosts, uint64_t words);

#endif
