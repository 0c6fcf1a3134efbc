/* A table that is saved as some number of shards loads as any other number. */
#include <stdio.h>
#include <unistd.h>

#include "support/training.h"
#include "table/support/process.h"

enum {
    SHARDS = 4,
    KEYS = 4091,
};

/* A team and the one table that it must equal. */
typedef struct job {
    sw_context *context;
    team sharded;
    sw_table *whole;
    size_t step;
} job;

static void advance(job *j, size_t steps, size_t keys) {
    const lesson l = {j->step, steps, keys};
    assert_int_equal(train_team(j->sharded, l), train(j->whole, l));
    j->step += steps;
}

static job start_job(void) {
    job j = {.context = open_context(ROOMY, 0)};
    j.sharded = open_team(j.context, rich_options(5), SHARDS);
    j.whole = open_table(j.context, rich_options(5));
    advance(&j, 8, KEYS);
    return j;
}

static void end_job(job j) {
    close_team(j.sharded);
    sw_table_close(j.whole);
    close_context(j.context);
}

static sw_saver *saver_of_shards(job j, uint32_t first, uint32_t count) {
    sw_saver *saver = open_saver(j.context);
    for (uint32_t shard = first + count; shard-- > first;)
        OK(sw_saver_add_shard(saver, TABLE, j.sharded.tables[shard], shard, j.sharded.shards));
    return saver;
}

/* Trains the job on, to compare it with what was saved. */
static void expect_loads_as_any_number(job *j, const char *path) {
    expect_saved(j->context, path, j->whole);
    const lesson l = {j->step, 8, KEYS};
    uint64_t trace = train(j->whole, l);
    assert_int_equal(train_team(j->sharded, l), trace);
    j->step += l.steps;
    for (uint32_t shards = 1; shards <= MOST_SHARDS; shards++) {
        team loaded = load_team(j->context, path, shards);
        assert_int_equal(train_team(loaded, l), trace);
        close_team(loaded);
    }
}

TEST(four_shards_of_one_saver_load_as_any_number) {
    job j = start_job();
    sw_saver *saver = saver_of_shards(j, 0, SHARDS);
    FAILS(sw_saver_write(saver, SINGLE_FILE, NULL), SW_ERROR_ARGUMENT, "folder");
    write_once(saver, *state, NULL);
    advance(&j, 2, 200);
    write_once(saver_of_shards(j, 0, SHARDS), *state, INCREMENTAL);
    sw_checkpoint *checkpoint = open_checkpoint(j.context, *state);
    assert_int_equal(info_of(checkpoint).objects, 1);
    assert_int_equal(object_named(checkpoint, TABLE).shards, SHARDS);
    assert_int_equal(object_named(checkpoint, TABLE).increments, 1);
    sw_checkpoint_close(checkpoint);
    expect_loads_as_any_number(&j, *state);
    end_job(j);
}

TEST(whole_table_loads_as_any_number_of_shards) {
    job j = start_job();
    OK(save(j.context, *state, j.whole, NULL));
    advance(&j, 2, 200);
    OK(save(j.context, *state, j.whole, INCREMENTAL));
    expect_loads_as_any_number(&j, *state);
    end_job(j);
}

TEST(shards_survive_compaction_and_conversion) {
    job j = start_job();
    for (int round = 0; round < 3; round++) {
        advance(&j, 1, 200);
        write_once(saver_of_shards(j, 0, SHARDS), FOLDER, INCREMENTAL);
        if (round == 1)
            OK(sw_checkpoint_compact(j.context, FOLDER, NULL));
    }
    assert_int_equal(chain_length(j.context, FOLDER), 1);
    OK(sw_checkpoint_convert(j.context, FOLDER, SINGLE_FILE, NULL));
    expect_loads_as_any_number(&j, SINGLE_FILE);
    end_job(j);
}

typedef struct parts {
    size_t count;
    sw_saver *savers[MOST_SHARDS];
    const char *texts[MOST_SHARDS];
} parts;

static void write_part(parts *p, sw_saver *saver, const sw_save_options *options) {
    OK(sw_saver_write_part(saver, FOLDER, options, &p->texts[p->count]));
    p->savers[p->count++] = saver;
}

static parts write_parts(job j, const sw_save_options *options) {
    parts p = {0};
    for (uint32_t shard = 0; shard < j.sharded.shards; shard++)
        write_part(&p, saver_of_shards(j, shard, 1), options);
    return p;
}

static void close_parts(parts p) {
    for (size_t i = 0; i < p.count; i++)
        sw_saver_close(p.savers[i]);
}

static void commit(job j, parts p) {
    OK(sw_checkpoint_commit(j.context, FOLDER, p.texts, p.count));
    close_parts(p);
    expect_saved(j.context, FOLDER, j.whole);
    expect_no_litter(j.context, FOLDER, 0);
}

TEST(parts_replace_the_checkpoint_only_when_they_are_committed) {
    job j = start_job();
    parts p = write_parts(j, NULL);
    FAILS(verify(j.context, FOLDER), SW_ERROR_IO, FOLDER);
    commit(j, p);
    for (uint32_t round = 0; round < 3; round++) {
        summary before = summary_of(j.whole);
        advance(&j, 1, 200);
        p = write_parts(j, SAVING(.incremental = round > 0));
        expect_summary(saved_summary(j.context, FOLDER), before);
        commit(j, p);
        assert_int_equal(chain_length(j.context, FOLDER), round);
    }
    expect_loads_as_any_number(&j, FOLDER);
    end_job(j);
}

TEST(changes_in_parts_that_were_never_committed_are_saved_again) {
    job j = start_job();
    commit(j, write_parts(j, NULL));
    advance(&j, 1, 400);
    close_parts(write_parts(j, INCREMENTAL));
    advance(&j, 1, 100);
    commit(j, write_parts(j, INCREMENTAL));
    expect_loads_as_any_number(&j, FOLDER);
    end_job(j);
}

TEST(resumed_job_saves_increments_only_with_the_same_number_of_shards) {
    job j = start_job();
    commit(j, write_parts(j, NULL));
    const uint32_t shards[] = {SHARDS, 2, 2};
    const uint32_t increments[] = {1, 0, 1};
    for (size_t i = 0; i < COUNT_OF(shards); i++) {
        close_team(j.sharded);
        j.sharded = load_team(j.context, FOLDER, shards[i]);
        advance(&j, 1, 200);
        commit(j, write_parts(j, INCREMENTAL));
        assert_int_equal(chain_length(j.context, FOLDER), increments[i]);
    }
    OK(save(j.context, FOLDER, j.sharded.tables[0], INCREMENTAL));
    expect_saved(j.context, FOLDER, j.sharded.tables[0]);
    end_job(j);
}

TEST(parts_may_hold_different_objects_and_the_first_metadata_is_kept) {
    job j = start_job();
    sw_saver *savers[] = {saver_of_shards(j, 0, 1), saver_of_shards(j, 1, SHARDS - 1),
                          open_saver(j.context), open_saver(j.context)};
    OK(sw_saver_set_metadata(savers[1], "second"));
    OK(sw_saver_set_metadata(savers[2], "third"));
    OK(sw_saver_add_array(savers[2], "bias", SW_UINT8, 1, &(uint64_t){3}, "ab"));
    parts p = {0};
    for (size_t i = 0; i < COUNT_OF(savers); i++)
        write_part(&p, savers[i], NULL);
    commit(j, p);
    sw_checkpoint *checkpoint = open_checkpoint(j.context, FOLDER);
    assert_string_equal(info_of(checkpoint).metadata, "second");
    char bias[3];
    OK(sw_checkpoint_read_array(checkpoint, "bias", NULL, bias, sizeof bias));
    assert_string_equal(bias, "ab");
    sw_checkpoint_close(checkpoint);
    end_job(j);
}

static pid_t start_rank(uint32_t shard, const char *text_path, size_t steps) {
    pid_t child = start_child();
    if (child == 0) {
        job j = start_job();
        advance(&j, steps, KEYS);
        parts p = {0};
        write_part(&p, saver_of_shards(j, shard, 1), INCREMENTAL);
        write_text(text_path, p.texts[0]);
        _exit(0);
    }
    return child;
}

TEST(processes_save_to_one_new_folder_together_twice_over) {
    const char *const text_paths[SHARDS] = {"0", "1", "2", "3"};
    for (size_t steps = 1; steps <= 2; steps++) {
        pid_t ranks[SHARDS];
        for (uint32_t shard = 0; shard < SHARDS; shard++)
            ranks[shard] = start_rank(shard, text_paths[shard], steps);
        parts p = {.count = SHARDS};
        for (uint32_t shard = 0; shard < SHARDS; shard++) {
            expect_child_succeeds(ranks[shard]);
            p.texts[shard] = read_file(text_paths[shard]).bytes;
            remove_tree(text_paths[shard]);
        }
        job j = start_job();
        advance(&j, steps, KEYS);
        commit(j, p);
        end_job(j);
        for (uint32_t shard = 0; shard < SHARDS; shard++)
            free((char *)p.texts[shard]);
    }
}

static void expect_write_refused(sw_saver *saver, const char *path, const char *words) {
    uint64_t files = hash_files(".");
    FAILS(sw_saver_write(saver, path, INCREMENTAL), SW_ERROR_ARGUMENT, words);
    expect_message(TABLE);
    assert_int_equal(hash_files("."), files);
    sw_saver_close(saver);
}

TEST(saver_with_a_missing_doubled_or_mismatched_shard_is_refused) {
    job j = start_job();
    OK(save(j.context, *state, j.whole, NULL));
    sw_saver *saver = saver_of_shards(j, 0, SHARDS - 1);
    sw_table *last = j.sharded.tables[SHARDS - 1];
    FAILS(sw_saver_add_shard(saver, TABLE, last, 1, SHARDS), SW_ERROR_ARGUMENT, TABLE);
    FAILS(sw_saver_add_shard(saver, TABLE, last, SHARDS - 1, SHARDS + 1), SW_ERROR_ARGUMENT, TABLE);
    FAILS(sw_saver_add_table(saver, TABLE, last), SW_ERROR_ARGUMENT, TABLE);
    expect_write_refused(saver, *state, "shard");

    sw_table *wider = open_table(j.context, rich_options(6));
    saver = saver_of_shards(j, 0, SHARDS - 1);
    OK(sw_saver_add_shard(saver, TABLE, wider, SHARDS - 1, SHARDS));
    expect_write_refused(saver, *state, "shard");
    sw_table_close(wider);
    end_job(j);
}

TEST(key_in_the_wrong_shard_is_refused_as_a_row_and_as_a_count) {
    job j = start_job();
    write_once(saver_of_shards(j, 0, SHARDS), *state, NULL);
    const int64_t key = 123456789;
    uint32_t owner;
    OK(sw_shard_keys(&key, 1, SHARDS, &owner));
    sw_table *wrong = j.sharded.tables[(owner + 1) % SHARDS];
    float row[5];
    OK(sw_table_get(wrong, &key, 1, true, row));
    expect_write_refused(saver_of_shards(j, 0, SHARDS), *state, "123456789");
    OK(sw_table_import(wrong, &key, 1, row, 1, NULL, false));
    expect_write_refused(saver_of_shards(j, 0, SHARDS), *state, "123456789");
    OK(sw_table_erase(wrong, &key, 1));
    write_once(saver_of_shards(j, 0, SHARDS), *state, INCREMENTAL);
    expect_loads_as_any_number(&j, *state);
    end_job(j);
}

TEST(erasing_a_key_from_the_wrong_shard_does_not_erase_it_from_its_owner) {
    job j = start_job();
    const int64_t key = 123456789;
    const float row[5] = {1, 2, 3, 4, 5};
    uint32_t owner;
    OK(sw_shard_keys(&key, 1, SHARDS, &owner));
    OK(sw_table_import(j.whole, &key, 1, row, 1, NULL, false));
    OK(sw_table_import(j.sharded.tables[owner], &key, 1, row, 1, NULL, false));
    commit(j, write_parts(j, NULL));
    for (uint32_t shard = 0; shard < SHARDS; shard++) {
        OK(sw_table_import(j.sharded.tables[shard], &key, 1, row, 1, NULL, false));
        OK(sw_table_erase(j.sharded.tables[shard], &key, shard != owner));
    }
    commit(j, write_parts(j, INCREMENTAL));
    end_job(j);
}

static void expect_commit_refused(job j, const char *const *texts, size_t count,
                                  const char *words) {
    uint64_t files = hash_files(".");
    FAILS(sw_checkpoint_commit(j.context, FOLDER, texts, count), SW_ERROR_ARGUMENT, words);
    assert_int_equal(hash_files("."), files);
}

TEST(commit_with_a_missing_doubled_or_mismatched_part_changes_nothing) {
    job j = start_job();
    commit(j, write_parts(j, NULL));
    advance(&j, 1, 200);
    parts p = write_parts(j, INCREMENTAL);
    const char **t = p.texts;
    expect_commit_refused(j, t, SHARDS - 1, TABLE);
    expect_commit_refused(j, (const char *[]){t[0], t[1], t[2], t[2]}, SHARDS, TABLE);
    expect_commit_refused(j, (const char *[]){t[0], t[1], t[2], t[3], t[0]}, SHARDS + 1, TABLE);
    expect_commit_refused(j, (const char *[]){t[0], t[1], t[2], "{}"}, SHARDS, "part");
    expect_commit_refused(j, (const char *[]){t[0], t[1], t[2], ""}, SHARDS, "part");
    expect_commit_refused(j, (const char *[]){t[0], t[1], t[2], NULL}, SHARDS, "part");

    sw_table_options unlike[] = {rich_options(5), rich_options(6), rich_options(5),
                                 rich_options(5)};
    unlike[2].value_dtype = SW_FLOAT16;
    unlike[3].optimizer = NULL;
    for (size_t i = 0; i < COUNT_OF(unlike); i++) {
        sw_table *table = open_table(j.context, unlike[i]);
        sw_saver *saver = open_saver(j.context);
        OK(sw_saver_add_shard(saver, TABLE, table, SHARDS - 1, i == 0 ? SHARDS + 1 : SHARDS));
        parts odd = {0};
        write_part(&odd, saver, NULL);
        expect_commit_refused(j, (const char *[]){t[0], t[1], t[2], odd.texts[0]}, SHARDS, TABLE);
        close_parts(odd);
        sw_table_close(table);
    }
    commit(j, p);
    end_job(j);
}

TEST(compaction_or_save_between_parts_and_their_commit_leaves_their_files) {
    for (int round = 0; round < 2; round++) {
        job j = start_job();
        commit(j, write_parts(j, NULL));
        advance(&j, 1, 200);
        commit(j, write_parts(j, INCREMENTAL));
        advance(&j, 1, 200);
        parts p = write_parts(j, INCREMENTAL);
        OK(round == 0 ? sw_checkpoint_compact(j.context, FOLDER, NULL)
                      : save(j.context, FOLDER, j.whole, NULL));
        assert_int_equal(chain_length(j.context, FOLDER), 0);
        commit(j, p);
        assert_int_equal(chain_length(j.context, FOLDER), 2);
        end_job(j);
    }
}

TEST(commit_of_parts_whose_files_are_gone_leaves_the_checkpoint_whole) {
    job j = start_job();
    commit(j, write_parts(j, NULL));
    advance(&j, 1, 200);
    parts stale = write_parts(j, INCREMENTAL);
    char *texts[SHARDS];
    for (size_t i = 0; i < SHARDS; i++)
        assert_true(asprintf(&texts[i], "%s", stale.texts[i]) > 0);
    close_parts(stale);
    advance(&j, 1, 200);
    OK(save(j.context, FOLDER, j.whole, NULL));
    const char *const *copies = (const char *const *)texts;
    assert_int_not_equal(sw_checkpoint_commit(j.context, FOLDER, copies, SHARDS), SW_OK);
    expect_message(FOLDER);
    assert_int_not_equal(sw_checkpoint_commit(j.context, "other", copies, SHARDS), SW_OK);
    assert_false(exists("other/manifest.json"));
    for (size_t i = 0; i < SHARDS; i++)
        free(texts[i]);
    expect_saved(j.context, FOLDER, j.whole);
    end_job(j);
}

TEST(shard_with_too_many_counts_for_the_budget_changes_nothing) {
    enum {
        COUNTED = 200000
    };
    sw_context *roomy = open_context(ROOMY, 0);
    known counted = open_known_with_filters(roomy, 1, 5, 0);
    int64_t *keys = keys_from(0, COUNTED);
    float *rows = new_rows(COUNTED, 1);
    OK(sw_table_get(counted.table, keys, COUNTED, true, rows));
    OK(save(roomy, FOLDER, counted.table, NULL));
    store s = open_store(TINY, 1, 10);
    FAILS(restore(s.context, FOLDER, LOADING(.shard = 1, .shards = 2), s.t.table), SW_ERROR_BUDGET,
          "offload_cpu_size");
    expect_range(s.t, 0, 10, 0);
    close_store(s);
    free(keys);
    free(rows);
    sw_table_close(counted.table);
    close_context(roomy);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        IN_FOLDER(processes_save_to_one_new_folder_together_twice_over),
        IN_FOLDER(four_shards_of_one_saver_load_as_any_number),
        IN_BOTH_FORMATS(whole_table_loads_as_any_number_of_shards),
        IN_FOLDER(shards_survive_compaction_and_conversion),
        IN_FOLDER(parts_replace_the_checkpoint_only_when_they_are_committed),
        IN_FOLDER(changes_in_parts_that_were_never_committed_are_saved_again),
        IN_FOLDER(resumed_job_saves_increments_only_with_the_same_number_of_shards),
        IN_FOLDER(parts_may_hold_different_objects_and_the_first_metadata_is_kept),
        IN_FOLDER(saver_with_a_missing_doubled_or_mismatched_shard_is_refused),
        IN_FOLDER(key_in_the_wrong_shard_is_refused_as_a_row_and_as_a_count),
        IN_FOLDER(erasing_a_key_from_the_wrong_shard_does_not_erase_it_from_its_owner),
        IN_FOLDER(commit_with_a_missing_doubled_or_mismatched_part_changes_nothing),
        IN_FOLDER(compaction_or_save_between_parts_and_their_commit_leaves_their_files),
        IN_FOLDER(commit_of_parts_whose_files_are_gone_leaves_the_checkpoint_whole),
        IN_FOLDER(shard_with_too_many_counts_for_the_budget_changes_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
