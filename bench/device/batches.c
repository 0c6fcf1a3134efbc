#include "batches.h"

#include <math.h>

#include "base/numbers.h"
#include "kernels/math/random.h"

/* A prime above any number of rows, so multiplying by it permutes them. */
#define SCATTER UINT64_C(4294967311)

static double *cumulative_weights(uint32_t rows, double exponent) {
    double *weights = host_allocate(rows * sizeof *weights);
    double total = 0;
    for (uint32_t rank = 0; rank < rows; rank++)
        weights[rank] = total += pow(rank + 1, -exponent);
    return weights;
}

static uint32_t draw_slot(const double *weights, uint32_t rows, uint64_t draw) {
    double goal = (double)(sw_mix64(draw * SW_GOLDEN_RATIO_64) >> 11) * 0x1p-53 * weights[rows - 1];
    uint32_t low = 0;
    for (uint32_t high = rows - 1; low < high;) {
        uint32_t middle = low + (high - low) / 2;
        if (weights[middle] > goal)
            high = middle;
        else
            low = middle + 1;
    }
    return (uint32_t)(low * SCATTER % rows);
}

/* A counting sort, which keeps each row's ids in batch order. */
static void group_by_row(const bench *on, batch *made) {
    const batch_arrays *host = &made->host;
    uint32_t *per_row = host_allocate(on->rows * sizeof *per_row);
    for (uint32_t i = 0; i < on->ids; i++)
        if (per_row[host->slots[i]]++ == 0)
            host->group_slots[made->groups++] = host->slots[i];
    for (uint32_t group = 0; group < made->groups; group++) {
        uint32_t slot = host->group_slots[group];
        made->longest_group = sw_max(made->longest_group, per_row[slot]);
        host->group_keys[group] = slot;
        host->starts[group + 1] = host->starts[group] + per_row[slot];
        per_row[slot] = host->starts[group];
    }
    for (uint32_t i = 0; i < on->ids; i++)
        host->sources[per_row[host->slots[i]]++] = i;
    host_free(per_row, on->rows * sizeof *per_row);
}

static size_t array_words(const bench *on) {
    return sw_round_up(on->ids + 1, 16);
}

static size_t batch_bytes(const bench *on) {
    return array_words(on) * (sizeof(int64_t) + 4 * sizeof(uint32_t));
}

static batch_arrays lay_out(const bench *on, uint32_t *block) {
    size_t words = array_words(on);
    return (batch_arrays){.slots = block,
                          .group_slots = block + words,
                          .starts = block + 2 * words,
                          .sources = block + 3 * words,
                          .group_keys = (int64_t *)(block + 4 * words)};
}

void batches_make(const bench *on, double exponent, batch batches[BATCHES]) {
    double *weights = cumulative_weights(on->rows, exponent);
    uint64_t draws = 0;
    for (batch *made = batches; made < batches + BATCHES; made++) {
        *made = (batch){.host = lay_out(on, host_allocate(batch_bytes(on)))};
        for (uint32_t i = 0; i < on->ids; i++)
            made->host.slots[i] = draw_slot(weights, on->rows, ++draws);
        group_by_row(on, made);
        made->device = lay_out(on, upload(on, made->host.slots, batch_bytes(on)));
    }
    host_free(weights, on->rows * sizeof *weights);
}

void batches_free(const bench *on, batch batches[BATCHES]) {
    for (size_t i = 0; i < BATCHES; i++) {
        host_free(batches[i].host.slots, batch_bytes(on));
        device_free(on, batches[i].device.slots);
    }
}
