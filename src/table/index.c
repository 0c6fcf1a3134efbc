#include "table/index.h"

#include <string.h>

#include "base/error.h"
#include "base/numbers.h"

enum {
    /* Buckets after the last home, so that probing never wraps. At the highest load, the odds that
     * a salted hash overruns them are below 10^-40. */
    TAIL_BUCKETS = 48,
    /* Moving this many buckets for each new key ends a growth before the buckets that have not
     * moved pass a load of 0.82. */
    BUCKETS_PER_INSERTION = 8,
    STEP_BUCKETS = 96,
    MOST_LIFTED_BUCKETS = 640,
    LOCATE_CHUNK = 1024,
    LOCATE_AHEAD = 48,
    /* Times one lane's bits, these give the same bits in every lane. */
    EACH_LANE_OF_WORD = 0101010101,
    EACH_LANE_OF_NOTES = 011111,
};

static uint64_t hash_of(const sw_index *index, int64_t key) {
    return sw_mix((uint64_t)key ^ index->salt);
}

int64_t sw_index_key(const sw_index *index, sw_entry entry) {
    return (int64_t)(sw_unmix(entry.bucket->hashes[entry.lane]) ^ index->salt);
}

static sw_bucket *home_of(const sw_index *index, uint64_t hash) {
    uint64_t homes = hash <= index->frontier ? index->old_homes : index->homes;
    return (sw_bucket *)index->buckets.base + sw_scale_hash(hash, homes);
}

static bool is_full(const sw_bucket *bucket) {
    return bucket->words[SW_LANES - 1] != 0;
}

static unsigned used_lanes(const sw_bucket *bucket) {
    unsigned count = 0;
    for (unsigned lane = 0; lane < SW_LANES; lane++)
        count += bucket->words[lane] != 0;
    return count;
}

/* The first lane that holds `hash`, or SW_LANES. A free lane holds hash 0 and location 0, so a
 * match there rightly reads as absent. */
static inline unsigned matching_lane(const sw_bucket *bucket, uint64_t hash) {
    unsigned matches = 1;
    for (unsigned lane = SW_LANES; lane-- > 0;)
        matches = 2 * matches + (bucket->hashes[lane] == hash);
    return (unsigned)__builtin_ctz(matches);
}

uint32_t *sw_index_stamp(const sw_index *index, sw_entry entry) {
    size_t number = (size_t)(entry.bucket - (sw_bucket *)index->buckets.base);
    return (uint32_t *)index->stamps.base + number * SW_LANES + entry.lane;
}

/* Into the second-level cache, which keeps more misses in flight than the first. */
static inline void prefetch_bucket(const sw_bucket *bucket) {
    __builtin_prefetch(bucket, 0, 2);
}

/* Single keys */

void sw_index_prefetch(const sw_index *index, int64_t key) {
    sw_bucket *home = home_of(index, hash_of(index, key));
    __builtin_prefetch(home);
    __builtin_prefetch(home + 1);
    if (index->stamped)
        __builtin_prefetch(sw_index_stamp(index, (sw_entry){home, 0}));
    if (index->walks)
        __builtin_prefetch(sw_bucket_notes(index, home));
}

sw_entry sw_index_find(const sw_index *index, int64_t key) {
    uint64_t hash = hash_of(index, key);
    for (sw_bucket *bucket = home_of(index, hash);; bucket++) {
        unsigned lane = matching_lane(bucket, hash);
        if (lane < SW_LANES && bucket->words[lane] != 0)
            return (sw_entry){bucket, lane};
        if (!is_full(bucket))
            return (sw_entry){NULL, 0};
    }
}

static inline sw_entry place(sw_index *index, uint64_t hash, sw_location location) {
    sw_bucket *bucket = home_of(index, hash);
    while (is_full(bucket))
        bucket++;
    sw_entry entry = {bucket, used_lanes(bucket)};
    bucket->hashes[entry.lane] = hash;
    sw_entry_set(entry, location);
    return entry;
}

sw_entry sw_index_insert(sw_index *index, int64_t key, sw_location location) {
    index->count++;
    return place(index, hash_of(index, key), location);
}

static void copy_entry(const sw_index *index, sw_entry to, sw_entry from) {
    to.bucket->hashes[to.lane] = from.bucket->hashes[from.lane];
    sw_entry_set(to, sw_entry_location(from));
    sw_entry_set_marks(to, sw_entry_marks(from));
    if (index->walks)
        sw_entry_set_notes(index, to, sw_entry_notes(index, from));
    if (index->stamped)
        *sw_index_stamp(index, to) = *sw_index_stamp(index, from);
}

/* A later entry that was pushed past the full bucket `passed`, if there is one. */
static sw_entry find_displaced(const sw_index *index, sw_bucket *passed) {
    for (sw_bucket *bucket = passed; is_full(bucket++);)
        for (unsigned lane = 0; lane < SW_LANES && bucket->words[lane] != 0; lane++)
            if (home_of(index, bucket->hashes[lane]) <= passed)
                return (sw_entry){bucket, lane};
    return (sw_entry){NULL, 0};
}

/* Fills the hole with displaced entries, so that a search may stop at any bucket with room. */
void sw_index_remove(sw_index *index, sw_entry entry) {
    for (sw_entry next; (next = find_displaced(index, entry.bucket)).bucket; entry = next)
        copy_entry(index, entry, next);
    sw_entry last = {entry.bucket, used_lanes(entry.bucket) - 1};
    copy_entry(index, entry, last);
    last.bucket->hashes[last.lane] = 0;
    sw_entry_set(last, 0);
    sw_entry_set_marks(last, 0);
    if (index->walks)
        sw_entry_set_notes(index, last, 0);
    index->count--;
}

/* Passes */

uint64_t sw_index_buckets(const sw_index *index) {
    return index->homes + TAIL_BUCKETS;
}

/* Most buckets have none, so this is done for all lanes at once. */
static bool has_chosen(const sw_index *index, const sw_bucket *bucket, sw_choice choice) {
    uint32_t used = (1U << 6 * used_lanes(bucket)) - 1;
    return (~bucket->words[SW_LANES] & used & (choice.lacking << 4) * EACH_LANE_OF_WORD) ||
           (choice.noted && *sw_bucket_notes(index, bucket) & choice.noted * EACH_LANE_OF_NOTES);
}

static bool is_chosen(const sw_index *index, sw_entry entry, sw_choice choice) {
    return (~sw_entry_marks(entry) & choice.lacking) ||
           (sw_entry_notes(index, entry) & choice.noted);
}

void sw_index_filter_some(sw_index *index, uint64_t first, uint64_t end, sw_choice choice,
                          sw_entry_visitor visit, void *user) {
    sw_bucket *buckets = index->buckets.base;
    bool all = !choice.lacking && !choice.noted;
    for (uint64_t i = first; i < end; i++) {
        if (!all && !has_chosen(index, &buckets[i], choice))
            continue;
        sw_entry entry = {&buckets[i], 0};
        while (entry.lane < SW_LANES && entry.bucket->words[entry.lane] != 0) {
            if ((all || is_chosen(index, entry, choice)) && visit(user, entry))
                sw_index_remove(index, entry);
            else
                entry.lane++;
        }
    }
}

void sw_index_filter(sw_index *index, sw_entry_visitor visit, void *user) {
    sw_index_filter_some(index, 0, sw_index_buckets(index), (sw_choice){0, 0}, visit, user);
}

size_t sw_index_list_noted(const sw_index *index, uint64_t *bucket, uint64_t end, unsigned note,
                           size_t most, sw_entry *entries) {
    const uint16_t *notes = index->notes.base;
    size_t count = 0;
    uint64_t at = *bucket;
    for (; at < end; at++) {
        unsigned lanes = notes[at] & note * EACH_LANE_OF_NOTES;
        for (; lanes != 0 && count < most; lanes &= lanes - 1) {
            entries[count] = (sw_entry){(sw_bucket *)index->buckets.base + at,
                                        (unsigned)__builtin_ctz(lanes) / 3};
            prefetch_bucket(entries[count++].bucket);
        }
        if (lanes != 0)
            break;
    }
    *bucket = at;
    return count;
}

void sw_index_drop_notes(sw_index *index, unsigned notes) {
    uint16_t *words = index->notes.base;
    for (uint64_t i = 0, end = sw_index_buckets(index); i < end; i++)
        words[i] &= ~(notes * EACH_LANE_OF_NOTES);
}

/* Batches */

/* Threads that write different keys share a bucket's last word. */
static inline void clear_marks(sw_bucket *bucket, uint64_t hash, uint32_t last_word) {
    uint32_t marks = last_word & (uint32_t)SW_ALL_MARKS << (6 * matching_lane(bucket, hash) + 4);
    if (marks)
        __atomic_fetch_and(&bucket->words[SW_LANES], ~marks, __ATOMIC_RELAXED);
}

/* Looks in one bucket, with no branch that depends on the key. Returns whether the search must go
 * on. Only a table of a billion rows has locations past 32 bits. */
static inline bool probe(sw_bucket *bucket, uint64_t hash, sw_writes writes,
                         sw_location *location) {
    uint32_t low = 0;
#pragma GCC unroll 5
    for (unsigned lane = SW_LANES; lane-- > 0;) {
        uint32_t word = bucket->words[lane];
        low = __builtin_expect_with_probability(bucket->hashes[lane] == hash, 1, 0.5) ? word : low;
        __asm__("" : "+r"(low));
    }
    *location = low;
    uint32_t last_word = __atomic_load_n(&bucket->words[SW_LANES], __ATOMIC_RELAXED);
    if (__builtin_expect(last_word & 15 * EACH_LANE_OF_WORD, 0) && low != 0)
        *location |= (uint64_t)(last_word >> 6 * matching_lane(bucket, hash) & 15) << 32;
    if (sw_writes_reach(writes, low))
        clear_marks(bucket, hash, last_word);
    return (low == 0) & is_full(bucket);
}

typedef struct search {
    char *buckets;
    uint64_t hashes[LOCATE_CHUNK];
    uint64_t offsets[LOCATE_CHUNK];
    uint16_t unsettled[LOCATE_CHUNK];
} search;

static inline sw_bucket *home_at(const search *state, size_t i) {
    return (sw_bucket *)(state->buckets + state->offsets[i]);
}

/* Returns the new length of the list of unsettled keys. */
static inline size_t search_on(search *state, size_t i, size_t distance, size_t left,
                               sw_writes writes, sw_location *locations) {
    sw_bucket *bucket = home_at(state, i) + distance;
    size_t more = probe(bucket, state->hashes[i], writes, &locations[i]);
    prefetch_bucket(bucket + more);
    state->unsettled[left] = (uint16_t)i;
    return left + more;
}

__attribute__((always_inline)) static inline void locate_chunk(const sw_index *index,
                                                               const int64_t *keys, size_t count,
                                                               sw_writes writes,
                                                               sw_location *locations) {
    search state;
    index->kernels->hash(
        (sw_hash_space){index->salt, index->frontier, index->old_homes, index->homes}, keys, count,
        state.hashes, state.offsets);
    state.buckets = index->buckets.base;
    size_t left = 0;
    size_t i = 0;
    for (size_t k = 0; k < sw_min(count, LOCATE_AHEAD); k++)
        prefetch_bucket(home_at(&state, k));
#pragma GCC unroll 4
    for (; i + LOCATE_AHEAD < count; i++) {
        prefetch_bucket(home_at(&state, i + LOCATE_AHEAD));
        left = search_on(&state, i, 0, left, writes, locations);
    }
    for (; i < count; i++)
        left = search_on(&state, i, 0, left, writes, locations);

    for (size_t distance = 1; left > 0; distance++) {
        size_t round = left;
        left = 0;
        for (i = 0; i < round; i++)
            left = search_on(&state, state.unsettled[i], distance, left, writes, locations);
    }
}

void sw_index_locate(const sw_index *index, const int64_t *keys, size_t count,
                     sw_location *locations) {
    for (size_t i = 0; i < count; i += LOCATE_CHUNK)
        locate_chunk(index, keys + i, sw_min(count - i, LOCATE_CHUNK), SW_WRITES_NOTHING,
                     locations + i);
}

void sw_index_locate_to_write(const sw_index *index, const int64_t *keys, size_t count,
                              sw_writes writes, sw_location *locations) {
    if (writes == SW_WRITES_NOTHING) {
        sw_index_locate(index, keys, count, locations);
        return;
    }
    for (size_t i = 0; i < count; i += LOCATE_CHUNK)
        locate_chunk(index, keys + i, sw_min(count - i, LOCATE_CHUNK), writes, locations + i);
}

/* Growth */

uint64_t sw_index_capacity(uint64_t homes) {
    return homes * SW_LANES * 79 / 100;
}

/* As many homes as the pages for `homes` have room for. */
static uint64_t fill_pages(uint64_t homes) {
    return sw_region_cost((homes + TAIL_BUCKETS) * sizeof(sw_bucket)) / sizeof(sw_bucket) -
           TAIL_BUCKETS;
}

uint64_t sw_index_least_homes(uint64_t keys) {
    return fill_pages(sw_max(sw_divide_up(keys * 100, (uint64_t)SW_LANES * 79), 1));
}

uint64_t sw_index_next_homes(uint64_t homes) {
    return fill_pages(homes + homes * 3 / 16);
}

static size_t stamp_bytes(uint64_t homes) {
    return (homes + TAIL_BUCKETS) * SW_LANES * sizeof(uint32_t);
}

static size_t note_bytes(uint64_t homes) {
    return (homes + TAIL_BUCKETS) * sizeof(uint16_t);
}

uint64_t sw_index_cost(uint64_t homes, bool stamped) {
    return sw_region_cost((homes + TAIL_BUCKETS) * sizeof(sw_bucket)) +
           sw_region_cost(note_bytes(homes)) + (stamped ? sw_region_cost(stamp_bytes(homes)) : 0);
}

/* Lifts out the buckets just below the frontier, lowers it past them, and puts their entries back.
 * The stretch is widened to whole runs of full buckets, so that no search is cut short. */
static sw_status move_step(sw_index *index) {
    sw_bucket *buckets = index->buckets.base;
    uint64_t last = sw_scale_hash(index->frontier, index->old_homes);
    uint64_t first = sw_excess(last, STEP_BUCKETS);
    while (is_full(&buckets[last]))
        last++;
    while (first > 0 && is_full(&buckets[first - 1]))
        first--;
    size_t count = last + 1 - first;
    if (count > MOST_LIFTED_BUCKETS)
        return sw_fail(SW_ERROR_STATE, "the index cannot grow, as its keys' hashes have clustered "
                                       "against all odds; copy the rows to a new table");

    const bool stamped = index->stamped;
    sw_bucket lifted[MOST_LIFTED_BUCKETS];
    uint32_t stamps[MOST_LIFTED_BUCKETS][SW_LANES];
    uint16_t notes[MOST_LIFTED_BUCKETS];
    memcpy(lifted, &buckets[first], count * sizeof(sw_bucket));
    memset(&buckets[first], 0, count * sizeof(sw_bucket));
    if (stamped)
        memcpy(stamps, sw_index_stamp(index, (sw_entry){&buckets[first], 0}),
               count * sizeof stamps[0]);
    const bool noted = index->walks > 0;
    if (noted) {
        memcpy(notes, sw_bucket_notes(index, &buckets[first]), count * sizeof notes[0]);
        memset(sw_bucket_notes(index, &buckets[first]), 0, count * sizeof notes[0]);
    }

    if (first == 0)
        index->old_homes = index->homes;
    else
        index->frontier =
            (uint64_t)(((__extension__(unsigned __int128) first << 64) - 1) / index->old_homes);

    for (size_t i = 0; i < count; i++) {
        for (unsigned lane = 0; lane < SW_LANES && lifted[i].words[lane] != 0; lane++) {
            sw_entry entry =
                place(index, lifted[i].hashes[lane], sw_lane_location(&lifted[i], lane));
            sw_entry_set_marks(entry, sw_entry_marks((sw_entry){&lifted[i], lane}));
            if (stamped)
                *sw_index_stamp(index, entry) = stamps[i][lane];
            if (noted)
                sw_entry_set_notes(index, entry, notes[i] >> 3 * lane & SW_ALL_NOTES);
        }
    }
    return SW_OK;
}

sw_status sw_index_make_way(sw_index *index, uint64_t insertions) {
    uint64_t steps = sw_divide_up(insertions * BUCKETS_PER_INSERTION, STEP_BUCKETS);
    for (; steps > 0 && index->old_homes != index->homes; steps--)
        SW_TRY(move_step(index));
    return SW_OK;
}

static sw_status grow_regions(sw_index *index, sw_ledger *ledger, uint64_t homes) {
    if (index->stamped)
        SW_TRY(sw_region_grow(&index->stamps, ledger, stamp_bytes(homes)));
    SW_TRY(sw_region_grow(&index->notes, ledger, note_bytes(homes)));
    return sw_region_grow(&index->buckets, ledger, (homes + TAIL_BUCKETS) * sizeof(sw_bucket));
}

static void fit_regions(sw_index *index, sw_ledger *ledger) {
    sw_region_shrink(&index->stamps, ledger, stamp_bytes(index->homes));
    sw_region_shrink(&index->notes, ledger, note_bytes(index->homes));
    sw_region_shrink(&index->buckets, ledger, sw_index_buckets(index) * sizeof(sw_bucket));
}

sw_status sw_index_grow(sw_index *index, sw_ledger *ledger, uint64_t homes) {
    while (index->old_homes != index->homes)
        SW_TRY(move_step(index));
    sw_status status = grow_regions(index, ledger, homes);
    if (status != SW_OK) {
        fit_regions(index, ledger);
        return status;
    }
    index->homes = homes;
    index->frontier = UINT64_MAX;
    if (index->count == 0)
        index->old_homes = homes;
    return SW_OK;
}

void sw_index_clear(sw_index *index, sw_ledger *ledger) {
    index->homes = index->old_homes = sw_index_least_homes(0);
    index->count = 0;
    fit_regions(index, ledger);
    memset(index->buckets.base, 0, index->buckets.bytes);
}

void sw_index_destroy(sw_index *index, sw_ledger *ledger) {
    sw_region_release(&index->buckets, ledger);
    sw_region_release(&index->stamps, ledger);
    sw_region_release(&index->notes, ledger);
}
