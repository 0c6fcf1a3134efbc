/* Optimizers' defaults and checks, the layout of rows, and the choice of an instruction set. */
#include "support.h"

static void assert_refused(sw_status status, const char *message) {
    assert_int_equal(status, SW_ERROR_ARGUMENT);
    if (!strstr(sw_last_error(), message))
        fail_msg("\"%s\" lacks \"%s\"", sw_last_error(), message);
}

static void defaults_are_those_of_the_originals(void **state) {
    (void)state;
    static const sw_optimizer expected[] = {
        {.kind = SW_OPTIMIZER_NONE},
        {.kind = SW_OPTIMIZER_SGD, .lr = 0.001},
        {.kind = SW_OPTIMIZER_ADAGRAD, .lr = 0.01, .eps = 1e-10},
        {.kind = SW_OPTIMIZER_ROWWISE_ADAGRAD, .lr = 0.01, .eps = 1e-8},
        {.kind = SW_OPTIMIZER_ADAM, .lr = 0.001, .eps = 1e-8, .beta1 = 0.9, .beta2 = 0.999},
        {.kind = SW_OPTIMIZER_FTRL,
         .lr = 0.001,
         .initial_accumulator_value = 0.1,
         .learning_rate_power = -0.5},
    };
    for (size_t i = 0; i < SW_COUNT_OF(expected); i++) {
        sw_optimizer actual = default_optimizer(expected[i].kind);
        assert_int_equal(actual.size, sizeof actual);
        assert_int_equal(actual.kind, expected[i].kind);
        assert_false(actual.maximize);
        assert_memory_equal(&actual.lr, &expected[i].lr,
                            sizeof actual - offsetof(sw_optimizer, lr));
        assert_int_equal(sw_optimizer_check(&actual), SW_OK);
    }
}

static void a_bad_field_is_named_with_its_value_and_range(void **state) {
    (void)state;
#define AT(field) offsetof(sw_optimizer, field)
    static const struct {
        sw_optimizer_kind kind;
        size_t offset;
        double value;
        const char *message;
    } cases[] = {
        {SW_OPTIMIZER_SGD, AT(lr), -0.5, "SGD's lr is -0.5; set it to a number from 0 to 3.4e38"},
        {SW_OPTIMIZER_SGD, AT(lr), NAN, "lr is nan"},
        {SW_OPTIMIZER_ADAGRAD, AT(eps), INFINITY, "eps is inf"},
        {SW_OPTIMIZER_ADAGRAD, AT(lr_decay), -1, "lr_decay is -1"},
        {SW_OPTIMIZER_ROWWISE_ADAGRAD, AT(initial_accumulator_value), 1e39, "_value is 1e+39"},
        {SW_OPTIMIZER_ADAM, AT(beta1), 1,
         "beta1 is 1; set it to a number of at least 0 and below 1"},
        {SW_OPTIMIZER_ADAM, AT(beta2), -0.1, "beta2 is -0.1"},
        {SW_OPTIMIZER_ADAM, AT(eps), 0, "eps is 0; set it to a number from 1.2e-38"},
        {SW_OPTIMIZER_FTRL, AT(lr), 0, "FTRL's lr is 0; set it to a number from 1.2e-38"},
        {SW_OPTIMIZER_FTRL, AT(learning_rate_power), 0.5,
         "power is 0.5; set it to a number from -"},
        {SW_OPTIMIZER_FTRL, AT(l1_regularization_strength), -2, "l1_regularization_strength is -2"},
        {SW_OPTIMIZER_FTRL, AT(beta), -3, "beta is -3"},
    };
    for (size_t i = 0; i < SW_COUNT_OF(cases); i++) {
        sw_optimizer given = default_optimizer(cases[i].kind);
        memcpy((char *)&given + cases[i].offset, &cases[i].value, sizeof(double));
        assert_refused(sw_optimizer_read(&given, &(sw_optimizer){0}), cases[i].message);
    }
}

static void a_zero_rate_and_junk_in_unused_fields_are_accepted(void **state) {
    (void)state;
    for (sw_optimizer_kind kind = SW_OPTIMIZER_SGD; kind <= SW_OPTIMIZER_ADAM; kind++) {
        sw_optimizer given = default_optimizer(kind);
        given.lr = 0;
        given.beta = NAN;
        assert_int_equal(sw_optimizer_check(&given), SW_OK);
    }
}

static void a_bad_kind_size_or_pointer_is_refused(void **state) {
    (void)state;
    sw_optimizer given = default_optimizer(SW_OPTIMIZER_SGD);
    assert_refused(sw_optimizer_init(&given, sizeof given, (sw_optimizer_kind)6), "kind is 6");
    assert_refused(sw_optimizer_init(&given, 0, SW_OPTIMIZER_SGD), "sizeof(sw_optimizer)");
    assert_refused(sw_optimizer_init(NULL, sizeof given, SW_OPTIMIZER_SGD), "NULL");
    given.kind = (sw_optimizer_kind)-1;
    assert_refused(sw_optimizer_read(&given, &(sw_optimizer){0}), "kind is -1");
}

static void what_the_caller_leaves_out_gets_its_default(void **state) {
    (void)state;
    sw_optimizer older = {.size = offsetof(sw_optimizer, eps), .kind = SW_OPTIMIZER_ADAM, .lr = 2};
    sw_optimizer read;
    assert_int_equal(sw_optimizer_read(&older, &read), SW_OK);
    assert_true(read.lr == 2 && read.beta2 == 0.999);
    assert_int_equal(sw_optimizer_read(NULL, &read), SW_OK);
    assert_int_equal(read.kind, SW_OPTIMIZER_NONE);
}

static void a_new_row_is_values_then_zero_padding_then_state(void **state) {
    (void)state;
    static const struct {
        size_t floats;
        float values[6];
    } states[] = {
        [SW_OPTIMIZER_NONE] = {0, {0}},          [SW_OPTIMIZER_SGD] = {0, {0}},
        [SW_OPTIMIZER_ADAGRAD] = {3, {7, 7, 7}}, [SW_OPTIMIZER_ROWWISE_ADAGRAD] = {1, {7}},
        [SW_OPTIMIZER_ADAM] = {6, {0}},          [SW_OPTIMIZER_FTRL] = {6, {7, 7, 7, 0, 0, 0}},
    };
    for (sw_optimizer_kind kind = SW_OPTIMIZER_NONE; kind <= SW_OPTIMIZER_FTRL; kind++) {
        sw_optimizer optimizer = default_optimizer(kind);
        optimizer.initial_accumulator_value = 7;
        sw_row_format format = sw_row_format_make(3, SW_BFLOAT16, kind);
        assert_int_equal(format.value_bytes, 6);
        assert_int_equal(format.state_offset, 8);
        assert_int_equal(format.row_bytes, 8 + sizeof(float) * states[kind].floats);

        unsigned char row[40];
        memset(row, 0xFF, sizeof row);
        sw_optimizer_reset_state(&optimizer, &format, row);
        assert_memory_equal(row + 5, "\xFF\0\0", 3);
        assert_memory_equal(row + 8, states[kind].values, format.row_bytes - 8);
        assert_int_equal(row[format.row_bytes], 0xFF);
    }
}

static void the_best_set_is_the_last_that_runs_here(void **state) {
    (void)state;
    const sw_kernels *last = NULL;
    size_t count = 0;
    for (; sw_kernels_name(count); count++) {
        const char *name = sw_kernels_name(count);
        sw_status status = sw_kernels_select(name, &last);
        if (status == SW_OK) {
            assert_string_equal(last->name, name);
        } else {
            assert_int_equal(status, SW_ERROR_UNAVAILABLE);
            assert_non_null(strstr(sw_last_error(), name));
        }
    }
    assert_int_equal(count, 4);
    assert_ptr_equal(best_kernels(), last);
    assert_refused(sw_kernels_select("sse9", &last), "\"sse9\"; use scalar, avx2, avx512 or neon");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(defaults_are_those_of_the_originals),
        cmocka_unit_test(a_bad_field_is_named_with_its_value_and_range),
        cmocka_unit_test(a_zero_rate_and_junk_in_unused_fields_are_accepted),
        cmocka_unit_test(a_bad_kind_size_or_pointer_is_refused),
        cmocka_unit_test(what_the_caller_leaves_out_gets_its_default),
        cmocka_unit_test(a_new_row_is_values_then_zero_padding_then_state),
        cmocka_unit_test(the_best_set_is_the_last_that_runs_here),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
