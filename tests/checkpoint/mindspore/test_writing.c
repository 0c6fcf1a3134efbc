/* What a save puts in the file, and what it refuses. */
#include <stdio.h>
#include <sys/resource.h>

#include "scene.h"
#include "table/support/known.h"

static void add_array(sw_saver *saver, const char *name, sw_dtype dtype, const uint64_t *shape,
                      size_t rank, const void *data) {
    OK(sw_saver_add_array(saver, name, dtype, rank, shape, data));
}

/* A record with the field by which Stepwell knows that a trailer must follow. */
static blob sealed(const char *name, unsigned field, blob body) {
    return bytes_field(1,
                       JOIN(text_field(1, name), number_field(2047, 1), bytes_field(field, body)));
}

static void expect_file(blob wanted) {
    blob got = read_file(path);
    assert_int_equal(got.size, wanted.size);
    assert_memory_equal(got.bytes, wanted.bytes, got.size);
    free(got.bytes);
    free(wanted.bytes);
}

static blob one_key_map(const char *name, int32_t status) {
    return sealed(name, 3,
                  JOIN(bytes_field(1, tensor(DIMS(1), "int32", VALUES(int32_t, -7))),
                       bytes_field(1, tensor(DIMS(1, 2), "float32", VALUES(float, 0.5F, -2))),
                       bytes_field(1, STATUSES(status))));
}

TEST(file_has_the_bytes_worked_out_by_hand) {
    sw_optimizer adam = optimizer_of(SW_OPTIMIZER_ADAM, 0.1);
    sw_table_options options = options_of(2, &adam);
    options.key_dtype = SW_INT32;
    options.value_dtype = SW_BFLOAT16;
    sw_table *table = open_table(context, options);
    OK(sw_table_put(table, (int64_t[]){-7}, 1, (float[]){0.5F, -2}, NULL));
    blob data = noise(1200, 1);
    sw_saver *saver = new_saver();
    add_array(saver, "w", SW_FLOAT16, SHAPE(2, 300), data.bytes);
    OK(sw_saver_add_table(saver, "m", table));
    add_array(saver, "step", SW_INT64, SCALAR, &(int64_t){9});
    add_array(saver, "q", SW_INT4, SHAPE(1, 4), "ab");
    add_array(saver, "blank", SW_UTF32, SHAPE(0), "");
    OK(sw_saver_set_metadata(saver, "h\xC3\xA9"));
    save_and_open(saver);
    sw_table_close(table);
    expect_file(with_trailer(
        JOIN(sealed("w", 2, tensor(DIMS(2, 300), "Float16", data)), one_key_map("m", 1),
             sealed("step", 2, tensor(NOTHING, "Int64", VALUES(int64_t, 9))),
             sealed("q", 2, tensor(DIMS(1, 2), "Int4", LITERAL("ab"))),
             sealed("blank", 2, tensor(DIMS(0), "str", VALUES(uint32_t, 0))),
             sealed("stepwell.metadata", 2, tensor(DIMS(0), "str", VALUES(uint32_t, 'h', 0xE9))))));
    assert_true(opened_info().checksummed);
}

TEST(statuses_follow_exports_and_a_save_leaves_them) {
    sw_table_options options = options_of(2, NULL);
    options.key_dtype = SW_INT32;
    sw_table *table = open_table(context, options);
    OK(sw_table_put(table, (int64_t[]){-7}, 1, (float[]){0.5F, -2}, NULL));
    for (int32_t status = SW_ROW_MODIFIED; status >= SW_ROW_UNCHANGED; status--) {
        sw_saver *saver = new_saver();
        OK(sw_saver_add_table(saver, "m", table));
        save_and_open(saver);
        expect_file(with_trailer(one_key_map("m", status)));
        sw_export *changes = NULL;
        OK(sw_export_open(table, true, &changes));
        int64_t key;
        size_t count;
        OK(sw_export_next(changes, 1, &key, NULL, NULL, &count));
        assert_int_equal(count, status == SW_ROW_MODIFIED);
        OK(sw_export_finish(changes));
        sw_export_close(changes);
    }
    sw_table_close(table);
}

TEST(every_type_that_mindspore_loads_comes_back) {
    static const sw_dtype types[] = {SW_FLOAT32, SW_FLOAT16, SW_BFLOAT16, SW_FLOAT64, SW_INT64,
                                     SW_INT32,   SW_INT16,   SW_INT8,     SW_INT4,    SW_UINT64,
                                     SW_UINT32,  SW_UINT16,  SW_UINT8,    SW_BOOL};
    blob data = noise(64, 1);
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        sw_saver *saver = new_saver();
        add_array(saver, "array", types[i], SHAPE(2, 4), data.bytes);
        add_array(saver, "", types[i], SCALAR, data.bytes);
        add_array(saver, "empty", types[i], SHAPE(0, 2), data.bytes);
        save_and_open(saver);
        size_t bits = sw_dtype_bits(types[i]);
        expect_array("array", types[i], SHAPE(2, 4), raw(data.bytes, bits));
        expect_array("", types[i], SCALAR, raw(data.bytes, (bits + 7) / 8));
        expect_array("empty", types[i], SHAPE(0, 2), NOTHING);
    }
    free(data.bytes);
}

TEST(metadata_comes_back_and_is_no_object) {
    static char lengthy[30001];
    for (size_t at = 0; at < sizeof lengthy - 1; at += 10)
        snprintf(lengthy + at, 11, "a\xC3\xA9\xE4\xBA\x95\xF0\x9F\x98\x80");
    const char *texts[] = {"", "x", "{\"epoch\": 3}", lengthy};
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        sw_saver *saver = new_saver();
        OK(sw_saver_set_metadata(saver, texts[i]));
        save_and_open(saver);
        assert_int_equal(opened_info().objects, 0);
        assert_string_equal(opened_info().metadata, texts[i]);
    }
    save_and_open(new_saver());
    assert_null(opened_info().metadata);
}

static void expect_table_comes_back(sw_dtype dtype, size_t dim, size_t rows) {
    sw_table_options options = known_options(dim);
    options.value_dtype = dtype;
    known source = {open_table(context, options), dim};
    put_range(source, 0, rows, 0);
    sw_saver *saver = new_saver();
    OK(sw_saver_add_table(saver, "m", source.table));
    save_and_open(saver);
    assert_int_equal(object_named("m").rows, rows);
    assert_int_equal(object_named("m").shape[0], dim);
    sw_table *loaded = table_named("m");
    assert_int_equal(table_stats(loaded).rows, rows);
    float *row = new_rows(1, dim);
    for (size_t number = 0; number < rows; number++) {
        int64_t key = key_at(number);
        OK(sw_table_get(source.table, &key, 1, false, row));
        expect_row(loaded, key, row, dim);
    }
    free(row);
    sw_table_close(loaded);
    sw_table_close(source.table);
}

TEST(tables_come_back_from_memory_and_disk) {
    expect_table_comes_back(SW_FLOAT32, 200, 2500);
    expect_table_comes_back(SW_FLOAT16, 2049, 300);
    expect_table_comes_back(SW_BFLOAT16, 3, 1000);
    expect_table_comes_back(SW_FLOAT32, 8000, 20);
    expect_table_comes_back(SW_FLOAT32, 4, 0);
}

/* Gives the bytes of a new checkpoint at the path. */
static blob store_old_file(void) {
    blob old = dense("old", tensor(NOTHING, "Int8", noise(1, 1)));
    store_file(copy_of(old));
    return old;
}

static void expect_only_file(blob old) {
    expect_file(old);
    assert_int_equal(count_entries(place.path), 1);
}

static void expect_unsaved(const char *name, sw_dtype dtype, const uint64_t *shape, size_t rank,
                           const char *words) {
    static const char zeros[64];
    blob old = store_old_file();
    sw_saver *saver = new_saver();
    add_array(saver, "fine", SW_INT8, SHAPE(8), zeros);
    add_array(saver, name, dtype, shape, rank, zeros);
    uint64_t before = context_stats(context).bytes_written;
    FAILS(sw_saver_write(saver, path, NULL), SW_ERROR_ARGUMENT, words);
    expect_message(name);
    sw_saver_close(saver);
    assert_int_equal(context_stats(context).bytes_written, before);
    expect_only_file(old);
}

TEST(array_that_mindspore_would_not_load_is_refused_by_name) {
    expect_unsaved("phases", SW_COMPLEX64, SHAPE(2), "complex64");
    expect_unsaved("scales", SW_FLOAT8_E5M2, SHAPE(2), "float8_e5m2");
    expect_unsaved("nibbles", SW_INT4, SHAPE(2, 3), "even length");
    expect_unsaved("lines", SW_UTF32, SHAPE(2, 2), "one axis");
    expect_unsaved("nothing", SW_FLOAT32, SHAPE(0), "stands for a scalar");
    expect_unsaved("stepwell.metadata", SW_UTF32, SHAPE(1), "kept for the metadata");
}

static bool stop(void *user, uint64_t done, uint64_t total) {
    (void)user, (void)done, (void)total;
    return false;
}

static sw_status write_within(sw_saver *saver, rlim_t file_bytes) {
    struct rlimit usual;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &usual), 0);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){file_bytes, usual.rlim_max}), 0);
    sw_status status = sw_saver_write(saver, path, NULL);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &usual), 0);
    return status;
}

TEST(save_that_is_stopped_or_runs_out_of_room_leaves_the_old_file) {
    known t = open_known(context, 16);
    put_range(t, 0, 2000, 0);
    blob data = noise(100 * KIB, 1);
    sw_saver *saver = new_saver();
    add_array(saver, "w", SW_UINT8, SHAPE(data.size), data.bytes);
    OK(sw_saver_add_table(saver, "m", t.table));
    blob old = store_old_file();
    sw_save_options stopping = {.size = sizeof stopping, .progress = stop};
    FAILS(sw_saver_write(saver, path, &stopping), SW_ERROR_CANCELLED, "");
    for (rlim_t limit = 0; limit < 240 * KIB; limit += 20 * KIB)
        FAILS(write_within(saver, limit), SW_ERROR_IO, "");
    expect_only_file(old);

    save_and_open(saver);
    expect_array("w", SW_UINT8, SHAPE(data.size), data);
    sw_table *loaded = table_named("m");
    assert_int_equal(digest_of(loaded), digest_of(t.table));
    sw_table_close(loaded);
    sw_table_close(t.table);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(file_has_the_bytes_worked_out_by_hand),
        cmocka_unit_test(statuses_follow_exports_and_a_save_leaves_them),
        cmocka_unit_test(every_type_that_mindspore_loads_comes_back),
        cmocka_unit_test(metadata_comes_back_and_is_no_object),
        cmocka_unit_test(tables_come_back_from_memory_and_disk),
        cmocka_unit_test(array_that_mindspore_would_not_load_is_refused_by_name),
        cmocka_unit_test(save_that_is_stopped_or_runs_out_of_room_leaves_the_old_file),
    };
    return cmocka_run_group_tests(tests, enter_scene, leave_scene);
}
