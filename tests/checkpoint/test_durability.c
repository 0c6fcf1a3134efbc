/* Whichever call to the system fails, the path holds the old checkpoint or the new one, and the
 * next save misses nothing. */
#include <errno.h>

#include "support/saving.h"
#include "support/spy.h"
#include "table/support/process.h"

enum {
    DIM = 16,
    WIDE = 1500, /* Puts most rows on disk. */
    ROWS = 200,
    NONE = -1,
};

static store open_blocking_store(size_t dim) {
    spy.direct = false;
    store s = {.context =
                   open_context_with((setup){.host = TINY, .disk = GIB, .engine = "blocking"})};
    s.t = open_known(s.context, dim);
    put_range(s.t, 0, ROWS, 0);
    return s;
}

static void change(known t, size_t round) {
    bump_range(t, 3 * round % ROWS, 10);
    erase_range(t, 7 * round % ROWS, 1);
    put_range(t, ROWS + round, 1, 0);
}

/* The ways to replace a checkpoint. */
typedef sw_status operation(store s, const char *path);

static sw_status full_save(store s, const char *path) {
    return save(s.context, path, s.t.table, NULL);
}

static sw_status incremental_save(store s, const char *path) {
    return save(s.context, path, s.t.table, INCREMENTAL);
}

static sw_status save_in_parts(store s, const char *path) {
    sw_saver *savers[2] = {NULL};
    const char *parts[COUNT_OF(savers)];
    sw_status status = SW_OK;
    for (size_t i = 0; i < COUNT_OF(savers) && status == SW_OK; i++) {
        status = sw_saver_create(s.context, &savers[i]);
        if (status == SW_OK)
            status = i == 0 ? sw_saver_add_table(savers[i], TABLE, s.t.table)
                            : sw_saver_add_array(savers[i], "bias", SW_UINT8, 0, NULL, "b");
        if (status == SW_OK)
            status = sw_saver_write_part(savers[i], path, INCREMENTAL, &parts[i]);
    }
    if (status == SW_OK)
        status = sw_checkpoint_commit(s.context, path, parts, COUNT_OF(parts));
    sw_saver_close(savers[0]);
    sw_saver_close(savers[1]);
    return status;
}

static sw_status compaction(store s, const char *path) {
    return sw_checkpoint_compact(s.context, path, NULL);
}

static sw_status conversion(store s, const char *path) {
    return sw_checkpoint_convert(s.context, path, path, NULL);
}

static operation *const operations[] = {full_save, incremental_save, conversion, save_in_parts,
                                        compaction};

static size_t operations_at(const char *path) {
    return strcmp(path, FOLDER) == 0 ? COUNT_OF(operations) : 3;
}

static bool saves_the_table(operation *operate) {
    return operate != compaction && operate != conversion;
}

/* Leaves a checkpoint with one increment, and changes that it lacks. Gives what it holds. */
static summary prepare(store s, const char *path, size_t round) {
    OK(full_save(s, path));
    change(s.t, 2 * round);
    OK(incremental_save(s, path));
    summary saved = summary_of(s.t.table);
    change(s.t, 2 * round + 1);
    return saved;
}

/* The last such call before `end`. A `file` of 0 stands for any. */
static int last_call(call_kind kind, ino_t file, int end) {
    for (int i = end; i-- > 0;)
        if (spy.calls[i].kind == kind && (!file || spy.calls[i].file == file))
            return i;
    return NONE;
}

typedef struct inodes {
    size_t count;
    ino_t of[MOST_LISTED];
} inodes;

/* Also starts the spy's record. */
static inodes note_files(const char *path) {
    listing files = list_files(path);
    inodes noted = {.count = files.count};
    for (size_t i = 0; i < files.count; i++)
        noted.of[i] = inode_of(files.paths[i]);
    spy.count = 0;
    spy.failed = 0;
    return noted;
}

/* Checks the record against a loss of power, which may undo whatever was not synced. Gives whether
 * the new checkpoint was put in place. */
static bool expect_safe_order(const char *path, const inodes *old, sw_status status) {
    const int end = (int)spy.count;
    AT_MOST(end, MOST_CALLS - 1);
    const bool is_folder = strcmp(path, FOLDER) == 0;
    const ino_t home = inode_of(is_folder ? path : ".");
    const int renamed = last_call(CALL_RENAME, inode_of(is_folder ? MANIFEST : path), end);
    assert_true(renamed != NONE || status != SW_OK);
    assert_true(status != SW_OK || last_call(CALL_SYNC_FOLDER, home, end) > renamed);

    for (size_t i = 0; i < old->count; i++) {
        assert_int_equal(last_call(CALL_WRITE, old->of[i], renamed == NONE ? end : renamed), NONE);
        int removed = last_call(CALL_REMOVE, old->of[i], end);
        assert_true(removed == NONE ||
                    (renamed != NONE && last_call(CALL_SYNC_FOLDER, home, removed) > renamed));
    }
    listing files = list_files(path);
    for (size_t i = 0; i < files.count && renamed != NONE; i++) {
        ino_t file = inode_of(files.paths[i]);
        int written = last_call(CALL_WRITE, file, end);
        if (written == NONE)
            continue;
        assert_true(last_call(CALL_SYNC, file, renamed) > written);
        /* The name of a file must be as durable as the manifest that lists it. */
        if (file != spy.calls[renamed].file)
            assert_true(last_call(CALL_SYNC_FOLDER, home, renamed) >
                        last_call(CALL_CREATE, 0, written));
    }
    return renamed != NONE;
}

static void expect_cause(sw_status status) {
    if (spy.failing.error == ENOMEM) {
        FAILS(status, SW_ERROR_SYSTEM, "memory");
        return;
    }
    FAILS(status, SW_ERROR_IO, strerror(spy.failing.error));
    assert_int_equal(sw_last_errno(), spy.failing.error);
}

static void expect_next_save_recovers(store s, const char *path) {
    change(s.t, ROWS);
    OK(incremental_save(s, path));
    expect_summary(saved_summary(s.context, path), summary_of(s.t.table));
    expect_no_litter(s.context, path, 0);
}

/* Fails `length` calls from number `first` on. Gives whether the operation made that many. */
static bool fail_calls(store s, const char *path, operation *operate, int first, int length) {
    summary before = prepare(s, path, (size_t)first);
    size_t descriptors = count_entries("/proc/self/fd");
    uint64_t files = hash_files(".");
    inodes old = note_files(path);
    arm(&spy.failing, first, length);
    sw_status status = operate(s, path);
    heal(&spy.failing);
    bool struck = spy.failed > 0;
    if (status != SW_OK)
        expect_cause(status);
    assert_true(struck || status == SW_OK);

    bool replaced = expect_safe_order(path, &old, status);
    assert_int_equal(count_entries("/proc/self/fd"), descriptors);
    if (!replaced && length == 1 && operate != save_in_parts)
        assert_int_equal(hash_files("."), files);
    expect_summary(saved_summary(s.context, path),
                   replaced && saves_the_table(operate) ? summary_of(s.t.table) : before);
    expect_next_save_recovers(s, path);
    return struck;
}

static void fail_each_call(const char *path, int length) {
    store s = open_blocking_store(DIM);
    for (size_t i = 0; i < operations_at(path); i++) {
        int first = 0;
        while (fail_calls(s, path, operations[i], first, length))
            first++;
        AT_LEAST(first, 3);
    }
    close_store(s);
}

TEST(any_one_call_may_fail) {
    spy.failing.error = EIO;
    fail_each_call(*state, 1);
}

TEST(disk_may_fill_at_any_call_and_stay_full) {
    spy.failing.error = ENOSPC;
    fail_each_call(*state, FOREVER);
}

TEST(any_request_for_memory_may_be_refused) {
    spy.failing.error = ENOMEM;
    fail_each_call(*state, 1);
}

TEST(any_call_of_a_first_save_may_fail) {
    store s = open_blocking_store(WIDE);
    AT_LEAST(table_stats(s.t.table).disk_rows, ROWS / 3);
    spy.direct = true;
    spy.failing.error = EIO;
    for (int number = 0; number == 0 || spy.failed > 0; number++) {
        remove_tree(*state);
        inodes old = note_files(*state);
        arm(&spy.failing, number, 1);
        sw_status status = incremental_save(s, *state);
        heal(&spy.failing);
        if (status != SW_OK)
            expect_cause(status);
        if (expect_safe_order(*state, &old, status))
            OK(verify(s.context, *state));
        else
            assert_int_equal(list_files(".").count, 0);
    }
    expect_saved_in_another_context(*state, s.t.table);
    close_store(s);
}

TEST(any_call_of_a_restore_may_fail_and_leaves_the_table_unchanged_or_empty) {
    store s = open_blocking_store(WIDE);
    summary saved = prepare(s, *state, 0);
    size_t descriptors = count_entries("/proc/self/fd");
    spy.failing.error = EIO;
    for (int number = 0; number == 0 || spy.failed > 0; number += 1 + number / 16) {
        put_range(s.t, 0, 5, number);
        summary before = summary_of(s.t.table);
        spy.failed = 0;
        arm(&spy.failing, number, 1);
        sw_status status = restore(s.context, *state, NULL, s.t.table);
        heal(&spy.failing);
        if (status != SW_OK)
            expect_cause(status);
        if (status == SW_OK || table_stats(s.t.table).rows > 0)
            expect_summary(summary_of(s.t.table), status == SW_OK ? saved : before);
        assert_int_equal(count_entries("/proc/self/fd"), descriptors);
    }
    close_store(s);
}

TEST(save_after_a_failed_restore_holds_the_table_as_it_is) {
    store s = open_blocking_store(DIM);
    spy.failing.error = EIO;
    for (int number = 0; number == 0 || spy.failed > 0; number++) {
        put_range(s.t, 0, ROWS, number);
        prepare(s, *state, 0);
        spy.failed = 0;
        arm(&spy.failing, number, 1);
        (void)restore(s.context, *state, NULL, s.t.table);
        heal(&spy.failing);
        expect_next_save_recovers(s, *state);
    }
    close_store(s);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        IN_BOTH_FORMATS(any_one_call_may_fail),
        IN_BOTH_FORMATS(disk_may_fill_at_any_call_and_stay_full),
        IN_BOTH_FORMATS(any_request_for_memory_may_be_refused),
        IN_BOTH_FORMATS(any_call_of_a_first_save_may_fail),
        IN_BOTH_FORMATS(any_call_of_a_restore_may_fail_and_leaves_the_table_unchanged_or_empty),
        IN_FOLDER(save_after_a_failed_restore_holds_the_table_as_it_is),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
