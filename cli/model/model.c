/* The sum over pairs is (|S|^2 - sum of |v|^2) / 2, where S is the sum of an example's v. So a
 * key's own term, w - |v|^2 / 2, is computed once a batch and put in the place of w, and a cell
 * costs one addition of a row. Likewise the gradient of v is the sum of error * S over its
 * examples, less v times the sum of their errors, which is the gradient of w.
 *
 * Every sum runs in the order written here and vectors only add lane to lane, so the bits do not
 * depend on the machine. */
#include "model/model.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/allocate.h"
#include "common/arithmetic.h"

enum {
    LANES = 4,
    BLOCKS_AT_ONCE = 4,
};

/* A row is read a whole block at a time. The last block may run on into the next row, or into the
 * spare block after the last row; those lanes are never used. */
typedef float block __attribute__((vector_size(LANES * sizeof(float)), aligned(4), may_alias));

struct model {
    sw_table *table;
    size_t width;  /* Of a row. */
    size_t blocks; /* How many hold a row. */
    bool counts_repeats;
    model_bias bias;

    /* For each key of the batch. */
    size_t key_capacity;
    float *rows;
    block *error_sums; /* Of the errors, then of error * S; until packed into its gradient. */

    size_t score_capacity;
    float *scores;
    block *row_sum; /* For the example in hand: of its keys' own terms, then S. */
};

const char *const model_optimizers[] = {"adagrad", "rowwise_adagrad", "adam", "ftrl", "sgd", NULL};

/* In the order of model_optimizers. The rates suit gradients that are summed over a batch. An
 * accumulator that starts at 1 keeps a rare key's first steps as small as its evidence. */
static const struct {
    sw_optimizer_kind kind;
    double lr;
    double initial_accumulator_value;
} optimizer_defaults[] = {
    {SW_OPTIMIZER_ADAGRAD, 0.03, 1}, {SW_OPTIMIZER_ROWWISE_ADAGRAD, 0.025, 1},
    {SW_OPTIMIZER_ADAM, 0.002, 0},   {SW_OPTIMIZER_FTRL, 0.03, 1},
    {SW_OPTIMIZER_SGD, 0.001, 0},
};

static const double bias_lr = 0.1;

/* Weights do best at a higher rate than factors, and a table has one rate. So a row holds w divided
 * by this, yet gets the gradient of w itself. */
static const float weight_scale = 3;

/* Only factors need to start apart. To a weight it is noise. */
static const double first_deviation = 0.005;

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
    layout.default_value = options->dim > 0 ? SW_DEFAULT_NORMAL : SW_DEFAULT_CONSTANT;
    layout.default_std = first_deviation;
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
    size_t blocks = options->dim / LANES + 1;
    *created = allocate(1, sizeof(model));
    **created = (model){
        .table = table,
        .width = 1 + options->dim,
        .blocks = blocks,
        .counts_repeats = model_counts_repeats(options),
        .bias.accumulator = 1,
        .row_sum = allocate(blocks, sizeof(block)),
    };
    return true;
}

static void free_key_arrays(model *machine) {
    free(machine->rows);
    free(machine->error_sums);
}

void model_close(model *machine) {
    if (!machine)
        return;
    sw_table_close(machine->table);
    free_key_arrays(machine);
    free(machine->scores);
    free(machine->row_sum);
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
        machine->rows = allocate(capacity * machine->width + LANES, sizeof(float));
        machine->error_sums = allocate(capacity * machine->blocks, sizeof(block));
    }
    if (examples > machine->score_capacity) {
        machine->score_capacity = examples;
        machine->scores = reallocate(machine->scores, examples, sizeof(float));
    }
}

/* Of all but the row's first element. */
static float half_square(const float *values, size_t width) {
    float sum = 0;
    for (size_t i = 1; i < width; i++)
        sum += values[i] * values[i];
    return sum / 2;
}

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
        float *values = machine->rows + key * machine->width;
        values[0] = weight_scale * values[0] - half_square(values, machine->width);
    }
    return true;
}

/* The keys of one example, and the blocks of their rows from `first` on. */
typedef struct strip {
    const uint32_t *slots;
    size_t count;
    size_t first;
} strip;

static inline void add_rows(model *machine, strip part, size_t blocks) {
    block sum[BLOCKS_AT_ONCE] = {0};
    const float *rows = machine->rows + part.first * LANES;
    for (size_t i = 0; i < part.count; i++) {
        const block *values = (const block *)(rows + part.slots[i] * machine->width);
        for (size_t b = 0; b < blocks; b++)
            sum[b] += values[b];
    }
    for (size_t b = 0; b < blocks; b++)
        machine->row_sum[part.first + b] = sum[b];
}

static inline void add_to_error_sums(model *machine, strip part, size_t blocks) {
    block share[BLOCKS_AT_ONCE];
    for (size_t b = 0; b < blocks; b++)
        share[b] = machine->row_sum[part.first + b];
    block *sums = machine->error_sums + part.first;
    size_t stride = machine->blocks;
    for (size_t i = 0; i < part.count; i++) {
        block *sum = sums + part.slots[i] * stride;
        for (size_t b = 0; b < blocks; b++)
            sum[b] += share[b];
    }
}

/* With a constant number of blocks, `work` keeps them in registers. */
static inline void for_each_strip(model *machine, const uint32_t *slots, size_t count,
                                  void (*work)(model *, strip, size_t blocks)) {
    strip part = {slots, count, 0};
    for (; part.first + BLOCKS_AT_ONCE <= machine->blocks; part.first += BLOCKS_AT_ONCE)
        work(machine, part, BLOCKS_AT_ONCE);
    size_t left = machine->blocks - part.first;
    if (left == 3)
        work(machine, part, 3);
    else if (left == 2)
        work(machine, part, 2);
    else if (left == 1)
        work(machine, part, 1);
}

static float score_example(model *machine, const uint32_t *slots, size_t count) {
    for_each_strip(machine, slots, count, add_rows);
    const float *sum = (const float *)machine->row_sum;
    return (float)machine->bias.value + sum[0] + half_square(sum, machine->width);
}

/* For the example that has just been scored. */
static void spread_error(model *machine, const uint32_t *slots, size_t count, float error) {
    machine->row_sum[0][0] = 1;
    for (size_t b = 0; b < machine->blocks; b++)
        machine->row_sum[b] *= error;
    for_each_strip(machine, slots, count, add_to_error_sums);
}

/* A gradient is no longer than its sums, so it overwrites only those that have been used. */
static const float *pack_gradients(model *machine, size_t keys) {
    size_t width = machine->width;
    size_t blocks = machine->blocks;
    const float *rows = machine->rows;
    const block *sums = machine->error_sums;
    float *gradients = (float *)machine->error_sums;
    for (size_t key = 0; key < keys; key++, sums += blocks) {
        const block *values = (const block *)(rows + key * width);
        block *gradient = (block *)(gradients + key * width);
        float error = sums[0][0];
        for (size_t b = 0; b < blocks; b++)
            gradient[b] = sums[b] - error * values[b];
        gradients[key * width] = error;
    }
    return gradients;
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
    memset(machine->error_sums, 0, keys * machine->blocks * sizeof(block));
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
    const float *gradients = pack_gradients(machine, keys);
    update_bias(machine, bias_gradient);
    *scores = machine->scores;
    return succeeded(
        sw_table_apply_gradients(machine->table, examples->keys, keys, gradients, NULL), why);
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
