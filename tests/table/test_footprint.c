/* What tables cost in memory and disk, by the system's count and by the library's. */
#include <sys/stat.h>
#include <unistd.h>

#include "support/delivery.h"
#include "support/process.h"

/* Runs in a child, whose peak is its own. The caller's arrays come out of the allowance too. */
static void measure_in_child(void (*body)(void)) {
    if (SANITIZED)
        skip();
    run_in_child(body);
}

static void expect_peak_within(uint64_t budget) {
    AT_MOST(process_bytes("VmHWM"), budget + 16 * MIB);
    AT_LEAST(process_bytes("VmHWM"), budget / 2);
}

static void insert_narrow_rows_until_refused(void) {
    known t = open_known(open_context(64 * MIB, GIB), 5);
    size_t rows = put_until(t, 0, 16384, SW_ERROR_BUDGET);
    expect_message("offload_cpu_size to at least");
    AT_LEAST(rows * 20, 48 * MIB);
    expect_peak_within(64 * MIB);
}

TEST(resident_memory_holds_when_the_index_takes_the_budget) {
    measure_in_child(insert_narrow_rows_until_refused);
}

static void train_tables_many_times_the_budget(void) {
    const size_t rows = 60000;
    sw_context *context = open_context_with((setup){.host = 24 * MIB, .disk = GIB, .threads = 8});
    for (int round = 0; round < 2; round++) {
        known tables[] = {open_known(context, 64), open_known(context, 100),
                          open_known(context, 300)};
        for (size_t i = 0; i < COUNT_OF(tables); i++)
            put_range(tables[i], 0, rows, 0);
        for (size_t i = 0; i < COUNT_OF(tables); i++) {
            bump_range(tables[i], 0, rows);
            digest_of(tables[i].table);
            sw_table_close(tables[i].table);
        }
    }
    AT_LEAST(context_stats(context).disk_peak_bytes, 80 * MIB);
    expect_peak_within(24 * MIB);
}

TEST(resident_memory_holds_while_rows_move_between_tables_and_disk) {
    measure_in_child(train_tables_many_times_the_budget);
}

static void ship_a_table_many_times_the_budget(void) {
    enum {
        DIM = 64,
        SLICE = 4096
    };
    const size_t rows = 300000;
    sw_context *context = open_context(16 * MIB, GIB);
    known source = open_known(context, DIM);
    known replica = open_known(context, DIM);
    put_range(source, 0, rows, 0);
    static int64_t keys[SLICE];
    static float values[SLICE * DIM];
    sw_export *opened = NULL;
    OK(sw_export_open(source.table, false, &opened));
    for (size_t count = 1; count > 0;) {
        OK(sw_export_next(opened, SLICE, keys, values, NULL, &count));
        OK(sw_table_import(replica.table, keys, count, values, count, NULL, false));
    }
    assert_int_equal(digest_of(replica.table), digest_of(source.table));
    expect_peak_within(16 * MIB);
}

TEST(resident_memory_holds_during_export_and_import) {
    measure_in_child(ship_a_table_many_times_the_budget);
}

static void look_up_on_many_threads(void) {
    const size_t count = (size_t)1 << 20;
    sw_context *context = open_context_with((setup){.host = 8 * MIB, .threads = 1024});
    known t = open_known(context, 1);
    int64_t *keys = keys_from(0, count);
    float *rows = new_rows(count, 1);
    OK(sw_table_get(t.table, keys, count, false, rows));
    AT_MOST(process_number("Threads"), 64);
    AT_MOST(process_bytes("VmHWM"), 24 * MIB + count * (sizeof *keys + sizeof *rows));
    free(rows);
    free(keys);
}

TEST(small_budget_starts_no_more_workers_than_it_has_stacks_for) {
    measure_in_child(look_up_on_many_threads);
}

static void open_an_idle_context(void) {
    uint64_t before = process_bytes("VmRSS");
    sw_context *context = open_context(16 * GIB, 16 * GIB);
    put_range(open_known(context, 16), 0, 10, 0);
    AT_MOST(process_bytes("VmHWM"), before + 8 * MIB);
    AT_MOST(context_stats(context).disk_bytes, 8 * MIB);
}

TEST(budget_is_a_ceiling_and_not_a_reservation) {
    measure_in_child(open_an_idle_context);
}

/* The cost rises and falls as the index grows, so this looks after every batch. */
static void expect_index_cost(uint64_t permit, uint64_t evict, uint64_t bytes_per_key) {
    const size_t batch = 5000;
    sw_context *context = open_context(ROOMY, 0);
    sw_table_options options = options_of(1, NULL);
    options.permit_filter_value = permit;
    options.evict_filter_value = evict;
    sw_table *table = open_table(context, options);
    float *rows = NEW(float, batch);
    for (size_t count = batch; count <= SCALED(1500000); count += batch) {
        int64_t *keys = keys_from(count - batch, batch);
        OK(sw_table_get(table, keys, batch, true, rows));
        free(keys);
        sw_table_stats stats = table_stats(table);
        assert_int_equal(stats.rows + stats.pending_keys, count);
        AT_LEAST(stats.index_bytes, count * sizeof(int64_t));
        AT_LEAST(context_stats(context).host_bytes, stats.index_bytes + stats.host_bytes);
        if (count >= 100000)
            AT_MOST(stats.index_bytes, count * bytes_per_key);
    }
    free(rows);
    sw_table_close(table);
    close_context(context);
}

TEST(index_takes_at_most_20_bytes_a_key) {
    expect_index_cost(1, 0, 20);
    expect_index_cost(2, 0, 20);
}

TEST(index_takes_at_most_28_bytes_a_key_with_expiry) {
    expect_index_cost(1, 1000, 28);
}

TEST(table_whose_keys_turn_over_does_not_grow) {
    const size_t window = 20000;
    const size_t step = 2000;
    sw_context *context = open_context(ROOMY, 0);
    known t = open_known(context, 8);
    put_range(t, 0, window + step, 0);
    uint64_t settled = context_stats(context).host_bytes;
    size_t first = 0;
    for (; first < SCALED(40) * window; first += step) {
        erase_range(t, first, step);
        put_range(t, first + window + step, step, 0);
    }
    expect_range(t, first, window + step, 0);
    AT_MOST(context_stats(context).host_bytes, settled + settled / 4);
    sw_table_close(t.table);
    close_context(context);
}

static uint64_t allocated_bytes(int file) {
    struct stat info;
    assert_int_equal(fstat(file, &info), 0);
    return (uint64_t)info.st_blocks * 512;
}

/* Rewrites random rows, which leaves some live ones in every stretch of the log. */
static void expect_log_within(uint64_t disk_budget, uint64_t limit) {
    const size_t dim = 256;
    const size_t rows = 8 * MIB / (dim * sizeof(float));
    folder scratch = make_folder();
    sw_context *context =
        open_context_with((setup){.host = 2 * MIB, .disk = disk_budget, .folder = scratch.path});
    int file = open_swap_file(&scratch);
    known t = open_known(context, dim);
    put_range(t, 0, rows, 0);
    rng random = {1};
    while (context_stats(context).bytes_written < SCALED(160 * MIB)) {
        int64_t keys[512];
        for (size_t i = 0; i < COUNT_OF(keys); i++)
            keys[i] = key_at(random_below(&random, rows));
        OK(put_keys(t, keys, COUNT_OF(keys), 0, NULL));
        /* The file system's own records count as the file's blocks. */
        AT_MOST(allocated_bytes(file), limit + 64 * KIB);
    }
    AT_MOST(context_stats(context).disk_peak_bytes, limit);
    expect_range(t, 0, rows, 0);
    sw_table_close(t.table);
    AT_MOST(allocated_bytes(file), 4 * MIB);
    close(file);
    close_context(context);
    remove_folder(&scratch);
}

TEST(log_stays_within_twice_the_live_bytes) {
    expect_log_within(GIB, (2 * 8 + 4) * MIB);
}

TEST(log_stays_tighter_when_the_disk_budget_presses) {
    expect_log_within(12 * MIB, 12 * MIB);
}

TEST(erasing_gives_disk_space_back) {
    const size_t dim = 256;
    const size_t rows = 16 * MIB / (dim * sizeof(float));
    folder scratch = make_folder();
    sw_context *context =
        open_context_with((setup){.host = 2 * MIB, .disk = GIB, .folder = scratch.path});
    int file = open_swap_file(&scratch);
    known t = open_known(context, dim);
    put_range(t, 0, rows, 0);
    AT_LEAST(allocated_bytes(file), 14 * MIB);
    for (size_t first = 0; first < rows; first += rows / 4)
        erase_range(t, first + rows / 32, rows / 4 - rows / 32);
    AT_MOST(context_stats(context).disk_bytes, (2 * 2 + 1) * MIB);
    AT_MOST(allocated_bytes(file), context_stats(context).disk_bytes + 64 * KIB);
    for (size_t first = 0; first < rows; first += rows / 4)
        expect_range(t, first, rows / 32, 0);
    put_range(t, 0, rows, 1);
    expect_range(t, 0, rows, 1);
    close(file);
    sw_table_close(t.table);
    assert_int_equal(context_stats(context).disk_bytes, 0);
    close_context(context);
    remove_folder(&scratch);
}

TEST(two_hundred_tables_share_one_budget) {
    const size_t rows = 1000;
    sw_context *context = open_context(SCALED(32 * MIB), GIB);
    known tables[SCALED(200)];
    for (size_t i = 0; i < COUNT_OF(tables); i++) {
        tables[i] = open_known(context, 8 + i % 50 * 3);
        put_range(tables[i], i, rows, (int)i);
    }
    for (size_t i = 0; i < COUNT_OF(tables); i++)
        bump_range(tables[i], i, rows);
    AT_LEAST(context_stats(context).disk_bytes, SCALED(32 * MIB));
    for (size_t i = 0; i < COUNT_OF(tables); i++) {
        expect_range(tables[i], i, rows, (int)i + 1);
        sw_table_close(tables[i].table);
    }
    close_context(context);
}

TEST(small_table_costs_tens_of_kib) {
    sw_context *context = open_context(32 * MIB, GIB);
    known tables[101];
    uint64_t with_one = 0;
    for (size_t i = 0; i < COUNT_OF(tables); i++) {
        tables[i] = open_known(context, 16);
        put_range(tables[i], 0, 10, 0);
        with_one = i ? with_one : context_stats(context).host_bytes;
    }
    AT_MOST((context_stats(context).host_bytes - with_one) / 100, 100 * KIB);
    for (size_t i = 0; i < COUNT_OF(tables); i++)
        sw_table_close(tables[i].table);
    close_context(context);
}

/* Whether `count` rows can be made and updated under these budgets. */
static bool holds(const sw_table_options *options, size_t count, uint64_t host, uint64_t disk,
                  uint64_t *disk_rows) {
    sw_context *context = open_context(host, disk);
    known t = {open_table(context, *options), dim_of(options)};
    sw_status status = SW_OK;
    for (size_t first = 0; first < count && status == SW_OK; first += 1000) {
        int64_t *keys = keys_from(first, 1000);
        status = put_keys(t, keys, smaller(1000, count - first), 0, NULL);
        free(keys);
    }
    if (status == SW_OK)
        bump_range(t, 0, count);
    else
        FAILS(status, SW_ERROR_BUDGET, "");
    *disk_rows = table_stats(t.table).disk_rows;
    sw_table_close(t.table);
    close_context(context);
    return status == SW_OK;
}

static void check_estimate(sw_table_options options, size_t count, uint64_t row_bytes) {
    sw_estimate e = {.size = sizeof e};
    OK(sw_table_estimate(&options, count, &e));
    uint64_t disk_rows;
    assert_true(holds(&options, count, e.least_host_bytes, e.least_disk_bytes, &disk_rows));
    assert_true(holds(&options, count, e.memory_only_bytes, GIB, &disk_rows));
    assert_int_equal(disk_rows, 0);
    assert_true(holds(&options, count, e.memory_only_bytes, 0, &disk_rows));
    if (e.least_host_bytes / 2 >= TINY)
        assert_false(holds(&options, count, e.least_host_bytes / 2, GIB, &disk_rows));
    assert_in_range(e.total_bytes, count * (row_bytes + 8), count * (row_bytes + 28) + 64 * KIB);
    AT_MOST(e.least_disk_bytes, 2 * e.total_bytes + 8 * MIB);
    AT_MOST(e.memory_only_bytes, e.total_bytes * 3 / 2 + 4 * MIB);
}

TEST(estimated_budgets_hold_the_table_and_are_not_lavish) {
    sw_optimizer adam = optimizer_of(SW_OPTIMIZER_ADAM, 0.1);
    check_estimate(known_options(16), 1, 64);
    check_estimate(known_options(1), SCALED(200000), 4);
    check_estimate(options_of(64, &adam), SCALED(30000), 768);
    check_estimate(known_options(5000), SCALED(500), 20000);
    sw_table_options options = options_of(10, &adam);
    options.value_dtype = SW_FLOAT16;
    options.evict_filter_value = 100000;
    check_estimate(options, SCALED(120000), 100);
}

TEST(estimate_reaches_past_four_billion_keys) {
    const uint64_t keys = UINT64_C(8000000000);
    sw_table_options options = options_of(64, NULL);
    sw_estimate e = {.size = sizeof e};
    OK(sw_table_estimate(&options, keys, &e));
    assert_in_range(e.least_host_bytes, 8 * keys, 24 * keys);
    assert_in_range(e.total_bytes, (256 + 8) * keys, (256 + 20) * keys);
    assert_in_range(e.least_disk_bytes, 256 * keys, 3 * e.total_bytes);
    assert_in_range(e.memory_only_bytes, e.total_bytes, 2 * e.total_bytes);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(resident_memory_holds_when_the_index_takes_the_budget),
        cmocka_unit_test(resident_memory_holds_while_rows_move_between_tables_and_disk),
        cmocka_unit_test(small_budget_starts_no_more_workers_than_it_has_stacks_for),
        cmocka_unit_test(budget_is_a_ceiling_and_not_a_reservation),
        cmocka_unit_test(index_takes_at_most_20_bytes_a_key),
        cmocka_unit_test(index_takes_at_most_28_bytes_a_key_with_expiry),
        cmocka_unit_test(table_whose_keys_turn_over_does_not_grow),
        cmocka_unit_test(log_stays_within_twice_the_live_bytes),
        cmocka_unit_test(log_stays_tighter_when_the_disk_budget_presses),
        cmocka_unit_test(erasing_gives_disk_space_back),
        cmocka_unit_test(two_hundred_tables_share_one_budget),
        cmocka_unit_test(small_table_costs_tens_of_kib),
        cmocka_unit_test(estimated_budgets_hold_the_table_and_are_not_lavish),
        cmocka_unit_test(estimate_reaches_past_four_billion_keys),
        cmocka_unit_test(resident_memory_holds_during_export_and_import),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
