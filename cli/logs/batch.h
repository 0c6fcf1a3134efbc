/* A batch of examples, with each distinct key listed once.
 *
 * Most of a click log's cells repeat within a few hundred rows, so the table is asked for each key
 * once and the cells refer to the answer by position. */
#ifndef CLI_LOGS_BATCH_H
#define CLI_LOGS_BATCH_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "logs/reader.h"

/* Starts as zeros, and keeps its memory from one use to the next. */
typedef struct batch {
    size_t rows;
    bool *labels;
    uint32_t *ends; /* For each row, one past its last cell. */

    size_t cells;
    /* `cells` keys. Once indexed, the `distinct` ones come first; then, if they were asked for, the
     * repeats. */
    int64_t *keys;
    size_t distinct; /* 0 until then. */
    uint32_t *slots; /* Once indexed: for each cell, its key's position in `keys`. */

    size_t row_capacity, cell_capacity;
} batch;

/* Scratch space for batch_index. Starts as zeros. */
typedef struct batch_indexer {
    uint32_t *buckets;
    size_t capacity;
} batch_indexer;

void batch_clear(batch *examples);
void batch_add(batch *examples, const example *row_read);
void batch_index(batch *examples, batch_indexer *indexer, bool with_repeats);
void batch_free(batch *examples);
void batch_indexer_free(batch_indexer *indexer);

#endif
