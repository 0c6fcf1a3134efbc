/* Saves, loads and conversions stream within the budgets, and work when those are spent. */
#include "support/saving.h"
#include "table/support/process.h"

static void expect_orderly(watcher *w, uint64_t bytes) {
    assert_false(w->disorderly);
    assert_int_equal(w->done, w->total);
    AT_LEAST(w->total, bytes);
    AT_LEAST(w->calls, bytes / (16 * MIB));
    *w = (watcher){0};
}

static void pass_ten_times_the_budget_through_every_call(void) {
    const uint64_t budget = SCALED(8 * MIB);
    const size_t dim = 256;
    const size_t rows = 10 * budget / (dim * sizeof(float));
    store s = open_store(budget, dim, rows);
    watcher w = {0};
    OK(save(s.context, FOLDER, s.t.table, SAVING(.progress = watch, .user = &w)));
    expect_orderly(&w, 10 * budget);
    AT_LEAST(context_stats(s.context).bytes_written, 19 * budget);
    bump_range(s.t, 0, rows / 10);
    OK(save(s.context, FOLDER, s.t.table, INCREMENTAL));
    summary saved = summary_of(s.t.table);
    OK(sw_checkpoint_compact(s.context, FOLDER, UPKEEP(.progress = watch, .user = &w)));
    expect_orderly(&w, 10 * budget);
    OK(sw_checkpoint_convert(s.context, FOLDER, SINGLE_FILE,
                             UPKEEP(.progress = watch, .user = &w)));
    expect_orderly(&w, 10 * budget);
    OK(sw_checkpoint_verify(s.context, SINGLE_FILE, UPKEEP(.progress = watch, .user = &w)));
    expect_orderly(&w, 10 * budget);
    bump_range(s.t, 0, 1);
    OK(restore(s.context, SINGLE_FILE, LOADING(.progress = watch, .user = &w), s.t.table));
    expect_orderly(&w, 10 * budget);
    expect_summary(summary_of(s.t.table), saved);
    close_store(s);

    sw_context *half = open_context(budget / 2, GIB);
    sw_table *loaded = NULL;
    OK(try_load(half, FOLDER, LOADING(.progress = watch, .user = &w), &loaded));
    expect_orderly(&w, 10 * budget);
    expect_summary(summary_of(loaded), saved);
    close_store((store){half, {loaded, dim}});
    if (!SANITIZED)
        AT_MOST(process_bytes("VmHWM"), budget + 16 * MIB);
}

TEST(table_ten_times_the_budget_passes_through_every_call_with_progress) {
    run_in_child(pass_ten_times_the_budget_through_every_call);
}

static void convert_an_array_many_times_the_budget(void) {
    sw_context *context = open_context(8 * MIB, 0);
    OK(sw_checkpoint_convert(context, SINGLE_FILE, FOLDER, NULL));
    OK(sw_checkpoint_convert(context, FOLDER, SINGLE_FILE, NULL));
    OK(verify(context, SINGLE_FILE));
    close_context(context);
    if (!SANITIZED)
        AT_MOST(process_bytes("VmHWM"), 8 * MIB + 16 * MIB);
}

TEST(arrays_are_converted_without_being_held) {
    const uint64_t size = SCALED(40 * MIB);
    sw_context *context = open_context(8 * MIB, 0);
    sw_saver *saver = open_saver(context);
    void *data = allocate(size);
    OK(sw_saver_add_array(saver, "w", SW_UINT8, 1, &size, data));
    write_once(saver, SINGLE_FILE, NULL);
    free(data);
    close_context(context);
    run_in_child(convert_an_array_many_times_the_budget);
}

static size_t fill_to_the_last_key(known t, size_t rows) {
    rows = put_until(t, rows, 200, SW_ERROR_BUDGET);
    return put_until(t, rows, 1, SW_ERROR_BUDGET);
}

TEST(save_works_with_both_budgets_spent) {
    const struct {
        size_t dim;
        uint64_t disk;
    } cases[] = {{1, 0}, {2, GIB}, {200, 0}, {200, 4 * MIB}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        sw_context *context = open_context(TINY, cases[i].disk);
        known t = open_known(context, cases[i].dim);
        size_t rows = fill_to_the_last_key(t, 0);
        OK(save(context, *state, t.table, NULL));
        expect_saved_in_another_context(*state, t.table);
        OK(verify(context, *state));
        erase_range(t, 0, rows / 10);
        bump_range(t, rows / 2, rows / 10);
        fill_to_the_last_key(t, rows);
        OK(save(context, *state, t.table, INCREMENTAL));
        expect_saved_in_another_context(*state, t.table);
        close_store((store){context, t});
    }
}

TEST(table_that_filled_its_budgets_loads_under_the_same_budgets) {
    for (size_t dim = 2; dim <= 200; dim *= 100) {
        sw_context *context = open_context(TINY, 4 * MIB);
        known t = open_known(context, dim);
        fill_to_the_last_key(t, 0);
        OK(save(context, *state, t.table, NULL));
        summary saved = summary_of(t.table);
        sw_table_close(t.table);
        expect_summary(saved_summary(context, *state), saved);
        close_context(context);
    }
}

TEST(chain_whose_keys_were_replaced_loads_under_the_budget_that_wrote_it) {
    sw_context *context = open_context(TINY, GIB);
    known t = open_known(context, 16);
    size_t rows = fill_to_the_last_key(t, 0) * 8 / 10;
    OK(sw_table_clear(t.table));
    put_range(t, 0, rows, 0);
    const size_t turnover = rows / 10;
    for (size_t round = 0; round < 6; round++) {
        erase_range(t, round * turnover, turnover);
        put_range(t, rows + round * turnover, turnover, 0);
        OK(save(context, FOLDER, t.table, INCREMENTAL));
    }
    summary saved = summary_of(t.table);
    sw_table_close(t.table);
    expect_summary(saved_summary(context, FOLDER), saved);
    close_context(context);
}

/* The keys that pass through are many times what the index could hold. */
static void expect_endless_turnover(const char *path, bool by_expiry) {
    const size_t batch = 1000;
    const size_t alive = 10;
    sw_context *context = open_context(TINY, GIB);
    sw_table_options options = known_options(2);
    options.evict_filter_value = by_expiry ? alive / 2 : 0;
    known t = {open_table(context, options), 2};
    for (size_t round = 0; round < 200; round++) {
        put_range(t, round * batch, batch, 0);
        if (!by_expiry && round >= alive)
            erase_range(t, (round - alive) * batch, batch);
        if (round == alive)
            OK(save(context, path, t.table, INCREMENTAL));
    }
    /* The index may grow by half for erased keys. */
    const size_t indexed = (alive + 1) * batch * 3 / 2 + 1024;
    AT_MOST(table_stats(t.table).index_bytes, indexed * (by_expiry ? 26 : 20));
    OK(save(context, path, t.table, INCREMENTAL));
    assert_int_equal(table_stats(t.table).erased_keys, 0);
    expect_saved_in_another_context(path, t.table);
    close_store((store){context, t});
}

TEST(erased_keys_do_not_pile_up_in_a_table_that_was_saved_once) {
    expect_endless_turnover(*state, false);
}

TEST(expired_keys_do_not_pile_up_in_a_table_that_was_saved_once) {
    expect_endless_turnover(*state, true);
}

TEST(saved_table_that_is_full_takes_new_keys_after_erasures) {
    sw_context *context = open_context(TINY, GIB);
    known t = open_known(context, 2);
    size_t rows = fill_to_the_last_key(t, 0);
    OK(save(context, *state, t.table, NULL));
    erase_range(t, 0, rows / 5);
    put_range(t, rows, rows / 10, 0);
    OK(save(context, *state, t.table, INCREMENTAL));
    expect_saved_in_another_context(*state, t.table);
    close_store((store){context, t});
}

TEST(save_pushes_no_hot_row_out) {
    store s = open_store(2 * MIB, 128, 20000);
    for (int use = 0; use < 3; use++)
        expect_range(s.t, 0, 500, 0);
    uint64_t misses = table_stats(s.t.table).misses;
    OK(save(s.context, *state, s.t.table, NULL));
    expect_range(s.t, 0, 500, 0);
    assert_int_equal(table_stats(s.t.table).misses, misses);
    close_store(s);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        IN_FOLDER(table_ten_times_the_budget_passes_through_every_call_with_progress),
        IN_FOLDER(arrays_are_converted_without_being_held),
        IN_BOTH_FORMATS(save_works_with_both_budgets_spent),
        IN_BOTH_FORMATS(table_that_filled_its_budgets_loads_under_the_same_budgets),
        IN_FOLDER(chain_whose_keys_were_replaced_loads_under_the_budget_that_wrote_it),
        IN_BOTH_FORMATS(erased_keys_do_not_pile_up_in_a_table_that_was_saved_once),
        IN_FOLDER(expired_keys_do_not_pile_up_in_a_table_that_was_saved_once),
        IN_BOTH_FORMATS(saved_table_that_is_full_takes_new_keys_after_erasures),
        IN_BOTH_FORMATS(save_pushes_no_hot_row_out),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
