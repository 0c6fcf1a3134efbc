/* The calls that made the checkpoints in version1/. The tests replay them to learn what those hold,
 * so what they do must never change. */
#ifndef TESTS_CHECKPOINT_FORMAT_STORY_H
#define TESTS_CHECKPOINT_FORMAT_STORY_H

#include "table/support/basics.h"

#define STORY_METADATA "{\"format\": \"pt\", \"note\": \"caf\xc3\xa9 \\\"1\\\"\"}\r\n"

enum {
    STORY_TABLES = 7,
    STORY_ARRAYS = 32,
    STORY_ROLES = 5,
    STORY_KEYS = 40, /* Of which the story uses 32. */
    STORY_MOST_DIM = 6,
    STORY_MOST_SHARDS = 3,
};

typedef struct story_array {
    const char *name;
    sw_dtype dtype;
    size_t rank;
    uint64_t shape[3];
    size_t bytes;
    unsigned char data[128];
} story_array;

story_array story_array_at(size_t number);

/* Each of the arrays as a tensor, whose role is its number modulo STORY_ROLES. The first has
 * changed since an earlier save, which holds the others. */
void story_save_tensors(sw_context *context, const char *path);

/* How a table is made and, in the folder, saved. */
typedef struct story_plan {
    const char *name;
    uint32_t shards;
    uint32_t saves; /* That find keys changed. */
    sw_table_options options;
} story_plan;

extern const story_plan story_plans[STORY_TABLES];

typedef struct story_table {
    const story_plan *plan;
    uint32_t shards;
    sw_table *parts[STORY_MOST_SHARDS];
} story_table;

/* Makes the tables and plays the story. With `folder`, they have their planned shards, and are
 * saved there on the way; without, each is one part. */
void story_play(sw_context *context, const char *folder, story_table tables[STORY_TABLES]);
void story_save(sw_context *context, const char *path, const story_table tables[STORY_TABLES]);
void story_close(story_table tables[STORY_TABLES]);

int64_t story_key(const story_plan *plan, size_t number);

/* One step of the training that follows the story. */
void story_go_on(const story_table *table, unsigned step);

/* Writes the digests after the story and after some steps more, as a line of digests.txt. */
void story_finish(const story_table *table, char line[64]);

#endif
