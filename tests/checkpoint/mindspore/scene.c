#include "scene.h"

#include <stdio.h>
#include <sys/stat.h>

sw_context *context;
folder place;
char path[64];
sw_checkpoint *opened;

int enter_scene(void **state) {
    (void)state;
    context = open_context(TINY, GIB);
    place = make_folder();
    snprintf(path, sizeof path, "%s/model.ckpt", place.path);
    return 0;
}

int leave_scene(void **state) {
    (void)state;
    sw_checkpoint_close(opened);
    close_context(context);
    remove(path);
    remove_folder(&place);
    return 0;
}

void store_file(blob contents) {
    remove(path);
    FILE *file = fopen(path, "wb");
    assert_non_null(file);
    assert_int_equal(fwrite(contents.bytes, 1, contents.size, file), contents.size);
    assert_int_equal(fclose(file), 0);
    free(contents.bytes);
}

blob read_file(const char *name) {
    struct stat facts;
    assert_int_equal(stat(name, &facts), 0);
    blob contents = {allocate(facts.st_size + 1), facts.st_size};
    FILE *file = fopen(name, "rb");
    assert_non_null(file);
    assert_int_equal(fread(contents.bytes, 1, contents.size, file), contents.size);
    fclose(file);
    return contents;
}

sw_status try_open(const char *name) {
    sw_checkpoint_close(opened);
    opened = NULL;
    return sw_checkpoint_open(context, name, SW_FORMAT_AUTO, &opened);
}

void open_bytes(blob contents) {
    store_file(contents);
    OK(try_open(path));
}

void expect_refused(blob contents, const char *words) {
    store_file(contents);
    FAILS(try_open(path), SW_ERROR_CORRUPT, words);
    expect_message(path);
}

sw_checkpoint_info opened_info(void) {
    sw_checkpoint_info info = {.size = sizeof info};
    OK(sw_checkpoint_get_info(opened, &info));
    return info;
}

sw_object_info object_named(const char *name) {
    sw_object_info info = {.size = sizeof info};
    OK(sw_checkpoint_find_object(opened, name, &info));
    return info;
}

blob array_named(const char *name) {
    size_t size = object_named(name).bytes;
    blob data = {allocate(size + 1), size};
    OK(sw_checkpoint_read_array(opened, name, NULL, data.bytes, size));
    return data;
}

void expect_array(const char *name, sw_dtype dtype, const uint64_t *shape, size_t rank, blob data) {
    sw_object_info info = object_named(name);
    assert_int_equal(info.kind, SW_OBJECT_ARRAY);
    assert_int_equal(info.dtype, dtype);
    assert_int_equal(info.rank, rank);
    assert_memory_equal(info.shape, shape, rank * sizeof *shape);
    assert_int_equal(info.bytes, data.size);
    blob got = array_named(name);
    assert_memory_equal(got.bytes, data.bytes, data.size);
    free(got.bytes);
    free(data.bytes);
}

sw_table *table_named(const char *name) {
    sw_table *table = NULL;
    OK(sw_checkpoint_load_table(opened, name, NULL, &table));
    return table;
}

void expect_row(sw_table *table, int64_t key, const float *row, size_t dim) {
    assert_true(has_row(table, key));
    float *got = new_rows(1, dim);
    OK(sw_table_get(table, &key, 1, false, got));
    expect_floats(got, row, dim);
    free(got);
}

sw_saver *new_saver(void) {
    sw_saver *saver = NULL;
    OK(sw_saver_create(context, &saver));
    return saver;
}

void save_and_open(sw_saver *saver) {
    OK(sw_saver_write(saver, path, NULL));
    sw_saver_close(saver);
    OK(try_open(path));
}
