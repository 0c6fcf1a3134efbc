/* Seeded training, whose trace shows all that a table holds: optimizer state by the updates,
 * admission counts by the rows that appear, and ages by those that expire. A step depends only on
 * its number, so a table that was saved and loaded can be compared with one that never was. */
#ifndef TESTS_CHECKPOINT_TRAINING_H
#define TESTS_CHECKPOINT_TRAINING_H

#include "saving.h"

enum {
    MOST_SHARDS = 5
};

/* One table, spread over shards. */
typedef struct team {
    uint32_t shards;
    sw_table *tables[MOST_SHARDS];
} team;

team open_team(sw_context *context, sw_table_options options, uint32_t shards);
team load_team(sw_context *context, const char *path, uint32_t shards);
void close_team(team t);

typedef struct lesson {
    size_t first; /* Step. */
    size_t steps;
    size_t keys; /* That a step draws from. It takes a quarter as many. */
} lesson;

/* Looks rows up, updates and erases some, and changes the rate. Gives a hash of all that it saw,
 * which does not depend on the number of shards. */
uint64_t train_team(team t, lesson l);
uint64_t train(sw_table *table, lesson l);
lesson next_lesson(lesson l);

/* A table that uses everything: Adam, admission and expiry. */
sw_table_options rich_options(size_t dim);

#endif
