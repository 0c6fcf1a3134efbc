/* On a repeating order the planner reads little more than the best policy could with the whole
 * budget for data. */
#include "support/optimum.h"
#include "support/patterns.h"

enum {
    LAYERS = 42, /* Just under four times the budget. */
    MEASURED_STEPS = 2,
};

#define BUDGET (16 * MIB)
#define LAYER_BYTES (1536 * KIB)
#define SMALL_BYTES (512 * KIB)

typedef struct model {
    sw_context *context;
    size_t step;
    sw_tensor *layers[LAYERS];
    sw_tensor *big;       /* Instead of the layers. */
    uint64_t ideal_bytes; /* The memory that the optimum has. */
    trace uses;
} model;

typedef void (*order)(model *m);

/* `number` names the tensor in the trace. */
static void use(model *m, sw_tensor *tensor, size_t number, sw_access access) {
    uint64_t bytes = tensor_info(tensor).bytes;
    OK(use_range(tensor, 0, bytes, access));
    trace_use(&m->uses, number, 0, bytes, access);
}

static void use_layer(model *m, size_t layer, sw_access access) {
    if (!m->big) {
        use(m, m->layers[layer], layer, access);
        return;
    }
    OK(use_range(m->big, layer * LAYER_BYTES, LAYER_BYTES, access));
    trace_use(&m->uses, 0, layer * LAYER_BYTES, LAYER_BYTES, access);
}

static void end_step(model *m) {
    OK(sw_context_step(m->context));
    m->step++;
}

static model open_model(const char *planned, bool as_one) {
    const setup where = {.host = BUDGET, .disk = GIB};
    model m = {.context = open_context_setting(where, "auto_offload", planned),
               .ideal_bytes = BUDGET};
    if (as_one)
        m.big = open_tensor(m.context, LAYERS * LAYER_BYTES, SW_ROLE_PARAMETER, 0);
    for (size_t i = 0; i < LAYERS; i++) {
        if (!as_one)
            m.layers[i] = open_tensor(m.context, LAYER_BYTES, SW_ROLE_PARAMETER, 0);
        use_layer(&m, i, SW_ACCESS_OVERWRITE);
    }
    end_step(&m);
    return m;
}

static void close_model(model *m) {
    for (size_t i = 0; i < LAYERS; i++)
        sw_tensor_close(m->layers[i]);
    sw_tensor_close(m->big);
    close_context(m->context);
    free(m->uses.touches);
}

static void run_steps(model *m, order step, int count) {
    for (int i = 0; i < count; i++) {
        step(m);
        end_step(m);
    }
}

/* The bytes read over the optimum's, once the order is known. The steps before and after give the
 * optimum the same start and end. */
static double excess_of(model *m, order step) {
    run_steps(m, step, 2);
    size_t first = m->uses.count;
    uint64_t before = context_stats(m->context).bytes_read;
    run_steps(m, step, MEASURED_STEPS);
    size_t end = m->uses.count;
    uint64_t bytes = context_stats(m->context).bytes_read - before;
    run_steps(m, step, 1);
    double excess = (double)bytes / (double)least_bytes_read(&m->uses, m->ideal_bytes, first, end);
    print_message("%.3f times the optimum\n", excess);
    return excess;
}

static double measure(order step, const char *planned, bool as_one) {
    model m = open_model(planned, as_one);
    double excess = excess_of(&m, step);
    close_model(&m);
    return excess;
}

/* Orders */

static void scan(model *m) {
    for (size_t i = 0; i < LAYERS; i++)
        use_layer(m, i, SW_ACCESS_READ);
}

static void scan_in_strides(model *m) {
    for (size_t i = 0; i < LAYERS; i++)
        use_layer(m, (LAYERS - i) * 11 % LAYERS, SW_ACCESS_READ);
}

static void scan_a_third(model *m) {
    for (size_t i = 0; i < LAYERS / 3; i++)
        use_layer(m, i, SW_ACCESS_READ);
}

/* Each step leaves out two layers, and makes two tensors that no other step has. */
static void scan_with_surprises(model *m) {
    for (size_t i = 0; i < LAYERS; i++) {
        if (i % (LAYERS / 2) != m->step * 5 % (LAYERS / 2)) {
            use_layer(m, i, SW_ACCESS_READ);
            continue;
        }
        sw_tensor *extra = open_tensor(m->context, UNIT, SW_ROLE_OTHER, 0);
        OK(use_range(extra, 0, UNIT, SW_ACCESS_OVERWRITE));
        sw_tensor_close(extra);
    }
}

/* Activations, whose sizes vary, and gradients are made anew. */
static void train(model *m) {
    sw_tensor *saved[LAYERS];
    sw_tensor *gradients[LAYERS];
    size_t numbers = (1 + 2 * m->step) * LAYERS;
    for (size_t i = 0; i < LAYERS; i++) {
        use_layer(m, i, SW_ACCESS_READ);
        uint64_t bytes = SMALL_BYTES + scramble(numbers + i) % 4 * UNIT;
        saved[i] = open_tensor(m->context, bytes, SW_ROLE_ACTIVATION, 0);
        use(m, saved[i], numbers + i, SW_ACCESS_OVERWRITE);
    }
    for (size_t i = LAYERS; i-- > 0;) {
        use_layer(m, i, SW_ACCESS_READ);
        use(m, saved[i], numbers + i, SW_ACCESS_READ);
        sw_tensor_close(saved[i]);
        gradients[i] = open_tensor(m->context, SMALL_BYTES, SW_ROLE_GRADIENT, 0);
        use(m, gradients[i], numbers + LAYERS + i, SW_ACCESS_OVERWRITE);
    }
    for (size_t i = 0; i < LAYERS; i++) {
        use(m, gradients[i], numbers + LAYERS + i, SW_ACCESS_READ);
        sw_tensor_close(gradients[i]);
        use_layer(m, i, SW_ACCESS_READ);
    }
}

/* Three units in turn through two places: every other use must read, and no more. */
TEST(the_optimum_is_right_on_a_case_by_hand) {
    trace uses = {0};
    for (size_t i = 0; i < 12; i++)
        trace_use(&uses, i % 3, 0, UNIT, SW_ACCESS_READ);
    assert_int_equal(least_bytes_read(&uses, 2 * UNIT, 2, 12), 5 * UNIT);
    assert_int_equal(least_bytes_read(&uses, 3 * UNIT, 0, 12), 3 * UNIT);
    free(uses.touches);
}

TEST(scan_reads_near_the_optimum_and_less_than_by_recency) {
    if (SANITIZED)
        skip();
    AT_MOST(measure(scan, "true", false), 1.1);
    AT_LEAST(measure(scan, "false", false), 1.3);
}

/* The optimum then reads so little that the library's own buffers matter. */
TEST(scan_just_beyond_the_budget_does_as_the_optimum_with_four_fifths_of_it) {
    model m = open_model("true", false);
    m.ideal_bytes = BUDGET / 5 * 4;
    AT_MOST(excess_of(&m, scan_a_third), 1.0);
    close_model(&m);
}

TEST(ranges_of_one_tensor_read_near_the_optimum) {
    if (SANITIZED)
        skip();
    AT_MOST(measure(scan_in_strides, "true", true), 1.1);
}

TEST(training_with_new_tensors_each_step_reads_near_the_optimum) {
    model m = open_model("true", false);
    AT_MOST(excess_of(&m, train), 1.1);
    uint64_t unplanned = context_stats(m.context).unplanned_uses;
    run_steps(&m, train, 1);
    assert_int_equal(context_stats(m.context).unplanned_uses, unplanned);
    close_model(&m);
}

TEST(a_few_uses_more_or_fewer_do_little_harm) {
    AT_MOST(measure(scan_with_surprises, "true", false), 1.2);
}

TEST(changed_order_is_learnt_again) {
    if (SANITIZED)
        skip();
    model m = open_model("true", false);
    run_steps(&m, scan, 1);
    uint64_t unplanned = context_stats(m.context).unplanned_uses;
    run_steps(&m, scan_in_strides, 1);
    AT_LEAST(context_stats(m.context).unplanned_uses, unplanned + LAYERS / 2);
    unplanned = context_stats(m.context).unplanned_uses;
    AT_MOST(excess_of(&m, scan_in_strides), 1.1);
    assert_int_equal(context_stats(m.context).unplanned_uses, unplanned);
    close_model(&m);
}

TEST(reading_ahead_goes_on_after_uses_are_skipped) {
    sw_context *context = open_context(TINY, GIB);
    sw_tensor *tensors[8];
    for (size_t i = 0; i < COUNT_OF(tensors); i++)
        tensors[i] = open_tensor(context, CHUNK, SW_ROLE_OTHER, 1);
    OK(sw_context_step(context));
    for (size_t i = 0; i < COUNT_OF(tensors); i++)
        expect_tensor(tensors[i], 1);
    for (size_t i = 0; i < COUNT_OF(tensors); i++)
        OK(sw_tensor_offload(tensors[i], SW_TIER_DISK));
    OK(sw_context_step(context));
    await_host_bytes(tensors[0], CHUNK);
    expect_tensor(tensors[5], 1);
    await_host_bytes(tensors[6], CHUNK);
    for (size_t i = 0; i < COUNT_OF(tensors); i++)
        sw_tensor_close(tensors[i]);
    close_context(context);
}

TEST(step_too_long_to_record_goes_by_recency) {
    sw_context *context = open_context(TINY, GIB);
    sw_tensor *tensor = open_tensor(context, 4 * CHUNK, SW_ROLE_OTHER, 1);
    for (int step = 0; step < 4; step++) {
        for (int i = 0; i < (step < 2 ? 5000 : 10); i++)
            OK(use_range(tensor, i % 4 * CHUNK, 1, SW_ACCESS_READ));
        OK(sw_context_step(context));
    }
    assert_int_equal(context_stats(context).planned_uses, 10);
    sw_tensor_close(tensor);
    close_context(context);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_optimum_is_right_on_a_case_by_hand),
        cmocka_unit_test(scan_reads_near_the_optimum_and_less_than_by_recency),
        cmocka_unit_test(scan_just_beyond_the_budget_does_as_the_optimum_with_four_fifths_of_it),
        cmocka_unit_test(ranges_of_one_tensor_read_near_the_optimum),
        cmocka_unit_test(training_with_new_tensors_each_step_reads_near_the_optimum),
        cmocka_unit_test(a_few_uses_more_or_fewer_do_little_harm),
        cmocka_unit_test(changed_order_is_learnt_again),
        cmocka_unit_test(reading_ahead_goes_on_after_uses_are_skipped),
        cmocka_unit_test(step_too_long_to_record_goes_by_recency),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
