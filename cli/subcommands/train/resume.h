/* Whether a run is the one that was saved. Going on from the checkpoint is allowed exactly when it
 * gives what the same command would give unbroken. */
#ifndef CLI_SUBCOMMANDS_TRAIN_RESUME_H
#define CLI_SUBCOMMANDS_TRAIN_RESUME_H

#include <stdbool.h>

#include "common/problem.h"
#include "model/saved.h"
#include "subcommands/train/options.h"
#include "terminal/json.h"

/* The flags that decide the result, as a checkpoint keeps them. The caller releases the object. */
json_t *resume_flags(const train_options *options, const columns *map);

/* Compares the flags and the files' stamps with the saved ones. `state` is the saved run's, and
 * gets the present stamps. The feed compares the text that was trained on. */
bool resume_check(const train_options *options, const saved_run *saved, run_state *state,
                  problem *why);

#endif
