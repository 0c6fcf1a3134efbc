/* What train writes to a checkpoint, and what resuming and predicting read from it. docs/command.md
 * lists the objects and the metadata. */
#ifndef CLI_MODEL_SAVED_H
#define CLI_MODEL_SAVED_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <stepwell/stepwell.h>

#include "common/problem.h"
#include "logs/feed.h"
#include "logs/stamp.h"
#include "model/metrics.h"
#include "model/model.h"
#include "terminal/json.h"

/* How far a run has come: all that it needs to go on, beside its model. Starts as zeros. */
typedef struct run_state {
    uint64_t batches, examples;
    metrics training; /* Over the first epoch: in later ones the model has seen every row. */
    feed_place place;
    size_t input_count;
    file_stamp *stamps;
    text_mark *ends; /* Known for the inputs that are behind the place. */
} run_state;

void run_state_set_inputs(run_state *state, size_t count);
void run_state_free(run_state *state);

typedef struct run_to_save {
    const run_state *state;
    char *const *paths;
    json_t *flags; /* From each flag's name to its value as text. */
    const columns *map;
    model *machine;
} run_to_save;

/* Adds the model, the state and the metadata to an empty saver, which then refers to them. */
bool saved_list(sw_saver *saver, const run_to_save *run, problem *why);

/* Whether the name is that of a checkpoint in one file. */
bool has_checkpoint_ending(const char *path);

/* A checkpoint that train wrote. Starts as zeros. */
typedef struct saved_run {
    const char *path;
    sw_checkpoint *checkpoint;
    json_t *record;
    const json_t *flags;
    columns map;
    uint64_t dim;
} saved_run;

/* Takes over an open checkpoint, and reads its flags and columns. Refuses one that train did not
 * write. The caller closes `saved`, after a failure too. */
bool saved_read(sw_checkpoint *checkpoint, const char *path, saved_run *saved, problem *why);
void saved_close(saved_run *saved);

bool saved_read_state(const saved_run *saved, run_state *state, problem *why);
/* The path that training file number `index` had. */
const char *saved_input_name(const saved_run *saved, size_t index);

/* Fills a new model of the saved `dim`. Shows its progress, and stops at an interrupt. Closes the
 * checkpoint, whose files a later save may replace; the flags and columns stay. */
bool saved_restore_model(saved_run *saved, model *machine, problem *why);

#endif
