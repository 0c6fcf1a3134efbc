/* Reading map parameters. */
#include "scene.h"
#include "table/support/known.h"

static blob keys_of(const int64_t *keys, size_t count) {
    return tensor(DIMS(count), "int64", raw(keys, count * sizeof *keys));
}

static blob column_of(const float *values, size_t count) {
    return tensor(DIMS(count, 1), "float32", raw(values, count * sizeof *values));
}

#define KEYS(...) keys_of(LIST(int64_t, __VA_ARGS__))
#define COLUMN(...) column_of(LIST(float, __VA_ARGS__))

TEST(map_parameter_is_listed_and_loaded_as_a_table) {
    open_bytes(map("m", tensor(DIMS(3), "int32", VALUES(int32_t, -1, INT32_MIN, 7)),
                   tensor(DIMS(3, 1, 2), "float32", VALUES(float, 1, 2, 3, 4, 5, 6)),
                   STATUSES(0, 1, 2)));
    sw_object_info info = object_named("m");
    assert_int_equal(info.kind, SW_OBJECT_TABLE);
    assert_int_equal(info.dtype, SW_FLOAT32);
    assert_int_equal(info.options->key_dtype, SW_INT32);
    assert_int_equal(info.rank, 2);
    assert_int_equal(info.shape[0], 1);
    assert_int_equal(info.shape[1], 2);
    assert_int_equal(info.rows, 2);
    assert_int_equal(info.bytes, 16);
    assert_int_equal(info.shards, 1);
    sw_table *table = table_named("m");
    assert_int_equal(table_stats(table).rows, 2);
    EXPECT_ROW(table, -1, 1, 2);
    EXPECT_ROW(table, INT32_MIN, 3, 4);
    sw_table_close(table);
}

static void expect_values(const char *type, blob content, sw_dtype dtype, float first,
                          float second) {
    open_bytes(
        map("m", KEYS(INT64_MIN, INT64_MAX), tensor(DIMS(2), type, content), STATUSES(1, 1)));
    assert_int_equal(object_named("m").dtype, dtype);
    assert_int_equal(object_named("m").rank, 0);
    sw_table *table = table_named("m");
    EXPECT_ROW(table, INT64_MIN, first);
    EXPECT_ROW(table, INT64_MAX, second);
    sw_table_close(table);
}

TEST(sixteen_bit_values_are_kept_and_float64_is_rounded) {
    expect_values("float16", VALUES(uint16_t, 0x3E00, 0x8001), SW_FLOAT16, 1.5F, -0x1p-24F);
    expect_values("bfloat16", VALUES(uint16_t, 0x3FC0, 0xC2F7), SW_BFLOAT16, 1.5F, -123.5F);
    expect_values("float64", VALUES(double, 0.1, -3), SW_FLOAT32, 0.1F, -3);
}

TEST(last_entry_wins_where_every_key_has_a_row) {
    open_bytes(
        map("m", KEYS(1, 2, 1, 2, 3, 3), COLUMN(10, 0, 0, 20, 30, 31), STATUSES(1, 2, 2, 1, 0, 1)));
    sw_table *table = table_named("m");
    assert_false(has_row(table, 1));
    EXPECT_ROW(table, 2, 20);
    EXPECT_ROW(table, 3, 31);
    sw_table_close(table);
}

TEST(key_listed_both_ways_is_stored_where_erased_keys_have_no_row) {
    open_bytes(JOIN(map("m", KEYS(1, 2, 3), COLUMN(10, 20, 30), STATUSES(1, 1, 1)),
                    map("m", KEYS(1, 4, 1, 2), COLUMN(11, 40), STATUSES(1, 1, 2, 2)),
                    map("m", KEYS(3), tensor(DIMS(0, 1), "float32", NOTHING), STATUSES(2))));
    sw_table *table = table_named("m");
    assert_int_equal(table_stats(table).rows, 2);
    EXPECT_ROW(table, 1, 11);
    EXPECT_ROW(table, 4, 40);
    sw_table_close(table);
}

TEST(increment_merges_into_a_table) {
    sw_table *table = open_table(context, options_of(1, NULL));
    OK(sw_table_put(table, (int64_t[]){1, 2, 3}, 3, (float[]){10, 20, 30}, NULL));
    open_bytes(map("m", KEYS(1, 4, 2), COLUMN(11, 40), STATUSES(1, 1, 2)));
    sw_load_options options = {.size = sizeof options, .merge = true};
    OK(sw_checkpoint_restore_table(opened, "m", &options, table));
    assert_int_equal(table_stats(table).rows, 3);
    EXPECT_ROW(table, 1, 11);
    EXPECT_ROW(table, 3, 30);
    EXPECT_ROW(table, 4, 40);
    sw_table_close(table);
}

enum {
    DIM = 24,
    KEY_COUNT = 9000,
    SLICES = 9,
};

/* A slice of random entries, whose effect goes into `versions`. */
static blob random_slice(rng *random, int version, int *versions) {
    bool erased_have_rows = version % 2;
    size_t count = version == 4 ? 0 : random_below(random, 6000);
    int64_t *keys = NEW(int64_t, count + 1);
    int32_t *statuses = NEW(int32_t, count + 1);
    float *values = new_rows(count + 1, DIM);
    size_t rows = 0;
    for (size_t i = 0; i < count; i++) {
        size_t number = random_below(random, KEY_COUNT);
        keys[i] = key_at(number);
        statuses[i] = (int32_t)random_below(random, 3);
        if (statuses[i] != 2 || erased_have_rows)
            make_row(keys[i], version, DIM, values + DIM * rows++);
        if (statuses[i] != 2)
            versions[number] = version;
        else if (erased_have_rows || versions[number] != version)
            versions[number] = NO_VERSION;
    }
    blob slice = map("m", keys_of(keys, count),
                     tensor(DIMS(rows, DIM), "float32", raw(values, rows * DIM * sizeof *values)),
                     statuses_of(statuses, count));
    free(values);
    free(statuses);
    free(keys);
    return slice;
}

TEST(slices_of_both_forms_apply_in_order) {
    static int versions[KEY_COUNT];
    for (size_t number = 0; number < KEY_COUNT; number++)
        versions[number] = NO_VERSION;
    rng random = {chosen_seed()};
    blob file = NOTHING;
    for (int version = 0; version < SLICES; version++)
        file = JOIN(file, random_slice(&random, version, versions));
    open_bytes(file);
    OK(sw_checkpoint_verify(context, path, NULL));
    sw_table *table = table_named("m");
    for (size_t number = 0; number < KEY_COUNT; number++) {
        float row[DIM];
        make_row(key_at(number), versions[number], DIM, row);
        if (versions[number] == NO_VERSION)
            assert_false(has_row(table, key_at(number)));
        else
            expect_row(table, key_at(number), row, DIM);
    }
    sw_table_close(table);
}

TEST(growing_records_of_mindspore_2_0_give_one_table) {
    blob parts[] = {tensor(DIMS(2), "Int32", VALUES(int32_t, 1, 2)),
                    tensor(DIMS(2, 2), "Float32", VALUES(float, 1, 2, 3, 4)),
                    tensor(DIMS(2), "Int32", VALUES(int32_t, 0, 0))};
    blob tensors = NOTHING;
    blob file = NOTHING;
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        if (i > 0)
            expect_refused(copy_of(file), "truncated");
        tensors = JOIN(tensors, bytes_field(1, parts[i]));
        file =
            JOIN(file, bytes_field(1, JOIN(text_field(1, "m"), bytes_field(3, copy_of(tensors)))));
    }
    free(tensors.bytes);
    open_bytes(file);
    assert_int_equal(object_named("m").rows, 2);
    sw_table *table = table_named("m");
    EXPECT_ROW(table, 1, 1, 2);
    EXPECT_ROW(table, 2, 3, 4);
    sw_table_close(table);
}

TEST(crc_that_leaves_map_parameters_out_still_guards_the_tensors) {
    blob weights = dense("w", tensor(DIMS(1), "Float32", VALUES(float, 1)));
    blob file = JOIN(map("m", KEYS(1), COLUMN(10), STATUSES(1)), copy_of(weights));
    open_bytes(with_trailer(copy_of(file)));
    assert_true(opened_info().checksummed);
    file = JOIN(file, trailer(weights));
    open_bytes(copy_of(file));
    assert_false(opened_info().checksummed);
    file.bytes[file.size - 18] ^= 1;
    expect_refused(file, "CRC");
}

TEST(map_whose_tensors_disagree_is_refused) {
    expect_refused(map("m", KEYS(1, 2), COLUMN(1), STATUSES(1, 1)), "1 rows for 2 keys");
    expect_refused(map("m", KEYS(1), COLUMN(1, 2), STATUSES(2)), "2 rows for 1 keys");
    expect_refused(map("m", KEYS(1, 2), COLUMN(1, 2), STATUSES(1)), "one status for each key");
    expect_refused(map("m", KEYS(1), COLUMN(1), STATUSES(3)), "status is not 0, 1 or 2");
    expect_refused(map("m", COLUMN(1), COLUMN(1), STATUSES(1)), "neither int32 nor int64");
    expect_refused(map("m", KEYS(1), KEYS(1), STATUSES(1)), "values that are not");
    expect_refused(map("m", KEYS(1), COLUMN(1), KEYS(1)), "statuses that are not int32");
    expect_refused(map("m", KEYS(1), tensor(DIMS(1, 9), "float32", noise(4, 0)), STATUSES(1)),
                   "does not fit its shape");
    expect_refused(map("m", KEYS(1), tensor(DIMS(1, 0), "float32", NOTHING), STATUSES(1)), "'m'");
    expect_refused(JOIN(map("m", KEYS(1), COLUMN(1), STATUSES(1)),
                        map("m", KEYS(2), tensor(DIMS(1, 2), "float32", noise(8, 0)), STATUSES(1))),
                   "differ in type or shape");
}

static sw_status load_wide_row(uint64_t host, const float *row, size_t dim) {
    sw_context *own =
        open_context_with((setup){.host = host, .disk = GIB, .block_size = 256 * KIB});
    sw_checkpoint *checkpoint = NULL;
    OK(sw_checkpoint_open(own, path, SW_FORMAT_AUTO, &checkpoint));
    sw_table *table = NULL;
    sw_status status = sw_checkpoint_load_table(checkpoint, "m", NULL, &table);
    if (status == SW_OK)
        expect_row(table, 5, row, dim);
    else
        expect_message("set offload_cpu_size to at least 15 MiB");
    sw_table_close(table);
    sw_checkpoint_close(checkpoint);
    close_context(own);
    return status;
}

TEST(row_too_wide_for_the_budget_names_one_that_will_do) {
    const size_t dim = 32768;
    float *row = new_rows(1, dim);
    random_floats(&(rng){1}, row, dim);
    store_file(map("m", KEYS(5), tensor(DIMS(1, dim), "float32", raw(row, 4 * dim)), STATUSES(1)));
    assert_int_equal(load_wide_row(8 * MIB, row, dim), SW_ERROR_BUDGET);
    assert_int_equal(load_wide_row(14 * MIB, row, dim), SW_ERROR_BUDGET);
    assert_int_equal(load_wide_row(15 * MIB, row, dim), SW_OK);
    free(row);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(map_parameter_is_listed_and_loaded_as_a_table),
        cmocka_unit_test(sixteen_bit_values_are_kept_and_float64_is_rounded),
        cmocka_unit_test(last_entry_wins_where_every_key_has_a_row),
        cmocka_unit_test(key_listed_both_ways_is_stored_where_erased_keys_have_no_row),
        cmocka_unit_test(increment_merges_into_a_table),
        cmocka_unit_test(slices_of_both_forms_apply_in_order),
        cmocka_unit_test(growing_records_of_mindspore_2_0_give_one_table),
        cmocka_unit_test(crc_that_leaves_map_parameters_out_still_guards_the_tensors),
        cmocka_unit_test(map_whose_tensors_disagree_is_refused),
        cmocka_unit_test(row_too_wide_for_the_budget_names_one_that_will_do),
    };
    return cmocka_run_group_tests(tests, enter_scene, leave_scene);
}
