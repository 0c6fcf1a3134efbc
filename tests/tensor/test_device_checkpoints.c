/* Saves and loads of tensors that are newest on the device. The linker sends the library's writes
 * through a wrapper. */
#include <errno.h>
#include <pthread.h>
#include <sys/stat.h>

#include "base/os_file.h"
#include "support/spy.h"
#include "table/support/fault.h"
#include "table/support/process.h"

#define SIZE (6 * CHUNK + 12)

enum {
    TENSORS = 16,
    ROWS = 2000,
    DIM = 64,
    HANG_SECONDS = 120,
};

static queue *const late = &queues[1];
static queue *const other = &queues[2];

static atomic_bool swap_is_full;

WRAPPED(sw_os_file_write);

/* Only swap files have no name. */
int64_t __wrap_sw_os_file_write(int descriptor, const void *buffer, size_t size, uint64_t offset) {
    struct stat file;
    if (swap_is_full && fstat(descriptor, &file) == 0 && file.st_nlink == 0)
        return -ENOSPC;
    return __real_sw_os_file_write(descriptor, buffer, size, offset);
}

static sw_status produce(sw_tensor *tensor, uint64_t pattern) {
    queue_delay(late);
    return use_all_on_device(late, tensor, SW_ACCESS_OVERWRITE, 0, pattern);
}

static void produce_by_copy(sw_tensor *tensor, uint64_t pattern) {
    char *bytes = allocate(SIZE);
    make_pattern(pattern, 0, SIZE, bytes);
    queue_store(late, late->scratch, bytes, SIZE);
    OK(sw_tensor_write_from_device(tensor, 0, SIZE, late->scratch, late->stream));
    free(bytes);
}

/* The rows want device memory, which the tensors must give up. */
static bool look_up(void *table, uint64_t done, uint64_t total) {
    for (size_t first = 0; table && first < ROWS; first += 1000)
        OK(expect_rows_on_device(other, *(known *)table, first, 1000, 0));
    return done <= total;
}

/* Tells how many bytes it has taken from the device. */
static uint64_t save(sw_context *context, sw_tensor *tensor, const folder *to, known *looked_up) {
    uint64_t before = context_stats(context).bytes_from_device;
    sw_save_options options = {
        .size = sizeof options, .incremental = true, .progress = look_up, .user = looked_up};
    sw_saver *saver;
    OK(sw_saver_create(context, &saver));
    OK(sw_saver_add_tensor(saver, "t", tensor));
    OK(sw_saver_write(saver, to->path, &options));
    sw_saver_close(saver);
    return context_stats(context).bytes_from_device - before;
}

static void restore(sw_context *context, sw_tensor *tensor, const folder *from) {
    sw_checkpoint *checkpoint;
    OK(sw_checkpoint_open(context, from->path, SW_FORMAT_AUTO, &checkpoint));
    OK(sw_checkpoint_restore_tensor(checkpoint, "t", NULL, tensor));
    sw_checkpoint_close(checkpoint);
}

static void expect_saved(const folder *from, uint64_t bytes, uint64_t pattern) {
    sw_context *roomy = open_context(ROOMY, 0);
    sw_tensor *loaded = open_tensor(roomy, bytes, SW_ROLE_OTHER, 0);
    restore(roomy, loaded, from);
    expect_tensor(loaded, pattern);
    sw_tensor_close(loaded);
    close_context(roomy);
}

TEST(saves_increments_and_loads_see_the_newest_bytes) {
    folder made = make_folder();
    sw_context *context =
        open_context_on_device((setup){.host = 8 * MIB, .disk = GIB}, 4 * MIB, NULL, NULL);
    sw_tensor *tensor = open_tensor(context, SIZE, SW_ROLE_OTHER, 1);
    sw_tensor *loaded = open_tensor(context, SIZE, SW_ROLE_OTHER, 0);
    save(context, tensor, &made, NULL);
    for (uint64_t pattern = 2; pattern < 5; pattern++) {
        if (pattern == 3)
            produce_by_copy(tensor, pattern);
        else
            OK(produce(tensor, pattern));
        assert_int_equal(save(context, tensor, &made, NULL), SIZE);
        OK(use_all_on_device(other, tensor, SW_ACCESS_READ, pattern, 0));
        assert_int_equal(save(context, tensor, &made, NULL), 0);
        OK(produce(loaded, 9));
        restore(context, loaded, &made);
        OK(use_all_on_device(other, loaded, SW_ACCESS_READ, pattern, 0));
    }

    /* Coming down is no change. */
    OK(sw_tensor_offload(tensor, SW_TIER_DISK));
    save(context, tensor, &made, NULL);
    assert_int_equal(tensor_info(tensor).bytes_read, 0);
    sw_tensor_close(tensor);
    sw_tensor_close(loaded);
    close_context_on_device(context);
    remove_folder_and_files(&made);
}

TEST(a_progress_callback_may_look_up_rows_that_take_the_place_of_what_is_saved) {
    const uint64_t bytes = 7 * MIB / 4;
    folder made = make_folder();
    sw_context *context =
        open_context_on_device((setup){.host = 16 * MIB, .disk = GIB}, 2 * MIB, NULL, NULL);
    known table = open_known(context, DIM);
    put_range(table, 0, ROWS, 0);
    sw_tensor *tensor = open_tensor(context, bytes, SW_ROLE_OTHER, 0);
    OK(produce(tensor, 1));
    save(context, tensor, &made, &table);
    assert_int_equal(tensor_info(tensor).device_bytes, 0);
    expect_saved(&made, bytes, 1);
    sw_tensor_close(tensor);
    sw_table_close(table.table);
    close_context_on_device(context);
    remove_folder_and_files(&made);
}

/* The first is on the disk but for one chunk, and the others fill the memory and the device. */
TEST(with_the_disk_full_each_tensor_is_saved_wherever_it_is) {
    folder made = make_folder();
    sw_context *context = open_context_on_device(
        (setup){.host = 3 * TINY / 2, .disk = GIB, .engine = "threads"}, MIB, NULL, NULL);
    known table = open_known(context, DIM);
    put_range(table, 0, ROWS, 0);
    sw_tensor *tensors[TENSORS];
    for (size_t i = 0; i < TENSORS; i++)
        tensors[i] = open_tensor(context, SIZE, SW_ROLE_OTHER, i == 0);
    OK(write_pattern(tensors[0], CHUNK, CHUNK, 99));
    OK(sw_tensor_offload(tensors[0], SW_TIER_DISK));
    OK(use_on_device(late, tensors[0], CHUNK, CHUNK, SW_ACCESS_OVERWRITE, 0, 1));
    void *data;
    OK(sw_tensor_acquire_on_device(tensors[0], CHUNK, 1, SW_ACCESS_READ, NULL, &data));

    swap_is_full = true;
    size_t changed = 1;
    sw_status status = SW_OK;
    while (changed < TENSORS && (status = produce(tensors[changed], 1 + changed)) == SW_OK)
        changed++;
    FAILS(status, SW_ERROR_IO, "free some space");
    for (size_t i = 0; i < changed; i++) {
        save(context, tensors[i], &made, i == 0 ? &table : NULL);
        expect_saved(&made, SIZE, 1 + i);
    }
    swap_is_full = false;

    OK(sw_tensor_release_on_device(tensors[0], CHUNK, 1, NULL));
    for (size_t i = 0; i < TENSORS; i++) {
        expect_tensor(tensors[i], i < changed ? 1 + i : 0);
        sw_tensor_close(tensors[i]);
    }
    sw_table_close(table.table);
    close_context_on_device(context);
    remove_folder_and_files(&made);
}

typedef struct claim {
    known table;
    pthread_t thread;
    sw_status status;
} claim;

static void *claim_the_device(void *user) {
    claim *c = user;
    c->status = expect_rows_on_device(other, c->table, 0, 1000, 0);
    return NULL;
}

/* The digest needs the context's lock, which the claim holds. */
static bool let_the_claim_go_on(void *user, uint64_t done, uint64_t total) {
    spy.holds_waits = false;
    (void)digest_of(((claim *)user)->table.table);
    return done <= total;
}

/* A table has begun to push a changed tensor off the device when the save finds the disk full, and
 * takes the one chunk that is kept for reading. The tensor's bytes then have no way down. */
TEST(a_table_that_claims_the_device_does_not_wait_for_a_callback_that_waits_for_it) {
    folder made = make_folder();
    sw_context *context = spy_on(open_context_on_device(
        (setup){.host = 3 * TINY / 2, .disk = GIB, .engine = "threads"}, MIB, NULL, NULL));
    claim c = {.table = open_known(context, DIM)};
    put_range(c.table, 0, ROWS, 0);
    sw_tensor *saved = open_tensor(context, SIZE, SW_ROLE_OTHER, 1);
    sw_tensor *stuck = open_tensor(context, 2 * MIB, SW_ROLE_OTHER, 0);
    sw_tensor *changed = open_tensor(context, 7 * MIB / 8, SW_ROLE_OTHER, 0);
    OK(sw_tensor_offload(saved, SW_TIER_DISK));
    swap_is_full = true;
    FAILS(write_pattern(stuck, 0, 2 * MIB, 2), SW_ERROR_IO, "free some space");
    OK(produce(changed, 3));

    spy.holds_waits = true;
    assert_int_equal(pthread_create(&c.thread, NULL, claim_the_device, &c), 0);
    AWAIT(spy.held_waits > 0);
    sw_save_options options = {.size = sizeof options, .progress = let_the_claim_go_on, .user = &c};
    sw_saver *saver;
    OK(sw_saver_create(context, &saver));
    OK(sw_saver_add_tensor(saver, "t", saved));
    alarm(HANG_SECONDS);
    OK(sw_saver_write(saver, made.path, &options));
    pthread_join(c.thread, NULL);
    alarm(0);
    assert_true(c.status == SW_OK || c.status == SW_ERROR_IO);
    swap_is_full = false;

    expect_saved(&made, SIZE, 1);
    expect_tensor(changed, 3);
    OK(expect_rows_on_device(other, c.table, 0, 1000, 0));
    sw_saver_close(saver);
    sw_tensor_close(changed);
    sw_tensor_close(stuck);
    sw_tensor_close(saved);
    sw_table_close(c.table.table);
    close_context_on_device(context);
    remove_folder_and_files(&made);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(saves_increments_and_loads_see_the_newest_bytes),
        cmocka_unit_test(a_progress_callback_may_look_up_rows_that_take_the_place_of_what_is_saved),
        cmocka_unit_test(with_the_disk_full_each_tensor_is_saved_wherever_it_is),
        cmocka_unit_test(
            a_table_that_claims_the_device_does_not_wait_for_a_callback_that_waits_for_it),
    };
    open_accelerator(argc, argv);
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    close_accelerator();
    return failures;
}
