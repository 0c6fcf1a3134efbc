/* Objects at the limits on count and size are read, and those past them refused. Neither a large
 * claim nor a long list costs more than the bytes that are there. The long form adds the
 * limits that take long to reach. */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "checkpoint/mindspore/hand.h"
#include "support/capped.h"
#include "support/sealing.h"

#define CKPT "saved.ckpt"
#define INNER "__metadata__/stepwell.manifest"
#define FIRST_SAVE "objects/0/shards/0/saves/0"
#define LITTLE (8 * MIB)

enum {
    MOST_OBJECTS = 200000,
    MOST_NAME_BYTES = 65536,
    MOST_AXES = 64,
};

static void expect_taken(const char *path, uint64_t memory) {
    expect_capped(verify, path, memory, SW_OK, "");
}

static void expect_refused(const char *path, uint64_t memory, const char *words) {
    expect_capped(load_all, path, memory, SW_ERROR_CORRUPT, words);
}

/* Empty arrays, in each format */

typedef struct plan {
    size_t objects, name_bytes, axes;
} plan;

static const char *name_of(plan p, size_t number) {
    static char name[MOST_NAME_BYTES + 2];
    memset(name, 'n', p.name_bytes);
    (void)snprintf(name + p.name_bytes - 6, 7, "%06zu", number % 1000000);
    return name;
}

static void put_blob(FILE *file, blob bytes) {
    assert_int_equal(fwrite(bytes.bytes, 1, bytes.size, file), bytes.size);
    free(bytes.bytes);
}

static void write_ckpt(plan p) {
    blob fields = tensor(dims((const uint64_t[MOST_AXES + 1]){0}, p.axes), "Int8", NOTHING);
    (void)unlink(CKPT);
    FILE *file = fopen(CKPT, "wb");
    for (size_t i = 0; i < p.objects; i++)
        put_blob(file, dense(name_of(p, i), copy_of(fields)));
    assert_int_equal(fclose(file), 0);
    free(fields.bytes);
}

static json_t *copies_of(json_t *value, size_t count) {
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append(list, value);
    json_decref(value);
    return list;
}

static void write_arrays(const char *path, plan p) {
    if (strcmp(path, CKPT) == 0) {
        write_ckpt(p);
        return;
    }
    bool in_folder = strcmp(path, FOLDER) == 0;
    json_t *shape = copies_of(json_integer(0), p.axes);
    json_t *all = in_folder ? json_array() : json_object();
    for (size_t i = 0; i < p.objects; i++) {
        if (in_folder)
            json_array_append_new(all,
                                  json_pack("{s:s,s:s,s:s,s:O,s:[]}", "name", name_of(p, i), "kind",
                                            "array", "dtype", "int8", "shape", shape, "files"));
        else
            json_put(all, "", name_of(p, i),
                     json_pack("{s:s,s:O,s:[i,i]}", "dtype", "I8", "shape", shape, "data_offsets",
                               0, 0));
    }
    if (in_folder) {
        (void)mkdir(FOLDER, 0700);
        all = json_pack("{s:s,s:i,s:o}", "format", "stepwell-checkpoint", "version", 1, "objects",
                        all);
        write_manifest(all);
    } else {
        write_safetensors(path, all, (contents){0});
    }
    json_decref(all);
    json_decref(shape);
}

TEST(names_and_axes_are_limited) {
    write_arrays(*state, (plan){2, MOST_NAME_BYTES, MOST_AXES});
    expect_capped(load_all, *state, LITTLE, SW_OK, "");
    write_arrays(*state, (plan){2, MOST_NAME_BYTES + 1, 2});
    expect_refused(*state, LITTLE, "name");
    write_arrays(*state, (plan){2, 6, MOST_AXES + 1});
    expect_refused(*state, LITTLE, strcmp(*state, FOLDER) == 0 ? "shape" : "axes");
}

/* One list counts for all formats, and MindSpore's is the quickest to fill it. */
TEST(objects_are_limited) {
    if (!soaking() && strcmp(*state, CKPT) != 0)
        skip();
    write_arrays(*state, (plan){MOST_OBJECTS, 6, 2});
    expect_taken(*state, 512 * MIB);
    write_arrays(*state, (plan){MOST_OBJECTS + 1, 6, 2});
    expect_refused(*state, 512 * MIB, "limit of 200,000 objects");
}

TEST(most_objects_that_a_saver_takes_can_be_read) {
    if (!soaking())
        skip();
    sw_context *context = open_context(64 * MIB, 0);
    sw_saver *saver = open_saver(context);
    for (size_t i = 0; i < MOST_OBJECTS; i++)
        OK(sw_saver_add_array(saver, name_of((plan){.name_bytes = 6}, i), SW_INT8, 4,
                              (const uint64_t[]){1, 1, 1, 1}, "x"));
    write_once(saver, FOLDER, NULL);
    close_context(context);
    expect_taken(FOLDER, GIB);
    printf("seed %" PRIu64 ": 200,000 objects in each format\n", chosen_seed());
}

TEST(names_of_a_mindspore_file_are_limited_in_all) {
    if (!soaking())
        skip();
    plan p = {64 * MIB / MOST_NAME_BYTES, MOST_NAME_BYTES, 2};
    write_ckpt(p);
    expect_taken(CKPT, 160 * MIB);
    FILE *file = fopen(CKPT, "ab");
    put_blob(file, dense("x", tensor(DIMS(0, 0), "Int8", NOTHING)));
    assert_int_equal(fclose(file), 0);
    expect_refused(CKPT, 160 * MIB, "names pass the limit of 64 MiB");
    sw_context *context = open_context(64 * MIB, 0);
    sw_saver *saver = open_saver(context);
    for (size_t i = 0; i <= p.objects; i++)
        OK(sw_saver_add_array(saver, name_of(p, i), SW_INT8, 0, NULL, "x"));
    FAILS(sw_saver_write(saver, CKPT, NULL), SW_ERROR_ARGUMENT, "limit of 64 MiB");
    sw_saver_close(saver);
    close_context(context);
}

TEST(metadata_of_a_mindspore_file_is_limited) {
    for (size_t characters = 2 * MIB; characters <= 2 * MIB + 1; characters++) {
        blob text = {allocate(4 * characters), 4 * characters};
        for (size_t i = 0; i < characters; i++)
            text.bytes[4 * i] = 'm';
        blob file = dense("stepwell.metadata", tensor(NOTHING, "str", text));
        write_file(CKPT, file.bytes, file.size);
        free(file.bytes);
        if (characters == 2 * MIB)
            expect_taken(CKPT, 2 * LITTLE);
        else
            expect_refused(CKPT, MIB, "2,097,152 characters");
    }
}

/* Tables */

static void save_table(const char *path, size_t rows) {
    store s = open_store(TINY, 1, rows);
    OK(save(s.context, path, s.t.table, NULL));
    close_store(s);
}

static json_t *manifest_of_table(size_t rows) {
    save_table(FOLDER, rows);
    return read_manifest();
}

static void put_number(json_t *root, const char *path, const char *key, uint64_t number) {
    json_put(root, path, key, json_integer((json_int_t)number));
}

TEST(rows_shape_is_limited) {
    static const struct {
        const char *shape, *fault;
    } cases[] = {{"[1,1,1,1,1,1,1,1]", NULL}, {"[1,1,1,1,1,1,1,1,1]", "9 axes"},
                 {"[8192,8192]", NULL},       {"[67108865]", "67,108,864 elements"},
                 {"[0]", "from 1"},           {"[4294967296,4294967296]", "impossible size"}};
    json_t *manifest = manifest_of_table(0);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        json_put(manifest, "objects/0", "shape", json_loads(cases[i].shape, 0, NULL));
        write_manifest(manifest);
        if (cases[i].fault)
            expect_refused(FOLDER, LITTLE, cases[i].fault);
        else
            expect_taken(FOLDER, LITTLE);
    }
    json_put(manifest, "objects/0", "shape", json_pack("[i]", 1 << 26));
    write_manifest(manifest);
    expect_capped(load_all, FOLDER, LITTLE, SW_ERROR_ARGUMENT, "host_mem_block_size");
    json_decref(manifest);
}

TEST(folder_that_claims_more_rows_than_it_has_is_refused) {
    json_t *manifest = manifest_of_table(10);
    put_number(manifest, FIRST_SAVE, "rows", UINT64_C(1) << 33);
    write_manifest(manifest);
    expect_refused(FOLDER, LITTLE, "describes the files");
    put_number(manifest, FIRST_SAVE "/files/0", "rows", UINT64_C(1) << 33);
    write_manifest(manifest);
    expect_refused(FOLDER, LITTLE, "describes the files");
    put_number(manifest, FIRST_SAVE "/files/0", "bytes", UINT64_C(1) << 40);
    write_manifest(manifest);
    expect_refused(FOLDER, LITTLE, "truncated");
    put_number(manifest, FIRST_SAVE "/files/0", "rows", (UINT64_C(1) << 33) + 1);
    put_number(manifest, FIRST_SAVE, "rows", (UINT64_C(1) << 33) + 1);
    write_manifest(manifest);
    expect_refused(FOLDER, LITTLE, "describes the files");
    json_decref(manifest);
}

TEST(single_file_that_claims_more_rows_than_it_has_is_refused) {
    const uint64_t rows = UINT64_C(1) << 33;
    save_table(SINGLE_FILE, 10);
    contents data;
    json_t *header = read_header(SINGLE_FILE, &data);
    put_number(header, INNER "/objects/0", "rows", rows);
    write_safetensors(SINGLE_FILE, header, data);
    expect_refused(SINGLE_FILE, LITTLE, "lacks the tensor");
    json_put(header, TABLE ".keys", "shape", json_pack("[I]", rows));
    json_put(header, TABLE ".keys", "data_offsets", json_pack("[i,I]", 0, 8 * rows));
    json_put(header, TABLE ".values", "shape", json_pack("[I,i]", rows, 1));
    json_put(header, TABLE ".values", "data_offsets", json_pack("[I,I]", 8 * rows, 12 * rows));
    write_safetensors(SINGLE_FILE, header, data);
    expect_refused(SINGLE_FILE, LITTLE, "truncated");
    json_decref(header);
    free(data.bytes);
}

/* Each is empty, and has `saves` saves. */
static void write_shards(size_t shards, size_t saves) {
    json_t *manifest = manifest_of_table(0);
    json_t *shard = json_incref(json_at(manifest, "objects/0/shards/0"));
    json_put(shard, "", "saves", copies_of(json_incref(json_at(shard, "saves/0")), saves));
    json_put(manifest, "objects/0", "shards", copies_of(shard, shards));
    write_manifest(manifest);
    json_decref(manifest);
}

TEST(shards_are_limited) {
    if (!soaking())
        skip();
    write_shards(SW_MAX_SHARDS, 1);
    expect_capped(load_all, FOLDER, 256 * MIB, SW_OK, "");
    remove_tree(FOLDER);
    write_shards(SW_MAX_SHARDS + 1, 1);
    expect_refused(FOLDER, 256 * MIB, "describes the files");
}

/* Work that must grow with the list, and not with its square */

static sw_status compact(sw_context *context, const char *path) {
    return sw_checkpoint_compact(context, path, NULL);
}

TEST(compaction_of_a_shard_does_not_go_through_all_others) {
    write_shards(soaking() ? SW_MAX_SHARDS : 10000, 2);
    expect_capped(compact, FOLDER, 512 * MIB, SW_OK, "");
}

TEST(arrays_from_two_files_in_turn_have_each_header_read_once) {
    enum {
        COUNT = 600
    };
    sw_context *context = open_context(64 * MIB, 64 * MIB);
    sw_tensor *tensors[2];
    for (size_t i = 0; i < 2; i++) {
        sw_tensor_options options = {.size = sizeof options,
                                     .role = i ? SW_ROLE_PARAMETER : SW_ROLE_OPTIMIZER_STATE};
        OK(sw_tensor_create(context, SW_UINT8, 0, NULL, &options, &tensors[i]));
        OK(sw_tensor_write(tensors[i], 0, 1, &"ab"[i]));
    }
    sw_saver *saver = open_saver(context);
    for (size_t i = 0; i < COUNT; i++)
        OK(sw_saver_add_tensor(saver, name_of((plan){.name_bytes = 60}, i), tensors[i % 2]));
    write_once(saver, FOLDER, NULL);
    assert_int_equal(list_files(FOLDER).count, 3);

    uint64_t before = context_stats(context).bytes_read;
    OK(verify(context, FOLDER));
    uint64_t read = context_stats(context).bytes_read - before;
    assert_in_range(read, list_files(FOLDER).bytes, 2 * list_files(FOLDER).bytes + COUNT * 4 * KIB);
    sw_tensor_close(tensors[0]);
    sw_tensor_close(tensors[1]);
    close_context(context);
}

static bool is_held(int folder, off_t byte) {
    struct flock lock = {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
    assert_int_equal(fcntl(folder, F_OFD_GETLK, &lock), 0);
    return lock.l_type != F_UNLCK;
}

static void expect_hold(size_t savers, bool of_whole_folder) {
    sw_context *context = open_context(TINY, 0);
    json_t *manifest = manifest_of_table(0);
    for (size_t i = 0; i < 5000; i++)
        json_array_append_new(
            json_at(manifest, FIRST_SAVE "/files"),
            json_pack("{s:o,s:i,s:o,s:i,s:i}", "file",
                      json_sprintf("stepwell-%016zx-%zu.safetensors", i % savers * 2, i), "bytes",
                      8, "header_xxh3", hex_text(0), "rows", 0, "counted_keys", 0));
    write_manifest(manifest);
    sw_checkpoint *checkpoint = open_checkpoint(context, FOLDER);
    int folder = open(FOLDER, O_RDONLY);
    assert_int_equal(is_held(folder, 0), of_whole_folder);
    assert_int_equal(is_held(folder, 1), !of_whole_folder);
    close(folder);
    sw_checkpoint_close(checkpoint);
    json_decref(manifest);
    close_context(context);
}

TEST(reader_of_very_many_savers_files_holds_them_by_one_lock) {
    expect_hold(5000, true);
}

TEST(reader_of_very_many_files_from_few_savers_holds_only_those) {
    expect_hold(64, false);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        IN_BOTH_FORMATS(names_and_axes_are_limited),
        AT_PATH(names_and_axes_are_limited, CKPT),
        IN_FOLDER(rows_shape_is_limited),
        IN_FOLDER(folder_that_claims_more_rows_than_it_has_is_refused),
        AT_PATH(single_file_that_claims_more_rows_than_it_has_is_refused, SINGLE_FILE),
        AT_PATH(metadata_of_a_mindspore_file_is_limited, CKPT),
        AT_PATH(names_of_a_mindspore_file_are_limited_in_all, CKPT),
        IN_FOLDER(arrays_from_two_files_in_turn_have_each_header_read_once),
        IN_FOLDER(reader_of_very_many_savers_files_holds_them_by_one_lock),
        IN_FOLDER(reader_of_very_many_files_from_few_savers_holds_only_those),
        IN_FOLDER(compaction_of_a_shard_does_not_go_through_all_others),
        IN_FOLDER(shards_are_limited),
        AT_PATH(objects_are_limited, CKPT),
        IN_BOTH_FORMATS(objects_are_limited),
        IN_FOLDER(most_objects_that_a_saver_takes_can_be_read),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
