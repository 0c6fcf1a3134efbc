/* An incremental save writes little, and the checkpoint still loads as the table is. */
#include <stdio.h>

#include "support/training.h"

enum {
    DIM = 64,
    ROWS = 10000,
    LIFE = 12, /* Ticks, in the model. */
};

/* What a table of known rows with expiry must hold. */
typedef struct model {
    int versions[ROWS];
    uint64_t written[ROWS];
    uint64_t clock;
} model;

static void sweep(model *m) {
    for (size_t row = 0; row < ROWS; row++)
        if (m->clock - m->written[row] > LIFE)
            m->versions[row] = NO_VERSION;
}

static void forget(model *m, size_t first, size_t count) {
    for (size_t row = first; row < first + count; row++)
        m->versions[row] = NO_VERSION;
}

/* Puts `version`, or with NO_VERSION bumps the rows that exist. */
static void write_rows(model *m, known t, size_t first, size_t count, int version) {
    int64_t *keys = keys_from(first, count);
    OK(version == NO_VERSION ? bump_keys(t, keys, count, NULL)
                             : put_keys(t, keys, count, version, NULL));
    free(keys);
    m->clock++;
    for (size_t row = first; row < first + count; row++) {
        if (version == NO_VERSION && m->versions[row] == NO_VERSION)
            continue;
        m->versions[row] = version == NO_VERSION ? m->versions[row] + 1 : version;
        m->written[row] = m->clock;
    }
    if (m->clock % LIFE == 0)
        sweep(m);
}

/* Most changes are small and near each other, so that chains grow and keys come and go. */
static void change_at_random(model *m, known t, rng *random) {
    size_t count = random_below(random, 300);
    size_t first = random_below(random, 600);
    uint64_t choice = random_below(random, 40);
    if (choice < 3) {
        write_rows(m, t, first, ROWS - first, (int)count);
    } else if (choice < 14) {
        write_rows(m, t, first, count, (int)first);
    } else if (choice < 22) {
        write_rows(m, t, first, count, NO_VERSION);
    } else if (choice < 31) {
        erase_range(t, first, count);
        forget(m, first, count);
    } else if (choice < 35) {
        OK(sw_table_evict(t.table, NULL));
        sweep(m);
    } else if (choice < 39) {
        int versions[ROWS / 2];
        int64_t *keys = keys_from(ROWS / 2, ROWS / 2);
        OK(read_versions(t, keys, ROWS / 2, versions));
        free(keys);
    } else {
        OK(sw_table_clear(t.table));
        forget(m, 0, ROWS);
    }
}

static void expect_model(const model *m, known t) {
    int versions[ROWS];
    int64_t *keys = keys_from(0, ROWS);
    OK(read_versions(t, keys, ROWS, versions));
    free(keys);
    size_t rows = 0;
    for (size_t row = 0; row < ROWS; row++) {
        assert_int_equal(versions[row], m->versions[row]);
        rows += versions[row] != NO_VERSION;
    }
    assert_int_equal(table_stats(t.table).rows, rows);
    assert_int_equal(table_stats(t.table).clock, m->clock);
}

TEST(random_changes_saves_loads_and_compactions_follow_a_model) {
    sw_context *context = open_context(TINY, GIB);
    sw_context *roomy = open_context(ROOMY, 0);
    sw_table_options options = known_options(DIM);
    options.evict_filter_value = LIFE;
    known t = {open_table(context, options), DIM};
    model *m = NEW(model, 1);
    write_rows(m, t, 0, ROWS, 0);
    rng random = {chosen_seed()};
    size_t increments = 0;
    for (int round = 0; round < 80; round++) {
        for (uint64_t changes = random_below(&random, 5); changes > 0; changes--)
            change_at_random(m, t, &random);
        OK(save(context, FOLDER, t.table, INCREMENTAL));
        increments += chain_length(roomy, FOLDER) > 0;
        uint64_t choice = random_below(&random, 16);
        if (choice == 0) {
            OK(sw_checkpoint_compact(roomy, FOLDER, NULL));
        } else if (choice == 1) {
            sw_table_close(t.table);
            t.table = load(context, FOLDER);
        } else if (choice == 2) {
            erase_range(t, 0, 100);
            OK(restore(context, FOLDER, NULL, t.table));
        }
        known loaded = {load(roomy, FOLDER), DIM};
        expect_model(m, loaded);
        sw_table_close(loaded.table);
    }
    AT_LEAST(increments, 20);
    expect_saved(roomy, FOLDER, t.table);
    expect_no_litter(roomy, FOLDER, 0);
    free(m);
    close_store((store){context, t});
    close_context(roomy);
}

TEST(increments_carry_optimizer_state_counts_ages_and_the_rate) {
    sw_context *context = open_context(ROOMY, 0);
    sw_table_options options = rich_options(5);
    options.evict_filter_value = 9;
    sw_table *table = open_table(context, options);
    size_t increments = 0;
    for (size_t step = 0; step < 30; step++) {
        train(table, (lesson){step, 1, step % 6 ? 100 : 8000});
        OK(save(context, FOLDER, table, INCREMENTAL));
        increments += chain_length(context, FOLDER) > 0;

        team pair = {2, {open_table(context, options), load(context, FOLDER)}};
        for (size_t past = 0; past <= step; past++)
            train(pair.tables[0], (lesson){past, 1, past % 6 ? 100 : 8000});
        const lesson rest = {step + 1, 10, 1000};
        assert_int_equal(train(pair.tables[1], rest), train(pair.tables[0], rest));
        close_team(pair);
    }
    AT_LEAST(increments, 15);
    sw_table_close(table);
    close_context(context);
}

/* Saves incrementally, and gives the bytes of the files that are new. */
static uint64_t save_and_measure(store s, const char *path) {
    listing before = list_files(path);
    OK(save(s.context, path, s.t.table, INCREMENTAL));
    listing after = list_files(path);
    uint64_t bytes = 0;
    for (size_t i = 0; i < after.count; i++)
        if (!is_listed(&before, after.paths[i]))
            bytes += list_files(after.paths[i]).bytes;
    expect_saved_in_another_context(path, s.t.table);
    return bytes;
}

static void expect_small_save(store s, const char *path) {
    AT_MOST(save_and_measure(s, path), ROWS * DIM * sizeof(float) / 20);
}

static void expect_full_save(store s, const char *path) {
    AT_LEAST(save_and_measure(s, path), table_stats(s.t.table).table_bytes);
    assert_int_equal(chain_length(s.context, path), 0);
}

/* One row in a hundred, from all over the table. */
static void change_a_little(known t, size_t phase) {
    int64_t keys[ROWS / 100];
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        keys[i] = key_at(100 * i + phase);
    OK(bump_keys(t, keys, COUNT_OF(keys) - 10, NULL));
    OK(sw_table_erase(t.table, keys + COUNT_OF(keys) - 10, 10));
}

static store open_saved_store(void) {
    store s = open_store(TINY, DIM, ROWS);
    expect_full_save(s, FOLDER);
    change_a_little(s.t, 0);
    return s;
}

TEST(increment_is_small_whether_the_changed_rows_are_in_memory_or_on_disk) {
    store s = open_saved_store();
    expect_small_save(s, FOLDER);
    change_a_little(s.t, 1);
    known other = open_known(s.context, DIM);
    for (int version = 0; version < 3; version++)
        put_range(other, 0, ROWS, version);
    sw_table_close(other.table);
    AT_MOST(table_stats(s.t.table).host_rows, 0);
    expect_small_save(s, FOLDER);
    assert_int_equal(chain_length(s.context, FOLDER), 2);
    close_store(s);
}

TEST(rows_that_only_moved_are_not_saved_again) {
    sw_context *context = open_context(TINY, 4 * MIB);
    store s = {context, open_known(context, DIM)};
    put_range(s.t, 0, ROWS, 0);
    expect_full_save(s, FOLDER);
    expect_range(s.t, 0, ROWS, 0);
    known other = open_known(context, DIM);
    for (int version = 0; version < 8; version++)
        put_range(other, 0, ROWS / 4, version);
    sw_table_close(other.table);
    AT_MOST(save_and_measure(s, FOLDER), 8 * KIB);
    close_store(s);
}

TEST(change_of_only_the_clock_the_rate_or_a_count_is_saved) {
    sw_context *context = open_context(ROOMY, 0);
    sw_table_options options = known_options(DIM);
    options.permit_filter_value = 3;
    store s = {context, {open_table(context, options), DIM}};
    put_range(s.t, 0, ROWS, 0);
    int64_t key = key_at(ROWS);
    float row[DIM];
    for (int count = 0; count < 2; count++) {
        OK(sw_table_get(s.t.table, &key, 1, true, row));
        save_and_measure(s, FOLDER);
    }
    OK(sw_table_put(s.t.table, NULL, 0, NULL, NULL));
    expect_small_save(s, FOLDER);
    OK(sw_table_set_lr(s.t.table, 0.25));
    expect_small_save(s, FOLDER);

    sw_table *loaded = load(context, FOLDER);
    double lr = 0;
    OK(sw_table_get_lr(loaded, &lr));
    assert_true(lr == 0.25);
    OK(sw_table_get(loaded, &key, 1, true, row));
    assert_true(has_row(loaded, key));
    sw_table_close(loaded);

    int64_t reborn = key_at(0);
    OK(sw_table_erase(s.t.table, (int64_t[]){key, reborn}, 2));
    OK(sw_table_get(s.t.table, &reborn, 1, true, row));
    expect_small_save(s, FOLDER);
    close_store(s);
}

TEST(chain_is_folded_before_it_grows_long) {
    store s = open_store(ROOMY, 8, ROWS);
    uint32_t longest = 0;
    for (size_t round = 0; round < 150; round++) {
        bump_range(s.t, round, 1);
        OK(save(s.context, FOLDER, s.t.table, INCREMENTAL));
        uint32_t length = chain_length(s.context, FOLDER);
        longest = length > longest ? length : longest;
    }
    assert_in_range(longest, 8, 100);
    expect_saved(s.context, FOLDER, s.t.table);
    expect_no_litter(s.context, FOLDER, 0);
    close_store(s);
}

TEST(chain_is_folded_before_it_outweighs_the_table) {
    store s = open_store(ROOMY, DIM, ROWS);
    uint64_t full = save_and_measure(s, FOLDER);
    for (int round = 0; round < 10; round++) {
        bump_range(s.t, 0, ROWS / 3);
        save_and_measure(s, FOLDER);
        AT_MOST(list_files(FOLDER).bytes, 5 * full / 2);
    }
    erase_range(s.t, 0, ROWS - ROWS / 10);
    save_and_measure(s, FOLDER);
    AT_MOST(list_files(FOLDER).bytes, full / 4);
    close_store(s);
}

TEST(save_to_another_path_is_full_and_the_first_path_misses_nothing) {
    store s = open_saved_store();
    expect_full_save(s, "other");
    change_a_little(s.t, 1);
    expect_small_save(s, "other");
    save_and_measure(s, FOLDER);
    change_a_little(s.t, 2);
    OK(save(s.context, SINGLE_FILE, s.t.table, INCREMENTAL));
    expect_saved(s.context, SINGLE_FILE, s.t.table);
    save_and_measure(s, FOLDER);
    close_store(s);
}

TEST(save_is_full_after_another_writer_replaced_the_checkpoint) {
    store s = open_saved_store();
    store rival = open_store(TINY, DIM, ROWS);
    bump_range(rival.t, 0, ROWS);
    expect_full_save(rival, FOLDER);
    expect_full_save(s, FOLDER);
    close_store(rival);
    close_store(s);
}

TEST(two_tables_loaded_from_one_checkpoint_do_not_add_to_each_other) {
    store s = open_saved_store();
    store twin = {s.context, {load(s.context, FOLDER), DIM}};
    change_a_little(twin.t, 1);
    expect_small_save(twin, FOLDER);
    expect_full_save(s, FOLDER);
    sw_table_close(twin.t.table);
    close_store(s);
}

TEST(save_is_full_after_the_checkpoint_or_one_of_its_files_was_removed) {
    store s = open_saved_store();
    remove_tree(FOLDER);
    expect_full_save(s, FOLDER);
    change_a_little(s.t, 1);
    remove_tree(list_files(FOLDER).paths[1]);
    expect_full_save(s, FOLDER);
    close_store(s);
}

TEST(save_is_full_after_an_older_copy_of_the_checkpoint_was_put_back) {
    store s = open_saved_store();
    contents manifest = read_file(MANIFEST);
    expect_small_save(s, FOLDER);
    write_file(MANIFEST, manifest.bytes, manifest.size);
    free(manifest.bytes);
    change_a_little(s.t, 1);
    expect_full_save(s, FOLDER);
    expect_no_litter(s.context, FOLDER, 0);
    close_store(s);
}

TEST(checkpoint_is_known_under_any_spelling_of_its_path) {
    store s = open_saved_store();
    expect_small_save(s, "./" FOLDER "/../" FOLDER "/");
    close_store(s);
}

TEST(tables_that_trade_names_keep_their_own_rows) {
    store stores[] = {open_store(ROOMY, 8, ROWS), open_store(ROOMY, 8, ROWS / 2)};
    for (size_t round = 0; round < 3; round++) {
        store s = stores[round % 2];
        sw_saver *saver = open_saver(s.context);
        OK(sw_saver_add_table(saver, TABLE, s.t.table));
        if (round < 2)
            OK(sw_saver_add_table(saver, "other", stores[1 - round].t.table));
        change_a_little(s.t, round);
        write_once(saver, FOLDER, INCREMENTAL);
        expect_saved(s.context, FOLDER, s.t.table);
        expect_no_litter(s.context, FOLDER, 0);
    }
    sw_checkpoint *checkpoint = open_checkpoint(stores[0].context, FOLDER);
    assert_int_equal(info_of(checkpoint).objects, 1);
    sw_checkpoint_close(checkpoint);
    close_store(stores[0]);
    close_store(stores[1]);
}

TEST(loaded_and_restored_tables_add_to_their_checkpoint) {
    store s = open_saved_store();
    expect_small_save(s, FOLDER);
    sw_table_close(s.t.table);
    s.t.table = load(s.context, FOLDER);
    change_a_little(s.t, 1);
    expect_small_save(s, FOLDER);
    change_a_little(s.t, 2);
    OK(restore(s.context, FOLDER, NULL, s.t.table));
    change_a_little(s.t, 3);
    expect_small_save(s, FOLDER);
    assert_int_equal(chain_length(s.context, FOLDER), 3);
    close_store(s);
}

TEST(table_adds_to_its_checkpoint_after_a_compaction) {
    store s = open_saved_store();
    expect_small_save(s, FOLDER);
    uint64_t bytes = list_files(FOLDER).bytes;
    OK(sw_checkpoint_compact(s.context, FOLDER, NULL));
    assert_int_equal(chain_length(s.context, FOLDER), 0);
    AT_MOST(list_files(FOLDER).bytes, bytes - 1);
    expect_saved(s.context, FOLDER, s.t.table);
    expect_no_litter(s.context, FOLDER, 0);
    change_a_little(s.t, 1);
    expect_small_save(s, FOLDER);
    close_store(s);
}

TEST(compaction_keeps_arrays_metadata_and_order) {
    store s = open_saved_store();
    sw_saver *saver = open_saver(s.context);
    OK(sw_saver_add_array(saver, "z", SW_UINT8, 1, &(uint64_t){4}, "abc"));
    OK(sw_saver_add_table(saver, TABLE, s.t.table));
    OK(sw_saver_set_metadata(saver, "kept"));
    write_once(saver, FOLDER, INCREMENTAL);
    assert_int_equal(chain_length(s.context, FOLDER), 1);
    OK(sw_checkpoint_compact(s.context, FOLDER, NULL));
    sw_checkpoint *checkpoint = open_checkpoint(s.context, FOLDER);
    assert_string_equal(info_of(checkpoint).metadata, "kept");
    sw_object_info first = {.size = sizeof first};
    OK(sw_checkpoint_get_object(checkpoint, 0, &first));
    char text[4];
    OK(sw_checkpoint_read_array(checkpoint, first.name, NULL, text, sizeof text));
    assert_string_equal(text, "abc");
    sw_checkpoint_close(checkpoint);
    expect_saved(s.context, FOLDER, s.t.table);
    close_store(s);
}

TEST(save_after_a_cancelled_one_misses_nothing) {
    store s = open_store(8 * MIB, 16 * DIM, 3000);
    OK(save(s.context, *state, s.t.table, NULL));
    size_t cancelled = 0;
    for (int full = 0; full < 2; full++) {
        for (size_t stop_at = 1; stop_at <= 2; stop_at++) {
            uint64_t files = hash_files(".");
            bump_range(s.t, 0, 1200);
            erase_range(s.t, 2000 + cancelled, 1);
            watcher w = {.stop_at = stop_at};
            sw_status status = save(s.context, *state, s.t.table,
                                    SAVING(.incremental = !full, .progress = watch, .user = &w));
            FAILS(status, w.calls == stop_at ? SW_ERROR_CANCELLED : SW_OK, "");
            cancelled += status != SW_OK;
            assert_true(status == SW_OK || hash_files(".") == files);
            bump_range(s.t, 2900, 10);
            save_and_measure(s, *state);
        }
    }
    AT_LEAST(cancelled, 3);
    close_store(s);
}

static size_t finish_export(sw_table *table, bool incremental) {
    sw_export *opened = NULL;
    OK(sw_export_open(table, incremental, &opened));
    int64_t *keys = NEW(int64_t, ROWS + 1);
    size_t count = 0;
    OK(sw_export_next(opened, ROWS + 1, keys, NULL, NULL, &count));
    OK(sw_export_finish(opened));
    sw_export_close(opened);
    free(keys);
    return count;
}

TEST(saves_and_exports_do_not_take_changes_from_each_other) {
    store s = open_saved_store();
    finish_export(s.t.table, false);
    change_a_little(s.t, 1);
    expect_small_save(s, FOLDER);
    change_a_little(s.t, 2);
    assert_int_equal(finish_export(s.t.table, true), 2 * ROWS / 100);
    expect_small_save(s, FOLDER);
    assert_int_equal(finish_export(s.t.table, true), 0);
    assert_int_equal(table_stats(s.t.table).erased_keys, 0);

    OK(restore(s.context, FOLDER, NULL, s.t.table));
    sw_table *loaded = load(s.context, FOLDER);
    sw_export *opened = NULL;
    FAILS(sw_export_open(s.t.table, true, &opened), SW_ERROR_STATE, "full");
    FAILS(sw_export_open(loaded, true, &opened), SW_ERROR_STATE, "full");
    assert_int_equal(finish_export(loaded, false), ROWS - 30);
    assert_int_equal(finish_export(loaded, true), 0);
    sw_table_close(loaded);
    close_store(s);
}

TEST(imports_are_saved_although_the_clock_stays) {
    store s = open_saved_store();
    expect_small_save(s, FOLDER);
    const int64_t keys[] = {key_at(1), key_at(2), key_at(ROWS)};
    const int32_t statuses[] = {SW_ROW_UNCHANGED, SW_ROW_ERASED, SW_ROW_MODIFIED};
    float rows[3 * DIM] = {0};
    for (int replace = 0; replace < 2; replace++) {
        OK(sw_table_import(s.t.table, keys, 3, rows, 3, statuses, replace));
        expect_small_save(s, FOLDER);
    }
    close_store(s);
}

TEST(table_that_has_shrunk_by_over_an_eighth_is_written_in_full) {
    store s = open_store(ROOMY, 4, 8000);
    OK(save(s.context, FOLDER, s.t.table, NULL));
    erase_range(s.t, 0, 900);
    OK(save(s.context, FOLDER, s.t.table, INCREMENTAL));
    assert_int_equal(chain_length(s.context, FOLDER), 1);
    erase_range(s.t, 900, 200);
    OK(save(s.context, FOLDER, s.t.table, INCREMENTAL));
    assert_int_equal(chain_length(s.context, FOLDER), 0);
    expect_saved(s.context, FOLDER, s.t.table);
    close_store(s);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        IN_FOLDER(random_changes_saves_loads_and_compactions_follow_a_model),
        IN_FOLDER(increments_carry_optimizer_state_counts_ages_and_the_rate),
        IN_FOLDER(increment_is_small_whether_the_changed_rows_are_in_memory_or_on_disk),
        IN_FOLDER(rows_that_only_moved_are_not_saved_again),
        IN_FOLDER(change_of_only_the_clock_the_rate_or_a_count_is_saved),
        IN_FOLDER(chain_is_folded_before_it_grows_long),
        IN_FOLDER(chain_is_folded_before_it_outweighs_the_table),
        IN_FOLDER(save_to_another_path_is_full_and_the_first_path_misses_nothing),
        IN_FOLDER(save_is_full_after_another_writer_replaced_the_checkpoint),
        IN_FOLDER(two_tables_loaded_from_one_checkpoint_do_not_add_to_each_other),
        IN_FOLDER(save_is_full_after_the_checkpoint_or_one_of_its_files_was_removed),
        IN_FOLDER(save_is_full_after_an_older_copy_of_the_checkpoint_was_put_back),
        IN_FOLDER(checkpoint_is_known_under_any_spelling_of_its_path),
        IN_FOLDER(tables_that_trade_names_keep_their_own_rows),
        IN_FOLDER(loaded_and_restored_tables_add_to_their_checkpoint),
        IN_FOLDER(table_adds_to_its_checkpoint_after_a_compaction),
        IN_FOLDER(compaction_keeps_arrays_metadata_and_order),
        IN_BOTH_FORMATS(save_after_a_cancelled_one_misses_nothing),
        IN_FOLDER(saves_and_exports_do_not_take_changes_from_each_other),
        IN_FOLDER(imports_are_saved_although_the_clock_stays),
        IN_FOLDER(table_that_has_shrunk_by_over_an_eighth_is_written_in_full),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
