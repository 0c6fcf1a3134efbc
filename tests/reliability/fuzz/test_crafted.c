/* Checkpoints and parts whose checksums are right, and whose contents are not. */
#include "checkpoint/support/training.h"
#include "support/sealing.h"

#define INNER "__metadata__/stepwell.manifest"

static const char zeros[64 * KIB];

static sw_saver *saver_of_arrays(sw_context *context, size_t count) {
    sw_saver *saver = open_saver(context);
    for (size_t i = 0; i < count; i++)
        OK(sw_saver_add_array(saver, (char[]){(char)('a' + i), '\0'}, SW_UINT8, 1,
                              &(uint64_t){sizeof zeros}, zeros));
    return saver;
}

static void append_copy(json_t *root, const char *list) {
    json_array_append_new(json_at(root, list), json_deep_copy(json_at(json_at(root, list), "0")));
}

static void expect_manifest_refused(sw_context *context, json_t *manifest, const char *words) {
    write_manifest(manifest);
    json_decref(manifest);
    FAILS(verify(context, FOLDER), SW_ERROR_CORRUPT, words);
}

TEST(keys_that_do_not_fit_int32_fail_verification_and_change_no_table) {
    store s = open_store(TINY, 2, 0);
    const int64_t keys[] = {1, INT64_C(1) << 31};
    OK(sw_table_put(s.t.table, keys, 2, (const float[4]){0}, NULL));
    OK(save(s.context, FOLDER, s.t.table, NULL));
    json_t *manifest = read_manifest();
    json_put(manifest, "objects/0/settings", "key_dtype", json_string("int32"));
    expect_manifest_refused(s.context, manifest, "does not fit the table's int32");

    sw_table_options options = options_of(2, NULL);
    options.key_dtype = SW_INT32;
    sw_table *table = open_table(s.context, options);
    OK(sw_table_put(table, &(int64_t){7}, 1, (const float[2]){0}, NULL));
    FAILS(restore(s.context, FOLDER, NULL, table), SW_ERROR_CORRUPT, "int32");
    assert_true(has_row(table, 7));
    sw_table_close(table);
    close_store(s);
}

TEST(rows_in_another_shards_file_are_refused_and_not_dropped) {
    sw_context *context = open_context(4 * MIB, 0);
    team t = open_team(context, options_of(2, NULL), 2);
    sw_saver *saver = open_saver(context);
    for (int64_t key = 0; key < 20; key++) {
        uint32_t owner;
        OK(sw_shard_keys(&key, 1, 2, &owner));
        OK(sw_table_put(t.tables[owner], &key, 1, (const float[2]){0}, NULL));
    }
    for (uint32_t shard = 0; shard < 2; shard++)
        OK(sw_saver_add_shard(saver, TABLE, t.tables[shard], shard, 2));
    write_once(saver, FOLDER, NULL);
    json_t *manifest = read_manifest();
    append_copy(manifest, "objects/0/shards");
    json_array_remove(json_at(manifest, "objects/0/shards"), 0);
    expect_manifest_refused(context, manifest, "belongs to another shard");
    sw_table *table = NULL;
    FAILS(try_load(context, FOLDER, LOADING(.shards = 2), &table), SW_ERROR_CORRUPT, "shard");
    close_team(t);
    close_context(context);
}

TEST(second_entry_for_a_file_has_its_checksum_compared_too) {
    sw_context *context = open_context(TINY, 0);
    write_once(saver_of_arrays(context, 2), FOLDER, NULL);
    json_t *manifest = read_manifest();
    json_put(manifest, "objects/1/files/0", "header_xxh3", hex_text(1));
    expect_manifest_refused(context, manifest, "does not match the checksum");
    close_context(context);
}

/* The other object's file is missing, so its length is only a claim. */
TEST(array_cannot_grow_by_naming_its_tensor_again) {
    sw_context *context = open_context(TINY, 0);
    write_once(saver_of_arrays(context, 1), FOLDER, NULL);
    json_t *manifest = read_manifest();
    append_copy(manifest, "objects");
    json_put(manifest, "objects/0", "name", json_string("other"));
    json_put(manifest, "objects/0/files/0", "bytes", json_integer(GIB));
    json_put(manifest, "objects/0/files/0", "file",
             json_string("stepwell-0123456789abcdef-0.safetensors"));
    append_copy(manifest, "objects/1/files");
    json_put(manifest, "objects/1", "shape", json_pack("[i]", 2 * (int)sizeof zeros));
    expect_manifest_refused(context, manifest, "with 'a' it has more data than its files hold");
    close_context(context);
}

TEST(table_cannot_grow_by_naming_its_file_again) {
    store s = open_store(TINY, 32, 500);
    OK(save(s.context, FOLDER, s.t.table, NULL));
    json_t *manifest = read_manifest();
    append_copy(manifest, "objects/0/shards/0/saves");
    expect_manifest_refused(s.context, manifest, "more data than its files hold");
    close_store(s);
}

TEST(checkpoint_cannot_grow_by_giving_a_tensor_to_more_objects) {
    sw_context *context = open_context(TINY, 0);
    write_once(saver_of_arrays(context, 1), *state, NULL);
    bool in_folder = exists(MANIFEST);
    contents data = {0};
    json_t *root = in_folder ? read_manifest() : read_header(*state, &data);
    json_t *manifest = json_at(root, in_folder ? "" : INNER);
    append_copy(manifest, "objects");
    json_put(manifest, "objects/1", "name", json_string("twin"));
    if (in_folder)
        write_manifest(root);
    else
        write_safetensors(*state, root, data);
    FAILS(verify(context, *state), SW_ERROR_CORRUPT, "with 'twin' it has more data");
    json_decref(root);
    free(data.bytes);
    close_context(context);
}

/* Parts */

static void expect_part_refused(sw_context *context, const char *part) {
    uint64_t before = hash_files(FOLDER);
    FAILS(sw_checkpoint_commit(context, FOLDER, &part, 1), SW_ERROR_ARGUMENT,
          "sw_saver_write_part");
    assert_int_equal(hash_files(FOLDER), before);
}

static char *part_over_a_checkpoint(sw_context *context) {
    sw_saver *saver = saver_of_arrays(context, 1);
    const char *part;
    OK(sw_saver_write(saver, FOLDER, NULL));
    OK(sw_saver_write_part(saver, FOLDER, NULL, &part));
    char *copy = strdup(part);
    sw_saver_close(saver);
    return copy;
}

TEST(part_with_any_byte_changed_leaves_the_checkpoint) {
    sw_context *context = open_context(TINY, 0);
    char *part = part_over_a_checkpoint(context);
    for (char *letter = part; *letter; letter++) {
        *letter ^= 1;
        expect_part_refused(context, part);
        *letter ^= 1;
    }
    OK(sw_checkpoint_commit(context, FOLDER, (const char *[]){part}, 1));
    OK(verify(context, FOLDER));
    free(part);
    close_context(context);
}

TEST(part_that_could_not_be_opened_leaves_the_checkpoint) {
    static const char *const changes[][2] = {
        {"kind", "\"graph\""}, {"dtype", "7"}, {"shape", "[1000000]"}, {"files", "[]"}};
    sw_context *context = open_context(TINY, 0);
    char *part = part_over_a_checkpoint(context);
    for (size_t i = 0; i < COUNT_OF(changes); i++) {
        json_t *manifest = json_loads(part, 0, NULL);
        assert_int_equal(json_object_del(manifest, "xxh3"), 0);
        json_put(manifest, "objects/0", changes[i][0],
                 json_loads(changes[i][1], JSON_DECODE_ANY, NULL));
        char *text = json_dumps(manifest, JSON_COMPACT);
        contents sealed = seal_part(text, strlen(text));
        expect_part_refused(context, sealed.bytes);
        expect_message("do not make a checkpoint");
        free(sealed.bytes);
        free(text);
        json_decref(manifest);
    }
    free(part);
    close_context(context);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        IN_FOLDER(keys_that_do_not_fit_int32_fail_verification_and_change_no_table),
        IN_FOLDER(rows_in_another_shards_file_are_refused_and_not_dropped),
        IN_FOLDER(second_entry_for_a_file_has_its_checksum_compared_too),
        IN_FOLDER(array_cannot_grow_by_naming_its_tensor_again),
        IN_FOLDER(table_cannot_grow_by_naming_its_file_again),
        IN_BOTH_FORMATS(checkpoint_cannot_grow_by_giving_a_tensor_to_more_objects),
        IN_FOLDER(part_with_any_byte_changed_leaves_the_checkpoint),
        IN_FOLDER(part_that_could_not_be_opened_leaves_the_checkpoint),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
