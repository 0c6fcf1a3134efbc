#include "model/metrics.h"

#include <math.h>
#include <stdlib.h>

#include "common/allocate.h"
#include "common/arithmetic.h"

/* The bins are even in the logit, so they stay fine where clicks are rare. They cover -16 to 16,
 * which is probabilities from 1e-7 to 1 - 1e-7. */
enum {
    BINS_PER_UNIT = METRICS_BINS / 32
};

static size_t bin_of(float score) {
    double place = (double)score * BINS_PER_UNIT + METRICS_BINS / 2.0;
    if (place < 0)
        return 0;
    return place < METRICS_BINS ? (size_t)place : METRICS_BINS - 1;
}

void metrics_add(metrics *tally, const float *scores, const bool *labels, size_t count) {
    if (!tally->histogram)
        tally->histogram = allocate(METRICS_BINS, sizeof *tally->histogram);
    /* A loop of its own lets the histogram's cache misses overlap. */
    for (size_t i = 0; i < count; i++)
        tally->histogram[bin_of(scores[i])][labels[i]]++;
    /* One logarithm serves many rows. A sigmoid is above 1e-305, so the product stays normal. */
    const double scale = 0x1p64;
    for (size_t i = 0; i < count;) {
        double likelihood = scale;
        for (; i < count && likelihood >= 1; i++)
            likelihood *= sigmoid((2.0 * labels[i] - 1) * scores[i]);
        tally->loss += logarithm(scale) - logarithm(likelihood);
    }
    tally->rows += count;
}

void metrics_free(metrics *tally) {
    free(tally->histogram);
}

double metrics_auc(const metrics *tally) {
    double negatives = 0;
    double positives = 0;
    double ordered_pairs = 0;
    for (size_t bin = 0; tally->histogram && bin < METRICS_BINS; bin++) {
        double negatives_here = (double)tally->histogram[bin][0];
        double positives_here = (double)tally->histogram[bin][1];
        ordered_pairs += positives_here * (negatives + negatives_here / 2);
        negatives += negatives_here;
        positives += positives_here;
    }
    return negatives > 0 && positives > 0 ? ordered_pairs / (negatives * positives) : NAN;
}

double metrics_log_loss(const metrics *tally) {
    return tally->rows > 0 ? tally->loss / (double)tally->rows : NAN;
}

double metrics_positive_share(const metrics *tally) {
    uint64_t positives = 0;
    for (size_t bin = 0; tally->histogram && bin < METRICS_BINS; bin++)
        positives += tally->histogram[bin][1];
    return tally->rows > 0 ? (double)positives / (double)tally->rows : NAN;
}
