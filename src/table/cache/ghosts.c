#include "table/cache/ghosts.h"

#include "base/numbers.h"
#include "kernels/mix.h"

enum {
    MOST_USES = 3
};

#define LOW_BITS UINT64_C(0x5555555555555555)

static uint64_t *word_of(const sw_ghosts *ghosts, uint64_t hash) {
    return (uint64_t *)ghosts->words.base + sw_scale_hash(hash, sw_ghosts_words(ghosts));
}

void sw_ghosts_prefetch(const sw_ghosts *ghosts, uint64_t hash) {
    if (ghosts->words.bytes > 0)
        __builtin_prefetch(word_of(ghosts, hash));
}

/* One cell is in each half of the word. */
static unsigned shift_of(uint64_t hash, unsigned half) {
    return 32 * half + 2 * (hash >> 4 * half & 15);
}

unsigned sw_ghosts_recall(const sw_ghosts *ghosts, uint64_t hash) {
    uint64_t word = *word_of(ghosts, hash);
    return (unsigned)sw_min(word >> shift_of(hash, 0) & 3, word >> shift_of(hash, 1) & 3);
}

void sw_ghosts_leave(const sw_ghosts *ghosts, uint64_t hash, unsigned uses) {
    uint64_t *word = word_of(ghosts, hash);
    for (unsigned half = 0; half < 2; half++) {
        unsigned shift = shift_of(hash, half);
        *word += sw_excess(sw_min(uses, MOST_USES), *word >> shift & 3) << shift;
    }
}

/* Odd counts round up or down by chance, all of a word's alike so that a key's two cells agree. */
void sw_ghosts_fade(sw_ghosts *ghosts, uint64_t words) {
    uint64_t *all = ghosts->words.base;
    uint64_t count = sw_ghosts_words(ghosts);
    for (uint64_t at = ghosts->faded_words % count; words > 0; words--) {
        uint64_t rounded_up = LOW_BITS * (sw_mix(ghosts->faded_words++) & 1);
        all[at] = (all[at] >> 1 & LOW_BITS) + (all[at] & rounded_up);
        at = at + 1 == count ? 0 : at + 1;
    }
}
