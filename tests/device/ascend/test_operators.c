/* Running operators through the public API. The double aborts at exit if an object has leaked. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "device/ascend/aclnn.h"
#include "installation.h"

#define BASE "cann/lib64/libnnopbase.so"
#define TENSOR(tensor) \
    { .kind = SW_ASCEND_TENSOR, .tensors = &(tensor) }
#define RUN(name, arguments) run_operator(name, arguments, SW_COUNT_OF(arguments))

static const float VALUES[] = {0, 5, 0, 7, 8, 0};

IN_CHILD(an_operator_is_queued_with_strides_and_broadcasting) {
    open_device();
    sw_ascend_tensor transposed = tensor_of(VALUES, 6);
    transposed = (sw_ascend_tensor){transposed.data, SW_FLOAT32, 2, {3, 2}, {1, 3}, true};
    sw_ascend_tensor row = tensor_of((float[]){1, 2}, 2);
    sw_ascend_tensor out = {device_memory(sizeof VALUES), SW_FLOAT32, 2, {3, 2}, {0}, false};
    sw_ascend_argument arguments[] = {TENSOR(transposed),
                                      TENSOR(row),
                                      {.kind = SW_ASCEND_SCALAR, .dtype = SW_FLOAT64, .real = 10},
                                      TENSOR(out)};
    journal();
    assert_ok(RUN("aclnnAdd", arguments));
    assert_null(strstr(journal(), "Synchronize"));
    static const float expected[] = {10, 27, 15, 28, 10, 20};
    assert_memory_equal(download(out.data, sizeof expected), expected, sizeof expected);
    close_device();
}

static sw_status run_digits(sw_ascend_tensor *list, float *result) {
    sw_ascend_tensor out = tensor_of(VALUES, 1);
    sw_ascend_argument arguments[] = {
        {.kind = SW_ASCEND_TENSOR_LIST, .tensors = list, .count = 2},
        {.kind = SW_ASCEND_INT_ARRAY, .values = (int64_t[]){9, 2}, .count = 2},
        {.kind = SW_ASCEND_FLOAT_ARRAY, .values = (float[]){9, 2}, .count = 2},
        {.kind = SW_ASCEND_BOOL_ARRAY, .values = (bool[]){false, true}, .count = 2},
        {.kind = SW_ASCEND_NUMBER, .dtype = SW_FLOAT64, .real = 1.5},
        {.kind = SW_ASCEND_NUMBER, .dtype = SW_FLOAT32, .real = 2.5},
        {.kind = SW_ASCEND_POINTER, .values = "ab"},
        {.kind = SW_ASCEND_DTYPE, .dtype = SW_INT32},
        {.kind = SW_ASCEND_NUMBER, .dtype = SW_INT8, .integer = -6},
        {.kind = SW_ASCEND_NUMBER, .dtype = SW_INT64, .integer = INT64_C(7) << 40},
        TENSOR(out),
    };
    sw_status status = RUN("aclnnDigits", arguments);
    *result = *(float *)download(out.data, sizeof *result);
    rig_release(NULL);
    return status;
}

/* The double also aborts when it has too many objects, or a list's tensor is destroyed twice. */
IN_CHILD(every_kind_of_argument_arrives_and_is_destroyed_once) {
    setenv("ASCEND_CUSTOM_OPP_PATH", absolute("cann/opp/vendors/plain"), 1);
    open_device();
    sw_ascend_tensor list[] = {{.rank = 0}, {.rank = 1}};
    float result;
    assert_ok(run_digits(list, &result));
    assert_true(result == 1234567);

    setenv("ASCEND_DOUBLE_FAIL", "aclCreateTensorList=1", 1);
    assert_fails(run_digits(list, &result), SW_ERROR_SYSTEM, "argument 0 of aclnnDigits");
    setenv("ASCEND_DOUBLE_FAIL", "aclCreateBoolArray=1", 1);
    assert_fails(run_digits(list, &result), SW_ERROR_SYSTEM, "argument 3 of aclnnDigits");
    list[1].rank = 9;
    assert_fails(run_digits(list, &result), SW_ERROR_ARGUMENT, "9 axes");
    close_device();
}

IN_CHILD(strides_that_are_all_0_repeat_one_element) {
    open_device();
    sw_ascend_tensor repeated = tensor_of((float[]){81, 4}, 2);
    repeated.has_strides = true;
    sw_ascend_tensor out = tensor_of(VALUES, 2);
    sw_ascend_argument arguments[] = {TENSOR(repeated), TENSOR(out)};
    assert_ok(RUN("aclnnSqrt", arguments));
    static const float expected[] = {9, 9};
    assert_memory_equal(download(out.data, sizeof expected), expected, sizeof expected);
    close_device();
}

IN_CHILD(bad_calls_are_refused) {
    open_device();
    sw_ascend_tensor good = tensor_of(VALUES, 6);
    sw_ascend_tensor negative = {.rank = 1, .shape = {-1}};
    sw_ascend_tensor huge = {.rank = 2, .shape = {INT64_MAX, 4}};
    sw_ascend_tensor askew = {.data = (char *)good.data + 1};
    sw_ascend_tensor text = {.dtype = SW_UTF32};
    sw_ascend_tensor unmarked = {.rank = 1, .shape = {2}, .strides = {3}};
    const struct {
        sw_ascend_argument argument;
        const char *words;
    } cases[] = {
        {TENSOR(negative), "axis 0"},
        {TENSOR(huge), "too large"},
        {TENSOR(askew), "not aligned to its float32"},
        {TENSOR(text), "utf32"},
        {TENSOR(unmarked), "has_strides"},
        {{.kind = SW_ASCEND_NUMBER, .integer = 1}, "float32; give its value in `real`"},
        {{.kind = SW_ASCEND_SCALAR, .dtype = SW_INT64, .real = 1}, "`integer`"},
        {{.kind = SW_ASCEND_TENSOR}, "NULL"},
        {{.kind = SW_ASCEND_INT_ARRAY, .count = 1}, "NULL"},
        {{.kind = SW_ASCEND_SCALAR, .dtype = SW_FLOAT16}, "float16"},
        {{.kind = SW_ASCEND_DTYPE, .dtype = (sw_dtype)99}, "unknown"},
        {{.kind = (sw_ascend_argument_kind)15}, "kind is 15"},
    };
    for (size_t i = 0; i < SW_COUNT_OF(cases); i++) {
        sw_ascend_argument arguments[] = {TENSOR(good), cases[i].argument};
        assert_fails(RUN("aclnnSqrt", arguments), SW_ERROR_ARGUMENT, cases[i].words);
        assert_message_has("argument 1 of aclnnSqrt");
    }
    assert_fails(sw_ascend_run(NULL), SW_ERROR_ARGUMENT, "NULL");
    assert_fails(run_operator(NULL, NULL, 0), SW_ERROR_ARGUMENT, "NULL");
    assert_fails(run_operator("aclnnSqrt", NULL, 2), SW_ERROR_ARGUMENT, "NULL");
    assert_fails(run_operator("aclnnSqrt", &cases[0].argument, 65), SW_ERROR_ARGUMENT, "most 64");
    assert_fails(run_operator("aclnnNone", NULL, 0), SW_ERROR_UNAVAILABLE, "aclnnNone");
    assert_fails(sw_ascend_resolve(NULL, NULL, NULL), SW_ERROR_ARGUMENT, "NULL");
    assert_fails(sw_ascend_read_shape(NULL, NULL, NULL), SW_ERROR_ARGUMENT, "NULL");
    close_device();
}

IN_CHILD(a_refusal_names_the_operator_its_library_and_the_reason) {
    open_device();
    sw_ascend_tensor six = tensor_of(VALUES, 6);
    sw_ascend_tensor five = tensor_of(VALUES, 5);
    sw_ascend_argument arguments[] = {TENSOR(six), TENSOR(five)};
    assert_fails(RUN("aclnnSqrt", arguments), SW_ERROR_DEVICE, "prepare aclnnSqrt of /");
    assert_message_has("libopapi.so: EZ9999: Inner Error! EZ9999 expected broadcasts_to(a, out)");
    assert_message_has("out) (error 161002)");
    setenv("ASCEND_DOUBLE_FAIL", "aclnnSqrt=561000", 1);
    arguments[1].tensors = &six;
    assert_fails(RUN("aclnnSqrt", arguments), SW_ERROR_DEVICE, "launch aclnnSqrt");
    close_device();
}

IN_CHILD(the_workspace_is_measured_and_one_byte_less_is_refused) {
    setenv("ASCEND_DOUBLE_WORKSPACE", "1000", 1);
    open_device();
    sw_ascend_tensor x = tensor_of(&(float){81}, 1);
    sw_ascend_argument arguments[] = {TENSOR(x), TENSOR(x)};
    sw_ascend_call call = call_of("aclnnSqrt", arguments, 2);
    assert_ok(sw_ascend_measure(&call, &call.workspace_bytes));
    assert_int_equal(call.workspace_bytes--, 1000);
    assert_fails(sw_ascend_run(&call), SW_ERROR_BUDGET, "1,000 bytes, and has 999");
    call.workspace_bytes++;
    assert_ok(sw_ascend_run(&call));
    assert_true(*(float *)download(x.data, sizeof(float)) == 9);

    setenv("ASCEND_DOUBLE_WORKSPACE", "0", 1);
    call.workspace = NULL;
    assert_ok(sw_ascend_run(&call));
    assert_true(*(float *)download(x.data, sizeof(float)) == 3);
    close_device();
}

static const char *calls_of_a_root(void) {
    sw_ascend_tensor x = tensor_of(&(float){81}, 1);
    sw_ascend_argument arguments[] = {TENSOR(x), TENSOR(x)};
    sw_ascend_call call = call_of("aclnnSqrt", arguments, 2);
    journal();
    assert_ok(sw_ascend_run(&call));
    return journal();
}

#define ROOT_CALLS "aclCreateTensor aclCreateTensor aclnnSqrt aclDestroyTensor aclDestroyTensor "

IN_CHILD(the_three_hooks_come_in_order_around_the_arguments_lives) {
    open_device();
    assert_string_equal(calls_of_a_root(), "InitHugeMemThreadLocal " ROOT_CALLS
                                           "ReleaseHugeMem UnInitHugeMemThreadLocal ");
    close_device();
}

static const char *const HOOKS[] = {"InitHugeMemThreadLocal", "ReleaseHugeMem",
                                    "UnInitHugeMemThreadLocal"};

FOR_EACH_IN_CHILD(a_missing_hook_is_reported_and_operators_run_without_all_three, 3) {
    hide_symbol(BASE, HOOKS[turn]);
    sw_ascend_info info = {.size = sizeof info};
    assert_ok(sw_ascend_get_info(&info));
    assert_string_equal(info.missing, HOOKS[turn]);
    open_device();
    assert_string_equal(calls_of_a_root(), ROOT_CALLS);
    assert_true(root_of_81() == 9);
    close_device();
}

static sw_status find_nonzero(sw_ascend_tensor *places) {
    sw_ascend_tensor matrix = {upload(VALUES, sizeof VALUES, 0), SW_FLOAT32, 2, {2, 3}, {0}, false};
    *places =
        (sw_ascend_tensor){device_memory(12 * sizeof(int64_t)), SW_INT64, 2, {6, 2}, {2, 1}, true};
    sw_ascend_argument arguments[] = {TENSOR(matrix),
                                      {.kind = SW_ASCEND_DYNAMIC_TENSOR, .tensors = places}};
    return RUN("aclnnNonzero", arguments);
}

IN_CHILD(a_dynamic_shape_is_read_once_the_operator_has_run) {
    static const int64_t expected[] = {0, 1, 1, 0, 1, 1};
    open_device();
    sw_ascend_tensor places;
    assert_ok(find_nonzero(&places));
    assert_true(places.rank == 2 && places.shape[0] == 3 && places.shape[1] == 2);
    assert_true(!places.has_strides && places.strides[0] == 0);
    assert_memory_equal(download(places.data, sizeof expected), expected, sizeof expected);
    setenv("ASCEND_DOUBLE_FAIL", "aclGetViewShape=561103", 1);
    assert_fails(find_nonzero(&places), SW_ERROR_DEVICE, "read a shape");
    close_device();
}

IN_CHILD(the_shape_of_the_callers_own_tensor_is_read) {
    static const int64_t shape[] = {2, 3, 4};
    static const int64_t strides[] = {12, 4, 1};
    sw_aclnn aclnn;
    assert_ok(sw_ascend_resolve("aclCreateTensor", (void **)&aclnn.aclCreateTensor, NULL));
    assert_ok(sw_ascend_resolve("aclDestroyTensor", (void **)&aclnn.aclDestroyTensor, NULL));
    sw_acl_tensor *tensor = aclnn.aclCreateTensor(shape, 3, SW_ACL_FLOAT, strides, 0,
                                                  SW_ACL_FORMAT_ND, &(int64_t){24}, 1, NULL);
    size_t rank;
    int64_t read[SW_ASCEND_MAX_RANK];
    assert_ok(sw_ascend_read_shape(tensor, &rank, read));
    assert_int_equal(rank, 3);
    assert_memory_equal(read, shape, sizeof shape);
    aclnn.aclDestroyTensor(tensor);
}

IN_CHILD(a_missing_function_fails_only_the_calls_that_need_it) {
    hide_symbol(BASE, "aclGetViewShape");
    hide_symbol(BASE, "aclDestroyBoolArray");
    hide_symbol(BASE, "aclnnInit");
    open_device();
    assert_true(root_of_81() == 9);
    sw_ascend_tensor places;
    assert_fails(find_nonzero(&places), SW_ERROR_UNAVAILABLE, "aclGetViewShape");
    sw_ascend_argument flags[] = {{.kind = SW_ASCEND_BOOL_ARRAY}};
    assert_fails(RUN("aclnnSqrt", flags), SW_ERROR_UNAVAILABLE, "aclDestroyBoolArray");
    close_device();
    assert_ok(sw_ascend_finalize());
}

IN_CHILD(init_and_finalize_are_idempotent_and_may_be_repeated) {
    assert_ok(sw_ascend_finalize());
    for (int round = 0; round < 2; round++) {
        assert_ok(sw_ascend_init());
        assert_ok(sw_ascend_init());
        assert_ok(sw_ascend_finalize());
        assert_ok(sw_ascend_finalize());
    }
    assert_string_equal(journal(), "aclInit aclnnInit aclnnFinalize aclnnInit aclnnFinalize ");
    open_device();
    assert_true(root_of_81() == 9);
    assert_fails(sw_ascend_finalize(), SW_ERROR_STATE, "close each context");
    close_device();
    journal();
    assert_ok(sw_ascend_finalize());
    assert_string_equal(journal(), "aclnnFinalize ");
}

IN_CHILD(a_failed_init_may_be_tried_again) {
    setenv("ASCEND_DOUBLE_FAIL", "aclnnInit=561000", 1);
    assert_fails(sw_ascend_init(), SW_ERROR_DEVICE, "error 561000");
    unsetenv("ASCEND_DOUBLE_FAIL");
    assert_ok(sw_ascend_finalize());
    assert_ok(sw_ascend_init());
    assert_string_equal(journal(), "aclInit aclnnInit aclnnInit ");
}

static void *run_without_a_context(void *call) {
    assert_fails(sw_ascend_run(call), SW_ERROR_DEVICE, "call aclrtSetDevice");
    return NULL;
}

IN_CHILD(a_thread_without_a_context_is_told_to_set_one) {
    open_device();
    sw_ascend_tensor x = tensor_of(VALUES, 1);
    sw_ascend_argument arguments[] = {TENSOR(x), TENSOR(x)};
    sw_ascend_call call = call_of("aclnnSqrt", arguments, 2);
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, run_without_a_context, &call), 0);
    pthread_join(thread, NULL);
    close_device();
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_operator_is_queued_with_strides_and_broadcasting),
        cmocka_unit_test(every_kind_of_argument_arrives_and_is_destroyed_once),
        cmocka_unit_test(strides_that_are_all_0_repeat_one_element),
        cmocka_unit_test(bad_calls_are_refused),
        cmocka_unit_test(a_refusal_names_the_operator_its_library_and_the_reason),
        cmocka_unit_test(the_workspace_is_measured_and_one_byte_less_is_refused),
        cmocka_unit_test(the_three_hooks_come_in_order_around_the_arguments_lives),
        cmocka_unit_test(a_missing_hook_is_reported_and_operators_run_without_all_three),
        cmocka_unit_test(a_dynamic_shape_is_read_once_the_operator_has_run),
        cmocka_unit_test(the_shape_of_the_callers_own_tensor_is_read),
        cmocka_unit_test(a_missing_function_fails_only_the_calls_that_need_it),
        cmocka_unit_test(init_and_finalize_are_idempotent_and_may_be_repeated),
        cmocka_unit_test(a_failed_init_may_be_tried_again),
        cmocka_unit_test(a_thread_without_a_context_is_told_to_set_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
