/* Bad arguments, cancelled calls, forks, and closing in any order. */
#include <limits.h>
#include <unistd.h>

#include "support/saving.h"
#include "table/support/process.h"

#define REFUSED(call, words) FAILS(call, SW_ERROR_ARGUMENT, words)

enum {
    DIM = 1024,
    ROWS = 10,
    MANY_ROWS = 3000, /* Enough for several calls of a callback. */
};

typedef struct handles {
    store s;
    sw_saver *saver;
    sw_checkpoint *checkpoint;
} handles;

static handles open_handles(const char *path, size_t rows) {
    static const float bias[2] = {1, 2};
    handles h = {.s = open_store(ROOMY, DIM, rows)};
    h.saver = open_saver(h.s.context);
    OK(sw_saver_add_table(h.saver, TABLE, h.s.t.table));
    OK(sw_saver_add_array(h.saver, "bias", SW_FLOAT32, 1, &(uint64_t){2}, bias));
    OK(sw_saver_write(h.saver, path, NULL));
    h.checkpoint = open_checkpoint(h.s.context, path);
    return h;
}

static void close_handles(handles h) {
    sw_checkpoint_close(h.checkpoint);
    sw_saver_close(h.saver);
    close_store(h.s);
}

TEST(bad_entries_are_refused_and_leave_the_list_as_it_was) {
    handles h = open_handles(*state, ROWS);
    sw_table *table = h.s.t.table;
    uint64_t shape[SW_MAX_ARRAY_RANK + 1] = {3, UINT64_C(1) << 40, UINT64_C(1) << 40};
    REFUSED(sw_saver_add_table(NULL, "x", table), "saver");
    REFUSED(sw_saver_add_table(h.saver, NULL, table), "name");
    REFUSED(sw_saver_add_table(h.saver, "x", NULL), "table");
    REFUSED(sw_saver_add_table(h.saver, TABLE, table), TABLE);
    REFUSED(sw_saver_add_table(h.saver, "bias", table), "bias");
    REFUSED(sw_saver_add_shard(h.saver, "bias", table, 0, 2), "bias");
    REFUSED(sw_saver_add_shard(h.saver, "x", table, 0, 0), "shard");
    REFUSED(sw_saver_add_shard(h.saver, "x", table, 2, 2), "shard");
    REFUSED(sw_saver_add_shard(h.saver, "x", table, 0, SW_MAX_SHARDS + 1), "shard");
    REFUSED(sw_saver_add_array(NULL, "x", SW_UINT8, 1, shape, "abc"), "saver");
    REFUSED(sw_saver_add_array(h.saver, NULL, SW_UINT8, 1, shape, "abc"), "name");
    REFUSED(sw_saver_add_array(h.saver, TABLE, SW_UINT8, 1, shape, "abc"), TABLE);
    REFUSED(sw_saver_add_array(h.saver, "bias", SW_UINT8, 1, shape, "abc"), "bias");
    REFUSED(sw_saver_add_array(h.saver, "x", (sw_dtype)99, 1, shape, "abc"), "99");
    REFUSED(sw_saver_add_array(h.saver, "x", SW_UINT8, 1, NULL, "abc"), "shape");
    REFUSED(sw_saver_add_array(h.saver, "x", SW_UINT8, 1, shape, NULL), "data");
    REFUSED(sw_saver_add_array(h.saver, "x", SW_UINT8, COUNT_OF(shape), shape, "abc"), "64");
    REFUSED(sw_saver_add_array(h.saver, "x", SW_UINT8, 3, shape, "abc"), "too large");
    char *too_long = memset(NEW(char, 64 * KIB + 2), 'x', 64 * KIB + 1);
    REFUSED(sw_saver_add_table(h.saver, too_long, table), "64 KiB");
    free(too_long);
    REFUSED(sw_saver_set_metadata(NULL, ""), "saver");
    OK(sw_saver_write(h.saver, *state, NULL));
    sw_checkpoint *again = open_checkpoint(h.s.context, *state);
    assert_int_equal(info_of(again).objects, 2);
    sw_checkpoint_close(again);
    close_handles(h);
}

TEST(bad_arguments_to_a_save_write_nothing) {
    handles h = open_handles(*state, ROWS);
    uint64_t files = hash_files(".");
    const char *part = NULL;
    sw_saver *saver = NULL;
    REFUSED(sw_saver_create(NULL, &saver), "context");
    REFUSED(sw_saver_create(h.s.context, NULL), "saver");
    REFUSED(sw_saver_write(NULL, *state, NULL), "saver");
    REFUSED(sw_saver_write(h.saver, NULL, NULL), "path");
    REFUSED(sw_saver_write(h.saver, "", NULL), "path");
    REFUSED(sw_saver_write(h.saver, *state, &(sw_save_options){0}), "size");
    REFUSED(sw_saver_write(h.saver, *state, SAVING(.format = (sw_format)9)), "format");
    REFUSED(sw_saver_write_part(h.saver, FOLDER, NULL, NULL), "part");
    REFUSED(sw_saver_write_part(h.saver, "one.safetensors", NULL, &part), "folder");
    REFUSED(sw_checkpoint_commit(NULL, FOLDER, &part, 1), "context");
    REFUSED(sw_checkpoint_commit(h.s.context, NULL, &part, 1), "path");
    REFUSED(sw_checkpoint_commit(h.s.context, FOLDER, NULL, 1), "parts");
    REFUSED(sw_checkpoint_commit(h.s.context, FOLDER, &part, 0), "part");
    REFUSED(sw_checkpoint_convert(NULL, *state, "copy", NULL), "context");
    REFUSED(sw_checkpoint_convert(h.s.context, NULL, "copy", NULL), "");
    REFUSED(sw_checkpoint_convert(h.s.context, *state, NULL, NULL), "");
    REFUSED(sw_checkpoint_compact(NULL, *state, NULL), "context");
    REFUSED(sw_checkpoint_compact(h.s.context, NULL, NULL), "path");
    char *too_long = memset(NEW(char, 2 * PATH_MAX), 'x', 2 * PATH_MAX - 1);
    assert_int_not_equal(sw_saver_write(h.saver, too_long, NULL), SW_OK);
    free(too_long);
    assert_int_equal(hash_files("."), files);
    assert_int_equal(count_entries("."), 1);
    close_handles(h);
}

TEST(bad_arguments_to_a_load_are_refused) {
    handles h = open_handles(*state, ROWS);
    sw_checkpoint *c = NULL;
    REFUSED(sw_checkpoint_open(NULL, *state, SW_FORMAT_AUTO, &c), "context");
    REFUSED(sw_checkpoint_open(h.s.context, NULL, SW_FORMAT_AUTO, &c), "path");
    REFUSED(sw_checkpoint_open(h.s.context, *state, (sw_format)9, &c), "format");
    REFUSED(sw_checkpoint_open(h.s.context, *state, SW_FORMAT_AUTO, NULL), "checkpoint");
    REFUSED(verify(NULL, *state), "context");
    REFUSED(verify(h.s.context, NULL), "path");
    c = h.checkpoint;
    sw_object_info info = {.size = sizeof info};
    REFUSED(sw_checkpoint_get_info(NULL, &(sw_checkpoint_info){.size = sizeof(sw_checkpoint_info)}),
            "checkpoint");
    REFUSED(sw_checkpoint_get_info(c, NULL), "info");
    REFUSED(sw_checkpoint_get_info(c, &(sw_checkpoint_info){0}), "size");
    REFUSED(sw_checkpoint_get_object(c, 2, &info), "2");
    REFUSED(sw_checkpoint_get_object(c, 0, NULL), "info");
    REFUSED(sw_checkpoint_get_object(c, 0, &(sw_object_info){0}), "size");
    REFUSED(sw_checkpoint_find_object(c, NULL, &info), "name");
    REFUSED(sw_checkpoint_find_object(c, "items", &info), "items");

    sw_table *table = NULL;
    REFUSED(sw_checkpoint_load_table(NULL, TABLE, NULL, &table), "checkpoint");
    REFUSED(sw_checkpoint_load_table(c, TABLE, NULL, NULL), "table");
    REFUSED(sw_checkpoint_load_table(c, "items", NULL, &table), "items");
    REFUSED(sw_checkpoint_load_table(c, "bias", NULL, &table), "array");
    REFUSED(sw_checkpoint_load_table(c, TABLE, &(sw_load_options){0}, &table), "size");
    REFUSED(sw_checkpoint_load_table(c, TABLE, LOADING(.shard = 3, .shards = 3), &table), "shard");
    assert_null(table);
    REFUSED(sw_checkpoint_restore_table(c, TABLE, NULL, NULL), "table");
    REFUSED(sw_checkpoint_restore_table(c, "items", NULL, h.s.t.table), "items");
    REFUSED(sw_checkpoint_restore_table(c, "bias", NULL, h.s.t.table), "array");
    expect_range(h.s.t, 0, ROWS, 0);
    float data[3];
    REFUSED(sw_checkpoint_read_array(c, "items", NULL, data, 8), "items");
    REFUSED(sw_checkpoint_read_array(c, TABLE, NULL, data, 8), "table");
    REFUSED(sw_checkpoint_read_array(c, "bias", NULL, data, 12), "8 bytes");
    REFUSED(sw_checkpoint_read_array(c, "bias", NULL, data, 7), "8 bytes");
    REFUSED(sw_checkpoint_read_array(c, "bias", NULL, NULL, 8), "data");
    sw_saver_close(NULL);
    sw_checkpoint_close(NULL);
    close_handles(h);
}

TEST(every_call_with_a_callback_can_be_cancelled_and_leaves_nothing) {
    handles h = open_handles(*state, MANY_ROWS);
    bump_range(h.s.t, 0, 10);
    OK(sw_saver_write(h.saver, *state, INCREMENTAL));
    uint64_t files = hash_files(".");
    sw_context *context = h.s.context;
    sw_table *table = NULL;
    const char *part = NULL;
    for (size_t stop_at = 1; stop_at <= 2; stop_at++) {
        watcher w[6];
        for (size_t i = 0; i < COUNT_OF(w); i++)
            w[i] = (watcher){.stop_at = stop_at};
        FAILS(try_load(context, *state, LOADING(.progress = watch, .user = &w[0]), &table),
              SW_ERROR_CANCELLED, "");
        FAILS(sw_checkpoint_verify(context, *state, UPKEEP(.progress = watch, .user = &w[1])),
              SW_ERROR_CANCELLED, "");
        FAILS(sw_checkpoint_convert(context, *state, "copy",
                                    UPKEEP(.progress = watch, .user = &w[2])),
              SW_ERROR_CANCELLED, "");
        FAILS(sw_checkpoint_convert(context, *state, "copy.safetensors",
                                    UPKEEP(.progress = watch, .user = &w[3])),
              SW_ERROR_CANCELLED, "");
        FAILS(
            sw_saver_write_part(h.saver, "parts", SAVING(.progress = watch, .user = &w[4]), &part),
            SW_ERROR_CANCELLED, "");
        if (exists(MANIFEST))
            FAILS(sw_checkpoint_compact(context, *state, UPKEEP(.progress = watch, .user = &w[5])),
                  SW_ERROR_CANCELLED, "");
        for (size_t i = 0; i < COUNT_OF(w); i++)
            AT_MOST(w[i].calls, stop_at);
    }
    assert_null(table);
    assert_int_equal(hash_files("."), files);
    close_handles(h);
}

TEST(handles_may_be_closed_in_any_order) {
    size_t descriptors = count_entries("/proc/self/fd");
    for (size_t order = 0; order < 24; order++) {
        handles h = open_handles(*state, ROWS);
        int left[] = {0, 1, 2, 3};
        for (size_t count = COUNT_OF(left), code = order; count > 0; code /= count--) {
            int closing = left[code % count];
            left[code % count] = left[count - 1];
            if (closing == 0) {
                sw_context_close(h.s.context);
            } else if (closing == 1) {
                sw_table_close(h.s.t.table);
            } else if (closing == 2) {
                sw_saver_close(h.saver);
            } else {
                known loaded = {load_named(h.checkpoint, TABLE, NULL), DIM};
                sw_checkpoint_close(h.checkpoint);
                expect_range(loaded, 0, ROWS, 0);
                sw_table_close(loaded.table);
            }
        }
        assert_int_equal(count_entries("/proc/self/fd"), descriptors);
    }
}

TEST(saver_writes_after_its_context_was_closed) {
    handles h = open_handles(*state, ROWS);
    sw_checkpoint_close(h.checkpoint);
    sw_context_close(h.s.context);
    bump_range(h.s.t, 0, 5);
    write_once(h.saver, *state, INCREMENTAL);
    h.s.context = open_context(TINY, 0);
    expect_saved(h.s.context, *state, h.s.t.table);
    close_store(h.s);
}

TEST(saver_keeps_a_closed_table_and_tensor_until_it_is_closed) {
    handles h = open_handles(*state, ROWS);
    sw_checkpoint_close(h.checkpoint);
    sw_tensor *tensor;
    OK(sw_tensor_create(h.s.context, SW_UINT8, 1, &(uint64_t){3}, NULL, &tensor));
    OK(sw_tensor_write(tensor, 0, 3, "abc"));
    OK(sw_saver_add_tensor(h.saver, "tensor", tensor));
    REFUSED(sw_saver_add_tensor(h.saver, "bias", tensor), "taken");
    sw_tensor_close(tensor);
    sw_table_close(h.s.t.table);
    write_once(h.saver, *state, NULL);
    assert_int_equal(context_stats(h.s.context).tensor_bytes, 0);

    h.checkpoint = open_checkpoint(h.s.context, *state);
    char bytes[3];
    OK(sw_checkpoint_read_array(h.checkpoint, "tensor", NULL, bytes, sizeof bytes));
    assert_memory_equal(bytes, "abc", sizeof bytes);
    h.s.t.table = load_named(h.checkpoint, TABLE, NULL);
    expect_range(h.s.t, 0, ROWS, 0);
    sw_checkpoint_close(h.checkpoint);
    close_store(h.s);
}

static void use_inherited_handles(handles h, const char *path) {
    sw_table *table = NULL;
    sw_saver *saver = NULL;
    sw_checkpoint *checkpoint = NULL;
    float bias[2];
    FAILS(sw_saver_create(h.s.context, &saver), SW_ERROR_STATE, "fork");
    FAILS(sw_saver_write(h.saver, path, NULL), SW_ERROR_STATE, "fork");
    FAILS(sw_checkpoint_open(h.s.context, path, SW_FORMAT_AUTO, &checkpoint), SW_ERROR_STATE,
          "fork");
    FAILS(sw_checkpoint_load_table(h.checkpoint, TABLE, NULL, &table), SW_ERROR_STATE, "fork");
    FAILS(sw_checkpoint_read_array(h.checkpoint, "bias", NULL, bias, sizeof bias), SW_ERROR_STATE,
          "fork");
    FAILS(verify(h.s.context, path), SW_ERROR_STATE, "fork");
    FAILS(sw_checkpoint_compact(h.s.context, path, NULL), SW_ERROR_STATE, "fork");
    FAILS(sw_checkpoint_convert(h.s.context, path, "copy", NULL), SW_ERROR_STATE, "fork");

    sw_context *own = open_context(TINY, 0);
    FAILS(save(own, path, h.s.t.table, NULL), SW_ERROR_STATE, "fork");
    FAILS(restore(own, path, NULL, h.s.t.table), SW_ERROR_STATE, "fork");
    expect_range((known){load(own, path), DIM}, 0, ROWS, 0);
    sw_checkpoint_close(h.checkpoint);
    sw_saver_close(h.saver);
    sw_table_close(h.s.t.table);
    sw_context_close(h.s.context);
}

TEST(forked_child_cannot_use_its_parents_handles_and_closing_them_harms_nothing) {
    handles h = open_handles(*state, ROWS);
    pid_t child = start_child();
    if (child == 0) {
        use_inherited_handles(h, *state);
        _exit(0);
    }
    expect_child_succeeds(child);
    bump_range(h.s.t, 0, ROWS);
    OK(sw_saver_write(h.saver, *state, NULL));
    known loaded = {load_named(h.checkpoint, TABLE, NULL), DIM};
    expect_range(loaded, 0, ROWS, 0);
    sw_table_close(loaded.table);
    close_handles(h);
}

typedef struct bystander {
    pid_t child;
    int pipe[2];
} bystander;

/* The child lives, with a copy of every descriptor, until the pipe is closed. */
static bool fork_once(void *user, uint64_t done, uint64_t total) {
    (void)done;
    (void)total;
    bystander *b = user;
    if (b->child == 0 && (b->child = start_child()) == 0) {
        close(b->pipe[1]);
        _exit((int)read(b->pipe[0], &(char){0}, 1));
    }
    return true;
}

TEST(child_forked_during_a_save_holds_back_no_later_save) {
    handles h = open_handles(*state, MANY_ROWS);
    bystander b = {0};
    assert_int_equal(pipe(b.pipe), 0);
    OK(sw_saver_write(h.saver, *state, SAVING(.progress = fork_once, .user = &b)));
    sw_checkpoint_close(h.checkpoint);
    h.checkpoint = NULL;
    sw_status status = sw_saver_write(h.saver, *state, NULL);
    close(b.pipe[0]);
    close(b.pipe[1]);
    expect_child_succeeds(b.child);
    OK(status);
    expect_no_litter(h.s.context, *state, 0);
    close_handles(h);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        IN_FOLDER(bad_entries_are_refused_and_leave_the_list_as_it_was),
        IN_FOLDER(bad_arguments_to_a_save_write_nothing),
        IN_BOTH_FORMATS(bad_arguments_to_a_load_are_refused),
        IN_BOTH_FORMATS(every_call_with_a_callback_can_be_cancelled_and_leaves_nothing),
        IN_BOTH_FORMATS(handles_may_be_closed_in_any_order),
        IN_FOLDER(saver_writes_after_its_context_was_closed),
        IN_FOLDER(saver_keeps_a_closed_table_and_tensor_until_it_is_closed),
        IN_BOTH_FORMATS(forked_child_cannot_use_its_parents_handles_and_closing_them_harms_nothing),
        IN_BOTH_FORMATS(child_forked_during_a_save_holds_back_no_later_save),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
