/* Rows on their way into the cache: read from the log, or newly made.
 *
 * A call works on its rows here and installs them afterwards. So nothing in the cache has to be
 * pinned, a batch may be larger than the cache, and a lookup succeeds even if no row can leave. */
#ifndef SW_TABLE_LOG_STAGE_H
#define SW_TABLE_LOG_STAGE_H

#include "context/context.h"
#include "table/location.h"
#include "table/log/log.h"
#include "table/log/writer.h"

enum {
    SW_STAGED_BITS = 20,
    SW_MOST_STAGED = 1 << SW_STAGED_BITS,
};

typedef enum sw_staged_state {
    SW_STAGED_WANTED,  /* To be read from the log, or fetched from the device. */
    SW_STAGED_CLEAN,   /* As it is there. */
    SW_STAGED_CHANGED, /* New, or newer than the log's. */
    SW_STAGED_PASSING, /* Not to be installed. */
} sw_staged_state;

typedef struct sw_staged {
    int64_t key;
    sw_location location; /* When it was staged. */
    uint32_t generation;  /* Of its segment, then. */
    uint8_t state;
    uint8_t heat;
} sw_staged;

static inline bool sw_staged_was_read(const sw_staged *item) {
    return item->state == SW_STAGED_CLEAN && sw_kind_of(item->location) == SW_LOGGED;
}

/* One thread at a time uses a stage. */
typedef struct sw_stage {
    sw_context *context;
    bool background; /* No caller waits for its reads. */
    sw_region memory;
    sw_region bounce;

    size_t row_bytes;
    size_t capacity;
    size_t count;
    sw_staged *items;
    char *rows;
    uint64_t *reads; /* The wanted items in file order: a record's number, then the item's. */
    uint64_t *sort_space;
    size_t read_count;
    size_t reads_started;
    size_t reads_finished;
    uint32_t *by_key; /* A hash table of twice the capacity: an item's number plus 1, or 0. */
    uint64_t salt;
} sw_stage;

/* Empties the stage and makes room for `wanted` rows, or as many as it can hold: at least one. */
sw_status sw_stage_begin(sw_stage *stage, size_t row_bytes, size_t wanted);
void sw_stage_destroy(sw_stage *stage);

/* Empties a stage that has no memory of its own, and lays it out in `capacity` items' bytes. Its
 * rows come last. */
size_t sw_stage_item_bytes(size_t row_bytes);
void sw_stage_begin_in(sw_stage *stage, void *memory, size_t row_bytes, size_t capacity);

static inline bool sw_stage_is_full(const sw_stage *stage) {
    return stage->count == stage->capacity;
}

static inline void *sw_stage_row(const sw_stage *stage, size_t item) {
    return stage->rows + item * stage->row_bytes;
}

/* The key must not be staged yet. Returns the item's row. */
void *sw_stage_add(sw_stage *stage, int64_t key, sw_location location, sw_staged_state state,
                   unsigned heat);

/* The key's item, or NULL. */
sw_staged *sw_stage_find(const sw_stage *stage, int64_t key);

/* Serves the wanted rows that are still in write buffers, and puts the rest in file order. Those on
 * the device must have been fetched. Needs the context's lock. */
sw_status sw_stage_plan(sw_stage *stage, const sw_log *log, const sw_writer *writer);

/* Checks an item's record, and makes the item clean. In the background, a row that fails its check
 * just stays wanted. */
sw_status sw_stage_unpack(sw_stage *stage, const sw_log *log, size_t item, const char *record);

#endif
