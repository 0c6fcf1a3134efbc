/* A truncated, changed, missing or exchanged file is named, and never gives a wrong value. */
#include <errno.h>
#include <stdio.h>
#include <sys/stat.h>

#include "support/training.h"

static const char bias[] = "the bytes of an array";
static const char metadata[] = "{\"epoch\": 3}";

typedef struct victim {
    const char *path;
    sw_context *context;
    summary saved;
    listing files;
} victim;

/* A small checkpoint with a bit of everything. */
static victim make_victim(const char *path, size_t first_step) {
    victim v = {.path = path, .context = open_context(4 * MIB, 0)};
    sw_table *table = open_table(v.context, rich_options(2));
    sw_saver *saver = open_saver(v.context);
    OK(sw_saver_add_table(saver, TABLE, table));
    OK(sw_saver_add_array(saver, "bias", SW_UINT8, 1, &(uint64_t){sizeof bias}, bias));
    OK(sw_saver_set_metadata(saver, metadata));
    train(table, (lesson){first_step, 9, 800});
    OK(sw_saver_write(saver, path, NULL));
    train(table, (lesson){first_step + 9, 1, 64});
    write_once(saver, path, INCREMENTAL);
    assert_int_equal(chain_length(v.context, path), list_files(path).count > 1);
    v.saved = summary_of(table);
    v.files = list_files(path);
    sw_table_close(table);
    return v;
}

static void end_victim(const victim *v) {
    OK(verify(v->context, v->path));
    close_context(v->context);
}

/* Objects that the damage has spared may load. */
static void expect_nothing_wrong_loads(const victim *v) {
    sw_checkpoint *checkpoint = NULL;
    if (sw_checkpoint_open(v->context, v->path, SW_FORMAT_AUTO, &checkpoint) != SW_OK)
        return;
    assert_non_null(info_of(checkpoint).metadata);
    assert_string_equal(info_of(checkpoint).metadata, metadata);
    sw_table *table = NULL;
    sw_status statuses[2] = {sw_checkpoint_load_table(checkpoint, TABLE, NULL, &table)};
    if (statuses[0] == SW_OK)
        expect_summary(summary_of(table), v->saved);
    char got[sizeof bias];
    statuses[1] = sw_checkpoint_read_array(checkpoint, "bias", NULL, got, sizeof got);
    if (statuses[1] == SW_OK)
        assert_memory_equal(got, bias, sizeof bias);
    for (size_t i = 0; i < COUNT_OF(statuses); i++)
        assert_true(statuses[i] == SW_OK || statuses[i] == SW_ERROR_CORRUPT);
    sw_table_close(table);
    sw_checkpoint_close(checkpoint);
}

static void expect_named(const victim *v, const char *file) {
    FAILS(verify(v->context, v->path), SW_ERROR_CORRUPT, base_name(file));
    expect_nothing_wrong_loads(v);
}

typedef void harm(const victim *v, const char *path, contents file);

static void harm_each_file(const char *path, harm *do_harm) {
    victim v = make_victim(path, 0);
    for (size_t i = 0; i < v.files.count; i++) {
        contents file = read_file(v.files.paths[i]);
        do_harm(&v, v.files.paths[i], file);
        remove_tree(v.files.paths[i]);
        write_file(v.files.paths[i], file.bytes, file.size);
        free(file.bytes);
    }
    end_victim(&v);
}

static void resize(const victim *v, const char *path, contents file) {
    const size_t sizes[] = {
        0, 1, 7, 8, 9, 100, file.size / 2, file.size - 8, file.size - 1, file.size + 1};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        write_file(path, file.bytes, sizes[i]);
        expect_named(v, path);
    }
}

TEST(file_that_is_too_short_or_too_long_is_named) {
    harm_each_file(*state, resize);
}

static void flip_bits(const victim *v, const char *path, contents file) {
    rng random = {chosen_seed()};
    const uint64_t stride = getenv("STEPWELL_TEST_LARGE") ? 1 : file.size / 150;
    for (size_t at = 0; at < file.size; at += at < 8 ? 1 : 1 + random_below(&random, stride)) {
        char kept = file.bytes[at];
        file.bytes[at] = (char)(kept ^ 1 << random_below(&random, 8));
        write_file(path, file.bytes, file.size);
        sw_status status = verify(v->context, v->path);
        if (status == SW_OK)
            fail_msg("%s passes with byte %zu changed from '%c' to '%c'", path, at, kept,
                     file.bytes[at]);
        bool newer = kept == '1' && status == SW_ERROR_UNAVAILABLE;
        FAILS(status, newer ? SW_ERROR_UNAVAILABLE : SW_ERROR_CORRUPT, base_name(path));
        expect_nothing_wrong_loads(v);
        file.bytes[at] = kept;
    }
}

TEST(file_with_any_bit_flipped_is_named) {
    harm_each_file(*state, flip_bits);
}

static void overwrite(const victim *v, const char *path, contents file) {
    const int fillings[] = {0, 0xff, '[', ' '};
    char *bytes = NEW(char, file.size);
    for (size_t i = 0; i < COUNT_OF(fillings); i++) {
        write_file(path, memset(bytes, fillings[i], file.size), file.size);
        expect_named(v, path);
    }
    free(bytes);
}

TEST(file_full_of_other_bytes_is_named) {
    harm_each_file(*state, overwrite);
}

static void take_away(const victim *v, const char *path, contents file) {
    (void)file;
    remove_tree(path);
    if (strcmp(path, MANIFEST) == 0) {
        FAILS(verify(v->context, v->path), SW_ERROR_IO, FOLDER);
        assert_int_equal(sw_last_errno(), ENOENT);
        return;
    }
    expect_named(v, path);
}

TEST(missing_file_is_named) {
    harm_each_file(*state, take_away);
}

static void put_pipe_in_place(const victim *v, const char *path, contents file) {
    (void)file;
    remove_tree(path);
    assert_int_equal(mkfifo(path, 0600), 0);
    assert_int_not_equal(verify(v->context, v->path), SW_OK);
    expect_message(base_name(path));
}

TEST(pipe_in_place_of_a_file_is_named_and_not_waited_for) {
    harm_each_file(*state, put_pipe_in_place);
}

/* The other checkpoint has the same names and types, and its files pass their own checks. */
static void exchange(const victim *v, const char *path, contents file) {
    const listing candidates[] = {v->files, list_files("other")};
    for (size_t list = 0; list < COUNT_OF(candidates); list++) {
        for (size_t i = 0; i < candidates[list].count; i++) {
            contents stranger = read_file(candidates[list].paths[i]);
            bool same =
                stranger.size == file.size && memcmp(stranger.bytes, file.bytes, file.size) == 0;
            write_file(path, stranger.bytes, stranger.size);
            free(stranger.bytes);
            if (strcmp(path, MANIFEST) == 0 &&
                strcmp(candidates[list].paths[i], "other/manifest.json") == 0)
                FAILS(verify(v->context, v->path), SW_ERROR_CORRUPT, ".safetensors");
            else if (!same)
                expect_named(v, path);
            write_file(path, file.bytes, file.size);
        }
    }
}

TEST(file_from_elsewhere_in_this_checkpoint_or_another_is_named) {
    victim other = make_victim("other", 100);
    end_victim(&other);
    harm_each_file(*state, exchange);
}

TEST(file_of_the_same_size_and_layout_from_an_earlier_save_is_named) {
    store s = open_store(ROOMY, 4, 100);
    OK(save(s.context, FOLDER, s.t.table, NULL));
    contents earlier = read_file(list_files(FOLDER).paths[1]);
    bump_range(s.t, 0, 100);
    OK(save(s.context, FOLDER, s.t.table, NULL));
    listing files = list_files(FOLDER);
    write_file(files.paths[1], earlier.bytes, earlier.size);
    assert_int_equal(list_files(FOLDER).bytes, files.bytes);
    sw_table *table = NULL;
    FAILS(try_load(s.context, FOLDER, NULL, &table), SW_ERROR_CORRUPT, base_name(files.paths[1]));
    free(earlier.bytes);
    close_store(s);
}

static void spoil_and_rewrite(const victim *v, const char *path, contents file) {
    file.bytes[file.size - 5] ^= 1;
    write_file(path, file.bytes, file.size);
    file.bytes[file.size - 5] ^= 1;
    FAILS(sw_checkpoint_convert(v->context, v->path, "copy.safetensors", NULL, NULL),
          SW_ERROR_CORRUPT, base_name(path));
    assert_int_equal(list_files(".").count, v->files.count);
    /* A compaction need not read the files that it keeps. */
    (void)sw_checkpoint_compact(v->context, v->path, NULL, NULL);
    FAILS(verify(v->context, v->path), SW_ERROR_CORRUPT, base_name(path));
}

TEST(conversion_and_compaction_give_damage_no_new_checksum) {
    for (size_t i = 0, count = 1; i < count; i++) {
        victim v = make_victim(*state, 0);
        count = v.files.count;
        contents file = read_file(v.files.paths[i]);
        spoil_and_rewrite(&v, v.files.paths[i], file);
        free(file.bytes);
        remove_tree(*state);
        close_context(v.context);
    }
}

TEST(full_save_replaces_a_checkpoint_whose_data_is_damaged) {
    victim v = make_victim(*state, 0);
    const char *path = v.files.paths[v.files.count - 1];
    contents file = read_file(path);
    write_file(path, file.bytes, file.size - 1);
    free(file.bytes);
    known t = open_known(v.context, 2);
    OK(save(v.context, *state, t.table, NULL));
    expect_no_litter(v.context, *state, 0);
    sw_table_close(t.table);
    end_victim(&v);
}

/* A single file is valid without its checksums, which its metadata holds under these names. */
static void hide_checksums(contents file) {
    const char *const names[] = {"stepwell.header_xxh3", "stepwell.xxh3"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        char *name = memmem(file.bytes, file.size, names[i], strlen(names[i]));
        if (name)
            *name = '_';
    }
}

TEST(newer_version_is_refused_by_name) {
    victim v = make_victim(*state, 0);
    contents file = read_file(v.files.paths[0]);
    char *field = memmem(file.bytes, file.size, "version", strlen("version"));
    assert_non_null(field);
    field[strcspn(field, "1")] = '7';
    hide_checksums(file);
    write_file(v.files.paths[0], file.bytes, file.size);
    free(file.bytes);
    uint64_t files = hash_files(".");
    sw_table *table = NULL;
    FAILS(try_load(v.context, *state, NULL, &table), SW_ERROR_UNAVAILABLE, "version 7");
    expect_message(base_name(v.files.paths[0]));
    FAILS(verify(v.context, *state), SW_ERROR_UNAVAILABLE, "version 7");
    FAILS(sw_checkpoint_convert(v.context, *state, "copy", NULL, NULL), SW_ERROR_UNAVAILABLE,
          "version 7");
    if (exists(MANIFEST))
        FAILS(sw_checkpoint_compact(v.context, *state, NULL, NULL), SW_ERROR_UNAVAILABLE,
              "version 7");
    assert_int_equal(hash_files("."), files);
    close_context(v.context);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        IN_BOTH_FORMATS(file_that_is_too_short_or_too_long_is_named),
        IN_BOTH_FORMATS(file_with_any_bit_flipped_is_named),
        IN_BOTH_FORMATS(file_full_of_other_bytes_is_named),
        IN_FOLDER(missing_file_is_named),
        IN_BOTH_FORMATS(pipe_in_place_of_a_file_is_named_and_not_waited_for),
        IN_FOLDER(file_from_elsewhere_in_this_checkpoint_or_another_is_named),
        IN_FOLDER(file_of_the_same_size_and_layout_from_an_earlier_save_is_named),
        IN_BOTH_FORMATS(conversion_and_compaction_give_damage_no_new_checksum),
        IN_BOTH_FORMATS(full_save_replaces_a_checkpoint_whose_data_is_damaged),
        IN_BOTH_FORMATS(newer_version_is_refused_by_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
