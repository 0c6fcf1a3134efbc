#include "reference.h"

#include <math.h>

element fresh_element(const sw_optimizer *optimizer, double value) {
    bool accumulates = optimizer && optimizer->kind != SW_OPTIMIZER_ADAM;
    return (element){value, accumulates ? optimizer->initial_accumulator_value : 0, 0};
}

static void adagrad(const sw_optimizer *o, double lr, double g, double square, element *e) {
    e->squares += square;
    e->value -= lr * g / (sqrt(e->squares) + o->eps);
}

/* SparseAdam, unlike Adam, adds eps before it corrects the bias. */
static void sparse_adam(const sw_optimizer *o, double lr, double g, element *e) {
    e->linear = o->beta1 * e->linear + (1 - o->beta1) * g;
    e->squares = o->beta2 * e->squares + (1 - o->beta2) * g * g;
    e->value -= lr * e->linear / (sqrt(e->squares) + o->eps);
}

static void ftrl(const sw_optimizer *o, double g, element *e) {
    double before = pow(e->squares, -o->learning_rate_power);
    e->squares += g * g;
    double after = pow(e->squares, -o->learning_rate_power);
    e->linear += g + 2 * o->l2_shrinkage_regularization_strength * e->value -
                 (after - before) / o->lr * e->value;
    double beyond_l1 = fmax(fabs(e->linear) - o->l1_regularization_strength, 0);
    e->value = -copysign(beyond_l1, e->linear) /
               ((after + o->beta) / o->lr + 2 * o->l2_regularization_strength);
}

static double rate_at(const sw_optimizer *o, double step) {
    if (o->kind == SW_OPTIMIZER_ADAGRAD)
        return o->lr / (1 + (step - 1) * o->lr_decay);
    if (o->kind == SW_OPTIMIZER_ADAM)
        return o->lr * sqrt(1 - pow(o->beta2, step)) / (1 - pow(o->beta1, step));
    return o->lr;
}

void reference_update(const sw_optimizer *optimizer, uint64_t step, const float *gradient,
                      size_t dim, element *row) {
    double lr = rate_at(optimizer, (double)step);
    double mean_square = 0;
    for (size_t i = 0; i < dim; i++)
        mean_square += (double)gradient[i] * gradient[i] / (double)dim;
    for (size_t i = 0; i < dim; i++) {
        double g = optimizer->maximize ? -gradient[i] : gradient[i];
        switch (optimizer->kind) {
        case SW_OPTIMIZER_ADAGRAD:
            adagrad(optimizer, lr, g, g * g, &row[i]);
            break;
        case SW_OPTIMIZER_ROWWISE_ADAGRAD:
            adagrad(optimizer, lr, g, mean_square, &row[i]);
            break;
        case SW_OPTIMIZER_ADAM:
            sparse_adam(optimizer, lr, g, &row[i]);
            break;
        case SW_OPTIMIZER_FTRL:
            ftrl(optimizer, g, &row[i]);
            break;
        default:
            row[i].value -= lr * g;
        }
    }
}

double spacing_at(sw_dtype dtype, double value) {
    static const int fraction_bits[] = {[SW_FLOAT32] = 23, [SW_FLOAT16] = 10, [SW_BFLOAT16] = 7};
    int least_exponent = dtype == SW_FLOAT16 ? -14 : -126;
    int exponent = value == 0 ? least_exponent : ilogb(value);
    return ldexp(1, (exponent > least_exponent ? exponent : least_exponent) - fraction_bits[dtype]);
}

float round_to(sw_dtype dtype, float value) {
    if (dtype == SW_FLOAT32)
        return value;
    double spacing = spacing_at(dtype, value);
    return (float)(nearbyint(value / spacing) * spacing);
}
