#include "batch.h"

#include <stdlib.h>
#include <string.h>

#include "allocate.h"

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
    memset(indexer->buckets, 0, size * sizeof *indexer->buckets);
    return size - 1;
}

/* Keys are hashes already, so their low bits pick the bucket. A bucket holds a slot plus one. A new
 * key trades places with the first repeat, which keeps every occurrence in the array. */
void batch_index(batch *examples, batch_indexer *indexer) {
    size_t cells = examples->cells;
    size_t mask = reset_indexer(indexer, cells);
    uint32_t *buckets = indexer->buckets;
    int64_t *keys = examples->keys;
    uint32_t distinct = 0;
    for (size_t i = 0; i < cells; i++) {
        int64_t key = keys[i];
        size_t bucket = (uint64_t)key & mask;
        while (buckets[bucket] != 0 && keys[buckets[bucket] - 1] != key)
            bucket = (bucket + 1) & mask;
        if (buckets[bucket] == 0) {
            keys[i] = keys[distinct];
            keys[distinct] = key;
            buckets[bucket] = ++distinct;
        }
        examples->slots[i] = buckets[bucket] - 1;
    }
    examples->distinct = distinct;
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
