/* Arrays, names, metadata and many tables come back as they were listed, in any format. */
#include <stdio.h>
#include <sys/stat.h>

#include "support/training.h"

static uint8_t *random_bytes(uint64_t seed, size_t size) {
    uint8_t *bytes = NEW(uint8_t, size + 8);
    for (size_t i = 0; i < size; i += 8)
        memcpy(bytes + i, &(uint64_t){scramble(scramble(seed) + i)}, 8);
    return bytes;
}

typedef struct array {
    const char *name;
    sw_dtype dtype;
    size_t rank;
    uint64_t shape[SW_MAX_ARRAY_RANK];
    const void *data;
} array;

static size_t bytes_of(const array *a) {
    size_t bits = sw_dtype_bits(a->dtype);
    for (size_t axis = 0; axis < a->rank; axis++)
        bits *= a->shape[axis];
    return bits / 8;
}

static void expect_array(sw_checkpoint *checkpoint, size_t index, const array *a) {
    sw_object_info info = {.size = sizeof info};
    OK(sw_checkpoint_get_object(checkpoint, index, &info));
    assert_string_equal(info.name, a->name);
    assert_int_equal(info.kind, SW_OBJECT_ARRAY);
    assert_int_equal(info.dtype, a->dtype);
    assert_int_equal(info.rank, a->rank);
    assert_memory_equal(info.shape, a->shape, a->rank * sizeof(uint64_t));
    assert_int_equal(info.bytes, bytes_of(a));
    assert_true(!info.options && !info.rows && !info.clock && !info.shards && !info.increments);

    uint8_t *got = NEW(uint8_t, info.bytes + 2); /* Unaligned, and between two guards. */
    OK(sw_checkpoint_read_array(checkpoint, a->name, NULL, got + 1, info.bytes));
    assert_true(info.bytes == 0 || memcmp(got + 1, a->data, info.bytes) == 0);
    assert_int_equal(got[0] | got[info.bytes + 1], 0);
    free(got);
}

static const char *other_format(const char *path) {
    return strcmp(path, FOLDER) == 0 ? SINGLE_FILE : FOLDER;
}

/* Also after a conversion to the other format. */
static void expect_arrays_return(const char *path, const array *arrays, size_t count) {
    sw_context *context = open_context(TINY, 0);
    sw_saver *saver = open_saver(context);
    for (const array *a = arrays; a < arrays + count; a++)
        OK(sw_saver_add_array(saver, a->name, a->dtype, a->rank, a->shape, a->data));
    write_once(saver, path, NULL);
    expect_no_litter(context, path, 0);
    OK(sw_checkpoint_convert(context, path, other_format(path), NULL));
    for (int pass = 0; pass < 2; pass++, path = other_format(path)) {
        OK(verify(context, path));
        sw_checkpoint *checkpoint = open_checkpoint(context, path);
        assert_int_equal(info_of(checkpoint).objects, count);
        for (size_t i = count; i-- > 0;)
            expect_array(checkpoint, i, &arrays[i]);
        sw_checkpoint_close(checkpoint);
    }
    close_context(context);
}

TEST(arrays_of_every_type_keep_their_bits) {
    array arrays[SW_UTF32 + 1];
    uint8_t *bytes = random_bytes(1, KIB);
    for (sw_dtype dtype = 0; dtype < COUNT_OF(arrays); dtype++)
        arrays[dtype] = (array){sw_dtype_name(dtype), dtype, 2, {3, 4}, bytes + dtype};
    arrays[SW_BOOL].data = (bool[12]){true, false, true};
    arrays[SW_UTF32].data = U"twelve \U0001F600 pts";
    assert_null(sw_dtype_name(COUNT_OF(arrays)));
    expect_arrays_return(*state, arrays, COUNT_OF(arrays));
    free(bytes);
}

TEST(scalars_and_empty_arrays_keep_their_shapes) {
    array arrays[] = {
        {"byte", SW_UINT8, 0, {0}, "x"},
        {"scalar", SW_FLOAT64, 0, {0}, &(double){0.1}},
        {"complex scalar", SW_COMPLEX128, 0, {0}, (double[]){1, 2}},
        {"empty", SW_FLOAT32, 1, {0}, NULL},
        {"empty and vast", SW_INT64, 3, {UINT64_C(1) << 40, 0, 3}, NULL},
        {"no text", SW_UTF32, 1, {0}, NULL},
        {"deep", SW_INT16, SW_MAX_ARRAY_RANK, {0}, &(int16_t){-3}},
    };
    for (size_t axis = 0; axis < SW_MAX_ARRAY_RANK; axis++)
        arrays[COUNT_OF(arrays) - 1].shape[axis] = 1;
    expect_arrays_return(*state, arrays, COUNT_OF(arrays));
}

TEST(arrays_of_awkward_sizes_and_larger_than_the_budget_return) {
    uint8_t *bytes = random_bytes(2, 10 * TINY + 8);
    const array arrays[] = {
        {"511", SW_UINT8, 1, {511}, bytes},
        {"large", SW_UINT8, 1, {10 * TINY + 1}, bytes + 3},
        {"4097", SW_UINT8, 1, {4097}, bytes + 1},
        {"whole", SW_FLOAT32, 2, {256, 1024}, bytes},
    };
    expect_arrays_return(*state, arrays, COUNT_OF(arrays));
    free(bytes);
}

TEST(checkpoint_of_nothing_is_valid) {
    expect_arrays_return(*state, NULL, 0);
}

/* Some are what a table's parts might be called inside a file. */
static const char *const odd_names[] = {
    "",
    "../x",
    "/",
    ".",
    "..",
    "__metadata__",
    "manifest.json",
    "say \"hi\" \\",
    "two\nlines\r\t\x01",
    "\xe8\xa1\xa8 \xf0\x9f\x98\x80 \xc3\xa9",
    "e\xcc\x81",
    "%s%n",
    "a",
    "A",
    "a ",
    "a.keys",
    "a/keys",
    "a.values",
    "a/values",
    "a:keys",
    "0",
    "0.keys",
    "1/keys",
    "stepwell",
};

TEST(any_text_names_an_array) {
    array arrays[COUNT_OF(odd_names) + 1];
    uint8_t *bytes = random_bytes(3, KIB);
    char *long_name = memset(NEW(char, 64 * KIB + 1), 'n', 64 * KIB);
    for (size_t i = 0; i < COUNT_OF(arrays); i++)
        arrays[i] = (array){
            i < COUNT_OF(odd_names) ? odd_names[i] : long_name, SW_UINT8, 1, {9}, bytes + i};
    expect_arrays_return(*state, arrays, COUNT_OF(arrays));
    free(long_name);
    free(bytes);
}

static void expect_known_table(sw_checkpoint *checkpoint, const char *name, size_t dim, size_t rows,
                               int version) {
    known loaded = {load_named(checkpoint, name, NULL), dim};
    assert_int_equal(table_stats(loaded.table).rows, rows);
    expect_range(loaded, 0, rows, version);
    sw_table_close(loaded.table);
}

/* Tables take the names whose numbers have `parity`, and arrays the rest. */
static void expect_names_stay_apart(const char *path, size_t parity) {
    sw_context *context = open_context(ROOMY, 0);
    sw_saver *saver = open_saver(context);
    known tables[COUNT_OF(odd_names)] = {0};
    int versions[COUNT_OF(odd_names)];
    for (size_t i = 0; i < COUNT_OF(odd_names); i++) {
        versions[i] = (int)i;
        if (i % 2 != parity) {
            OK(sw_saver_add_array(saver, odd_names[i], SW_INT32, 0, NULL, &versions[i]));
            continue;
        }
        tables[i] = open_known(context, 2);
        put_range(tables[i], 0, 5, versions[i]);
        OK(sw_saver_add_table(saver, odd_names[i], tables[i].table));
    }
    write_once(saver, path, NULL);
    expect_no_litter(context, path, 0);
    OK(verify(context, path));
    sw_checkpoint *checkpoint = open_checkpoint(context, path);
    for (size_t i = 0; i < COUNT_OF(odd_names); i++) {
        if (tables[i].table)
            expect_known_table(checkpoint, odd_names[i], 2, 5, versions[i]);
        else
            expect_array(checkpoint, i, &(array){odd_names[i], SW_INT32, 0, {0}, &versions[i]});
        sw_table_close(tables[i].table);
    }
    sw_checkpoint_close(checkpoint);
    close_context(context);
}

TEST(any_text_names_a_table_and_collides_with_no_array) {
    expect_names_stay_apart(*state, 0);
    expect_names_stay_apart(*state, 1);
}

TEST(text_that_is_not_utf8_is_refused) {
    const char *const bad[] = {"\xff",         "caf\xe9",          "\xc0\xaf",
                               "\xed\xa0\x80", "\xf4\x90\x80\x80", "\xe8\xa1"};
    store s = open_store(ROOMY, 2, 1);
    sw_saver *saver = open_saver(s.context);
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        FAILS(sw_saver_add_table(saver, bad[i], s.t.table), SW_ERROR_ARGUMENT, "UTF-8");
        FAILS(sw_saver_add_array(saver, bad[i], SW_UINT8, 0, NULL, "x"), SW_ERROR_ARGUMENT,
              "UTF-8");
        FAILS(sw_saver_set_metadata(saver, bad[i]), SW_ERROR_ARGUMENT, "UTF-8");
    }
    write_once(saver, *state, NULL);
    sw_checkpoint *checkpoint = open_checkpoint(s.context, *state);
    assert_int_equal(info_of(checkpoint).objects, 0);
    assert_null(info_of(checkpoint).metadata);
    sw_checkpoint_close(checkpoint);
    close_store(s);
}

static void expect_metadata(sw_context *context, const char *path, const char *metadata) {
    sw_checkpoint *checkpoint = open_checkpoint(context, path);
    assert_non_null(info_of(checkpoint).metadata);
    assert_string_equal(info_of(checkpoint).metadata, metadata);
    sw_checkpoint_close(checkpoint);
}

TEST(metadata_returns_as_it_was_given) {
    const char *const texts[] = {"{ \"epoch\" : 3.10,\n\"a\": 1e400, \"a\": \"\\u0000\" }", "",
                                 "not JSON \" \\ \x01 \xf0\x9f\x98\x80",
                                 memset(NEW(char, 2 * MIB), '"', 2 * MIB - 1)};
    sw_context *context = open_context(ROOMY, 0);
    sw_saver *saver = open_saver(context);
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        OK(sw_saver_set_metadata(saver, texts[i]));
        OK(sw_saver_write(saver, *state, INCREMENTAL));
        expect_metadata(context, *state, texts[i]);
    }
    free((char *)texts[COUNT_OF(texts) - 1]);
    sw_saver_close(saver);
    close_context(context);
}

TEST(saver_copies_names_and_shapes_and_reads_data_at_each_write) {
    sw_context *context = open_context(ROOMY, 0);
    sw_saver *saver = open_saver(context);
    char text[] = "step";
    uint64_t shape = 2;
    int32_t data[] = {1, 2};
    OK(sw_saver_add_array(saver, text, SW_INT32, 1, &shape, data));
    OK(sw_saver_set_metadata(saver, text));
    text[0] = 'X';
    shape = 1;
    for (data[1] = 5; data[1] < 7; data[1]++) {
        OK(sw_saver_write(saver, *state, INCREMENTAL));
        sw_checkpoint *checkpoint = open_checkpoint(context, *state);
        expect_array(checkpoint, 0, &(array){"step", SW_INT32, 1, {2}, data});
        sw_checkpoint_close(checkpoint);
    }
    expect_metadata(context, *state, "step");
    sw_saver_close(saver);
    close_context(context);
}

TEST(tables_of_two_contexts_are_saved_through_a_third) {
    store stores[] = {open_store(TINY, 128, 5000), open_store(TINY, 100, 6000)};
    sw_context *context = open_context(TINY, GIB);
    sw_saver *saver = open_saver(context);
    OK(sw_saver_add_table(saver, "first", stores[0].t.table));
    OK(sw_saver_add_table(saver, "second", stores[1].t.table));
    OK(sw_saver_write(saver, *state, NULL));
    bump_range(stores[1].t, 0, 6000);
    write_once(saver, *state, INCREMENTAL);
    close_store(stores[0]);
    close_store(stores[1]);
    sw_checkpoint *checkpoint = open_checkpoint(context, *state);
    expect_known_table(checkpoint, "second", 100, 6000, 1);
    expect_known_table(checkpoint, "first", 128, 5000, 0);
    sw_checkpoint_close(checkpoint);
    close_context(context);
}

TEST(one_table_may_be_saved_under_two_names) {
    store s = open_store(ROOMY, 8, 1000);
    sw_saver *saver = open_saver(s.context);
    OK(sw_saver_add_table(saver, "tied", s.t.table));
    OK(sw_saver_add_table(saver, TABLE, s.t.table));
    for (int round = 0; round < 3; round++) {
        erase_range(s.t, 999 - (size_t)round, 1);
        OK(sw_saver_write(saver, *state, INCREMENTAL));
    }
    sw_saver_close(saver);
    sw_checkpoint *checkpoint = open_checkpoint(s.context, *state);
    expect_known_table(checkpoint, "tied", 8, 997, 0);
    expect_known_table(checkpoint, TABLE, 8, 997, 0);
    sw_checkpoint_close(checkpoint);
    close_store(s);
}

TEST(two_hundred_tables_share_a_checkpoint_and_a_small_budget) {
    enum {
        TABLES = 200
    };
    sw_context *context = open_context(16 * MIB, GIB);
    sw_saver *saver = open_saver(context);
    known tables[TABLES];
    char names[TABLES][16];
    for (size_t i = 0; i < TABLES; i++) {
        (void)snprintf(names[i], sizeof names[i], "feature %zu", TABLES - i);
        tables[i] = open_known(context, 1 + i % 40);
        put_range(tables[i], 0, 100 + i, (int)i);
        OK(sw_saver_add_table(saver, names[i], tables[i].table));
    }
    OK(sw_saver_write(saver, *state, NULL));
    for (size_t i = 0; i < TABLES; i++)
        erase_range(tables[i], 100 + i - i % 3, 2);
    write_once(saver, *state, INCREMENTAL);
    for (size_t i = 0; i < TABLES; i++)
        sw_table_close(tables[i].table);

    sw_checkpoint *checkpoint = open_checkpoint(context, *state);
    for (size_t i = 0; i < TABLES; i++) {
        sw_object_info info = {.size = sizeof info};
        OK(sw_checkpoint_get_object(checkpoint, i, &info));
        assert_string_equal(info.name, names[i]);
        tables[i].table = load_named(checkpoint, names[i], NULL);
    }
    sw_checkpoint_close(checkpoint);
    for (size_t i = 0; i < TABLES; i++) {
        assert_int_equal(table_stats(tables[i].table).rows, 100 + i - i % 3);
        expect_range(tables[i], 0, 100 + i - i % 3, (int)i);
        sw_table_close(tables[i].table);
    }
    close_context(context);
}

TEST(listing_describes_the_checkpoint_and_its_table) {
    store s = open_store(ROOMY, 6, 70);
    OK(save(s.context, *state, s.t.table, NULL));
    sw_checkpoint *checkpoint = open_checkpoint(s.context, *state);
    sw_checkpoint_info info = info_of(checkpoint);
    assert_int_equal(info.format, exists(MANIFEST) ? SW_FORMAT_FOLDER : SW_FORMAT_SAFETENSORS);
    assert_int_equal(info.version, 1);
    assert_true(info.checksummed);
    sw_object_info table = object_named(checkpoint, TABLE);
    assert_int_equal(table.kind, SW_OBJECT_TABLE);
    assert_int_equal(table.dtype, SW_FLOAT32);
    assert_int_equal(table.rank, 1);
    assert_int_equal(table.shape[0], 6);
    assert_int_equal(table.bytes, 70 * 6 * sizeof(float));
    assert_int_equal(table.shards, 1);
    assert_int_equal(table.increments, 0);
    sw_checkpoint_close(checkpoint);
    close_store(s);
}

static void expect_format(sw_context *context, const char *path, sw_format asked, sw_format found) {
    sw_checkpoint *checkpoint = NULL;
    OK(sw_checkpoint_open(context, path, asked, &checkpoint));
    assert_int_equal(info_of(checkpoint).format, found);
    sw_checkpoint_close(checkpoint);
}

TEST(format_follows_the_option_then_an_existing_folder_then_the_ending) {
    store s = open_store(ROOMY, 2, 3);
    OK(save(s.context, "model.bin", s.t.table, SAVING(.format = SW_FORMAT_SAFETENSORS)));
    expect_format(s.context, "model.bin", SW_FORMAT_SAFETENSORS, SW_FORMAT_SAFETENSORS);
    OK(save(s.context, "a.safetensors", s.t.table, SAVING(.format = SW_FORMAT_FOLDER)));
    expect_format(s.context, "a.safetensors", SW_FORMAT_AUTO, SW_FORMAT_FOLDER);
    assert_int_equal(mkdir("b.ckpt", 0700), 0);
    OK(save(s.context, "b.ckpt", s.t.table, NULL));
    assert_true(exists("b.ckpt/manifest.json"));
    OK(save(s.context, "new/parents/c.safetensors", s.t.table, NULL));
    expect_format(s.context, "new/parents/c.safetensors", SW_FORMAT_AUTO, SW_FORMAT_SAFETENSORS);
    OK(save(s.context, "more/parents/d.v2/", s.t.table, NULL));
    expect_format(s.context, "more/parents/d.v2", SW_FORMAT_AUTO, SW_FORMAT_FOLDER);
    close_store(s);
}

TEST(conversion_keeps_a_table_whole_with_its_metadata) {
    sw_context *context = open_context(TINY, GIB);
    sw_table *table = open_table(context, rich_options(65));
    sw_saver *saver = open_saver(context);
    OK(sw_saver_add_table(saver, TABLE, table));
    OK(sw_saver_set_metadata(saver, "kept"));
    train(table, (lesson){.steps = 9, .keys = 3000});
    OK(sw_saver_write(saver, *state, NULL));
    train(table, (lesson){.first = 9, .steps = 1, .keys = 100});
    write_once(saver, *state, INCREMENTAL);
    uint64_t files = hash_files(*state);
    OK(sw_checkpoint_convert(context, *state, other_format(*state), NULL));
    assert_int_equal(hash_files(*state), files);
    OK(sw_checkpoint_convert(context, other_format(*state), other_format(*state), NULL));
    expect_metadata(context, other_format(*state), "kept");
    sw_table *converted = load(context, other_format(*state));
    const lesson rest = {.first = 10, .steps = 6, .keys = 3000};
    assert_int_equal(train(converted, rest), train(table, rest));
    close_team((team){2, {table, converted}});
    close_context(context);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        IN_BOTH_FORMATS(arrays_of_every_type_keep_their_bits),
        IN_BOTH_FORMATS(scalars_and_empty_arrays_keep_their_shapes),
        IN_BOTH_FORMATS(arrays_of_awkward_sizes_and_larger_than_the_budget_return),
        IN_BOTH_FORMATS(checkpoint_of_nothing_is_valid),
        IN_BOTH_FORMATS(any_text_names_an_array),
        IN_BOTH_FORMATS(any_text_names_a_table_and_collides_with_no_array),
        IN_FOLDER(text_that_is_not_utf8_is_refused),
        IN_BOTH_FORMATS(metadata_returns_as_it_was_given),
        IN_BOTH_FORMATS(saver_copies_names_and_shapes_and_reads_data_at_each_write),
        IN_BOTH_FORMATS(tables_of_two_contexts_are_saved_through_a_third),
        IN_BOTH_FORMATS(one_table_may_be_saved_under_two_names),
        IN_BOTH_FORMATS(two_hundred_tables_share_a_checkpoint_and_a_small_budget),
        IN_BOTH_FORMATS(listing_describes_the_checkpoint_and_its_table),
        IN_FOLDER(format_follows_the_option_then_an_existing_folder_then_the_ending),
        IN_BOTH_FORMATS(conversion_keeps_a_table_whole_with_its_metadata),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
