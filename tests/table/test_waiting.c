/* Gradients that wait for their update: summed in a second table, or held by the caller. */
#include "support/known.h"

typedef struct trial {
    uint64_t host;
    size_t dim;
    size_t count;
    sw_optimizer_kind kind;
} trial;

/* Adam's step count, the rounding's clock and the sweep all show a second tick. */
static void expect_one_update(trial t) {
    sw_context *context =
        open_context_with((setup){.host = t.host, .disk = GIB, .block_size = t.host / 32});
    sw_optimizer optimizer = optimizer_of(t.kind, 0.1);
    sw_table_options options = options_of(t.dim, &optimizer);
    options.value_dtype = SW_BFLOAT16;
    options.evict_filter_value = 1;
    sw_table *table = open_table(context, options);
    sw_table *oracle = open_table(context, options);
    int64_t *keys = keys_from(0, t.count);
    float *rows = new_rows(t.count, t.dim);
    rng random = {chosen_seed()};
    OK(sw_table_get(table, keys, t.count - 1, true, rows));
    OK(sw_table_get(oracle, keys, t.count - 1, true, rows));
    for (int step = 0; step < 3; step++) {
        sw_table *sums = open_known_sums(context, t.dim).table;
        OK(sw_table_get(sums, keys, t.count, true, rows));
        random_floats(&random, rows, t.count * t.dim);
        OK(sw_table_apply_gradients(sums, keys, t.count, rows, NULL));
        OK(sw_table_apply_sums(table, sums, 0.3F));
        sw_table_close(sums);
        for (size_t i = 0; i < t.count * t.dim; i++)
            rows[i] *= 0.3F;
        OK(sw_table_apply_gradients(oracle, keys, t.count, rows, NULL));
    }
    assert_int_equal(digest_of(table), digest_of(oracle));
    sw_table_stats stats = table_stats(table);
    assert_true(stats.clock == 3 && stats.rows == t.count - 1 && stats.skipped == 3);
    free(keys);
    free(rows);
    sw_table_close(table);
    sw_table_close(oracle);
    close_context(context);
}

TEST(sums_are_one_update_at_any_budget) {
    expect_one_update((trial){64 * MIB, 64, 3000, SW_OPTIMIZER_ADAM});
    expect_one_update((trial){TINY, 64, 3000, SW_OPTIMIZER_ADAM});
}

TEST(sums_wider_than_the_buffer_are_applied) {
    expect_one_update((trial){4 * MIB, 20000, 5, SW_OPTIMIZER_SGD});
}

TEST(unsuitable_sums_are_refused) {
    sw_context *context = open_context(ROOMY, 0);
    sw_context *other = open_context(ROOMY, 0);
    known t = open_known(context, 8);
    sw_table *unsuitable[] = {open_known_sums(context, 9).table, open_known_sums(other, 8).table};
    sw_table *plain = open_table(context, options_of(8, NULL));
    FAILS(sw_table_apply_sums(t.table, t.table, 1), SW_ERROR_ARGUMENT, "does not suit");
    FAILS(sw_table_apply_sums(t.table, NULL, 1), SW_ERROR_ARGUMENT, "NULL");
    FAILS(sw_table_apply_sums(plain, t.table, 1), SW_ERROR_ARGUMENT, "no optimizer");
    for (size_t i = 0; i < COUNT_OF(unsuitable); i++) {
        FAILS(sw_table_apply_sums(t.table, unsuitable[i], 1), SW_ERROR_ARGUMENT, "does not suit");
        sw_table_close(unsuitable[i]);
    }
    assert_int_equal(table_stats(t.table).clock, 0);
    sw_table_close(plain);
    sw_table_close(t.table);
    close_context(other);
    close_context(context);
}

TEST(held_bytes_take_the_place_of_rows_up_to_a_quarter_of_the_budget) {
    sw_context *context = open_context(8 * MIB, GIB);
    known t = open_known(context, 128);
    known second = open_known(context, 4);
    put_range(t, 0, 30000, 0);
    uint64_t cached = table_stats(t.table).host_bytes;
    OK(sw_table_hold_bytes(second.table, 2 * MIB));
    assert_int_equal(table_stats(t.table).host_bytes, cached - 2 * MIB);
    FAILS(sw_table_hold_bytes(t.table, 1), SW_ERROR_BUDGET, "offload_cpu_size");
    FAILS(sw_table_hold_bytes(second.table, UINT64_MAX), SW_ERROR_BUDGET, "offload_cpu_size");
    OK(sw_table_hold_bytes(second.table, MIB));
    OK(sw_table_hold_bytes(t.table, MIB));
    OK(sw_table_hold_bytes(t.table, 0));
    sw_table_close(second.table);
    expect_range(t, 0, 30000, 0);
    AT_LEAST(table_stats(t.table).host_bytes, cached);
    sw_table_close(t.table);
    close_context(context);
}

TEST(bytes_cannot_be_held_where_rows_have_nowhere_to_go) {
    sw_context *context = open_context(4 * MIB, 0);
    known t = open_known(context, 128);
    size_t rows = fill_to_the_brim(t);
    uint64_t used = context_stats(context).host_bytes;
    FAILS(sw_table_hold_bytes(t.table, MIB / 2), SW_ERROR_BUDGET, "no room");
    assert_int_equal(context_stats(context).host_bytes, used);
    expect_range(t, 0, rows, 0);
    sw_table_close(t.table);
    close_context(context);
}

TEST(size_is_read_as_the_settings_read_it) {
    uint64_t bytes;
    OK(sw_size_parse("slice", "1.5 mib", &bytes));
    assert_int_equal(bytes, 3 * MIB / 2);
    FAILS(sw_size_parse("slice", "0", &bytes), SW_ERROR_ARGUMENT, "slice");
    FAILS(sw_size_parse("slice", "lots", &bytes), SW_ERROR_ARGUMENT, "512MB");
    FAILS(sw_size_parse("slice", NULL, &bytes), SW_ERROR_ARGUMENT, "NULL");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sums_are_one_update_at_any_budget),
        cmocka_unit_test(sums_wider_than_the_buffer_are_applied),
        cmocka_unit_test(unsuitable_sums_are_refused),
        cmocka_unit_test(held_bytes_take_the_place_of_rows_up_to_a_quarter_of_the_budget),
        cmocka_unit_test(bytes_cannot_be_held_where_rows_have_nowhere_to_go),
        cmocka_unit_test(size_is_read_as_the_settings_read_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
