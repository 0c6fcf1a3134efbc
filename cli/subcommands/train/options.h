/* The flags of train. */
#ifndef CLI_SUBCOMMANDS_TRAIN_OPTIONS_H
#define CLI_SUBCOMMANDS_TRAIN_OPTIONS_H

#include <stdbool.h>
#include <stdint.h>

#include "common/problem.h"
#include "logs/feed.h"
#include "model/model.h"
#include "terminal/flags.h"

typedef struct train_options {
    feed_plan plan;
    model_options model;
    uint64_t batch;        /* As given, or 0. */
    const char *save_path; /* Or NULL. */
    uint64_t save_every;   /* Or 0. */
    bool resume;
    bool json;
} train_options;

/* As flags_parse. */
bool train_options_parse(arguments *given, train_options *options, problem *why);

#endif
