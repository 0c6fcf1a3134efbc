/* A save holds back writers, not readers, and shows its tables at one moment. cmocka's checks are
 * for the main thread, so the others only count what they find wrong. */
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <time.h>
#include <unistd.h>

#include "support/saving.h"

enum {
    DIM = 256,
    ROWS = 6000, /* Six times the least budget, and enough for several calls of a callback. */
    HOT = 400,
    PATIENCE_SECONDS = 60,
};

static pthread_t start(void *(*body)(void *), void *user) {
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, body, user), 0);
    return thread;
}

static void join(pthread_t thread) {
    assert_int_equal(pthread_join(thread, NULL), 0);
}

static bool await(sem_t *signal) {
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += PATIENCE_SECONDS;
    return sem_timedwait(signal, &deadline) == 0;
}

static bool reads_as(known t, size_t first, size_t count, int version) {
    int64_t *keys = keys_from(first, count);
    int *versions = NEW(int, count);
    bool right = read_versions(t, keys, count, versions) == SW_OK;
    for (size_t i = 0; i < count; i++)
        right &= versions[i] == version;
    free(versions);
    free(keys);
    return right;
}

/* Each round bumps the hot rows of one table and then of the other, and gives each a new row. */
typedef struct trainer {
    known tables[2];
    atomic_bool stop;
    atomic_int rounds;
    atomic_int faults;
} trainer;

static void *train_in_rounds(void *user) {
    trainer *t = user;
    int64_t *keys = keys_from(0, HOT);
    for (; !t->stop; t->rounds++) {
        int64_t new_key = key_at(ROWS + (size_t)t->rounds);
        for (size_t i = 0; i < COUNT_OF(t->tables); i++) {
            t->faults += bump_keys(t->tables[i], keys, HOT, NULL) != SW_OK;
            t->faults += put_keys(t->tables[i], &new_key, 1, 0, NULL) != SW_OK;
        }
        usleep(500);
    }
    free(keys);
    return NULL;
}

static void *read_cold_rows(void *user) {
    trainer *t = user;
    for (size_t turn = 0; !t->stop; turn++) {
        t->faults += !reads_as(t->tables[turn % 2], HOT + turn * 331 % (ROWS - 2 * HOT), 20, 0);
        usleep(500);
    }
    return NULL;
}

/* Gives how many calls the trainer had made on the table. */
static size_t expect_one_moment(sw_checkpoint *checkpoint, const char *name, uint64_t first_clock) {
    known t = {load_named(checkpoint, name, NULL), DIM};
    size_t calls = table_stats(t.table).clock - first_clock;
    assert_int_equal(table_stats(t.table).rows, ROWS + calls / 2);
    expect_range(t, 0, HOT, (int)(calls + 1) / 2);
    expect_range(t, HOT, ROWS - HOT + calls / 2, 0);
    sw_table_close(t.table);
    return calls;
}

static void save_beside_writers(const char *path, known first, known second, sw_context *context) {
    trainer t = {.tables = {first, second}};
    uint64_t clock = table_stats(first.table).clock;
    sw_context *roomy = open_context(ROOMY, 0);
    sw_saver *saver = open_saver(context);
    OK(sw_saver_add_table(saver, "first", first.table));
    OK(sw_saver_add_table(saver, "second", second.table));
    pthread_t threads[] = {start(train_in_rounds, &t), start(read_cold_rows, &t)};
    for (int round = 0, done = 0; round < 4; round++) {
        while (t.rounds < done + 2)
            usleep(200);
        done = t.rounds;
        OK(sw_saver_write(saver, path, SAVING(.incremental = round != 2)));
        sw_checkpoint *checkpoint = open_checkpoint(roomy, path);
        size_t calls[] = {expect_one_moment(checkpoint, "first", clock),
                          expect_one_moment(checkpoint, "second", clock)};
        sw_checkpoint_close(checkpoint);
        AT_LEAST(calls[1], 2 * (size_t)done);
        assert_in_range(calls[0], calls[1] + calls[1] % 2, calls[1] - calls[1] % 2 + 2);
    }
    t.stop = true;
    join(threads[0]);
    join(threads[1]);
    assert_int_equal(t.faults, 0);
    sw_saver_close(saver);
    close_context(roomy);
}

TEST(save_beside_writers_shows_two_tables_at_one_moment) {
    store s = open_store(4 * MIB, DIM, ROWS);
    known second = open_known(s.context, DIM);
    put_range(second, 0, ROWS, 0);
    save_beside_writers(*state, s.t, second, s.context);
    sw_table_close(second.table);
    close_store(s);
}

TEST(save_beside_writers_shows_tables_of_two_contexts_at_one_moment) {
    store stores[] = {open_store(TINY, DIM, ROWS), open_store(ROOMY, DIM, ROWS)};
    save_beside_writers(*state, stores[0].t, stores[1].t, stores[1].context);
    close_store(stores[0]);
    close_store(stores[1]);
}

/* A save on a thread of its own, which waits at each call of its progress callback. */
typedef struct slow_save {
    store s;
    const char *path;
    pthread_t thread;
    sem_t paused; /* Or finished. */
    sem_t resumed;
    atomic_bool finished;
    atomic_bool midway; /* Some bytes were still to come at the latest call. */
    sw_status status;
} slow_save;

static bool pause_save(void *user, uint64_t done, uint64_t total) {
    slow_save *slow = user;
    slow->midway = done < total;
    sem_post(&slow->paused);
    return await(&slow->resumed);
}

static void *run_slow_save(void *user) {
    slow_save *slow = user;
    slow->status = save(slow->s.context, slow->path, slow->s.t.table,
                        SAVING(.progress = pause_save, .user = slow));
    slow->finished = true;
    sem_post(&slow->paused);
    return NULL;
}

/* Returns at the first pause. */
static slow_save *start_slow_save(store s, const char *path) {
    slow_save *slow = NEW(slow_save, 1);
    slow->s = s;
    slow->path = path;
    sem_init(&slow->paused, 0, 0);
    sem_init(&slow->resumed, 0, 0);
    slow->thread = start(run_slow_save, slow);
    assert_true(await(&slow->paused) && slow->midway);
    return slow;
}

static bool go_to_next_pause(slow_save *slow) {
    sem_post(&slow->resumed);
    assert_true(await(&slow->paused));
    return !slow->finished;
}

static void finish_slow_save(slow_save *slow) {
    while (!slow->finished)
        go_to_next_pause(slow);
    join(slow->thread);
    OK(slow->status);
    free(slow);
}

static void expect_first_rows_saved(const char *path, size_t rows) {
    store first = open_store(ROOMY, DIM, rows);
    expect_saved(first.context, path, first.t.table);
    close_store(first);
}

/* A lookup that waited for the save would outlast its patience, and so cancel it. */
TEST(lookups_from_memory_and_disk_finish_while_a_save_is_paused) {
    store s = open_store(TINY, DIM, 2 * ROWS);
    uint64_t digest = digest_of(s.t.table);
    slow_save *slow = start_slow_save(s, *state);
    do {
        uint64_t misses = table_stats(s.t.table).misses;
        expect_range(s.t, 0, 2 * ROWS, 0);
        AT_LEAST(table_stats(s.t.table).misses, misses + ROWS);
        OK(sw_table_prefetch(s.t.table, &(int64_t){key_at(7)}, 1));
        assert_true(has_row(s.t.table, key_at(7)));
        assert_int_equal(digest_of(s.t.table), digest);
    } while (go_to_next_pause(slow));
    finish_slow_save(slow);
    expect_first_rows_saved(*state, 2 * ROWS);
    close_store(s);
}

TEST(other_tables_of_the_context_are_written_while_a_save_is_paused) {
    sw_context *context = open_context(2 * MIB, 24 * MIB);
    store s = {context, open_known(context, DIM)};
    known other = open_known(context, DIM);
    put_range(s.t, 0, 2 * ROWS, 0);
    slow_save *slow = start_slow_save(s, *state);
    int version = 0;
    do
        put_range(other, 0, ROWS, ++version);
    while (go_to_next_pause(slow));
    finish_slow_save(slow);
    expect_range(other, 0, ROWS, version);
    expect_first_rows_saved(*state, 2 * ROWS);
    sw_table_close(other.table);
    close_store(s);
}

typedef struct writer {
    known t;
    size_t kind;
    atomic_bool finished;
    sw_status status;
} writer;

static void *write_once_in_one_way(void *user) {
    writer *w = user;
    const int64_t key = key_at(w->kind);
    const int64_t new_key = key_at(ROWS + w->kind);
    float row[DIM] = {0};
    switch (w->kind) {
    case 0:
        w->status = put_keys(w->t, &key, 1, 5, NULL);
        break;
    case 1:
        w->status = bump_keys(w->t, &key, 1, NULL);
        break;
    case 2:
        w->status = sw_table_erase(w->t.table, &key, 1);
        break;
    case 3:
        w->status = sw_table_get(w->t.table, &new_key, 1, true, row);
        break;
    case 4:
        w->status = sw_table_import(w->t.table, &key, 1, row, 1, NULL, false);
        break;
    default:
        w->status = sw_table_clear(w->t.table);
    }
    w->finished = true;
    return NULL;
}

TEST(writers_wait_for_a_paused_save_and_lookups_do_not_wait_behind_them) {
    store s = open_store(TINY, DIM, ROWS);
    slow_save *slow = start_slow_save(s, *state);
    writer writers[6];
    pthread_t threads[COUNT_OF(writers)];
    for (size_t i = 0; i < COUNT_OF(writers); i++) {
        writers[i] = (writer){.t = s.t, .kind = i};
        threads[i] = start(write_once_in_one_way, &writers[i]);
    }
    usleep(50000);
    expect_range(s.t, 0, ROWS, 0);
    for (size_t i = 0; i < COUNT_OF(writers); i++)
        assert_false(writers[i].finished);
    finish_slow_save(slow);
    for (size_t i = 0; i < COUNT_OF(writers); i++) {
        join(threads[i]);
        OK(writers[i].status);
    }
    expect_first_rows_saved(*state, ROWS);
    OK(save(s.context, *state, s.t.table, INCREMENTAL));
    expect_saved(s.context, *state, s.t.table);
    close_store(s);
}

static bool look_rows_up(void *user, uint64_t done, uint64_t total) {
    (void)done;
    (void)total;
    return reads_as(*(known *)user, 0, ROWS, 0);
}

TEST(progress_callback_may_look_rows_up) {
    store s = open_store(TINY, DIM, ROWS);
    OK(save(s.context, *state, s.t.table, SAVING(.progress = look_rows_up, .user = &s.t)));
    sw_table *loaded = NULL;
    OK(try_load(s.context, *state, LOADING(.progress = look_rows_up, .user = &s.t), &loaded));
    OK(sw_checkpoint_verify(s.context, *state, UPKEEP(.progress = look_rows_up, .user = &s.t)));
    expect_summary(summary_of(loaded), summary_of(s.t.table));
    sw_table_close(loaded);
    close_store(s);
}

TEST(second_save_to_a_folder_is_refused_and_the_old_checkpoint_loads_meanwhile) {
    store rival = open_store(ROOMY, DIM, 10);
    OK(save(rival.context, FOLDER, rival.t.table, NULL));
    store s = open_store(TINY, DIM, ROWS);
    slow_save *slow = start_slow_save(s, FOLDER);
    FAILS(save(rival.context, FOLDER, rival.t.table, NULL), SW_ERROR_STATE, FOLDER);
    FAILS(sw_checkpoint_compact(rival.context, FOLDER, NULL), SW_ERROR_STATE, FOLDER);
    expect_saved(rival.context, FOLDER, rival.t.table);
    finish_slow_save(slow);
    expect_first_rows_saved(FOLDER, ROWS);
    expect_no_litter(s.context, FOLDER, 0);
    close_store(s);
    close_store(rival);
}

TEST(of_two_saves_to_one_file_the_last_to_finish_wins) {
    store rival = open_store(ROOMY, DIM, 10);
    store s = open_store(TINY, DIM, ROWS);
    slow_save *slow = start_slow_save(s, *state);
    OK(save(rival.context, *state, rival.t.table, NULL));
    expect_first_rows_saved(*state, 10);
    finish_slow_save(slow);
    expect_first_rows_saved(*state, ROWS);
    expect_no_litter(s.context, *state, 0);
    close_store(s);
    close_store(rival);
}

/* Saves its tables, in its order, again and again. */
typedef struct repeater {
    sw_context *context;
    sw_table *tables[2];
    const char *path;
    atomic_bool finished;
    int faults;
} repeater;

static void *save_repeatedly(void *user) {
    repeater *r = user;
    sw_saver *saver = NULL;
    r->faults += sw_saver_create(r->context, &saver) != SW_OK;
    r->faults += sw_saver_add_table(saver, TABLE, r->tables[0]) != SW_OK;
    r->faults += sw_saver_add_table(saver, "other", r->tables[1]) != SW_OK;
    for (int round = 0; round < 20; round++)
        r->faults += sw_saver_write(saver, r->path, SAVING(.incremental = round % 2)) != SW_OK;
    sw_saver_close(saver);
    r->finished = true;
    return NULL;
}

TEST(saves_of_the_same_tables_in_opposite_orders_and_loads_beside_them_all_finish) {
    store a = open_store(TINY, DIM, 10);
    store b = open_store(TINY, DIM, 20);
    sw_context *reader = open_context(ROOMY, 0);
    OK(save(a.context, *state, a.t.table, NULL));
    repeater repeaters[] = {
        {.context = a.context, .tables = {a.t.table, b.t.table}, .path = *state},
        {.context = b.context, .tables = {b.t.table, a.t.table}, .path = "second"},
        {.context = a.context, .tables = {b.t.table, a.t.table}, .path = "third"}};
    pthread_t threads[COUNT_OF(repeaters)];
    for (size_t i = 0; i < COUNT_OF(repeaters); i++)
        threads[i] = start(save_repeatedly, &repeaters[i]);
    for (int turn = 0; !repeaters[0].finished; turn++)
        expect_saved(turn % 8 ? reader : b.context, *state, a.t.table);
    for (size_t i = 0; i < COUNT_OF(repeaters); i++) {
        join(threads[i]);
        assert_int_equal(repeaters[i].faults, 0);
        expect_saved(reader, repeaters[i].path, repeaters[i].tables[0]);
    }
    close_context(reader);
    close_store(a);
    close_store(b);
}

typedef struct loader {
    sw_checkpoint *checkpoint;
    sw_table *table;
} loader;

static void *load_from_shared_handle(void *user) {
    loader *l = user;
    (void)sw_checkpoint_load_table(l->checkpoint, TABLE, NULL, &l->table);
    return NULL;
}

TEST(threads_load_from_one_open_checkpoint) {
    store s = open_store(2 * MIB, DIM, ROWS / 2);
    OK(save(s.context, *state, s.t.table, NULL));
    sw_checkpoint *checkpoint = open_checkpoint(s.context, *state);
    loader loaders[] = {{checkpoint, NULL}, {checkpoint, NULL}, {checkpoint, NULL}};
    pthread_t threads[COUNT_OF(loaders)];
    for (size_t i = 0; i < COUNT_OF(loaders); i++)
        threads[i] = start(load_from_shared_handle, &loaders[i]);
    for (size_t i = 0; i < COUNT_OF(loaders); i++) {
        join(threads[i]);
        expect_summary(summary_of(loaders[i].table), summary_of(s.t.table));
        sw_table_close(loaders[i].table);
    }
    sw_checkpoint_close(checkpoint);
    close_store(s);
}

static void *read_while_filling(void *user) {
    trainer *t = user;
    int versions[HOT];
    for (size_t turn = 0; !t->stop; turn++) {
        int64_t *keys = keys_from(turn * HOT % ROWS, HOT);
        t->faults += read_versions(t->tables[0], keys, HOT, versions) != SW_OK;
        for (size_t i = 0; i < HOT; i++)
            t->faults += versions[i] != 3 && versions[i] != NO_VERSION;
        free(keys);
    }
    return NULL;
}

TEST(lookups_beside_a_restore_see_whole_rows_or_none) {
    store s = open_store(TINY, DIM, 0);
    put_range(s.t, 0, ROWS, 3);
    OK(save(s.context, *state, s.t.table, NULL));
    trainer t = {.tables = {s.t}};
    pthread_t thread = start(read_while_filling, &t);
    for (int round = 0; round < 3; round++)
        OK(restore(s.context, *state, NULL, s.t.table));
    t.stop = true;
    join(thread);
    assert_int_equal(t.faults, 0);
    expect_range(s.t, 0, ROWS, 3);
    close_store(s);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        IN_BOTH_FORMATS(save_beside_writers_shows_two_tables_at_one_moment),
        IN_FOLDER(save_beside_writers_shows_tables_of_two_contexts_at_one_moment),
        IN_BOTH_FORMATS(lookups_from_memory_and_disk_finish_while_a_save_is_paused),
        IN_FOLDER(other_tables_of_the_context_are_written_while_a_save_is_paused),
        IN_BOTH_FORMATS(writers_wait_for_a_paused_save_and_lookups_do_not_wait_behind_them),
        IN_BOTH_FORMATS(progress_callback_may_look_rows_up),
        IN_FOLDER(second_save_to_a_folder_is_refused_and_the_old_checkpoint_loads_meanwhile),
        AT_PATH(of_two_saves_to_one_file_the_last_to_finish_wins, SINGLE_FILE),
        IN_BOTH_FORMATS(
            saves_of_the_same_tables_in_opposite_orders_and_loads_beside_them_all_finish),
        IN_BOTH_FORMATS(threads_load_from_one_open_checkpoint),
        IN_FOLDER(lookups_beside_a_restore_see_whole_rows_or_none),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
