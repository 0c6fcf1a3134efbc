/* The folder that --save names. */
#ifndef CLI_SUBCOMMANDS_TRAIN_FOLDER_H
#define CLI_SUBCOMMANDS_TRAIN_FOLDER_H

#include <stdbool.h>

#include <stepwell/stepwell.h>

#include "common/problem.h"
#include "model/saved.h"

/* Fails unless a save could go there, and changes nothing. `*found` is the checkpoint that the
 * folder holds, which the caller closes, or NULL. */
bool folder_examine(sw_context *context, const char *path, sw_checkpoint **found, problem *why);

/* Saves what has changed, or all the first time. An interrupt does not stop it. */
bool folder_save(sw_context *context, const char *path, const run_to_save *run, problem *why);

#endif
