/* What the subcommands that work on any checkpoint share. */
#ifndef CLI_SUBCOMMANDS_UPKEEP_UPKEEP_H
#define CLI_SUBCOMMANDS_UPKEEP_UPKEEP_H

#include <stdbool.h>

#include <stepwell/stepwell.h>

#include "common/problem.h"
#include "terminal/flags.h"
#include "terminal/json.h"

typedef struct upkeep {
    const char *usage;
    const char *description;
    const char *operands;
    size_t path_count;
    /* Gives the result, or NULL after a failure. */
    json_t *(*work)(sw_context *context, char *const *paths, problem *why);
    /* The text is printed from the JSON, so the two always agree. */
    void (*print)(const json_t *result);
} upkeep;

/* Parses the arguments, works in a new context, and prints the result. */
void upkeep_run(const upkeep *task, arguments *given, problem *why);

typedef sw_status rewriting(sw_context *context, char *const *paths,
                            const sw_upkeep_options *options);

/* Makes a call that replaces the checkpoint at `target`, with a progress bar, and lets an interrupt
 * cancel it. Gives the new checkpoint's listing, or NULL. */
json_t *upkeep_rewrite(sw_context *context, rewriting *call, char *const *paths, const char *target,
                       problem *why);

#endif
