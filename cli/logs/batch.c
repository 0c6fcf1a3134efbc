#include "logs/batch.h"

#include <stdlib.h>
#include <string.h>

#include "common/allocate.h"

void batch_clear(batch *examples) {
    examples->rows = examples->cells = examples->distinct = 0;
}

static void make_room(batch *examples, size_t rows, size_t cells) {
    if (rows > examples->row_capacity) {
        examples->row_capacity = 2 * rows;
        examples->labels = reallocate(examples->labels, 2 * rows, sizeof *examples->labels);
        examples->ends = reallocate(examples->ends, 2 * rows, sizeof *examples->ends);
    }
    if (cells >= examples->cell_capacity) {
        examples->cell_capacity = 2 * cells;
        examples->keys = reallocate(examples->keys, 2 * cells, sizeof *examples->keys);
        examples->slots = reallocate(examples->slots, 2 * cells, sizeof *examples->slots);
    }
}

void batch_add(batch *examples, const example *row_read) {
    make_room(examples, examples->rows + 1, examples->cells + row_read->count);
    memcpy(examples->keys + examples->cells, row_read->keys, row_read->count * sizeof(int64_t));
    examples->cells += row_read->count;
    examples->labels[examples->rows] = row_read->label;
    examples->ends[examples->rows++] = (uint32_t)examples->cells;
}

/* Empties the indexer, and returns the mask of an open-addressed table at most half full. */
static size_t reset_indexer(batch_indexer *indexer, size_t cells) {
    size_t size = 2;
    while (size < 2 * cells)
        size *= 2;
    if (size > indexer->capacity) {
        indexer->capacity = size;
        indexer->buckets = reallocate(indexer->buckets, size, sizeof *indexer->buckets);
    }
    memset(indexer->buckets, 0xFF, size * sizeof *indexer->buckets);
    return size - 1;
}

static uint32_t lesser(uint32_t a, uint32_t b) {
    return a < b ? a : b;
}

/* Slots are given out in order, so a cell is a repeat unless it has the next one. */
static void list_repeats(batch *examples) {
    size_t end = examples->distinct;
    uint32_t next_slot = 0;
    for (size_t i = 0; i < examples->cells; i++) {
        uint32_t slot = examples->slots[i];
        if (slot == next_slot)
            next_slot++;
        else
            examples->keys[end++] = examples->keys[slot];
    }
}

/* Keys are hashes already, so their low bits pick the bucket. Whether a key is new cannot be
 * predicted, so nothing branches on it: each key is written to the next slot, and an empty bucket,
 * which holds the highest number, reads as that slot. */
void batch_index(batch *examples, batch_indexer *indexer, bool with_repeats) {
    size_t cells = examples->cells;
    size_t mask = reset_indexer(indexer, cells);
    uint32_t *buckets = indexer->buckets;
    int64_t *keys = examples->keys;
    uint32_t *slots = examples->slots;
    uint32_t distinct = 0;
    for (size_t i = 0; i < cells; i++) {
        int64_t key = keys[distinct] = keys[i];
        size_t bucket = (uint64_t)key & mask;
        uint32_t slot;
        while (keys[slot = lesser(buckets[bucket], distinct)] != key)
            bucket = (bucket + 1) & mask;
        slots[i] = buckets[bucket] = slot;
        distinct += slot == distinct;
    }
    examples->distinct = distinct;
    if (with_repeats)
        list_repeats(examples);
}

void batch_free(batch *examples) {
    free(examples->labels);
    free(examples->ends);
    free(examples->keys);
    free(examples->slots);
}

void batch_indexer_free(batch_indexer *indexer) {
    free(indexer->buckets);
}
