/* No name or manifest entry leads out of a checkpoint's folder. A symbolic link in it is followed
 * for reading, and never for writing or removing. */
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/outside.h"
#include "support/sealing.h"

#define OWN_NAME "stepwell-0123456789abcdef-0.safetensors"
#define FIRST_FILE "objects/0/shards/0/saves/0/files/0"

typedef struct text {
    char bytes[2 * PATH_MAX];
} text;

static text joined(const char *first, const char *second) {
    text made;
    assert_in_range(strlen(first) + strlen(second), 0, sizeof made.bytes - 1);
    stpcpy(stpcpy(made.bytes, first), second);
    return made;
}

static text absolute(const char *path) {
    char here[PATH_MAX];
    assert_non_null(getcwd(here, sizeof here));
    return joined(here, joined("/", path).bytes);
}

static sw_status compact(sw_context *context) {
    return sw_checkpoint_compact(context, FOLDER, NULL);
}

static void save_with_increment(store s) {
    OK(save(s.context, FOLDER, s.t.table, NULL));
    bump_range(s.t, 0, 3);
    OK(save(s.context, FOLDER, s.t.table, INCREMENTAL));
    assert_int_equal(chain_length(s.context, FOLDER), 1);
}

TEST(names_of_objects_are_never_paths) {
    store s = open_store(TINY, 2, 20);
    assert_int_equal(mkdir(OUTSIDE, 0700), 0);
    write_text(OUTSIDE "/kept", "kept");
    const text names[] = {{"../" OUTSIDE "/kept"},
                          {"../" OUTSIDE "/new"},
                          {OUTSIDE "/kept"},
                          absolute(OUTSIDE "/kept"),
                          {".."},
                          {"manifest.json"}};
    int watch = watch_outside();
    for (int tables = 0; tables < 2; tables++) {
        sw_saver *saver = open_saver(s.context);
        for (size_t i = 0; i < COUNT_OF(names); i++)
            OK(tables ? sw_saver_add_table(saver, names[i].bytes, s.t.table)
                      : sw_saver_add_array(saver, names[i].bytes, SW_UINT8, 0, NULL, "x"));
        write_once(saver, *state, NULL);
        OK(sw_checkpoint_convert(s.context, *state, *state, NULL));
        OK(verify(s.context, *state));
        expect_no_litter(s.context, *state, 1);
    }
    expect_outside_untouched(watch);
    close(watch);
    close_store(s);
}

static void expect_every_call_refuses(store s, const json_t *manifest) {
    sw_table *table = NULL;
    write_manifest(manifest);
    FAILS(verify(s.context, FOLDER), SW_ERROR_CORRUPT, "describes the files");
    FAILS(try_load(s.context, FOLDER, NULL, &table), SW_ERROR_CORRUPT, "describes the files");
    FAILS(sw_checkpoint_convert(s.context, FOLDER, "copy", NULL), SW_ERROR_CORRUPT,
          "describes the files");
    char *plain = json_dumps(manifest, JSON_COMPACT);
    contents part = seal_part(plain, strlen(plain));
    FAILS(sw_checkpoint_commit(s.context, FOLDER, (const char *[]){part.bytes}, 1),
          SW_ERROR_ARGUMENT, "do not make a checkpoint");
    FAILS(compact(s.context), SW_ERROR_CORRUPT, "describes the files");
    free(part.bytes);
    free(plain);
}

/* Each name leads to the very file that was saved, so only the name can be held against it. */
TEST(entry_that_is_no_data_files_name_is_refused_and_left_alone) {
    store s = open_store(TINY, 2, 20);
    assert_int_equal(mkdir(OUTSIDE, 0700), 0);
    const text names[] = {
        {"../" OUTSIDE "/" OWN_NAME},
        {"stepwell-0123456789abcdef-1.safetensors/../../" OUTSIDE "/" OWN_NAME},
        {"link/" OWN_NAME},
        {"./" OWN_NAME},
        {"weights.safetensors"},
        {"stepwell-0123456789abcdef-0.tmp"},
        {"stepwell-0123456789abcdef-000000000000000000000.safetensors"},
        absolute(OUTSIDE "/" OWN_NAME),
    };
    for (const text *name = names; name < names + COUNT_OF(names); name++) {
        save_with_increment(s);
        assert_int_equal(mkdir(FOLDER "/stepwell-0123456789abcdef-1.safetensors", 0700), 0);
        assert_int_equal(symlink("../" OUTSIDE, FOLDER "/link"), 0);
        json_t *manifest = read_manifest();
        text saved = joined(FOLDER "/", json_string_value(json_at(manifest, FIRST_FILE "/file")));
        text target = joined(name->bytes[0] == '/' ? "" : FOLDER "/", name->bytes);
        assert_int_equal(rename(saved.bytes, target.bytes), 0);
        json_put(manifest, FIRST_FILE, "file", json_string(name->bytes));

        int watch = watch_outside();
        expect_every_call_refuses(s, manifest);
        OK(save(s.context, FOLDER, s.t.table, INCREMENTAL));
        expect_saved(s.context, FOLDER, s.t.table);
        expect_outside_untouched(watch);
        close(watch);
        json_decref(manifest);
        remove_tree(FOLDER);
    }
    close_store(s);
}

/* Links */

/* As in a cache of the Hugging Face Hub, every file of the checkpoint becomes a link. */
static void move_files_outside(const char *path) {
    assert_int_equal(mkdir(OUTSIDE, 0700), 0);
    listing files = list_files(path);
    for (size_t i = 0; i < files.count; i++) {
        text moved = absolute(joined(OUTSIDE "/", base_name(files.paths[i])).bytes);
        assert_int_equal(rename(files.paths[i], moved.bytes), 0);
        assert_int_equal(symlink(moved.bytes, files.paths[i]), 0);
    }
}

TEST(linked_files_are_read_and_a_save_replaces_only_the_links) {
    store s = open_store(TINY, 2, 20);
    OK(save(s.context, *state, s.t.table, NULL));
    move_files_outside(*state);
    size_t files = list_files(OUTSIDE).count;
    int watch = watch_outside();
    OK(verify(s.context, *state));
    bump_range(s.t, 0, 20);
    OK(save(s.context, *state, s.t.table, NULL));
    expect_outside_only_read(watch);
    expect_no_litter(s.context, *state, files);
    remove_tree(OUTSIDE);
    OK(verify(s.context, *state));
    close(watch);
    close_store(s);
}

TEST(increment_and_compaction_over_linked_files_change_nothing_outside) {
    store s = open_store(TINY, 2, 20);
    save_with_increment(s);
    move_files_outside(FOLDER);
    int watch = watch_outside();
    bump_range(s.t, 3, 3);
    OK(save(s.context, FOLDER, s.t.table, INCREMENTAL));
    assert_int_equal(chain_length(s.context, FOLDER), 2);
    OK(compact(s.context));
    expect_outside_only_read(watch);
    remove_tree(OUTSIDE);
    expect_saved(s.context, FOLDER, s.t.table);
    close(watch);
    close_store(s);
}

TEST(link_to_another_file_gives_none_of_its_bytes) {
    store s = open_store(TINY, 2, 20);
    OK(save(s.context, FOLDER, s.t.table, NULL));
    move_files_outside(FOLDER);
    listing files = list_files(OUTSIDE);
    contents other = read_file(files.paths[1]);
    memset(other.bytes + 9, 'z', other.size - 9);
    write_file(files.paths[1], other.bytes, other.size);
    sw_table *table = NULL;
    FAILS(try_load(s.context, FOLDER, NULL, &table), SW_ERROR_CORRUPT, "does not match");
    assert_null(strstr(sw_last_error(), "zzzzzzzz"));
    free(other.bytes);
    close_store(s);
}

TEST(tidying_removes_links_and_not_what_they_lead_to) {
    static const char *const links[][2] = {
        {"../" OUTSIDE "/kept", FOLDER "/" OWN_NAME},
        {"../" OUTSIDE "/new", FOLDER "/stepwell-0123456789abcdef-0.tmp"},
        {"../" OUTSIDE, FOLDER "/stepwell-0123456789abcdef-1.safetensors"},
    };
    store s = open_store(TINY, 2, 20);
    assert_int_equal(mkdir(OUTSIDE, 0700), 0);
    assert_int_equal(mkdir(FOLDER, 0700), 0);
    write_text(OUTSIDE "/kept", "kept");
    write_text(OUTSIDE "/" OWN_NAME, "kept");
    assert_int_equal(symlink("../" OUTSIDE "/manifest.json", MANIFEST), 0);
    for (size_t i = 0; i < COUNT_OF(links); i++)
        assert_int_equal(symlink(links[i][0], links[i][1]), 0);
    int watch = watch_outside();
    OK(save(s.context, FOLDER, s.t.table, NULL));
    OK(save(s.context, FOLDER, s.t.table, NULL));
    expect_outside_untouched(watch);
    for (size_t i = 0; i < COUNT_OF(links); i++)
        assert_false(exists(links[i][1]));
    close(watch);
    close_store(s);
}

#define IN_ALL_FORMATS(test) IN_BOTH_FORMATS(test), AT_PATH(test, "saved.ckpt")

int main(void) {
    const struct CMUnitTest tests[] = {
        IN_ALL_FORMATS(names_of_objects_are_never_paths),
        IN_FOLDER(entry_that_is_no_data_files_name_is_refused_and_left_alone),
        IN_ALL_FORMATS(linked_files_are_read_and_a_save_replaces_only_the_links),
        IN_FOLDER(increment_and_compaction_over_linked_files_change_nothing_outside),
        IN_FOLDER(link_to_another_file_gives_none_of_its_bytes),
        IN_FOLDER(tidying_removes_links_and_not_what_they_lead_to),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
