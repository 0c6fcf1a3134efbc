#include "table/write/groups.h"

#include <string.h>

#include "base/numbers.h"
#include "kernels/mix.h"
#include "kernels/optimizer.h"

enum {
    CELLS_PER_OCCURRENCE = 4,
    /* A key, and the cells; a start, a source, a scale, a spare and a position. */
    OCCURRENCE_BYTES = 8 + 4 * CELLS_PER_OCCURRENCE + 5 * 4,
    END_BYTES = 128,
    SUM_CHUNK = 256,
    CELLS_AHEAD = 16,
};

size_t sw_groups_bytes(size_t capacity) {
    return sw_round_up(capacity * OCCURRENCE_BYTES + END_BYTES / 2, END_BYTES / 2);
}

size_t sw_groups_capacity(size_t bytes) {
    return (bytes - END_BYTES) / OCCURRENCE_BYTES;
}

static bool is_scaled(const sw_batch *batch) {
    return batch->pooled && (batch->weights || batch->mode == SW_POOL_MEAN);
}

void sw_groups_init(sw_groups *groups, const sw_batch *batch, uint64_t salt, size_t partition,
                    size_t partitions, void *memory, size_t capacity) {
    uint64_t share = UINT64_MAX / partitions;
    *groups = (sw_groups){
        .batch = batch,
        .salt = salt,
        .capacity = capacity,
        .partition_first = partition * share,
        .partition_last = partition + 1 == partitions ? UINT64_MAX : (partition + 1) * share - 1,
        .width = batch->count <= capacity ? UINT64_MAX
                                          : UINT64_MAX / batch->count * (capacity - capacity / 8),
        .keys = memory,
    };
    groups->starts = (uint32_t *)(groups->keys + capacity);
    groups->sources = groups->starts + capacity + 2;
    groups->spare = groups->sources + capacity;
    groups->positions = groups->spare + capacity;
    groups->cells = groups->positions + capacity + 1;
    if (is_scaled(batch))
        groups->scales = (float *)(groups->cells + CELLS_PER_OCCURRENCE * capacity);
}

/* Choosing a piece */

/* A bijection, and cheap, as every piece takes it of every key. */
static uint64_t piece_hash(int64_t key) {
    return (uint64_t)key * UINT64_C(0x9e3779b97f4a7c15);
}

/* Lists the piece's positions and returns how many; it stops at one more than the capacity. */
static size_t select_positions(const sw_groups *groups) {
    const int64_t *keys = groups->batch->keys;
    size_t count = groups->batch->count;
    uint32_t *positions = groups->positions;
    uint64_t first = groups->first;
    uint64_t span = groups->last - first;
    size_t capacity = groups->capacity;
    size_t selected = 0;
    for (size_t i = 0; i < count && selected <= capacity; i++) {
        positions[selected] = (uint32_t)i;
        selected += piece_hash(keys[i]) - first <= span;
    }
    return selected;
}

/* Ends a piece that overflowed earlier, judging by the keys that it got. */
static void narrow(sw_groups *groups) {
    uint64_t least = UINT64_MAX;
    uint64_t most = 0;
    for (size_t i = 0; i <= groups->capacity; i++) {
        uint64_t hash = piece_hash(groups->batch->keys[groups->positions[i]]);
        least = sw_min(least, hash);
        most = sw_max(most, hash);
    }
    if (least < most)
        groups->last = least + (most - least) / 2;
    else
        groups->last = least > groups->first ? least - 1 : least;
}

/* Grouping it */

static size_t cell_count(size_t occurrences) {
    return sw_max(occurrences, 1) * CELLS_PER_OCCURRENCE;
}

static size_t first_cell(uint64_t salt, size_t cells, int64_t key) {
    return sw_scale_hash(sw_mix((uint64_t)key ^ salt), cells);
}

/* The cell that holds the key's group plus 1, or the empty one that would. */
static inline uint32_t *cell_of(const sw_groups *groups, size_t cells, int64_t key) {
    size_t at = first_cell(groups->salt, cells, key);
    while (groups->cells[at] != 0 && groups->keys[groups->cells[at] - 1] != key)
        at = at + 1 == cells ? 0 : at + 1;
    return &groups->cells[at];
}

/* Numbers the keys as they first occur. Leaves each occurrence's group in `spare`, and each group's
 * size in starts[group + 2].
 *
 * Whether a key is new cannot be predicted, so nothing branches on it: each key is written down as
 * the next group's, which an empty cell stands for. */
static void number_keys(sw_groups *groups, size_t occurrences) {
    const sw_groups view = *groups;
    const int64_t *keys = view.batch->keys;
    size_t cells = cell_count(occurrences);
    for (size_t i = 0; i < occurrences; i++)
        view.spare[i] = (uint32_t)first_cell(view.salt, cells, keys[view.positions[i]]);
    memset(view.cells, 0, cells * sizeof *view.cells);
    memset(view.starts, 0, (occurrences + 2) * sizeof *view.starts);
    uint32_t count = 0;
    for (size_t i = 0; i < occurrences; i++) {
        __builtin_prefetch(&view.cells[view.spare[sw_min(i + CELLS_AHEAD, occurrences - 1)]]);
        int64_t key = view.keys[count] = keys[view.positions[i]];
        size_t at = view.spare[i];
        uint32_t number;
        uint32_t is_new;
        for (;; at = at + 1 == cells ? 0 : at + 1) {
            is_new = view.cells[at] == 0;
            number = view.cells[at] | ((count + 1) & -is_new);
            if (__builtin_expect(view.keys[number - 1] == key, 1))
                break;
        }
        count += is_new;
        view.cells[at] = number;
        view.spare[i] = number - 1;
    }
    for (size_t i = 0; i < occurrences; i++)
        view.starts[view.spare[i] + 2]++;
    groups->count = count;
}

/* Moves `bag` up to the one that holds `position`, and returns that occurrence's factor. */
static float advance_bag(const sw_batch *batch, size_t position, size_t *bag) {
    while (sw_bag_start(batch, *bag + 1) <= position)
        ++*bag;
    float factor = batch->weights ? batch->weights[position] : 1;
    if (batch->mode == SW_POOL_MEAN)
        factor /= (float)(sw_bag_start(batch, *bag + 1) - sw_bag_start(batch, *bag));
    return factor;
}

static void place_terms(const sw_groups *groups, size_t occurrences) {
    const sw_groups view = *groups;
    for (size_t group = 1; group < view.count; group++)
        view.starts[group + 1] += view.starts[group];
    if (!view.batch->pooled) {
        for (size_t i = 0; i < occurrences; i++)
            view.sources[view.starts[view.spare[i] + 1]++] = view.positions[i];
        return;
    }
    size_t bag = 0;
    for (size_t i = 0; i < occurrences; i++) {
        uint32_t term = view.starts[view.spare[i] + 1]++;
        float factor = advance_bag(view.batch, view.positions[i], &bag);
        view.sources[term] = (uint32_t)bag;
        if (view.scales)
            view.scales[term] = factor;
    }
}

static void take_oversized(sw_groups *groups) {
    const sw_batch *batch = groups->batch;
    groups->count = 1;
    groups->keys[0] = batch->keys[groups->positions[0]];
    groups->starts[0] = groups->starts[1] = 0;
    for (size_t i = 0; i < batch->count; i++) {
        if (batch->keys[i] == groups->keys[0]) {
            groups->starts[1]++;
            groups->sources[0] = (uint32_t)i;
        }
    }
}

bool sw_groups_next(sw_groups *groups) {
    if (sw_groups_is_last(groups))
        return false;
    groups->first = groups->started ? groups->last + 1 : groups->partition_first;
    groups->last = groups->first + sw_min(groups->width, groups->partition_last - groups->first);
    groups->started = true;

    size_t occurrences;
    while ((occurrences = select_positions(groups)) > groups->capacity &&
           groups->first < groups->last)
        narrow(groups);
    groups->oversized = occurrences > groups->capacity;
    if (groups->oversized) {
        take_oversized(groups);
    } else {
        number_keys(groups, occurrences);
        place_terms(groups, occurrences);
    }
    return true;
}

int64_t sw_groups_find(const sw_groups *groups, int64_t key) {
    uint64_t hash = piece_hash(key);
    if (hash < groups->partition_first || hash > groups->partition_last)
        return SW_GROUP_ELSEWHERE;
    if (!groups->started || hash > groups->last)
        return SW_GROUP_LATER;
    if (hash < groups->first)
        return SW_GROUP_EARLIER;
    if (groups->oversized)
        return 0;
    return (int64_t)*cell_of(groups, cell_count(groups->starts[groups->count]), key) - 1;
}

uint32_t sw_groups_list_oversized(const sw_groups *groups, sw_term_cursor *at, size_t most,
                                  uint32_t *sources, float *factors) {
    const sw_batch *batch = groups->batch;
    uint32_t count = 0;
    for (; at->position < batch->count && count < most; at->position++) {
        if (batch->keys[at->position] != groups->keys[0])
            continue;
        factors[count] = batch->pooled ? advance_bag(batch, at->position, &at->bag) : 1;
        sources[count++] = (uint32_t)(batch->pooled ? at->bag : at->position);
    }
    return count;
}

void sw_groups_sum_oversized(const sw_groups *groups, const sw_kernels *kernels, uint32_t dim,
                             const float *gradients, float *sum) {
    sw_row_format format = sw_row_format_make(dim, SW_FLOAT32, SW_OPTIMIZER_NONE);
    for (uint32_t i = 0; i < dim; i++)
        sum[i] = -0.0F;
    for (sw_term_cursor at = {0, 0}; at.position < groups->batch->count;) {
        uint32_t sources[SUM_CHUNK];
        float factors[SUM_CHUNK];
        const void *terms[SUM_CHUNK];
        uint32_t count = sw_groups_list_oversized(groups, &at, SUM_CHUNK, sources, factors);
        for (uint32_t i = 0; i < count; i++)
            terms[i] = gradients + (size_t)sources[i] * dim;
        kernels->pool(&format, terms, factors, (const uint32_t[]){0, count}, 1, true, sum);
    }
}
