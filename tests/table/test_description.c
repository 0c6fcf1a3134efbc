/* What a table tells of itself, the types' names, and the keys' owners among shards. */
#include "support/known.h"

static sw_context *context;

static void expect_text(sw_table_options options, const char *words) {
    sw_table *table = open_table(context, options);
    char text[512];
    OK(sw_table_describe(table, text, sizeof text, NULL));
    sw_table_close(table);
    if (!strstr(text, words))
        fail_msg("\"%s\" is not in \"%s\"", words, text);
}

TEST(text_form_is_as_documented_and_is_cut_as_snprintf_cuts) {
    static const char wanted[] =
        "Table(key_dtype=int64, value_dtype=float32, value_shape=[2, 3], default_value=normal, "
        "permit_filter_value=1, evict_filter_value=None, optimizer=adagrad, rows=12)";
    sw_optimizer adagrad = optimizer_of(SW_OPTIMIZER_ADAGRAD, 0.1);
    sw_table_options options = options_of(2, &adagrad);
    options.value_rank = 2;
    options.value_shape[1] = 3;
    known t = {open_table(context, options), 6};
    put_range(t, 0, 12, 0);
    for (size_t size = 0; size <= sizeof wanted + 1; size++) {
        char text[sizeof wanted + 2];
        memset(text, '#', sizeof text);
        size_t length = 0;
        OK(sw_table_describe(t.table, size ? text : NULL, size, &length));
        assert_int_equal(length, strlen(wanted));
        assert_int_equal(text[size], '#');
        if (size > 0) {
            assert_int_equal(strlen(text), smaller(size - 1, length));
            assert_memory_equal(text, wanted, strlen(text));
        }
    }
    sw_table_close(t.table);
}

TEST(text_form_follows_the_options) {
    sw_table_options options = options_of(1, NULL);
    options.key_dtype = SW_INT32;
    options.value_dtype = SW_BFLOAT16;
    options.value_rank = 0;
    options.default_value = SW_DEFAULT_UNIFORM;
    options.permit_filter_value = 1000;
    options.evict_filter_value = SW_MAX_FILTER_VALUE;
    expect_text(options, "(key_dtype=int32, value_dtype=bfloat16, value_shape=[], ");
    expect_text(options, "default_value=uniform");
    expect_text(
        options,
        ", permit_filter_value=1000, evict_filter_value=1073741824, optimizer=None, rows=0)");
    options.value_rank = SW_MAX_VALUE_RANK;
    for (size_t axis = 0; axis < SW_MAX_VALUE_RANK; axis++)
        options.value_shape[axis] = axis == 7 ? 1000 : 1;
    expect_text(options, "value_shape=[1, 1, 1, 1, 1, 1, 1, 1000], ");
}

static sw_table_options read_options(sw_table *table) {
    sw_table_options options;
    memset(&options, 0xff, sizeof options);
    options.size = sizeof options;
    OK(sw_table_get_options(table, &options));
    assert_int_equal(options.size, sizeof options);
    return options;
}

TEST(options_come_back_as_the_tables_own_copies) {
    float row[] = {1, 2, 3, 4, 5, 6};
    sw_optimizer adam = optimizer_of(SW_OPTIMIZER_ADAM, 0.5);
    adam.beta1 = 0.25;
    sw_table_options given = options_of(3, &adam);
    given.value_rank = 2;
    given.value_shape[1] = 2;
    given.key_dtype = SW_INT32;
    given.value_dtype = SW_FLOAT16;
    given.default_value = SW_DEFAULT_ROW;
    given.default_row = row;
    given.missing_value = SW_MISSING_ZEROS;
    given.permit_filter_value = 3;
    given.evict_filter_value = 40;
    given.seed = UINT64_MAX - 1;
    sw_table *table = open_table(context, given);
    fill(row, COUNT_OF(row), 0);
    adam.beta1 = 0;
    OK(sw_table_set_lr(table, 0.125));

    sw_table_options o = read_options(table);
    assert_true(o.value_rank == 2 && o.value_shape[0] == 3 && o.value_shape[1] == 2);
    assert_true(o.key_dtype == SW_INT32 && o.value_dtype == SW_FLOAT16);
    assert_true(o.default_value == SW_DEFAULT_ROW && o.missing_value == SW_MISSING_ZEROS);
    assert_true(o.permit_filter_value == 3 && o.evict_filter_value == 40 && o.seed == given.seed);
    expect_floats(o.default_row, (float[]){1, 2, 3, 4, 5, 6}, COUNT_OF(row));
    assert_true(o.optimizer->kind == SW_OPTIMIZER_ADAM && o.optimizer->beta1 == 0.25);
    assert_true(o.optimizer->lr == 0.125 && o.optimizer->size == sizeof adam);
    sw_table_close(table);
}

TEST(options_read_back_make_a_table_with_the_same_first_values) {
    sw_table_options given = options_of(5, NULL);
    given.default_mean = 3;
    given.default_std = 2;
    given.default_low = -7;
    given.default_high = -6;
    given.default_constant = 0.1;
    given.seed = 99;
    for (int kind = SW_DEFAULT_NORMAL; kind <= SW_DEFAULT_CONSTANT; kind++) {
        given.default_value = (sw_default_value)kind;
        sw_table *table = open_table(context, given);
        assert_null(read_options(table).optimizer);
        sw_table *twin = open_table(context, read_options(table));
        float rows[2][5];
        OK(sw_table_get(table, &(int64_t){11}, 1, true, rows[0]));
        sw_table_close(table);
        OK(sw_table_get(twin, &(int64_t){11}, 1, true, rows[1]));
        sw_table_close(twin);
        expect_floats(rows[1], rows[0], 5);
    }
}

TEST(options_fill_no_more_than_the_callers_struct) {
    known t = open_known(context, 9);
    sw_table_options options = {.size = offsetof(sw_table_options, seed), .seed = 77};
    OK(sw_table_get_options(t.table, &options));
    assert_int_equal(options.size, offsetof(sw_table_options, seed));
    assert_true(options.value_shape[0] == 9 && options.seed == 77 && !options.optimizer);
    options.size = 0;
    FAILS(sw_table_get_options(t.table, &options), SW_ERROR_ARGUMENT, "sizeof");
    sw_table_close(t.table);
}

TEST(types_keep_their_numbers_names_and_sizes) {
    static const char *const names[] = {"float32",        "float16",
                                        "bfloat16",       "int32",
                                        "int64",          "float64",
                                        "int16",          "int8",
                                        "int4",           "uint64",
                                        "uint32",         "uint16",
                                        "uint8",          "bool",
                                        "complex64",      "complex128",
                                        "float8_e4m3fn",  "float8_e4m3fnuz",
                                        "float8_e5m2",    "float8_e5m2fnuz",
                                        "float8_e8m0fnu", "float6_e2m3fn",
                                        "float6_e3m2fn",  "float4_e2m1fn",
                                        "utf32"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        const char *digits = strpbrk(names[i], "123456789");
        assert_string_equal(sw_dtype_name((sw_dtype)i), names[i]);
        assert_int_equal(sw_dtype_bits((sw_dtype)i), digits ? strtoul(digits, NULL, 10) : 8);
    }
    const int unknown[] = {-1, COUNT_OF(names), INT32_MAX};
    for (size_t i = 0; i < COUNT_OF(unknown); i++) {
        assert_null(sw_dtype_name((sw_dtype)unknown[i]));
        assert_int_equal(sw_dtype_bits((sw_dtype)unknown[i]), 0);
    }
}

/* The owner is (h * shards) >> 64, where h is XXH3-64 of the key's 8 little-endian bytes. The
 * values here and below come from Python's xxhash package. */
TEST(owners_are_frozen) {
    enum {
        KEYS = 8
    };
    const int64_t keys[KEYS] = {0, 1, -1, 42, INT32_MIN, INT64_MAX, INT64_MIN, 0x0102030405060708};
    const struct {
        uint32_t shards;
        uint32_t owners[KEYS];
    } cases[] = {
        {1, {0}},
        {2, {1, 0, 0, 1, 1, 1, 1, 1}},
        {7, {5, 1, 2, 5, 5, 4, 3, 3}},
        {1000, {779, 186, 316, 834, 759, 633, 509, 564}},
        {65536, {51067, 12220, 20753, 54694, 49764, 41523, 33423, 37007}},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        uint32_t owners[KEYS];
        memset(owners, 0xff, sizeof owners);
        OK(sw_shard_keys(keys, KEYS, cases[i].shards, owners));
        assert_memory_equal(owners, cases[i].owners, sizeof owners);
    }
}

TEST(owners_of_a_long_run_of_keys_are_frozen_and_even) {
    const size_t count = 100001;
    int64_t *keys = NEW(int64_t, count);
    uint32_t *owners = NEW(uint32_t, count);
    for (size_t i = 0; i < count; i++)
        keys[i] = (int64_t)i - 50000;
    OK(sw_shard_keys(keys, count, 5, owners));
    size_t shares[5] = {0};
    uint64_t weighted = 0;
    for (size_t i = 0; i < count; i++) {
        assert_in_range(owners[i], 0, 4);
        shares[owners[i]]++;
        weighted += owners[i] * (i + 1);
    }
    assert_memory_equal(shares, ((size_t[]){19990, 20051, 19786, 20005, 20169}), sizeof shares);
    assert_int_equal(weighted, UINT64_C(10016640664));
    free(owners);
    free(keys);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(text_form_is_as_documented_and_is_cut_as_snprintf_cuts),
        cmocka_unit_test(text_form_follows_the_options),
        cmocka_unit_test(options_come_back_as_the_tables_own_copies),
        cmocka_unit_test(options_read_back_make_a_table_with_the_same_first_values),
        cmocka_unit_test(options_fill_no_more_than_the_callers_struct),
        cmocka_unit_test(types_keep_their_numbers_names_and_sizes),
        cmocka_unit_test(owners_are_frozen),
        cmocka_unit_test(owners_of_a_long_run_of_keys_are_frozen_and_even),
    };
    context = open_context(ROOMY, 0);
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    sw_context_close(context);
    return failures;
}
