/* What the calls make of a file that is no checkpoint, is damaged, or is of a newer version.
 * tests/reliability/corruption harms files at random. */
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
static victim make_victim(const char *path) {
    victim v = {.path = path, .context = open_context(4 * MIB, 0)};
    sw_table *table = open_table(v.context, rich_options(2));
    sw_saver *saver = open_saver(v.context);
    OK(sw_saver_add_table(saver, TABLE, table));
    OK(sw_saver_add_array(saver, "bias", SW_UINT8, 1, &(uint64_t){sizeof bias}, bias));
    OK(sw_saver_set_metadata(saver, metadata));
    train(table, (lesson){0, 9, 800});
    OK(sw_saver_write(saver, path, NULL));
    train(table, (lesson){9, 1, 64});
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
    victim v = make_victim(path);
    for (size_t i = 0; i < v.files.count; i++) {
        contents file = read_file(v.files.paths[i]);
        do_harm(&v, v.files.paths[i], file);
        remove_tree(v.files.paths[i]);
        write_file(v.files.paths[i], file.bytes, file.size);
        free(file.bytes);
    }
    end_victim(&v);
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

static void spoil_and_rewrite(const victim *v, const char *path, contents file) {
    file.bytes[file.size - 5] ^= 1;
    write_file(path, file.bytes, file.size);
    file.bytes[file.size - 5] ^= 1;
    FAILS(sw_checkpoint_convert(v->context, v->path, "copy.safetensors", NULL), SW_ERROR_CORRUPT,
          base_name(path));
    assert_int_equal(list_files(".").count, v->files.count);
    /* A compaction need not read the files that it keeps. */
    (void)sw_checkpoint_compact(v->context, v->path, NULL);
    FAILS(verify(v->context, v->path), SW_ERROR_CORRUPT, base_name(path));
}

TEST(conversion_and_compaction_give_damage_no_new_checksum) {
    for (size_t i = 0, count = 1; i < count; i++) {
        victim v = make_victim(*state);
        count = v.files.count;
        contents file = read_file(v.files.paths[i]);
        spoil_and_rewrite(&v, v.files.paths[i], file);
        free(file.bytes);
        remove_tree(*state);
        close_context(v.context);
    }
}

TEST(full_save_replaces_a_checkpoint_whose_data_is_damaged) {
    victim v = make_victim(*state);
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
    victim v = make_victim(*state);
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
    FAILS(sw_checkpoint_convert(v.context, *state, "copy", NULL), SW_ERROR_UNAVAILABLE,
          "version 7");
    if (exists(MANIFEST))
        FAILS(sw_checkpoint_compact(v.context, *state, NULL), SW_ERROR_UNAVAILABLE, "version 7");
    assert_int_equal(hash_files("."), files);
    close_context(v.context);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        IN_BOTH_FORMATS(file_full_of_other_bytes_is_named),
        IN_BOTH_FORMATS(pipe_in_place_of_a_file_is_named_and_not_waited_for),
        IN_BOTH_FORMATS(conversion_and_compaction_give_damage_no_new_checksum),
        IN_BOTH_FORMATS(full_save_replaces_a_checkpoint_whose_data_is_damaged),
        IN_BOTH_FORMATS(newer_version_is_refused_by_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
