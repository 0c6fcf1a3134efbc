/* Saves and loads in one line each. Those that return a status check nothing, so any thread may use
 * them. */
#ifndef TESTS_CHECKPOINT_SAVING_H
#define TESTS_CHECKPOINT_SAVING_H

#include "files.h"
#include "table/support/known.h"

#define TABLE "users" /* The name of a table that is saved alone. */

#define SAVING(...) (&(sw_save_options){.size = sizeof(sw_save_options), __VA_ARGS__})
#define LOADING(...) (&(sw_load_options){.size = sizeof(sw_load_options), __VA_ARGS__})
#define UPKEEP(...) (&(sw_upkeep_options){.size = sizeof(sw_upkeep_options), __VA_ARGS__})
#define INCREMENTAL SAVING(.incremental = true)

sw_saver *open_saver(sw_context *context);
/* Writes the saver, and closes it. */
void write_once(sw_saver *saver, const char *path, const sw_save_options *options);
sw_checkpoint *open_checkpoint(sw_context *context, const char *path);
sw_checkpoint_info info_of(sw_checkpoint *checkpoint);
sw_object_info object_named(sw_checkpoint *checkpoint, const char *name);
sw_table *load_named(sw_checkpoint *checkpoint, const char *name, const sw_load_options *options);

sw_status save(sw_context *context, const char *path, sw_table *table,
               const sw_save_options *options);
sw_status try_load(sw_context *context, const char *path, const sw_load_options *options,
                   sw_table **table);
sw_status restore(sw_context *context, const char *path, const sw_load_options *options,
                  sw_table *table);
sw_status verify(sw_context *context, const char *path);
sw_table *load(sw_context *context, const char *path);
/* How many increments the saved table has. */
uint32_t chain_length(sw_context *context, const char *path);

/* What can be seen of a table without changing it. */
typedef struct summary {
    uint64_t digest;
    uint64_t rows;
    uint64_t pending_keys;
    uint64_t clock;
} summary;

summary summary_of(sw_table *table);
summary saved_summary(sw_context *context, const char *path);
void expect_summary(summary got, summary wanted);
/* The checkpoint passes its checks, and loads as `table` is now. */
void expect_saved(sw_context *context, const char *path, sw_table *table);
void expect_saved_in_another_context(const char *path, sw_table *table);
/* The working directory holds the checkpoint's files, and `others` more. */
void expect_no_litter(sw_context *context, const char *path, size_t others);

/* A context of its own with one table of known rows, all at version 0. */
typedef struct store {
    sw_context *context;
    known t;
} store;

store open_store(uint64_t host, size_t dim, size_t rows);
void close_store(store s);

/* A progress callback, for a `watcher`. */
bool watch(void *user, uint64_t done, uint64_t total);

typedef struct watcher {
    size_t stop_at; /* The call, from 1, that cancels; 0 for none. */
    size_t calls;
    uint64_t done;
    uint64_t total;
    bool disorderly; /* `done` has fallen, or passed `total`. */
} watcher;

#endif
