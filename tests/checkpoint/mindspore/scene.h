/* One context of the least budget, one folder, and one open checkpoint at a time. */
#ifndef TESTS_CHECKPOINT_MINDSPORE_SCENE_H
#define TESTS_CHECKPOINT_MINDSPORE_SCENE_H

#include "hand.h"
#include "table/support/process.h"

#define SHAPE(...) LIST(uint64_t, __VA_ARGS__)
#define SCALAR NULL, 0

extern sw_context *context;
extern folder place;
extern char path[]; /* Ends in .ckpt. */
extern sw_checkpoint *opened;

int enter_scene(void **state);
int leave_scene(void **state);

/* These use their blobs up. */
void store_file(blob contents);
void open_bytes(blob contents);
/* The message must name the file, and hold `words`. */
void expect_refused(blob contents, const char *words);
void expect_array(const char *name, sw_dtype dtype, const uint64_t *shape, size_t rank, blob data);

blob read_file(const char *name);
sw_status try_open(const char *name);
sw_checkpoint_info opened_info(void);
sw_object_info object_named(const char *name);
blob array_named(const char *name);
/* The caller closes it. */
sw_table *table_named(const char *name);
void expect_row(sw_table *table, int64_t key, const float *row, size_t dim);
#define EXPECT_ROW(table, key, ...) expect_row(table, key, LIST(float, __VA_ARGS__))

sw_saver *new_saver(void);
/* Writes to `path`, closes the saver, and opens the file. */
void save_and_open(sw_saver *saver);

#endif
