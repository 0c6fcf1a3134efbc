/* A factorization machine whose parameters are the rows of one table.
 *
 * A key's row is a third of its linear weight w and then its `dim` factors v. An example's score is
 * the bias, plus the w of each of its keys, plus the dot product of the v of each pair of its keys.
 */
#ifndef CLI_MODEL_MODEL_H
#define CLI_MODEL_MODEL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <stepwell/stepwell.h>

#include "common/problem.h"
#include "logs/batch.h"

enum {
    MAX_DIM = 4096
};

/* The names that --optimizer takes, the default first. Ends with NULL. */
extern const char *const model_optimizers[];

typedef struct model_options {
    uint64_t dim;
    size_t optimizer; /* An index into model_optimizers. */
    double lr;        /* 0 for the optimizer's default. */
    uint64_t seed;
    uint64_t permit_filter_value;
    uint64_t evict_filter_value;
    bool only_scores; /* Leaves out the optimizer and its state. */
} model_options;

/* The rate that the options come to. */
double model_lr(const model_options *options);

/* Admission counts every occurrence, so under a filter a batch must keep its repeats. */
static inline bool model_counts_repeats(const model_options *options) {
    return options->permit_filter_value > 1;
}

/* All that a model has learnt beside its table. */
typedef struct model_bias {
    double value;
    double accumulator;
} model_bias;

typedef struct model model;

bool model_create(sw_context *context, const model_options *options, model **created, problem *why);
/* NULL is ignored. */
void model_close(model *machine);
sw_table *model_table(const model *machine);
model_bias *model_bias_of(model *machine);

/* Starts to bring in the rows that training on these examples, or scoring them, will need. */
bool model_prefetch(model *machine, const batch *examples, bool to_train, problem *why);

/* Both give each example's logit, in an array that lasts until the next call. Training scores the
 * whole batch and then takes one step. Scoring changes nothing: an unknown key reads as zeros. */
bool model_train(model *machine, const batch *examples, const float **scores, problem *why);
bool model_score(model *machine, const batch *examples, const float **scores, problem *why);

#endif
