/* Tensors go into checkpoints and come out of them within the budget, whatever their size. */
#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

#include "support/saving.h"
#include "support/spy.h"

#define HOST (4 * MIB)
#define LARGE (3 * HOST + 4100) /* Bytes. */
#define SMALL (40 * KIB)
#define MINDSPORE "saved.ckpt"
#define IN_ALL_FORMATS(test) IN_BOTH_FORMATS(test), AT_PATH(test, MINDSPORE)

static uint32_t *pattern(size_t bytes, uint64_t version) {
    uint32_t *words = allocate(bytes + 1);
    for (size_t i = 0; i < bytes / 4; i++)
        words[i] = (uint32_t)scramble(i + (version << 40));
    return words;
}

static sw_tensor_info tensor_info(sw_tensor *tensor) {
    sw_tensor_info info = {.size = sizeof info};
    OK(sw_tensor_get_info(tensor, &info));
    return info;
}

static void set_version(sw_tensor *tensor, uint64_t version) {
    size_t bytes = tensor_info(tensor).bytes;
    uint32_t *words = pattern(bytes, version);
    OK(sw_tensor_write(tensor, 0, bytes, words));
    free(words);
}

static sw_tensor *open_tensor(sw_context *context, size_t bytes, uint64_t version) {
    sw_tensor *tensor;
    sw_tensor_options options = {.size = sizeof options, .role = SW_ROLE_PARAMETER};
    OK(sw_tensor_create(context, SW_INT32, 2, (uint64_t[]){bytes / 4, 1}, &options, &tensor));
    set_version(tensor, version);
    return tensor;
}

static bool has_version(sw_tensor *tensor, uint64_t version) {
    size_t bytes = tensor_info(tensor).bytes;
    uint32_t *wanted = pattern(bytes, version);
    void *got = allocate(bytes + 1);
    OK(sw_tensor_read(tensor, 0, bytes, got));
    bool same = memcmp(got, wanted, bytes) == 0;
    free(got);
    free(wanted);
    return same;
}

/* Saves them as "a", and unless it is NULL, "b". */
static sw_status save_two(sw_context *context, const char *path, sw_tensor *a, sw_tensor *b,
                          const sw_save_options *options) {
    sw_saver *saver = open_saver(context);
    OK(sw_saver_add_tensor(saver, "a", a));
    if (b)
        OK(sw_saver_add_tensor(saver, "b", b));
    sw_status status = sw_saver_write(saver, path, options);
    sw_saver_close(saver);
    return status;
}

static sw_tensor *load_tensor(sw_context *context, const char *path, const char *name) {
    sw_checkpoint *checkpoint = open_checkpoint(context, path);
    sw_tensor *tensor;
    OK(sw_checkpoint_load_tensor(checkpoint, name, NULL, &tensor));
    sw_checkpoint_close(checkpoint);
    return tensor;
}

static void expect_version(sw_context *context, const char *path, const char *name,
                           uint64_t version) {
    sw_tensor *tensor = load_tensor(context, path, name);
    assert_true(has_version(tensor, version));
    sw_tensor_close(tensor);
}

static void finish(sw_context *context, sw_tensor *a, sw_tensor *b) {
    sw_tensor_close(a);
    sw_tensor_close(b);
    assert_int_equal(context_stats(context).tensor_bytes, 0);
    close_context(context);
}

static void flip_a_late_byte(const char *path) {
    listing files = list_files(path);
    contents file = read_file(files.paths[files.count - 1]);
    file.bytes[file.size - 100] ^= 1;
    write_file(files.paths[files.count - 1], file.bytes, file.size);
    free(file.bytes);
}

static void tensors_larger_than_the_budget_come_back(void **state) {
    const char *path = *state;
    sw_context *context = open_context(HOST, GIB);
    sw_tensor *large = open_tensor(context, LARGE, 1);
    sw_tensor *empty = open_tensor(context, 0, 0);
    watcher seen = {0};
    OK(save_two(context, path, large, empty, SAVING(.progress = watch, .user = &seen)));
    assert_true(seen.done == LARGE && seen.total == LARGE && !seen.disorderly);
    OK(verify(context, path));
    expect_version(context, path, "a", 1);
    expect_version(context, path, "b", 0);

    sw_checkpoint *checkpoint = open_checkpoint(context, path);
    set_version(large, 2);
    OK(sw_checkpoint_restore_tensor(checkpoint, "a", NULL, large));
    assert_true(has_version(large, 1));
    uint32_t *wanted = pattern(LARGE, 1);
    void *got = allocate(LARGE);
    OK(sw_checkpoint_read_array(checkpoint, "a", NULL, got, LARGE));
    assert_memory_equal(got, wanted, LARGE);
    free(got);
    free(wanted);
    sw_checkpoint_close(checkpoint);
    finish(context, large, empty);
}

static void expect_kind(sw_context *context, const char *path, sw_object_kind kind, sw_role role) {
    sw_checkpoint *checkpoint = open_checkpoint(context, path);
    assert_int_equal(object_named(checkpoint, "a").kind, kind);
    assert_int_equal(object_named(checkpoint, "a").role, role);
    sw_checkpoint_close(checkpoint);
    sw_tensor *tensor = load_tensor(context, path, "a");
    assert_int_equal(tensor_info(tensor).role, role);
    assert_true(has_version(tensor, 1));
    sw_tensor_close(tensor);
}

TEST(kind_and_role_survive_compacting_and_converting) {
    store s = open_store(HOST, 4, 100);
    sw_tensor *tensor = open_tensor(s.context, SMALL, 1);
    sw_saver *saver = open_saver(s.context);
    OK(sw_saver_add_tensor(saver, "a", tensor));
    OK(sw_saver_add_tensor(saver, "the same again", tensor));
    OK(sw_saver_add_table(saver, TABLE, s.t.table));
    OK(sw_saver_write(saver, FOLDER, NULL));
    bump_range(s.t, 0, 5);
    write_once(saver, FOLDER, INCREMENTAL);
    OK(sw_checkpoint_compact(s.context, FOLDER, NULL));
    expect_kind(s.context, FOLDER, SW_OBJECT_TENSOR, SW_ROLE_PARAMETER);
    OK(sw_checkpoint_convert(s.context, FOLDER, SINGLE_FILE, NULL));
    OK(sw_checkpoint_convert(s.context, SINGLE_FILE, "again", NULL));
    expect_kind(s.context, "again", SW_OBJECT_TENSOR, SW_ROLE_PARAMETER);
    OK(sw_checkpoint_convert(s.context, FOLDER, MINDSPORE, NULL));
    expect_kind(s.context, MINDSPORE, SW_OBJECT_ARRAY, SW_ROLE_OTHER);

    sw_checkpoint *checkpoint = open_checkpoint(s.context, FOLDER);
    sw_table *table;
    OK(sw_checkpoint_verify_object(checkpoint, TABLE, NULL));
    FAILS(sw_checkpoint_load_table(checkpoint, "a", NULL, &table), SW_ERROR_ARGUMENT, "a tensor");
    FAILS(sw_checkpoint_restore_tensor(checkpoint, TABLE, NULL, tensor), SW_ERROR_ARGUMENT,
          "a table");
    sw_checkpoint_close(checkpoint);
    sw_tensor_close(tensor);
    close_store(s);
}

static void mismatch_or_damage_changes_nothing(void **state) {
    const char *path = *state;
    sw_context *context = open_context(HOST, GIB);
    sw_tensor *tensor = open_tensor(context, LARGE, 1);
    sw_tensor *other = open_tensor(context, SMALL, 3);
    OK(save_two(context, path, tensor, NULL, NULL));
    set_version(tensor, 2);
    flip_a_late_byte(path);

    sw_checkpoint *checkpoint = open_checkpoint(context, path);
    FAILS(sw_checkpoint_restore_tensor(checkpoint, "a", NULL, other), SW_ERROR_ARGUMENT,
          "the tensor is int32 [10240, 1]");
    FAILS(sw_checkpoint_restore_tensor(checkpoint, "a", NULL, tensor), SW_ERROR_CORRUPT, path);
    FAILS(sw_checkpoint_verify_object(checkpoint, "a", NULL), SW_ERROR_CORRUPT, path);
    FAILS(sw_checkpoint_restore_tensor(checkpoint, "a", NULL, tensor), SW_ERROR_CORRUPT, path);
    sw_tensor *loaded;
    FAILS(sw_checkpoint_load_tensor(checkpoint, "a", NULL, &loaded), SW_ERROR_CORRUPT, path);
    assert_null(loaded);
    assert_true(has_version(tensor, 2) && has_version(other, 3));
    sw_checkpoint_close(checkpoint);
    finish(context, tensor, other);
}

TEST(verified_object_is_read_once) {
    sw_context *context = open_context(HOST, GIB);
    sw_tensor *tensor = open_tensor(context, SMALL, 1);
    OK(save_two(context, FOLDER, tensor, NULL, NULL));
    sw_checkpoint *checkpoint = open_checkpoint(context, FOLDER);
    for (uint64_t passes = 2; passes > 0; passes--) {
        watcher seen = {0};
        OK(sw_checkpoint_restore_tensor(checkpoint, "a", LOADING(.progress = watch, .user = &seen),
                                        tensor));
        assert_int_equal(seen.done, passes * SMALL);
        OK(sw_checkpoint_verify_object(checkpoint, "a", NULL));
    }
    sw_checkpoint_close(checkpoint);
    finish(context, tensor, NULL);
}

TEST(stopped_restore_tells_whether_the_old_bytes_are_lost) {
    sw_context *context = open_context(HOST, GIB);
    sw_tensor *tensor = open_tensor(context, LARGE, 1);
    OK(save_two(context, FOLDER, tensor, NULL, NULL));
    sw_checkpoint *checkpoint = open_checkpoint(context, FOLDER);
    size_t outcomes[2] = {0, 0};
    set_version(tensor, 2);
    for (size_t stop_at = 1; stop_at < 6; stop_at += 2) {
        watcher seen = {.stop_at = stop_at};
        FAILS(sw_checkpoint_restore_tensor(checkpoint, "a",
                                           LOADING(.progress = watch, .user = &seen), tensor),
              SW_ERROR_CANCELLED, "");
        bool lost = strstr(sw_last_error(), "has lost its old bytes");
        assert_int_equal(has_version(tensor, 2), !lost);
        outcomes[lost]++;
    }
    assert_true(outcomes[0] > 0 && outcomes[1] > 0);
    OK(sw_checkpoint_restore_tensor(checkpoint, "a", NULL, tensor));
    assert_true(has_version(tensor, 1));
    sw_checkpoint_close(checkpoint);
    finish(context, tensor, NULL);
}

static void failed_save_leaves_the_old_checkpoint_or_the_new(void **state) {
    const char *path = *state;
    sw_context *context =
        open_context_with((setup){.host = HOST, .disk = GIB, .engine = "blocking"});
    sw_tensor *frozen = open_tensor(context, 4 * SMALL, 0);
    sw_tensor *trained = open_tensor(context, SMALL, 0);
    for (uint64_t nth = 1, failed = 1; failed > 0; nth++) {
        OK(save_two(context, path, frozen, trained, INCREMENTAL));
        set_version(trained, nth);
        spy.failed = 0;
        spy.failing.error = EIO;
        arm(&spy.failing, (int)nth - 1, 1);
        sw_status status = save_two(context, path, frozen, trained, INCREMENTAL);
        heal(&spy.failing);
        failed = spy.failed;
        assert_true(failed > 0 || nth > 5);
        sw_tensor *loaded = load_tensor(context, path, "b");
        assert_true(has_version(loaded, nth) || (status != SW_OK && has_version(loaded, nth - 1)));
        sw_tensor_close(loaded);
        expect_version(context, path, "a", 0);
    }
    finish(context, frozen, trained);
}

TEST(full_disk_budget_stops_a_load_and_not_a_save) {
    sw_context *context = open_context(HOST, LARGE + 2 * MIB);
    sw_tensor *tensor = open_tensor(context, LARGE, 1);
    OK(save_two(context, FOLDER, tensor, NULL, NULL));
    sw_checkpoint *checkpoint = open_checkpoint(context, FOLDER);
    sw_tensor *second;
    FAILS(sw_checkpoint_load_tensor(checkpoint, "a", NULL, &second), SW_ERROR_BUDGET,
          "offload_disk_size");
    OK(sw_checkpoint_restore_tensor(checkpoint, "a", NULL, tensor));
    sw_checkpoint_close(checkpoint);
    finish(context, tensor, NULL);
}

/* Increments */

static uint64_t bytes_saved(sw_context *context, sw_tensor *a, sw_tensor *b) {
    watcher seen = {0};
    OK(save_two(context, FOLDER, a, b,
                SAVING(.incremental = true, .progress = watch, .user = &seen)));
    assert_int_equal(seen.done, seen.total);
    expect_no_litter(context, FOLDER, 0);
    return seen.done;
}

TEST(unchanged_tensors_are_not_written_again) {
    sw_context *context = open_context(HOST, GIB);
    sw_tensor *frozen = open_tensor(context, 8 * SMALL, 1);
    sw_tensor *trained = open_tensor(context, SMALL, 1);
    assert_int_equal(bytes_saved(context, frozen, trained), 9 * SMALL);
    assert_int_equal(bytes_saved(context, frozen, trained), 0);
    for (uint64_t version = 2; version < 5; version++) {
        set_version(trained, version);
        OK(sw_tensor_offload(frozen, SW_TIER_DISK));
        assert_true(has_version(frozen, 1));
        OK(save_two(context, "elsewhere", frozen, NULL, NULL));
        remove_tree("elsewhere");
        assert_int_equal(bytes_saved(context, frozen, trained), SMALL);
        expect_version(context, FOLDER, "b", version);
    }
    sw_tensor_close(frozen);
    frozen = load_tensor(context, FOLDER, "a");
    assert_true(has_version(frozen, 1));
    assert_int_equal(bytes_saved(context, frozen, trained), 0);

    /* Under each other's names, neither is what the checkpoint has. */
    assert_int_equal(bytes_saved(context, trained, frozen), 9 * SMALL);
    listing files = list_files(FOLDER);
    remove_tree(files.paths[files.count - 1]);
    assert_int_equal(bytes_saved(context, trained, frozen), 9 * SMALL);
    finish(context, frozen, trained);
}

TEST(unchanged_tensor_leaves_a_mostly_stale_file_once) {
    sw_context *context = open_context(HOST, GIB);
    sw_tensor *frozen = open_tensor(context, SMALL, 1);
    sw_tensor *trained = open_tensor(context, 8 * SMALL, 1);
    bytes_saved(context, frozen, trained);
    set_version(trained, 2);
    bytes_saved(context, frozen, trained);
    AT_MOST(list_files(FOLDER).bytes, 10 * SMALL);
    set_version(trained, 3);
    assert_int_equal(bytes_saved(context, frozen, trained), 8 * SMALL);
    expect_version(context, FOLDER, "a", 1);
    finish(context, frozen, trained);
}

TEST(changes_through_an_open_view_and_by_a_restore_are_noticed) {
    sw_context *context = open_context(HOST, GIB);
    sw_tensor *tensor = open_tensor(context, SMALL, 1);
    OK(save_two(context, "other", tensor, NULL, NULL));
    uint32_t *words = pattern(SMALL, 2);
    void *view;
    OK(sw_tensor_acquire(tensor, 0, SMALL, SW_ACCESS_WRITE, &view));
    OK(save_two(context, FOLDER, tensor, NULL, INCREMENTAL));
    memcpy(view, words, SMALL);
    OK(sw_tensor_release(tensor, 0, SMALL));
    free(words);
    OK(save_two(context, FOLDER, tensor, NULL, INCREMENTAL));
    expect_version(context, FOLDER, "a", 2);

    sw_checkpoint *checkpoint = open_checkpoint(context, "other");
    OK(sw_checkpoint_restore_tensor(checkpoint, "a", NULL, tensor));
    sw_checkpoint_close(checkpoint);
    OK(save_two(context, FOLDER, tensor, NULL, INCREMENTAL));
    expect_version(context, FOLDER, "a", 1);
    finish(context, tensor, NULL);
}

TEST(adamw_changes_its_values_and_not_its_gradient) {
    sw_context *context = open_context(HOST, GIB);
    sw_tensor *t[4];
    for (size_t i = 0; i < COUNT_OF(t); i++)
        OK(sw_tensor_create(context, SW_FLOAT32, 1, (uint64_t[]){SMALL / 4}, NULL, &t[i]));
    sw_adamw_parameter parameter = {.size = sizeof parameter,
                                    .step = 1,
                                    .values = t[0],
                                    .gradient = t[1],
                                    .exp_avg = t[2],
                                    .exp_avg_sq = t[3]};
    bytes_saved(context, t[1], NULL);
    bytes_saved(context, t[1], t[0]);
    OK(sw_adamw_step(context, &parameter, 1));
    assert_int_equal(bytes_saved(context, t[1], t[0]), SMALL);
    sw_tensor_close(t[2]);
    sw_tensor_close(t[3]);
    finish(context, t[0], t[1]);
}

/* Threads */

typedef struct writer {
    sw_tensor *tensors[2];
    uint32_t *versions[2];
    atomic_bool stop;
    atomic_uint rounds;
} writer;

static void *keep_writing(void *user) {
    writer *self = user;
    for (; !self->stop; self->rounds++)
        for (size_t i = 0; i < 2; i++)
            if (sw_tensor_write(self->tensors[i], 0, HOST, self->versions[self->rounds % 2]))
                abort();
    return NULL;
}

TEST(save_sees_no_write_half_done) {
    sw_context *context = open_context(HOST, GIB);
    writer other = {.tensors = {open_tensor(context, HOST, 0), open_tensor(context, HOST, 0)},
                    .versions = {pattern(HOST, 0), pattern(HOST, 1)}};
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, keep_writing, &other), 0);
    for (int round = 0; round < 4; round++) {
        for (unsigned before = other.rounds; other.rounds == before;)
            sched_yield();
        OK(save_two(context, FOLDER, other.tensors[0], other.tensors[1], INCREMENTAL));
        for (size_t i = 0; i < 2; i++) {
            sw_tensor *loaded = load_tensor(context, FOLDER, i ? "b" : "a");
            assert_true(has_version(loaded, 0) || has_version(loaded, 1));
            sw_tensor_close(loaded);
        }
    }
    other.stop = true;
    assert_int_equal(pthread_join(thread, NULL), 0);
    free(other.versions[0]);
    free(other.versions[1]);
    finish(context, other.tensors[0], other.tensors[1]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        IN_ALL_FORMATS(tensors_larger_than_the_budget_come_back),
        IN_FOLDER(kind_and_role_survive_compacting_and_converting),
        IN_BOTH_FORMATS(mismatch_or_damage_changes_nothing),
        IN_FOLDER(verified_object_is_read_once),
        IN_FOLDER(stopped_restore_tells_whether_the_old_bytes_are_lost),
        IN_BOTH_FORMATS(failed_save_leaves_the_old_checkpoint_or_the_new),
        IN_FOLDER(full_disk_budget_stops_a_load_and_not_a_save),
        IN_FOLDER(unchanged_tensors_are_not_written_again),
        IN_FOLDER(unchanged_tensor_leaves_a_mostly_stale_file_once),
        IN_FOLDER(changes_through_an_open_view_and_by_a_restore_are_noticed),
        IN_FOLDER(adamw_changes_its_values_and_not_its_gradient),
        IN_FOLDER(save_sees_no_write_half_done),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
