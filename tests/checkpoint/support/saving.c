#include "saving.h"

sw_saver *open_saver(sw_context *context) {
    sw_saver *saver = NULL;
    OK(sw_saver_create(context, &saver));
    return saver;
}

void write_once(sw_saver *saver, const char *path, const sw_save_options *options) {
    OK(sw_saver_write(saver, path, options));
    sw_saver_close(saver);
}

sw_checkpoint *open_checkpoint(sw_context *context, const char *path) {
    sw_checkpoint *checkpoint = NULL;
    OK(sw_checkpoint_open(context, path, SW_FORMAT_AUTO, &checkpoint));
    return checkpoint;
}

sw_checkpoint_info info_of(sw_checkpoint *checkpoint) {
    sw_checkpoint_info info = {.size = sizeof info};
    OK(sw_checkpoint_get_info(checkpoint, &info));
    return info;
}

sw_object_info object_named(sw_checkpoint *checkpoint, const char *name) {
    sw_object_info info = {.size = sizeof info};
    OK(sw_checkpoint_find_object(checkpoint, name, &info));
    return info;
}

sw_table *load_named(sw_checkpoint *checkpoint, const char *name, const sw_load_options *options) {
    sw_table *table = NULL;
    OK(sw_checkpoint_load_table(checkpoint, name, options, &table));
    return table;
}

sw_status save(sw_context *context, const char *path, sw_table *table,
               const sw_save_options *options) {
    sw_saver *saver = NULL;
    sw_status status = sw_saver_create(context, &saver);
    if (status == SW_OK)
        status = sw_saver_add_table(saver, TABLE, table);
    if (status == SW_OK)
        status = sw_saver_write(saver, path, options);
    sw_saver_close(saver);
    return status;
}

sw_status try_load(sw_context *context, const char *path, const sw_load_options *options,
                   sw_table **table) {
    sw_checkpoint *checkpoint = NULL;
    sw_status status = sw_checkpoint_open(context, path, SW_FORMAT_AUTO, &checkpoint);
    if (status == SW_OK)
        status = sw_checkpoint_load_table(checkpoint, TABLE, options, table);
    sw_checkpoint_close(checkpoint);
    return status;
}

sw_status restore(sw_context *context, const char *path, const sw_load_options *options,
                  sw_table *table) {
    sw_checkpoint *checkpoint = NULL;
    sw_status status = sw_checkpoint_open(context, path, SW_FORMAT_AUTO, &checkpoint);
    if (status == SW_OK)
        status = sw_checkpoint_restore_table(checkpoint, TABLE, options, table);
    sw_checkpoint_close(checkpoint);
    return status;
}

sw_status verify(sw_context *context, const char *path) {
    return sw_checkpoint_verify(context, path, NULL);
}

sw_table *load(sw_context *context, const char *path) {
    sw_table *table = NULL;
    OK(try_load(context, path, NULL, &table));
    return table;
}

uint32_t chain_length(sw_context *context, const char *path) {
    sw_checkpoint *checkpoint = open_checkpoint(context, path);
    uint32_t increments = object_named(checkpoint, TABLE).increments;
    sw_checkpoint_close(checkpoint);
    return increments;
}

summary summary_of(sw_table *table) {
    sw_table_stats stats = table_stats(table);
    return (summary){digest_of(table), stats.rows, stats.pending_keys, stats.clock};
}

summary saved_summary(sw_context *context, const char *path) {
    sw_checkpoint *checkpoint = open_checkpoint(context, path);
    sw_table *table = load_named(checkpoint, TABLE, NULL);
    summary loaded = summary_of(table);
    sw_object_info listed = object_named(checkpoint, TABLE);
    assert_int_equal(listed.rows, loaded.rows);
    assert_int_equal(listed.pending_keys, loaded.pending_keys);
    assert_int_equal(listed.clock, loaded.clock);
    assert_int_equal(listed.bytes, table_stats(table).table_bytes);
    sw_table_close(table);
    sw_checkpoint_close(checkpoint);
    return loaded;
}

void expect_summary(summary got, summary wanted) {
    assert_int_equal(got.rows, wanted.rows);
    assert_int_equal(got.pending_keys, wanted.pending_keys);
    assert_int_equal(got.clock, wanted.clock);
    assert_int_equal(got.digest, wanted.digest);
}

void expect_saved(sw_context *context, const char *path, sw_table *table) {
    OK(verify(context, path));
    expect_summary(saved_summary(context, path), summary_of(table));
}

void expect_saved_in_another_context(const char *path, sw_table *table) {
    sw_context *roomy = open_context(ROOMY, 0);
    expect_saved(roomy, path, table);
    close_context(roomy);
}

void expect_no_litter(sw_context *context, const char *path, size_t others) {
    sw_checkpoint *checkpoint = open_checkpoint(context, path);
    listing files = list_files(".");
    assert_int_equal(files.count, info_of(checkpoint).files + others);
    if (others == 0)
        assert_int_equal(files.bytes, info_of(checkpoint).bytes);
    sw_checkpoint_close(checkpoint);
}

store open_store(uint64_t host, size_t dim, size_t rows) {
    store s = {.context = open_context(host, 8 * GIB)};
    s.t = open_known(s.context, dim);
    put_range(s.t, 0, rows, 0);
    return s;
}

void close_store(store s) {
    sw_table_close(s.t.table);
    close_context(s.context);
}

bool watch(void *user, uint64_t done, uint64_t total) {
    watcher *w = user;
    w->disorderly |= done < w->done || done > total;
    w->done = done;
    w->total = total;
    return ++w->calls != w->stop_at;
}
