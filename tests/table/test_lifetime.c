/* Closing, forking and dying leave nothing behind and harm nothing else. */
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/delivery.h"
#include "support/process.h"

enum {
    DIM = 128,
    ROWS = 6000,
};

static known open_spilled(sw_context *context) {
    known t = open_known(context, DIM);
    put_range(t, 0, ROWS, 0);
    AT_LEAST(table_stats(t.table).disk_rows, ROWS / 4);
    return t;
}

static void prefetch_range(known t, size_t first, size_t count) {
    int64_t *keys = keys_from(first, count);
    OK(sw_table_prefetch(t.table, keys, count));
    free(keys);
}

TEST(context_and_tables_close_in_any_order) {
    for (int context_turn = 0; context_turn <= 2; context_turn++) {
        size_t descriptors = count_entries("/proc/self/fd");
        sw_context *context = open_context(2 * MIB, GIB);
        known tables[] = {open_spilled(context), open_spilled(context)};
        for (int turn = 0; turn <= 2; turn++) {
            if (turn == context_turn)
                close_context(context);
            if (turn == 2)
                break;
            bump_range(tables[turn], 0, ROWS);
            expect_range(tables[turn], 0, ROWS, 1);
            prefetch_range(tables[turn], 0, ROWS);
            sw_table_close(tables[turn].table);
        }
        assert_int_equal(count_entries("/proc/self/fd"), descriptors);
    }
    sw_table_close(NULL);
    sw_context_close(NULL);
}

TEST(export_table_and_context_close_in_any_order) {
    static const char *const orders[] = {"etc", "ect", "tec", "tce", "cet", "cte"};
    for (size_t i = 0; i < COUNT_OF(orders); i++) {
        size_t descriptors = count_entries("/proc/self/fd");
        sw_context *context = open_context(2 * MIB, GIB);
        known t = open_spilled(context);
        delivery d = open_delivery(t, FULL, ROWS);
        take_slice(&d, ROWS / 2);
        erase_range(t, 0, 100);
        for (const char *turn = orders[i]; *turn; turn++) {
            if (*turn == 'e')
                abandon_delivery(&d);
            else if (*turn == 't')
                sw_table_close(t.table);
            else
                close_context(context);
        }
        assert_int_equal(count_entries("/proc/self/fd"), descriptors);
    }
    sw_export_close(NULL);
}

TEST(table_lasts_until_its_export_is_closed) {
    sw_context *context = open_context(2 * MIB, GIB);
    delivery d = open_delivery(open_spilled(context), FULL, ROWS);
    sw_table_close(d.t.table);
    take_rest(&d);
    expect_given(&d, MODIFIED(0, ROWS, 0));
    finish_delivery(&d);
    assert_int_equal(context_stats(context).disk_bytes, 0);
    close_context(context);
}

TEST(closed_and_cleared_tables_return_their_memory_and_disk) {
    sw_context *context = open_context(2 * MIB, 8 * MIB);
    sw_table_close(open_spilled(context).table);
    sw_context_stats first = context_stats(context);
    for (int round = 0; round < SCALED(20); round++) {
        known t = open_spilled(context);
        prefetch_range(t, 0, ROWS);
        OK(sw_table_clear(t.table));
        AT_MOST(table_stats(t.table).disk_bytes + table_stats(t.table).host_bytes, 256 * KIB);
        put_range(t, 0, ROWS, round);
        prefetch_range(t, 0, ROWS);
        sw_table_close(t.table);
    }
    AT_MOST(context_stats(context).host_bytes, first.host_bytes);
    AT_MOST(context_stats(context).disk_bytes, first.disk_bytes);
    close_context(context);
}

static void create_train_and_close(const char *path) {
    sw_context *context =
        open_context_with((setup){.host = 2 * MIB, .disk = GIB, .folder = path, .threads = 3});
    known t = open_spilled(context);
    prefetch_range(t, 0, ROWS);
    bump_range(t, 0, ROWS);
    sw_table_close(t.table);
    close_context(context);
}

/* A thread leaves the count a moment after it is joined. */
static void expect_threads_at_most(uint64_t wanted) {
    for (int tries = 0; tries < 1000 && process_number("Threads") > wanted; tries++)
        usleep(5000);
    AT_MOST(process_number("Threads"), wanted);
}

TEST(memory_descriptors_and_threads_stay_level_over_many_contexts) {
    folder scratch = make_folder();
    for (int round = 0; round < 3; round++)
        create_train_and_close(scratch.path);
    size_t descriptors = count_entries("/proc/self/fd");
    uint64_t threads = process_number("Threads");
    uint64_t resident = process_bytes("VmRSS");
    uint64_t mapped = process_bytes("VmSize");
    for (int round = 0; round < SCALED(40); round++)
        create_train_and_close(scratch.path);
    assert_int_equal(count_entries("/proc/self/fd"), descriptors);
    expect_threads_at_most(threads);
    if (!SANITIZED) {
        AT_MOST(process_bytes("VmRSS"), resident + 2 * MIB);
        AT_MOST(process_bytes("VmSize"), mapped + 256 * MIB);
    }
    remove_folder(&scratch);
}

TEST(killed_process_leaves_no_scratch_and_spares_its_neighbour) {
    folder scratch = make_folder();
    setup shared = {TINY, GIB, .folder = scratch.path};
    sw_context *context = open_context_with(shared);
    known t = open_spilled(context);
    pid_t child = start_child();
    if (child == 0) {
        bump_range(open_spilled(open_context_with(shared)), 0, ROWS);
        (void)raise(SIGKILL);
    }
    int status = 0;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
    assert_int_equal(count_entries(scratch.path), 0);
    expect_range(t, 0, ROWS, 0);
    sw_table_close(t.table);
    close_context(context);
    remove_folder(&scratch);
}

#define REFUSED(call) FAILS(call, SW_ERROR_STATE, "fork")

static void expect_every_call_refused(sw_context *context, sw_table *table) {
    const int64_t key = key_at(0);
    const int64_t bag = 0;
    float row[DIM] = {0};
    sw_table_options options = known_options(DIM);
    REFUSED(sw_table_create(context, &options, &(sw_table *){NULL}));
    REFUSED(sw_context_get_stats(context, &(sw_context_stats){.size = sizeof(sw_context_stats)}));
    REFUSED(sw_context_get_setting(context, "threads", &(const char *){NULL}));
    REFUSED(sw_table_get(table, &key, 1, false, row));
    REFUSED(sw_table_pool(table, &key, 1, &bag, 1, SW_POOL_SUM, NULL, true, row));
    REFUSED(sw_table_put(table, &key, 1, row, NULL));
    REFUSED(sw_table_apply_gradients(table, &key, 1, row, NULL));
    REFUSED(sw_table_apply_pooled_gradients(table, &key, 1, &bag, 1, SW_POOL_SUM, NULL, row, NULL));
    REFUSED(sw_table_erase(table, &key, 1));
    REFUSED(sw_table_contains(table, &key, 1, &(bool){false}));
    REFUSED(sw_table_clear(table));
    REFUSED(sw_table_evict(table, NULL));
    REFUSED(sw_table_prefetch(table, &key, 1));
    REFUSED(sw_table_digest(table, &(uint64_t){0}));
    REFUSED(sw_export_open(table, false, &(sw_export *){NULL}));
    REFUSED(sw_table_is_dirty(table, &(bool){false}));
    REFUSED(sw_table_import(table, &key, 1, row, 1, NULL, false));
    REFUSED(sw_table_get_options(table, &options));
    REFUSED(sw_table_describe(table, NULL, 0, &(size_t){0}));
    REFUSED(sw_table_set_lr(table, 1));
    REFUSED(sw_table_get_lr(table, &(double){0}));
    REFUSED(sw_table_get_stats(table, &(sw_table_stats){.size = sizeof(sw_table_stats)}));
}

static void act_as_worker(int role, sw_context *context, sw_table *table) {
    if (role == 0)
        expect_every_call_refused(context, table);
    if (role == 1) {
        sw_table_close(table);
        sw_context_close(context);
    }
    if (role == 2) {
        sw_context_close(context);
        sw_table_close(table);
    }
    /* The leak checker would take what the parent's threads hold for leaks. */
    if (role == 3 && !SANITIZED)
        exit(0);
    _exit(0);
}

TEST(forked_workers_are_refused_and_leave_the_parent_whole) {
    const size_t share = ROWS / 10;
    const int rounds = SANITIZED ? 10 : 50;
    sw_context *context = open_context(TINY, GIB);
    known t = open_spilled(context);
    for (int round = 0; round < rounds; round++) {
        pid_t workers[4];
        size_t first = (size_t)round % 10 * share;
        prefetch_range(t, first, share);
        for (int role = 0; role < 4; role++) {
            workers[role] = start_child();
            if (workers[role] == 0)
                act_as_worker(role, context, t.table);
        }
        bump_range(t, first, share);
        for (int role = 0; role < 4; role++)
            expect_child_succeeds(workers[role]);
    }
    expect_range(t, 0, ROWS, rounds / 10);
    sw_table_close(t.table);
    close_context(context);
}

TEST(forked_child_is_refused_an_open_export_and_may_close_it) {
    sw_context *context = open_context(TINY, GIB);
    known t = open_spilled(context);
    delivery d = open_delivery(t, FULL, ROWS);
    for (int table_first = 0; table_first < 2; table_first++) {
        take_slice(&d, ROWS / 3);
        pid_t child = start_child();
        if (child == 0) {
            REFUSED(try_slice(&d, 1));
            REFUSED(sw_export_get_remaining(d.opened, &(uint64_t){0}));
            REFUSED(sw_export_finish(d.opened));
            sw_table_close(table_first ? t.table : NULL);
            abandon_delivery(&d);
            _exit(0);
        }
        expect_child_succeeds(child);
    }
    take_rest(&d);
    expect_given(&d, MODIFIED(0, ROWS, 0));
    finish_delivery(&d);
    sw_table_close(t.table);
    close_context(context);
}

TEST(child_may_close_what_it_inherited_beside_a_context_of_its_own) {
    sw_context *context = open_context(TINY, GIB);
    known t = open_spilled(context);
    pid_t child = start_child();
    if (child == 0) {
        known own = open_spilled(open_context(TINY, GIB));
        sw_table_close(t.table);
        sw_context_close(context);
        bump_range(own, 0, ROWS);
        expect_range(own, 0, ROWS, 1);
        _exit(0);
    }
    expect_child_succeeds(child);
    expect_range(t, 0, ROWS, 0);
    sw_table_close(t.table);
    close_context(context);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(context_and_tables_close_in_any_order),
        cmocka_unit_test(closed_and_cleared_tables_return_their_memory_and_disk),
        cmocka_unit_test(memory_descriptors_and_threads_stay_level_over_many_contexts),
        cmocka_unit_test(killed_process_leaves_no_scratch_and_spares_its_neighbour),
        cmocka_unit_test(forked_workers_are_refused_and_leave_the_parent_whole),
        cmocka_unit_test(child_may_close_what_it_inherited_beside_a_context_of_its_own),
        cmocka_unit_test(export_table_and_context_close_in_any_order),
        cmocka_unit_test(table_lasts_until_its_export_is_closed),
        cmocka_unit_test(forked_child_is_refused_an_open_export_and_may_close_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
