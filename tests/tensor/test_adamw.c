/* AdamW computes PyTorch's formulas, with the same bits wherever it runs. */
#include <math.h>

#include "support/trainee.h"
#include "table/support/process.h"
#include "table/support/reference.h"

static const sw_dtype dtypes[] = {SW_FLOAT32, SW_FLOAT16, SW_BFLOAT16};

static sw_adamw_group default_group(void) {
    sw_adamw_group group;
    OK(sw_adamw_group_init(&group, sizeof group));
    return group;
}

/* From the documentation of torch.optim.AdamW. */
static void reference_adamw(const sw_adamw_group *o, double step, double g, element *e) {
    g *= o->maximize ? -o->gradient_scale : o->gradient_scale;
    e->value -= o->lr * o->weight_decay * e->value;
    e->linear = o->beta1 * e->linear + (1 - o->beta1) * g;
    e->squares = o->beta2 * e->squares + (1 - o->beta2) * g * g;
    double first = e->linear / (1 - pow(o->beta1, step));
    double second = e->squares / (1 - pow(o->beta2, step));
    e->value -= o->lr * first / (sqrt(second) + o->eps);
}

static void expect_near(const sw_adamw_parameter *trainee, const element *wanted, size_t count) {
    sw_dtype dtype = tensor_info(trainee->values).dtype;
    float *values = get_floats(trainee->values);
    float *weights = get_floats(trainee->master ? trainee->master : trainee->values);
    float *first = get_floats(trainee->exp_avg);
    float *second = get_floats(trainee->exp_avg_sq);
    for (size_t i = 0; i < count; i++) {
        AT_MOST(fabs(weights[i] - wanted[i].value), 2e-6);
        AT_MOST(fabs(first[i] - wanted[i].linear), 3e-7);
        AT_MOST(fabs(second[i] - wanted[i].squares), 1e-6 * wanted[i].squares);
        assert_true(values[i] == round_to(dtype, weights[i]));
    }
    free(values);
    free(weights);
    free(first);
    free(second);
}

TEST(every_pair_of_types_and_every_group_matches_the_reference) {
    enum {
        PAIRS = 9,
        COUNT = 2 * CHUNK / sizeof(float) + 77,
    };
    /* The first holds PyTorch's defaults. */
    const sw_adamw_group groups[] = {
        {sizeof *groups, 0.001, 0.9, 0.999, 1e-8, 0.01, 1, false},
        {sizeof *groups, 0.05, 0.5, 0.9, 0.01, 0.3, 0.25, true},
    };
    sw_context *context = open_context(TINY, GIB);
    sw_adamw_parameter trainees[2 * PAIRS];
    element *wanted = NEW(element, COUNT_OF(trainees) * COUNT);
    for (size_t t = 0; t < COUNT_OF(trainees); t++) {
        trainees[t] = open_trainee(context, COUNT, dtypes[t % 3], dtypes[t / 3 % 3], t);
        trainees[t].group = t < PAIRS ? NULL : &groups[1];
        float *values = get_floats(trainees[t].values);
        for (size_t i = 0; i < COUNT; i++)
            wanted[t * COUNT + i].value = values[i];
        free(values);
    }
    for (size_t step = 1; step <= 4; step++) {
        for (size_t t = 0; t < COUNT_OF(trainees); t++) {
            set_random_floats(trainees[t].gradient, 100 * step + t);
            float *gradient = get_floats(trainees[t].gradient);
            for (size_t i = 0; i < COUNT; i++)
                reference_adamw(&groups[t / PAIRS], (double)step, gradient[i],
                                &wanted[t * COUNT + i]);
            free(gradient);
        }
        step_trainees(context, trainees, COUNT_OF(trainees));
    }
    for (size_t t = 0; t < COUNT_OF(trainees); t++) {
        expect_near(&trainees[t], wanted + t * COUNT, COUNT);
        close_trainee(&trainees[t]);
    }
    free(wanted);
    close_context(context);
}

static void expect_values(sw_tensor *tensor, const float *wanted, size_t count) {
    float *values = get_floats(tensor);
    expect_floats(values, wanted, count);
    free(values);
}

/* Under a steady gradient each step is the rate: here an eighth of float16's last place. */
TEST(master_weights_add_up_tiny_updates_and_take_values_from_outside) {
    sw_context *context = open_context(TINY, GIB);
    sw_adamw_group group = default_group();
    group.lr = 0x1p-13;
    group.weight_decay = 0;
    for (size_t i = 1; i < COUNT_OF(dtypes); i++) {
        sw_adamw_parameter trainee = open_trainee(context, 2, dtypes[i], SW_FLOAT32, 1);
        trainee.group = &group;
        set_floats(trainee.values, (float[]){1, 1});
        set_floats(trainee.gradient, (float[]){-1, -1});
        for (int step = 1; step <= 64; step++) {
            step_trainees(context, &trainee, 1);
            if (step != 3)
                continue;
            expect_values(trainee.values, (float[]){1, 1}, 2);
            set_floats(trainee.values, (float[]){1, -1.5F});
        }
        float moved = round_to(dtypes[i], -1.5F + 61 * 0x1p-13F);
        expect_values(trainee.values, (float[]){1 + 0x1p-7F, moved}, 2);
        close_trainee(&trainee);
    }
    close_context(context);
}

/* Every length up to 67, and then one long parameter for each type. */
static uint64_t digest_under(setup where, size_t longest) {
    sw_context *context = open_context_with(where);
    sw_adamw_parameter trainees[68 + 3];
    for (size_t i = 0; i < COUNT_OF(trainees); i++)
        trainees[i] =
            open_trainee(context, i < 68 ? i : longest + i, dtypes[i % 3], dtypes[i / 3 % 3], i);
    for (int step = 0; step < 2; step++) {
        step_trainees(context, trainees, COUNT_OF(trainees));
        OK(sw_context_step(context));
    }
    uint64_t digest = 0;
    for (size_t i = 0; i < COUNT_OF(trainees); i++) {
        digest = scramble(digest ^ trainee_digest(&trainees[i]));
        close_trainee(&trainees[i]);
    }
    close_context(context);
    return digest;
}

TEST(bits_are_the_same_at_any_budget_thread_count_and_chunk_size) {
    static const setup setups[] = {
        {.host = TINY, .disk = GIB, .threads = 1},
        {.host = 3 * MIB, .disk = GIB, .threads = 3, .engine = "blocking"},
        {.host = ROOMY, .disk = GIB, .threads = 4},
        {.host = ROOMY, .disk = GIB, .threads = 2, .block_size = 16 * KIB},
    };
    const size_t longest = 150000;
    uint64_t digest = digest_under((setup){.host = ROOMY, .threads = 1}, longest);
    for (size_t i = 0; i < COUNT_OF(setups); i++)
        assert_int_equal(digest_under(setups[i], longest), digest);
}

TEST(bits_are_the_same_on_each_instruction_set) {
    static const char *const sets[] = {"avx2", "avx512", "neon"};
    uint64_t digest = digest_under((setup){.host = ROOMY, .isa = "scalar"}, 1000);
    for (size_t i = 0; i < COUNT_OF(sets); i++) {
        setup where = {.host = ROOMY, .isa = sets[i]};
        sw_context *context = NULL;
        if (try_context(where, &context) == SW_OK)
            assert_int_equal(digest_under(where, 1000), digest);
        sw_context_close(context);
    }
}

TEST(callers_memory_gives_the_bits_of_tensors) {
    enum {
        COUNT = 30001
    };
    sw_context *context = open_context(TINY, GIB);
    for (size_t i = 0; i < COUNT_OF(dtypes); i++) {
        sw_adamw_parameter held = open_trainee(context, COUNT, dtypes[i], SW_BFLOAT16, 1);
        sw_adamw_parameter twin = open_trainee(context, COUNT, dtypes[i], SW_BFLOAT16, 1);
        size_t bytes = tensor_info(twin.values).bytes;
        uint16_t *gradient = NEW(uint16_t, COUNT);
        sw_adamw_parameter plain = twin;
        plain.values = plain.gradient = NULL;
        plain.values_data = allocate(bytes);
        plain.values_dtype = dtypes[i];
        plain.gradient_data = gradient;
        plain.gradient_dtype = SW_BFLOAT16;
        OK(sw_tensor_read(twin.values, 0, bytes, plain.values_data));
        OK(sw_tensor_read(twin.gradient, 0, COUNT * sizeof *gradient, gradient));
        step_trainees(context, (sw_adamw_parameter[]){plain, held}, 2);
        OK(sw_tensor_write(twin.values, 0, bytes, plain.values_data));
        assert_int_equal(trainee_digest(&twin), trainee_digest(&held));
        free(plain.values_data);
        free(gradient);
        close_trainee(&twin);
        close_trainee(&held);
    }
    close_context(context);
}

static void step_state_eight_times_the_budget(void) {
    const uint64_t budget = 8 * MIB;
    sw_context *context = open_context(budget, GIB);
    uint64_t before = process_bytes("VmHWM");
    sw_adamw_parameter trainees[32];
    for (size_t i = 0; i < COUNT_OF(trainees); i++)
        trainees[i] = open_trainee(context, MIB / sizeof(float), SW_FLOAT32, SW_FLOAT32, 1);
    step_trainees(context, trainees, COUNT_OF(trainees));
    step_trainees(context, trainees, COUNT_OF(trainees));
    assert_int_equal(trainee_digest(&trainees[0]), trainee_digest(&trainees[31]));
    close_context(context);
    AT_MOST(process_bytes("VmHWM"), before + budget + 4 * MIB);
}

TEST(state_eight_times_the_budget_stays_within_it) {
    if (SANITIZED)
        skip();
    run_in_child(step_state_eight_times_the_budget);
}

TEST(bad_argument_changes_nothing) {
    sw_context *context = open_context(TINY, GIB);
    sw_context *other = open_context(TINY, GIB);
    const sw_adamw_parameter good[] = {open_trainee(context, 10, SW_FLOAT32, SW_FLOAT32, 1),
                                       open_trainee(context, 10, SW_FLOAT16, SW_FLOAT32, 2)};
    sw_adamw_parameter longer = open_trainee(context, 11, SW_FLOAT32, SW_FLOAT16, 3);
    sw_adamw_parameter foreign = open_trainee(other, 10, SW_FLOAT32, SW_FLOAT32, 4);
    sw_tensor *bytes = open_tensor(context, 40, SW_ROLE_OTHER, 0);
    uint64_t digest = trainee_digest(&good[0]);

#define REFUSED(change, words)                                            \
    do {                                                                  \
        sw_adamw_group group = default_group();                           \
        sw_adamw_parameter both[] = {good[0], good[1]};                   \
        both[1].group = &group;                                           \
        change;                                                           \
        FAILS(sw_adamw_step(context, both, 2), SW_ERROR_ARGUMENT, words); \
        assert_int_equal(both[0].done, 0);                                \
    } while (0)

    REFUSED(group.lr = -1, "parameter 1: lr");
    REFUSED(group.beta1 = 1, "beta1");
    REFUSED(group.beta2 = -0.1, "beta2");
    REFUSED(group.eps = NAN, "eps");
    REFUSED(group.weight_decay = INFINITY, "weight_decay");
    REFUSED(group.gradient_scale = NAN, "gradient_scale");
    REFUSED(both[0].size = 0, "size");
    REFUSED(both[1].size = offsetof(sw_adamw_parameter, done), "size");
    REFUSED(both[1].step = 0, "step");
    REFUSED(both[1].done = 11, "done");
    REFUSED(both[1].values = NULL, "values_data");
    REFUSED(both[1].gradient_data = &digest, "gradient_data");
    REFUSED(both[1].gradient = bytes, "uint8");
    REFUSED(both[1].exp_avg = NULL, "NULL");
    REFUSED(both[1].exp_avg_sq = bytes, "float32");
    REFUSED(both[1].master = NULL, "master");
    REFUSED(both[0].master = longer.exp_avg, "master");
    REFUSED(both[1].gradient = longer.gradient, "11 elements");
    REFUSED(both[1].gradient = foreign.gradient, "another context");
    REFUSED(both[1].exp_avg_sq = both[1].exp_avg, "one tensor");
    REFUSED(both[1].exp_avg = both[0].exp_avg, "another one changes");
    REFUSED(both[0].gradient = both[1].master, "another one changes");
    FAILS(sw_adamw_step(context, NULL, 1), SW_ERROR_ARGUMENT, "NULL");
    OK(sw_adamw_step(context, NULL, 0));
    assert_int_equal(trainee_digest(&good[0]), digest);

    sw_adamw_parameter one_gradient[] = {good[0], good[1]};
    one_gradient[1].gradient = good[0].gradient;
    step_trainees(context, one_gradient, 2);
    sw_tensor_close(bytes);
    close_trainee(&foreign);
    close_trainee(&longer);
    close_trainee(&good[1]);
    close_trainee(&good[0]);
    close_context(other);
    close_context(context);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_pair_of_types_and_every_group_matches_the_reference),
        cmocka_unit_test(master_weights_add_up_tiny_updates_and_take_values_from_outside),
        cmocka_unit_test(bits_are_the_same_at_any_budget_thread_count_and_chunk_size),
        cmocka_unit_test(bits_are_the_same_on_each_instruction_set),
        cmocka_unit_test(callers_memory_gives_the_bits_of_tensors),
        cmocka_unit_test(state_eight_times_the_budget_stays_within_it),
        cmocka_unit_test(bad_argument_changes_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
