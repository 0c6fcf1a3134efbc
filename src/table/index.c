#include "table/index.h"

#include <string.h>

#include "base/error.h"
#include "base/numbers.h"

enum {
    /* Buckets after the last home, so that probing never wraps. At the highest load, the odds that
     * a salted hash overruns them are below 10^-40. */
    TAIL_BUCKETS = 48,
    /* Moving this many buckets for each new key ends a growth before the buckets that have not
     * moved pass a load of 0.84. More would make some batches much slower than the rest. */
    BUCKETS_PER_INSERTION = 4,
    STEP_BUCKETS = 96,
    MOST_LIFTED_BUCKETS = 640,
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
    sw_entry entry = sw_bucket_seek(home_of(index, hash), hash);
    return entry.bucket->words[entry.lane] != 0 ? entry : (sw_entry){NULL, 0};
}

/* Takes the first free lane from `bucket` on. `bits` are the lane's six of the last word. */
static inline sw_entry place(sw_bucket *bucket, uint64_t hash, uint32_t word, uint32_t bits) {
    while (sw_bucket_is_full(bucket))
        bucket++;
    unsigned lane = 0;
    for (unsigned before = 0; before < SW_BUCKET_LANES - 1; before++)
        lane += bucket->words[before] != 0;
    bucket->hashes[lane] = hash;
    bucket->words[lane] = word;
    bucket->words[SW_BUCKET_LANES] |= bits << 6 * lane;
    return (sw_entry){bucket, lane};
}

sw_entry sw_index_insert(sw_index *index, int64_t key, sw_location location) {
    index->count++;
    uint64_t hash = hash_of(index, key);
    return place(home_of(index, hash), hash, (uint32_t)location, (uint32_t)(location >> 32));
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
    for (sw_bucket *bucket = passed; sw_bucket_is_full(bucket++);)
        for (unsigned lane = 0; lane < SW_BUCKET_LANES && bucket->words[lane] != 0; lane++)
            if (home_of(index, bucket->hashes[lane]) <= passed)
                return (sw_entry){bucket, lane};
    return (sw_entry){NULL, 0};
}

/* Fills the hole with displaced entries, so that a search may stop at any bucket with room. */
void sw_index_remove(sw_index *index, sw_entry entry) {
    for (sw_entry next; (next = find_displaced(index, entry.bucket)).bucket; entry = next)
        copy_entry(index, entry, next);
    sw_entry last = {entry.bucket, sw_bucket_used_lanes(entry.bucket) - 1};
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
    uint32_t used = (1U << 6 * sw_bucket_used_lanes(bucket)) - 1;
    return (~bucket->words[SW_BUCKET_LANES] & used & (choice.lacking << 4) * EACH_LANE_OF_WORD) ||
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
        while (entry.lane < SW_BUCKET_LANES && entry.bucket->words[entry.lane] != 0) {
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

void sw_index_search(const sw_index *index, const int64_t *keys, size_t count, sw_search *search,
                     sw_location *locations) {
    search->buckets = index->buckets.base;
    index->kernels->hash(
        (sw_hash_space){index->salt, index->frontier, index->old_homes, index->homes}, keys, count,
        search->hashes, search->offsets);
    index->kernels->search(search, count, locations);
}

void sw_index_locate(const sw_index *index, const int64_t *keys, size_t count,
                     sw_location *locations) {
    sw_search search;
    for (size_t i = 0; i < count; i += SW_SEARCH_KEYS)
        sw_index_search(index, keys + i, sw_min(count - i, SW_SEARCH_KEYS), &search, locations + i);
}

/* Growth */

uint64_t sw_index_capacity(uint64_t homes) {
    return homes * SW_BUCKET_LANES * 79 / 100;
}

/* As many homes as the pages for `homes` have room for. */
static uint64_t fill_pages(uint64_t homes) {
    return sw_region_cost((homes + TAIL_BUCKETS) * sizeof(sw_bucket)) / sizeof(sw_bucket) -
           TAIL_BUCKETS;
}

uint64_t sw_index_least_homes(uint64_t keys) {
    return fill_pages(sw_max(sw_divide_up(keys * 100, (uint64_t)SW_BUCKET_LANES * 79), 1));
}

uint64_t sw_index_next_homes(uint64_t homes) {
    return fill_pages(homes + homes * 3 / 16);
}

static size_t stamp_bytes(uint64_t homes) {
    return (homes + TAIL_BUCKETS) * SW_BUCKET_LANES * sizeof(uint32_t);
}

static size_t note_bytes(uint64_t homes) {
    return (homes + TAIL_BUCKETS) * sizeof(uint16_t);
}

uint64_t sw_index_cost(uint64_t homes, bool stamped) {
    return sw_region_cost((homes + TAIL_BUCKETS) * sizeof(sw_bucket)) +
           sw_region_cost(note_bytes(homes)) + (stamped ? sw_region_cost(stamp_bytes(homes)) : 0);
}

/* Buckets that have been taken out of the array, with what lies beside them. */
typedef struct stretch {
    size_t count;
    sw_bucket buckets[MOST_LIFTED_BUCKETS];
    uint32_t stamps[MOST_LIFTED_BUCKETS][SW_BUCKET_LANES];
    uint16_t notes[MOST_LIFTED_BUCKETS];
} stretch;

static void lift(const sw_index *index, sw_bucket *first, stretch *lifted) {
    size_t count = lifted->count;
    memcpy(lifted->buckets, first, count * sizeof *first);
    memset(first, 0, count * sizeof *first);
    if (index->stamped)
        memcpy(lifted->stamps, sw_index_stamp(index, (sw_entry){first, 0}),
               count * sizeof lifted->stamps[0]);
    if (index->walks) {
        memcpy(lifted->notes, sw_bucket_notes(index, first), count * sizeof lifted->notes[0]);
        memset(sw_bucket_notes(index, first), 0, count * sizeof lifted->notes[0]);
    }
}

/* The next step's buckets lie below this one's, where the processor does not look ahead by itself.
 * Near the array's start the address is outside it, which a prefetch ignores. */
static inline void prefetch_next_step(const sw_bucket *bucket) {
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    prefetch_bucket((const sw_bucket *)((uintptr_t)bucket - STEP_BUCKETS * sizeof *bucket * 3 / 2));
}

/* Going lane by lane, an entry seldom waits for the one before it to land in the same bucket. */
__attribute__((always_inline)) static inline void
put_back(const sw_index *index, const stretch *lifted, const sw_bucket *origin, bool bare) {
    sw_bucket *buckets = index->buckets.base;
    uint64_t homes = index->homes;
#pragma GCC unroll 5
    for (unsigned lane = 0; lane < SW_BUCKET_LANES; lane++) {
        const sw_bucket *used[MOST_LIFTED_BUCKETS + 1];
        size_t count = 0;
        for (size_t i = 0, end = lifted->count; i < end; i++) {
            used[count] = &lifted->buckets[i];
            count += lifted->buckets[i].words[lane] != 0;
        }
        for (size_t n = 0; n < count; n++) {
            const sw_bucket *from = used[n];
            size_t i = (size_t)(from - lifted->buckets);
            sw_bucket *home = buckets + sw_scale_hash(from->hashes[lane], homes);
            prefetch_next_step(lane == 0 ? origin + i : home);
            sw_entry entry = place(home, from->hashes[lane], from->words[lane],
                                   from->words[SW_BUCKET_LANES] >> 6 * lane & 63);
            if (!bare && index->stamped)
                *sw_index_stamp(index, entry) = lifted->stamps[i][lane];
            if (!bare && index->walks)
                sw_entry_set_notes(index, entry, lifted->notes[i] >> 3 * lane & SW_ALL_NOTES);
        }
    }
}

/* Lifts out the buckets just below the frontier, lowers it past them, and puts their entries back.
 * The stretch is widened to whole runs of full buckets, so that no search is cut short. */
static sw_status move_step(sw_index *index) {
    sw_bucket *buckets = index->buckets.base;
    uint64_t last = sw_scale_hash(index->frontier, index->old_homes);
    uint64_t first = sw_excess(last, STEP_BUCKETS);
    while (sw_bucket_is_full(&buckets[last]))
        last++;
    while (first > 0 && sw_bucket_is_full(&buckets[first - 1]))
        first--;
    stretch lifted;
    lifted.count = last + 1 - first;
    if (lifted.count > MOST_LIFTED_BUCKETS)
        return sw_fail(SW_ERROR_STATE, "the index cannot grow, as its keys' hashes have clustered "
                                       "against all odds; copy the rows to a new table");
    lift(index, &buckets[first], &lifted);
    if (first == 0)
        index->old_homes = index->homes;
    else
        index->frontier =
            (uint64_t)(((__extension__(unsigned __int128) first << 64) - 1) / index->old_homes);
    if (index->stamped || index->walks)
        put_back(index, &lifted, &buckets[first], false);
    else
        put_back(index, &lifted, &buckets[first], true);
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
