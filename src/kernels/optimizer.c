#include "kernels/optimizer.h"

#include <float.h>
#include <string.h>

#include "base/error.h"
#include "base/numbers.h"
#include "base/sized.h"
#include "kernels/math/random.h"
#include "kernels/math/steps.h"

/* The values that a field may take. The kernels hold constants as float32, which bounds them all.
 */
typedef struct range {
    double least;
    double most;
    const char *text;
} range;

static const range not_negative = {0, FLT_MAX, "from 0 to 3.4e38"};
static const range positive = {FLT_MIN, FLT_MAX, "from 1.2e-38 to 3.4e38"};
static const range not_positive = {-FLT_MAX, 0, "from -3.4e38 to 0"};
static const range below_one = {0, 1 - DBL_EPSILON / 2, "of at least 0 and below 1"};

/* Every field that each kind uses, with its default. */
#define FIELD(name) #name, offsetof(sw_optimizer, name)
static const struct field {
    sw_optimizer_kind kind;
    const char *name;
    size_t offset;
    double standard;
    const range *allowed;
} fields[] = {
    {SW_OPTIMIZER_SGD, FIELD(lr), 0.001, &not_negative},

    {SW_OPTIMIZER_ADAGRAD, FIELD(lr), 0.01, &not_negative},
    {SW_OPTIMIZER_ADAGRAD, FIELD(eps), 1e-10, &not_negative},
    {SW_OPTIMIZER_ADAGRAD, FIELD(initial_accumulator_value), 0, &not_negative},
    {SW_OPTIMIZER_ADAGRAD, FIELD(lr_decay), 0, &not_negative},

    {SW_OPTIMIZER_ROWWISE_ADAGRAD, FIELD(lr), 0.01, &not_negative},
    {SW_OPTIMIZER_ROWWISE_ADAGRAD, FIELD(eps), 1e-8, &not_negative},
    {SW_OPTIMIZER_ROWWISE_ADAGRAD, FIELD(initial_accumulator_value), 0, &not_negative},

    {SW_OPTIMIZER_ADAM, FIELD(lr), 0.001, &not_negative},
    {SW_OPTIMIZER_ADAM, FIELD(eps), 1e-8, &positive},
    {SW_OPTIMIZER_ADAM, FIELD(beta1), 0.9, &below_one},
    {SW_OPTIMIZER_ADAM, FIELD(beta2), 0.999, &below_one},

    {SW_OPTIMIZER_FTRL, FIELD(lr), 0.001, &positive},
    {SW_OPTIMIZER_FTRL, FIELD(initial_accumulator_value), 0.1, &not_negative},
    {SW_OPTIMIZER_FTRL, FIELD(learning_rate_power), -0.5, &not_positive},
    {SW_OPTIMIZER_FTRL, FIELD(l1_regularization_strength), 0, &not_negative},
    {SW_OPTIMIZER_FTRL, FIELD(l2_regularization_strength), 0, &not_negative},
    {SW_OPTIMIZER_FTRL, FIELD(l2_shrinkage_regularization_strength), 0, &not_negative},
    {SW_OPTIMIZER_FTRL, FIELD(beta), 0, &not_negative},
};

static const char *const kind_names[] = {
    [SW_OPTIMIZER_SGD] = "SGD",
    [SW_OPTIMIZER_ADAGRAD] = "Adagrad",
    [SW_OPTIMIZER_ROWWISE_ADAGRAD] = "row-wise Adagrad",
    [SW_OPTIMIZER_ADAM] = "Adam",
    [SW_OPTIMIZER_FTRL] = "FTRL",
};

const char *sw_optimizer_name(sw_optimizer_kind kind) {
    static const char *const names[] = {NULL, "sgd", "adagrad", "rowwise_adagrad", "adam", "ftrl"};
    return (unsigned)kind < SW_COUNT_OF(names) ? names[kind] : NULL;
}

const char *sw_optimizer_field(sw_optimizer *optimizer, size_t index, double **value) {
    for (const struct field *field = fields; field < fields + SW_COUNT_OF(fields); field++) {
        if (field->kind == optimizer->kind && index-- == 0) {
            *value = (double *)((char *)optimizer + field->offset);
            return field->name;
        }
    }
    return NULL;
}

static sw_status check_kind(sw_optimizer_kind kind) {
    if ((unsigned)kind >= SW_COUNT_OF(kind_names))
        return sw_fail(
            SW_ERROR_ARGUMENT,
            "the optimizer's kind is %d; set it to an SW_OPTIMIZER_ value, from 0 to %zu",
            (int)kind, SW_COUNT_OF(kind_names) - 1);
    return SW_OK;
}

static void set_defaults(sw_optimizer *optimizer, sw_optimizer_kind kind) {
    memset(optimizer, 0, sizeof *optimizer);
    optimizer->size = sizeof *optimizer;
    optimizer->kind = kind;
    for (const struct field *field = fields; field < fields + SW_COUNT_OF(fields); field++)
        if (field->kind == kind)
            memcpy((char *)optimizer + field->offset, &field->standard, sizeof field->standard);
}

sw_status sw_optimizer_init(sw_optimizer *optimizer, size_t size, sw_optimizer_kind kind) {
    SW_TRY(check_kind(kind));
    sw_optimizer defaults;
    set_defaults(&defaults, kind);
    return sw_sized_init(optimizer, size, &defaults, sizeof defaults, "sw_optimizer");
}

sw_status sw_optimizer_read(const sw_optimizer *given, sw_optimizer *optimizer) {
    set_defaults(optimizer, SW_OPTIMIZER_NONE);
    if (!given)
        return SW_OK;
    /* The first reading finds the kind, whose defaults stand in for fields that the caller lacks.
     */
    SW_TRY(sw_sized_read(optimizer, sizeof *optimizer, given, "sw_optimizer"));
    set_defaults(optimizer, optimizer->kind);
    SW_TRY(sw_sized_read(optimizer, sizeof *optimizer, given, "sw_optimizer"));
    return sw_optimizer_check(optimizer);
}

sw_status sw_optimizer_check(const sw_optimizer *optimizer) {
    SW_TRY(check_kind(optimizer->kind));
    for (const struct field *field = fields; field < fields + SW_COUNT_OF(fields); field++) {
        if (field->kind != optimizer->kind)
            continue;
        double value;
        memcpy(&value, (const char *)optimizer + field->offset, sizeof value);
        if (!(value >= field->allowed->least && value <= field->allowed->most))
            return sw_fail(SW_ERROR_ARGUMENT, "%s's %s is %.15g; set it to a number %s",
                           kind_names[field->kind], field->name, value, field->allowed->text);
    }
    return SW_OK;
}

sw_row_format sw_row_format_make(uint32_t dim, sw_dtype dtype, sw_optimizer_kind optimizer) {
    return sw_row_layout(dim, dtype, optimizer);
}

void sw_optimizer_reset_state(const sw_optimizer *optimizer, const sw_row_format *format,
                              void *row) {
    char *bytes = row;
    memset(bytes + format->value_bytes, 0, format->row_bytes - format->value_bytes);

    float start = (float)optimizer->initial_accumulator_value;
    size_t accumulators = 0;
    if (format->optimizer == SW_OPTIMIZER_ADAGRAD || format->optimizer == SW_OPTIMIZER_FTRL)
        accumulators = format->dim;
    else if (format->optimizer == SW_OPTIMIZER_ROWWISE_ADAGRAD)
        accumulators = 1;
    if (start == 0)
        return;
    char *state = bytes + format->state_offset;
    for (size_t i = 0; i < accumulators; i++)
        memcpy(state + i * sizeof start, &start, sizeof start);
}

/* 1 - beta^updates, by repeated squaring. */
double sw_bias_correction(double beta, uint64_t updates) {
    double power = 1;
    for (; updates > 0; updates >>= 1) {
        if (updates & 1)
            power *= beta;
        beta *= beta;
    }
    return 1 - power;
}

static double rate_of(const sw_optimizer *optimizer, uint64_t updates) {
    switch (optimizer->kind) {
    case SW_OPTIMIZER_ADAGRAD:
        return optimizer->lr / (1 + (double)(updates - 1) * optimizer->lr_decay);
    case SW_OPTIMIZER_ADAM:
        return optimizer->lr * __builtin_sqrt(sw_bias_correction(optimizer->beta2, updates)) /
               sw_bias_correction(optimizer->beta1, updates);
    case SW_OPTIMIZER_FTRL:
        return 1 / optimizer->lr;
    default:
        return optimizer->lr;
    }
}

sw_step sw_step_make(const sw_optimizer *optimizer, uint64_t updates, uint64_t seed,
                     uint64_t clock) {
    sw_step step = {.rounding_salt = sw_rounding_salt(seed, clock),
                    .direction = optimizer->maximize ? -1.0F : 1.0F,
                    .rate = (float)rate_of(optimizer, updates),
                    .eps = (float)optimizer->eps,
                    .first_gain = (float)(1 - optimizer->beta1),
                    .second_gain = (float)(1 - optimizer->beta2)};
    if (optimizer->kind == SW_OPTIMIZER_FTRL) {
        step.power = (float)-optimizer->learning_rate_power;
        step.l1 = (float)optimizer->l1_regularization_strength;
        step.l2 =
            (float)(2 * optimizer->l2_regularization_strength + optimizer->beta / optimizer->lr);
        step.shrinkage = (float)(2 * optimizer->l2_shrinkage_regularization_strength);
    }
    return step;
}
