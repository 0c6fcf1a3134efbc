/* The sum over pairs is (|S|^2 - sum of |v|^2) / 2, where S is the sum of an example's v. So a
 * key's own term, w - |v|^2 / 2, is computed once a batch, and a cell costs one vector addition.
 * Likewise the gradient of v is the sum of error * S over its examples, less v times the sum of
 * their errors.
 *
 * Every sum runs in the order written here and vectors only add lane to lane, so the bits do not
 * depend on the machine. */
#include "model.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "allocate.h"
#include "arithmetic.h"

enum {
    LANES = 8
};

/* A row's factors are read a whole block at a time. The last block may run on into the next row,
 * or into the spare block after the last row; those lanes are never used. */
typedef struct block {
    float lane[LANES];
} block;

struct model {
    sw_table *table;
    size_t dim;
    size_t blocks; /* How many blocks hold `dim` factors. */
    bool counts_repeats;
    model_bias bias;

    /* For each key of the batch. */
    size_t key_capacity;
    float *rows; /* Its row, until that is replaced by its gradient. */
    float *own_terms;
    float *error_sums;
    block *weighted_sums;

    size_t score_capacity;
    float *scores;
    block *factor_sum; /* S, for the example in hand. */
};

const char *const model_optimizers[] = {"adagrad", "rowwise-adagrad", "adam", "ftrl", "sgd", NULL};

/* In the order of model_optimizers. The rates suit gradients that are summed over a batch. An
 * accumulator that starts at 1 keeps a rare key's first steps as small as its evidence. */
static const struct {
    sw_optimizer_kind kind;
    double lr;
    double initial_accumulator_value;
} optimizer_defaults[] = {
    {SW_OPTIMIZER_ADAGRAD, 0.05, 1}, {SW_OPTIMIZER_ROWWISE_ADAGRAD, 0.05, 1},
    {SW_OPTIMIZER_ADAM, 0.003, 0},   {SW_OPTIMIZER_FTRL, 0.05, 1},
    {SW_OPTIMIZER_SGD, 0.002, 0},
};

static const double bias_lr = 0.1;

double model_lr(const model_options *options) {
    return options->lr > 0 ? options->lr : optimizer_defaults[options->optimizer].lr;
}

static bool create_table(sw_context *context, const model_options *options, sw_table **table,
                         problem *why) {
    sw_optimizer optimizer;
    sw_table_options layout;
    sw_optimizer_kind kind = optimizer_defaults[options->optimizer].kind;
    if (!succeeded(sw_optimizer_init(&optimizer, sizeof optimizer, kind), why) ||
        !succeeded(sw_table_options_init(&layout, sizeof layout, 1 + options->dim), why))
        return false;
    optimizer.lr = model_lr(options);
    optimizer.initial_accumulator_value =
        optimizer_defaults[options->optimizer].initial_accumulator_value;
    layout.optimizer = options->only_scores ? NULL : &optimizer;
    layout.missing_value = SW_MISSING_ZEROS;
    layout.seed = options->seed;
    layout.permit_filter_value = options->permit_filter_value;
    layout.evict_filter_value = options->evict_filter_value;
    return succeeded(sw_table_create(context, &layout, table), why);
}

bool model_create(sw_context *context, const model_options *options, model **created,
                  problem *why) {
    sw_table *table;
    if (!create_table(context, options, &table, why))
        return false;
    size_t blocks = (options->dim + LANES - 1) / LANES;
    *created = allocate(1, sizeof(model));
    **created = (model){
        .table = table,
        .dim = options->dim,
        .blocks = blocks,
        .counts_repeats = options->permit_filter_value > 1,
        .bias.accumulator = 1,
        .factor_sum = allocate(blocks, sizeof(block)),
    };
    return true;
}

static void free_key_arrays(model *machine) {
    free(machine->rows);
    free(machine->own_terms);
    free(machine->error_sums);
    free(machine->weighted_sums);
}

void model_close(model *machine) {
    if (!machine)
        return;
    sw_table_close(machine->table);
    free_key_arrays(machine);
    free(machine->scores);
    free(machine->factor_sum);
    free(machine);
}

sw_table *model_table(const model *machine) {
    return machine->table;
}

model_bias *model_bias_of(model *machine) {
    return &machine->bias;
}

static void make_room(model *machine, size_t keys, size_t examples) {
    if (keys >= machine->key_capacity) {
        size_t capacity = machine->key_capacity = keys + keys / 8 + 1;
        free_key_arrays(machine);
        machine->rows = allocate(capacity * (1 + machine->dim) + LANES, sizeof(float));
        machine->own_terms = allocate(capacity, sizeof(float));
        machine->error_sums = allocate(capacity, sizeof(float));
        machine->weighted_sums = allocate(capacity * machine->blocks, sizeof(block));
    }
    if (examples > machine->score_capacity) {
        machine->score_capacity = examples;
        machine->scores = reallocate(machine->scores, examples, sizeof(float));
    }
}

static float half_square(const float *factors, size_t dim) {
    float sum = 0;
    for (size_t i = 0; i < dim; i++)
        sum += factors[i] * factors[i];
    return sum / 2;
}

/* Admission counts every occurrence, so under a filter the repeats are looked up too. */
static size_t keys_to_fetch(const model *machine, const batch *examples, bool insert) {
    return insert && machine->counts_repeats ? examples->cells : examples->distinct;
}

bool model_prefetch(model *machine, const batch *examples, bool to_train, problem *why) {
    size_t count = keys_to_fetch(machine, examples, to_train);
    return succeeded(sw_table_prefetch(machine->table, examples->keys, count), why);
}

static bool fetch_rows(model *machine, const batch *examples, bool insert, problem *why) {
    size_t count = keys_to_fetch(machine, examples, insert);
    make_room(machine, count, examples->rows);
    if (!succeeded(sw_table_get(machine->table, examples->keys, count, insert, machine->rows), why))
        return false;
    for (size_t key = 0; key < examples->distinct; key++) {
        const float *row_of_key = machine->rows + key * (1 + machine->dim);
        machine->own_terms[key] = row_of_key[0] - half_square(row_of_key + 1, machine->dim);
    }
    return true;
}

/* Leaves the example's S in factor_sum. */
static float score_example(model *machine, const uint32_t *slots, size_t count) {
    size_t stride = 1 + machine->dim;
    for (size_t b = 0; b < machine->blocks; b++) {
        const float *factors = machine->rows + 1 + b * LANES;
        block sum = {{0}};
        for (size_t i = 0; i < count; i++)
            for (size_t k = 0; k < LANES; k++)
                sum.lane[k] += factors[slots[i] * stride + k];
        machine->factor_sum[b] = sum;
    }
    float score = (float)machine->bias.value;
    for (size_t i = 0; i < count; i++)
        score += machine->own_terms[slots[i]];
    return score + half_square((const float *)machine->factor_sum, machine->dim);
}

static void spread_error(model *machine, const uint32_t *slots, size_t count, float error) {
    size_t blocks = machine->blocks;
    for (size_t b = 0; b < blocks; b++) {
        block share = machine->factor_sum[b];
        for (size_t k = 0; k < LANES; k++)
            share.lane[k] *= error;
        block *sums = machine->weighted_sums + b;
        for (size_t i = 0; i < count; i++)
            for (size_t k = 0; k < LANES; k++)
                sums[slots[i] * blocks].lane[k] += share.lane[k];
    }
    for (size_t i = 0; i < count; i++)
        machine->error_sums[slots[i]] += error;
}

static void turn_rows_into_gradients(model *machine, size_t keys) {
    size_t dim = machine->dim;
    for (size_t key = 0; key < keys; key++) {
        float *restrict values = machine->rows + key * (1 + dim);
        const float *restrict sums =
            (const float *)(machine->weighted_sums + key * machine->blocks);
        float error = machine->error_sums[key];
        values[0] = error;
        for (size_t i = 0; i < dim; i++)
            values[1 + i] = sums[i] - error * values[1 + i];
    }
}

/* The bias is no key, so it has an Adagrad of its own. IEEE 754 defines a square root exactly. */
static void update_bias(model *machine, double gradient) {
    machine->bias.accumulator += gradient * gradient;
    machine->bias.value -= bias_lr * gradient / sqrt(machine->bias.accumulator);
}

static bool diverged(problem *why) {
    return failure(why, "training diverged: a score is no longer finite; lower --lr");
}

bool model_train(model *machine, const batch *examples, const float **scores, problem *why) {
    if (!fetch_rows(machine, examples, true, why))
        return false;
    size_t keys = examples->distinct;
    memset(machine->error_sums, 0, keys * sizeof(float));
    memset(machine->weighted_sums, 0, keys * machine->blocks * sizeof(block));
    double bias_gradient = 0;
    for (size_t i = 0, start = 0; i < examples->rows; start = examples->ends[i++]) {
        const uint32_t *slots = examples->slots + start;
        size_t count = examples->ends[i] - start;
        float score = machine->scores[i] = score_example(machine, slots, count);
        if (!isfinite(score))
            return diverged(why);
        double error = sigmoid(score) - examples->labels[i];
        spread_error(machine, slots, count, (float)error);
        bias_gradient += error;
    }
    turn_rows_into_gradients(machine, keys);
    update_bias(machine, bias_gradient);
    *scores = machine->scores;
    return succeeded(
        sw_table_apply_gradients(machine->table, examples->keys, keys, machine->rows, NULL), why);
}

bool model_score(model *machine, const batch *examples, const float **scores, problem *why) {
    if (!fetch_rows(machine, examples, false, why))
        return false;
    for (size_t i = 0, start = 0; i < examples->rows; start = examples->ends[i++]) {
        machine->scores[i] =
            score_example(machine, examples->slots + start, examples->ends[i] - start);
        if (!isfinite(machine->scores[i]))
            return diverged(why);
    }
    *scores = machine->scores;
    return true;
}
