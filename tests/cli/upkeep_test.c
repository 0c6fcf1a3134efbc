/* inspect, verify, compact and convert, on a checkpoint that the library wrote. */
#include <string.h>

#include <stepwell/stepwell.h>

#include "shell.h"

#define ODD_NAME "a\x1b[2J\n\xc2\x9b\"\xc3\xa9"

enum {
    ROWS = 3000,
    DIM = 4,
};

/* A table with two increments, and two arrays. */
static int save_checkpoint(void **state) {
    static int64_t keys[ROWS];
    static float rows[ROWS * DIM];
    if (enter_scratch_folder(state) != 0)
        return -1;
    sw_context *context;
    sw_table *table;
    sw_saver *saver;
    sw_table_options options;
    assert_int_equal(sw_table_options_init(&options, sizeof options, DIM), SW_OK);
    assert_int_equal(sw_context_create(NULL, &context), SW_OK);
    assert_int_equal(sw_table_create(context, &options, &table), SW_OK);
    assert_int_equal(sw_saver_create(context, &saver), SW_OK);
    assert_int_equal(sw_saver_add_table(saver, "users", table), SW_OK);
    assert_int_equal(
        sw_saver_add_array(saver, "w", SW_INT16, 2, (uint64_t[]){2, 3}, "twelve bytes"), SW_OK);
    assert_int_equal(sw_saver_add_array(saver, ODD_NAME, SW_UINT8, 0, NULL, "1"), SW_OK);
    assert_int_equal(sw_saver_set_metadata(saver, "epoch\a 3"), SW_OK);
    for (size_t i = 0; i < ROWS; i++)
        keys[i] = (int64_t)i;
    for (size_t save = 0; save < 3; save++) {
        const sw_save_options how = {.size = sizeof how, .incremental = true};
        assert_int_equal(sw_table_put(table, keys, save == 0 ? ROWS : 10, rows, NULL), SW_OK);
        assert_int_equal(sw_saver_write(saver, "saved", &how), SW_OK);
    }
    sw_saver_close(saver);
    sw_table_close(table);
    sw_context_close(context);
    return 0;
}

static const json_t *listed(size_t index, const char *name) {
    return json_object_get(json_array_get(json_object_get(latest.json, "objects"), index), name);
}

static void assert_lists_all(const char *format, int increments) {
    assert_string_equal(text_field("format"), format);
    assert_string_equal(text_field("metadata"), "epoch\a 3");
    assert_string_equal(json_string_value(listed(0, "kind")), "table");
    assert_int_equal(json_integer_value(listed(0, "rows")), ROWS);
    assert_int_equal(json_integer_value(listed(0, "increments")), increments);
    assert_int_equal(json_integer_value(listed(1, "bytes")), 12);
    assert_string_equal(json_string_value(listed(2, "name")), ODD_NAME);
}

TEST(inspect_lists_every_object_and_escapes_control_characters) {
    run(0, "stepwell inspect saved | tr -s ' '");
    assert_contains(latest.out, "saved: 3 objects in ");
    assert_contains(latest.out, "\nmetadata epoch\\x07 3\n");
    assert_contains(
        latest.out,
        "\nusers table 46.9 KiB float32 [4] x 3,000 rows; int64 keys, clock 3, increments 2\n");
    assert_contains(latest.out, "\nw array 12 bytes int16 [2, 3]\n");
    assert_contains(latest.out, "\na\\x1b[2J\\x0a\\xc2\\x9b\"\xc3\xa9 array 1 bytes uint8 []\n");
    run(0, "stepwell inspect saved --json");
    assert_lists_all("folder", 2);
    run(0, "test $(cat saved/* | wc -c) = %.0f", number_field("bytes"));
}

TEST(verify_names_the_file_with_a_changed_byte) {
    run(0, "stepwell verify saved");
    assert_contains(latest.out, "every byte matches its checksum");
    assert_string_equal(latest.err, "");
    run(0, "for file in $(ls saved); do rm -rf bad; cp -r saved bad;"
           " printf '~' | dd of=bad/$file bs=1 seek=$(($(wc -c < bad/$file) - 3)) conv=notrunc;"
           " stepwell verify bad 2> said; test $? = 1 && grep bad/$file said || exit; done");
}

TEST(verify_says_when_there_is_no_checksum) {
    run(0, "%s",
        "printf '\\2\\0\\0\\0\\0\\0\\0\\0{}' > plain.safetensors; stepwell verify "
        "plain.safetensors");
    assert_contains(latest.out, "without checksums");
}

TEST(compact_folds_the_increments) {
    run(0, "cp -r saved folded; stepwell compact folded --json");
    assert_lists_all("folder", 0);
    assert_true(number_field("bytes") < number_field("bytes_before"));
    run(0, "test $(ls -A folded | wc -l) = %.0f && stepwell verify folded", number_field("files"));
}

TEST(convert_goes_by_the_names_endings) {
    run(0, "stepwell convert saved one.safetensors --json");
    assert_lists_all("safetensors", 0);
    run(0, "stepwell convert one.safetensors one.ckpt --json");
    assert_lists_all("mindspore", 0);
    run(0, "stepwell convert one.ckpt back --json");
    assert_lists_all("folder", 0);
    assert_refused(2, "stepwell compact one.ckpt", "single file");
}

TEST(a_path_that_is_no_checkpoint_is_a_failure_that_names_it) {
    static const char *const commands[] = {"inspect", "verify", "compact", "convert"};
    static const char *const paths[] = {"absent", "empty", "notes.txt", "notes.ckpt"};
    run(0, "mkdir empty; echo some words > notes.txt; cp notes.txt notes.ckpt");
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        for (size_t j = 0; j < COUNT_OF(paths); j++) {
            run(1, "stepwell %s %s %s", commands[i], paths[j],
                strcmp(commands[i], "convert") == 0 ? "unmade" : "");
            assert_contains(latest.err, paths[j]);
            assert_string_equal(latest.out, "");
        }
    }
    run(1, "test -e absent || test -e unmade");
    assert_refused(1, "stepwell inspect \"$(printf 'a\\033b')\"", "a\\x1bb");
}

TEST(progress_is_a_bar_on_a_terminal) {
    static const char *const lines[] = {"stepwell verify saved", "stepwell convert saved shown",
                                        "stepwell compact shown"};
    for (size_t i = 0; i < COUNT_OF(lines); i++)
        assert_contains(run_on_terminal(lines[i]), "[####################] 100%");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(inspect_lists_every_object_and_escapes_control_characters),
        cmocka_unit_test(verify_names_the_file_with_a_changed_byte),
        cmocka_unit_test(verify_says_when_there_is_no_checksum),
        cmocka_unit_test(compact_folds_the_increments),
        cmocka_unit_test(convert_goes_by_the_names_endings),
        cmocka_unit_test(a_path_that_is_no_checkpoint_is_a_failure_that_names_it),
        cmocka_unit_test(progress_is_a_bar_on_a_terminal),
    };
    return cmocka_run_group_tests(tests, save_checkpoint, leave_scratch_folder);
}
