/* AUC and log loss over a stream of scored rows, in fixed memory. */
#ifndef CLI_MODEL_METRICS_H
#define CLI_MODEL_METRICS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    METRICS_BINS = 65536
};

/* Starts as zeros. */
typedef struct metrics {
    uint64_t rows;
    double loss;
    uint64_t (*histogram)[2]; /* For each bin of scores, the rows of each label. */
} metrics;

/* A score is a finite logit. */
void metrics_add(metrics *tally, const float *scores, const bool *labels, size_t count);
void metrics_free(metrics *tally);

/* NaN unless both labels occur. Scores within 1/2048 of each other may count as ties. */
double metrics_auc(const metrics *tally);
/* NaN without rows. */
double metrics_log_loss(const metrics *tally);
/* The share of rows labelled 1; NaN without rows. */
double metrics_positive_share(const metrics *tally);

#endif
